"""The port pools' queries and updates in Neutron. No other module of the pools sees its JSON."""

from collections.abc import Collection, Mapping
from functools import partial
from ipaddress import ip_address, ip_network
from typing import Any

from ovn_lb_provider.k8s.lb.model import Address
from ovn_lb_provider.k8s.ports.errors import PortRequestError, ignoring_not_found
from ovn_lb_provider.k8s.ports.model import Groups, PodNetwork, PodSubnet, PoolKey, PoolPort, Trunk
from ovn_lb_provider.k8s.runtime.kube import Json
from ovn_lb_provider.openstack.neutron import Neutron

IDLE_NAME = "ovn-lb-pool"
# Not `compute:`, which would make Neutron tell Nova, and keep a project's members from deleting it.
_OWNER = "ovn-lb:pod"
_PART = "ovn-lb-part=ports"
_SERVICE_GROUP_TAGS = "ovn-lb-part=services,ovn-lb-part=multicluster"
_NODE, _DRIVER = "ovn-lb-node=", "ovn-lb-driver="
_ID = ("id",)
_AUTOMATIC = ("slaac", "dhcpv6-stateless")


class PortStore:
    """Reads and writes one cluster's pool ports, and their networks and trunks, in Neutron."""

    def __init__(self, neutron: Neutron, cluster_uid: str) -> None:
        self._neutron, self._mark = neutron, f"ovn-lb-cluster={cluster_uid}"

    @property
    def supports_trunks(self) -> bool:
        return "trunk" in self._neutron.extensions

    def network(self, subnet_ids: Collection[str]) -> PodNetwork:
        """Read the network that these subnets are on."""
        named = self._require("subnets", subnet_ids)
        network_id, *others = {subnet["network_id"] for subnet in named}
        if others:
            raise PortRequestError(f"the subnets {', '.join(subnet_ids)} are not on one network")
        (network,) = self._require("networks", [network_id])
        # Every port gets an address in a SLAAC subnet, whether it asks for one or not.
        subnets = [
            _subnet(each)
            for each in self._neutron.list("subnets", network_id=network_id)
            if each["id"] in subnet_ids or each.get("ipv6_address_mode") in _AUTOMATIC
        ]
        project_id = self._neutron.project_id if network["shared"] else network["project_id"]
        default = self._neutron.list("security-groups", _ID, project_id=project_id, name="default")
        secured = network.get("port_security_enabled", True)
        groups = Groups(each["id"] for each in default if secured)
        subnets.sort(key=lambda subnet: subnet.id)
        return PodNetwork(network_id, project_id, network["mtu"], tuple(subnets), groups, secured)

    def require_groups(self, groups: Groups) -> None:
        self._require("security-groups", groups, fields=_ID)

    def create_ports(self, key: PoolKey, groups: Groups, count: int) -> list[PoolPort]:
        """Create ports in one bulk request. A port that comes back untagged has no node in its key.

        Neutron drops the tags without the extension tag-ports-during-bulk-creation. Only the answer
        shows that: under OVN, Neutron does not list the extension even when it works.
        """
        body = {
            "name": IDLE_NAME,
            # This marks the port as ours from the start, even where Neutron drops `tags`.
            "description": self._mark,
            "project_id": key.project_id,
            "network_id": key.network_id,
            "fixed_ips": [{"subnet_id": each} for each in key.subnet_ids],
            "security_groups": sorted(groups),
            "device_owner": _OWNER,
            "tags": self._tags(key),
            **({"binding:host_id": key.host} if key.host else {}),
        }
        made = self._neutron.call("POST", "ports", {"ports": [body] * count})
        return [_port(each, Groups()) for each in made["ports"]]

    def tag(self, port_id: str, key: PoolKey) -> None:
        self._neutron.tag("ports", {"id": port_id, "tags": []}, self._tags(key))

    def ports(self) -> list[PoolPort]:
        """List this cluster's pool ports. A subport's trunk is not filled in."""
        # An empty list from a Neutron that is starting would cost every pod its port.
        self._neutron.require_started()
        # In this order, a port that is tagged between the two requests is not missed.
        untagged = {"description": self._mark, "not-tags": self._mark}
        queries: list[Json] = [untagged, {"tags": self._mark}]
        found = {p["id"]: p for query in queries for p in self._neutron.list("ports", **query)}
        service_groups = self._service_groups()
        return [_port(each, service_groups) for each in found.values() if self._is_ours(each)]

    def port(self, port_id: str) -> PoolPort | None:
        found = self._neutron.show("ports", port_id)
        return _port(found, self._service_groups()) if found else None

    def has_floating_ip(self, port_id: str) -> bool:
        routers = "router" in self._neutron.extensions
        return routers and bool(self._neutron.list("floatingips", port_id=port_id))

    def set_groups(self, port_id: str, groups: Groups, name: str) -> None:
        """Set a held port's security groups and name, and keep the groups that Services added."""
        now = self._neutron.call("GET", f"ports/{port_id}")["port"]
        groups |= self._service_groups().intersection(now.get("security_groups") or ())
        self._neutron.update("ports", now, security_groups=sorted(groups), name=name)

    def reset_port(self, port_id: str, groups: Groups) -> None:
        """Give a port exactly these security groups, and the name of an idle port."""
        self._neutron.update_port(port_id, security_groups=sorted(groups), name=IDLE_NAME)

    def rename_port(self, port_id: str, name: str) -> None:
        self._neutron.update_port(port_id, name=name)

    def delete_port(self, port_id: str) -> None:
        self._neutron.delete_port(port_id)

    def trunks_at(
        self, addresses: Collection[Address], subnet_id: str | None, project_id: str
    ) -> list[Trunk]:
        """Find the trunks whose parent port has one of the addresses.

        An administrator sees every project's, and private addresses repeat. So without a subnet,
        only this project and the credentials' own count.
        """
        projects = project_id, self._neutron.project_id
        within = [f"subnet_id={subnet_id}"] if subnet_id else []
        parents = {
            port["id"]: port
            for address in addresses
            for port in self._neutron.list("ports", fixed_ips=[f"ip_address={address}", *within])
            if port.get("trunk_details") and (subnet_id or port["project_id"] in projects)
        }
        return [_trunk(parent) for parent in parents.values()]

    def trunks(self, holding: Collection[str]) -> dict[Trunk, dict[str, int]]:
        """Find the trunks that have any of these subports. Return all their VLAN ids, by port."""
        if not (holding and self.supports_trunks):
            return {}
        wanted = set(holding)
        vlans = {each["port_id"]: _vlans(each) for each in self._neutron.list("trunks")}
        parents = self._neutron.find("ports", "id", [p for p in vlans if wanted & vlans[p].keys()])
        return {_trunk(each): vlans[each["id"]] for each in parents if each.get("trunk_details")}

    def vlans(self, trunk_id: str) -> dict[str, int]:
        """Return a trunk's VLAN ids, by port."""
        return _vlans(self._neutron.call("GET", f"trunks/{trunk_id}")["trunk"])

    def add_subports(self, trunk_id: str, vlans: Mapping[str, int]) -> None:
        subports = [
            {"port_id": port_id, "segmentation_type": "vlan", "segmentation_id": vlan}
            for port_id, vlan in vlans.items()
        ]
        self._neutron.call("PUT", f"trunks/{trunk_id}/add_subports", {"sub_ports": subports})

    def remove_subport(self, trunk_id: str, port_id: str) -> None:
        body = {"sub_ports": [{"port_id": port_id}]}
        with ignoring_not_found():
            self._neutron.call("PUT", f"trunks/{trunk_id}/remove_subports", body)

    def _is_ours(self, port: Json) -> bool:
        """Whether the pools created this port. The cluster's tag alone does not prove that."""
        return bool(port["description"] == self._mark or {self._mark, _PART} <= {*port["tags"]})

    def _service_groups(self) -> Groups:
        """Return the groups that Services or a hub, in any cluster, add to members' ports."""
        found = self._neutron.list("security-groups", _ID, **{"tags-any": _SERVICE_GROUP_TAGS})
        return Groups(each["id"] for each in found)

    def _tags(self, key: PoolKey) -> list[str]:
        return [self._mark, _PART, _NODE + key.node, _DRIVER + key.driver]

    def _require(self, collection: str, ids: Collection[str], **query: Any) -> list[Json]:
        """Read objects by id, and raise if any of them is missing."""
        find = partial(self._neutron.find, collection, "id", ids, **query)
        found = self._neutron.once_started(
            find, lambda found: len(found) >= len({*ids}), may_see_nothing=True
        )
        for absent in sorted({*ids} - {each["id"] for each in found}):
            noun = collection.removesuffix("s").replace("-", " ")
            raise PortRequestError(f"Neutron shows no {noun} {absent} to these credentials")
        return found


