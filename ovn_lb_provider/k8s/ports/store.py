"""What the port pools ask of Neutron, one request to a method where it can be. JSON stops here."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from ipaddress import ip_address, ip_network
from typing import Any

from openstack.connection import Connection

from ovn_lb_provider.k8s.lb import errors as rest_errors
from ovn_lb_provider.k8s.lb.rest import Rest
from ovn_lb_provider.k8s.ports.errors import (
    Exhausted,
    Missing,
    NeutronError,
    PortRequestError,
    Refused,
)
from ovn_lb_provider.k8s.ports.model import (
    Address,
    Groups,
    PodNetwork,
    PodSubnet,
    PoolKey,
    PoolPort,
    Trunk,
)
from ovn_lb_provider.k8s.runtime.kube import Json

IDLE_NAME = "ovn-lb-pool"
# Not `compute:`, which would make Neutron tell Nova, and keep a project's members from deleting it.
_OWNER = "ovn-lb:pod"
_PART = "ovn-lb-part=ports"
_SERVICE_GROUP_TAGS = "ovn-lb-part=services,ovn-lb-part=multicluster"
_NODE, _DRIVER = "ovn-lb-node=", "ovn-lb-driver="
_ID = ("id",)
_IDS_PER_CALL = 100
_EXHAUSTED = ("IpAddressGenerationFailure", "OverQuota")
_AUTOMATIC = ("slaac", "dhcpv6-stateless")


class PortStore:
    def __init__(self, connection: Connection, cluster_uid: str) -> None:
        self._rest = Rest("Neutron", connection.network)
        self._own_project_id = str(connection.current_project_id)
        self._mark = f"ovn-lb-cluster={cluster_uid}"

    @cached_property
    def extensions(self) -> frozenset[str]:
        return frozenset(each["alias"] for each in self._list("extensions"))

    def network(self, subnet_ids: Collection[str]) -> PodNetwork:
        named = list(self._by_id("subnets", subnet_ids))
        for absent in sorted({*subnet_ids} - {subnet["id"] for subnet in named}):
            raise Missing("Subnet", f"Neutron shows no subnet {absent} to these credentials")
        network_id, *others = {subnet["network_id"] for subnet in named}
        if others:
            raise PortRequestError(f"the subnets {', '.join(subnet_ids)} are not on one network")
        network = self._call("read a network", "GET", f"networks/{network_id}")["network"]
        # Every port gets an address in these, asked for or not.
        subnets = [
            _subnet(each)
            for each in self._list("subnets", network_id=network_id)
            if each["id"] in subnet_ids or each.get("ipv6_address_mode") in _AUTOMATIC
        ]
        project_id = self._own_project_id if network["shared"] else network["project_id"]
        default = self._list("security-groups", project_id=project_id, name="default", fields=_ID)
        secured = network.get("port_security_enabled", True)
        groups = Groups(each["id"] for each in default if secured)
        subnets.sort(key=lambda subnet: subnet.id)
        return PodNetwork(network_id, project_id, network["mtu"], tuple(subnets), groups, secured)

    def require_groups(self, groups: Groups) -> None:
        found = {each["id"] for each in self._by_id("security-groups", groups, fields=_ID)}
        for absent in sorted(groups - found):
            message = f"Neutron shows no security group {absent} to these credentials"
            raise Missing("SecurityGroup", message)

    def create_ports(self, key: PoolKey, groups: Groups, count: int) -> list[PoolPort]:
        """All or none, though the answer may be lost. A port has no node if it is untagged.

        Tags are dropped without the extension tag-ports-during-bulk-creation. Only the answer
        shows that: under OVN, Neutron does not list the extension even when it works.
        """
        body = {
            "name": IDLE_NAME,
            # So the cluster's tag is on the port from birth, even where Neutron drops `tags`.
            "description": self._mark,
            "project_id": key.project_id,
            "network_id": key.network_id,
            "fixed_ips": [{"subnet_id": each} for each in key.subnet_ids],
            "security_groups": sorted(groups),
            "device_owner": _OWNER,
            "tags": self._tags(key),
            **({"binding:host_id": key.host} if key.host else {}),
        }
        made = self._call("create ports", "POST", "ports", {"ports": [body] * count})
        return [_port(each, Groups()) for each in made["ports"]]

    def tag(self, port_id: str, key: PoolKey) -> None:
        self._call("tag a port", "PUT", f"ports/{port_id}/tags", {"tags": self._tags(key)})

    def ports(self) -> list[PoolPort]:
        """This cluster's. A subport's trunk is not filled in."""
        # For a moment after it starts, Neutron hides everything. Every pod would lose its port.
        if not self._call("list subnets", "GET", "subnets", params={"limit": 1})["subnets"]:
            raise NeutronError("Neutron shows no subnet at all")
        # In this order, a port that is tagged between the two requests is not missed.
        untagged = self._list("ports", description=self._mark, **{"not-tags": self._mark})
        found = {each["id"]: each for each in (*untagged, *self._list("ports", tags=self._mark))}
        service_groups = self._service_groups()
        return [_port(each, service_groups) for each in found.values() if self._is_ours(each)]

    def port(self, port_id: str) -> PoolPort | None:
        with suppress(Missing):
            return _port(self._read_port(port_id), self._service_groups())
        return None

    def has_floating_ip(self, port_id: str) -> bool:
        if "router" not in self.extensions:
            return False
        return bool(self._list("floatingips", port_id=port_id))

    def update_port(
        self, port_id: str, groups: Groups, name: str, keep_service_groups: bool
    ) -> None:
        headers = {}
        if keep_service_groups:
            now = self._read_port(port_id)
            groups |= self._service_groups().intersection(now.get("security_groups") or ())
            headers["If-Match"] = f"revision_number={now['revision_number']}"
        body = {"port": {"security_groups": sorted(groups), "name": name}}
        self._call("update a port", "PUT", f"ports/{port_id}", body, headers=headers)

    def rename_port(self, port_id: str, name: str) -> None:
        self._call("rename a port", "PUT", f"ports/{port_id}", {"port": {"name": name}})

    def delete_port(self, port_id: str) -> None:
        self._call("delete a port", "DELETE", f"ports/{port_id}")

    def trunks_at(
        self, addresses: Collection[Address], subnet_id: str | None, project_id: str
    ) -> list[Trunk]:
        """Those whose parent port has one of the addresses.

        An admin sees every project's, and private addresses repeat. So without a subnet, only
        this project and the credentials' own count.
        """
        projects = project_id, self._own_project_id
        within = [f"subnet_id={subnet_id}"] if subnet_id else []
        parents = {
            port["id"]: port
            for address in addresses
            for port in self._list("ports", fixed_ips=[f"ip_address={address}", *within])
            if port.get("trunk_details") and (subnet_id or port["project_id"] in projects)
        }
        return [_trunk(parent) for parent in parents.values()]

    def trunks(self, holding: Collection[str]) -> dict[Trunk, dict[str, int]]:
        """The trunks that have any of these ports as a subport, with all their VLAN ids by port."""
        if not holding or "trunk" not in self.extensions:
            return {}
        wanted = set(holding)
        vlans = {each["port_id"]: _vlans(each) for each in self._list("trunks")}
        parents = self._by_id(
            "ports", [parent for parent in vlans if wanted & vlans[parent].keys()]
        )
        return {_trunk(each): vlans[each["id"]] for each in parents if each.get("trunk_details")}

    def vlans(self, trunk_id: str) -> dict[str, int]:
        """VLAN ids by port."""
        return _vlans(self._call("read a trunk", "GET", f"trunks/{trunk_id}")["trunk"])

    def add_subports(self, trunk_id: str, vlans: Mapping[str, int]) -> None:
        subports = [
            {"port_id": port_id, "segmentation_type": "vlan", "segmentation_id": vlan}
            for port_id, vlan in vlans.items()
        ]
        path = f"trunks/{trunk_id}/add_subports"
        self._call("add subports", "PUT", path, {"sub_ports": subports})

    def remove_subport(self, trunk_id: str, port_id: str) -> None:
        path = f"trunks/{trunk_id}/remove_subports"
        with suppress(Missing):
            self._call("remove a subport", "PUT", path, {"sub_ports": [{"port_id": port_id}]})

    def _is_ours(self, port: Json) -> bool:
        """Whether the pools made it. The cluster's tag alone does not say so."""
        return bool(port["description"] == self._mark or {self._mark, _PART} <= {*port["tags"]})

    def _read_port(self, port_id: str) -> Json:
        return dict(self._call("read a port", "GET", f"ports/{port_id}")["port"])

    def _service_groups(self) -> Groups:
        """Those that Services and a hub, which may be another cluster, put on members' ports."""
        found = self._list("security-groups", fields=_ID, **{"tags-any": _SERVICE_GROUP_TAGS})
        return Groups(each["id"] for each in found)

    def _tags(self, key: PoolKey) -> list[str]:
        return [self._mark, _PART, _NODE + key.node, _DRIVER + key.driver]

    def _by_id(self, path: str, ids: Collection[str], **filters: Any) -> Iterator[Json]:
        ordered = sorted(ids)
        for start in range(0, len(ordered), _IDS_PER_CALL):
            yield from self._list(path, id=ordered[start : start + _IDS_PER_CALL], **filters)

    def _list(self, path: str, **filters: Any) -> list[Json]:
        with _translated(f"list {path.replace('-', ' ')}"):
            return self._rest.list(path, **filters)

    def _call(
        self, action: str, method: str, path: str, body: Json | None = None, **options: Any
    ) -> Json:
        with _translated(action):
            return self._rest.call(method, path, body, **options)


@contextmanager
def _translated(action: str) -> Iterator[None]:
    try:
        yield
    except rest_errors.Problem as error:
        message = f"cannot {action}: {error}"
        # Only Neutron's own word counts: a proxy's 404 does not mean that a port is gone.
        if not (isinstance(error, rest_errors.Refused) and error.kind and error.status < 500):
            raise NeutronError(message) from error
        if error.status == 404:
            raise Missing(error.kind.removesuffix("NotFound"), message) from error
        refusal = Exhausted if error.kind.startswith(_EXHAUSTED) else Refused
        raise refusal(error.kind, message) from error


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