def _port(port: Json, service_groups: Groups) -> PoolPort:
    def tagged(prefix: str) -> str:
        return next((t.removeprefix(prefix) for t in port["tags"] if t.startswith(prefix)), "")

    subport = port["device_owner"] == "trunk:subport"
    host = "" if subport else port.get("binding:host_id") or ""
    subnet_ids = tuple(sorted({each["subnet_id"] for each in port["fixed_ips"]}))
    groups = Groups(port.get("security_groups") or ())
    fault = ""
    if not port["admin_state_up"]:
        fault = "it is disabled"
    elif host and port.get("binding:vif_type") == "binding_failed":
        fault = f"Neutron cannot bind it to the host {host}: is that the name of a live chassis?"
    return PoolPort(
        port["id"],
        PoolKey(
            tagged(_NODE),
            tagged(_DRIVER),
            port["project_id"],
            port["network_id"],
            subnet_ids,
            host,
            secured=port.get("port_security_enabled", True),
        ),
        port["mac_address"],
        _addresses(port),
        groups - service_groups,
        port["name"],
        has_service_groups=bool(groups & service_groups),
        has_address_pairs=bool(port.get("allowed_address_pairs")),
        active=port["status"] == "ACTIVE",
        fault=fault,
    )


def _addresses(port: Json) -> tuple[Address, ...]:
    addresses = (ip_address(each["ip_address"]) for each in port["fixed_ips"])
    return tuple(sorted(addresses, key=lambda address: (address.version, address)))


def _trunk(parent: Json) -> Trunk:
    trunk_id, active = parent["trunk_details"]["trunk_id"], parent["status"] == "ACTIVE"
    return Trunk(trunk_id, parent["mac_address"], frozenset(_addresses(parent)), active)


def _vlans(trunk: Json) -> dict[str, int]:
    return {each["port_id"]: each["segmentation_id"] for each in trunk["sub_ports"]}


def _subnet(subnet: Json) -> PodSubnet:
    gateway = ip_address(subnet["gateway_ip"]) if subnet["gateway_ip"] else None
    routes = [
        (ip_network(r["destination"]), ip_address(r["nexthop"])) for r in subnet["host_routes"]
    ]
    return PodSubnet(subnet["id"], ip_network(subnet["cidr"]), gateway, tuple(routes))
