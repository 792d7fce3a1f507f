"""The Neutron client."""

import operator
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from ipaddress import ip_address, ip_network
from typing import Any, TypeVar

import tenacity
from neutron_lib import constants

from ovn_lb_provider.errors import ApiError, ApiUnavailable
from ovn_lb_provider.helper.topology import Route, SubnetRoutes
from ovn_lb_provider.model.objects import Address, Subnet
from ovn_lb_provider.openstack import Json
from ovn_lb_provider.openstack.service import Service

T = TypeVar("T")

ROUTER_INTERFACES = list(constants.ROUTER_INTERFACE_OWNERS)
"""The values of `device_owner` that a router's inside ports have."""
_RULE_FIELDS = (
    "direction",
    "ethertype",
    "protocol",
    "port_range_min",
    "remote_ip_prefix",
    "remote_group_id",
    "remote_address_group_id",
)


@dataclass(frozen=True)
class Port:
    id: str
    name: str
    network_id: str
    addresses: tuple[tuple[str, Address], ...]
    """Pairs of a subnet's id and an address in it."""
    device_id: str = ""
    device_owner: str = ""
    project_id: str = ""
    qos_policy_id: str | None = None


class Neutron(Service):
    name, service_type, prefix = "Neutron", "network", "v2.0"

    @cached_property
    def extensions(self) -> frozenset[str]:
        return frozenset(each["alias"] for each in self.list("extensions"))

    def ping(self) -> None:
        self.call("GET", "networks", params={"limit": 1})

    @tenacity.retry(
        retry=tenacity.retry_if_result(operator.not_),
        stop=tenacity.stop_after_attempt(4),
        wait=tenacity.wait_exponential(0.1),
        retry_error_callback=lambda retry_state: False,
    )
    def has_started(self) -> bool:
        """Wait until it shows any subnet. For a moment after it starts, it hides everything."""
        return bool(self.call("GET", "subnets", params={"limit": 1}).get("subnets"))

    def require_started(self) -> None:
        if not self.has_started():
            raise ApiUnavailable(self.name, "it shows no subnet at all", 200)

    def get(self, collection: str, object_id: str) -> Json | None:
        return self.once_started(partial(super().get, collection, object_id), may_see_nothing=True)

    def once_started(
        self,
        ask: Callable[[], T],
        is_whole: Callable[[T], bool] = bool,
        may_see_nothing: bool = False,
    ) -> T:
        """Believe an answer that lacks something only from a Neutron that has started.

        With `may_see_nothing`, as a user's project can, believe it too if no subnet ever shows.
        """
        if is_whole(found := ask()):
            return found
        if may_see_nothing:
            return ask() if self.has_started() else found
        self.require_started()
        return ask()

    def update(self, collection: str, obj: Json, **fields: object) -> None:
        """Change an object. Neutron answers 412 if it has changed since it was read."""
        body = {collection.removesuffix("s").replace("-", "_"): fields}
        headers = {"If-Match": f"revision_number={obj['revision_number']}"}
        self.call("PUT", f"{collection}/{obj['id']}", body, headers=headers)

    def tag(self, collection: str, obj: Json, add: Iterable[str], drop: Iterable[str] = ()) -> None:
        """Add and drop tags, and keep the object's others."""
        tags = set(obj["tags"]) - set(drop) | set(add)
        if tags != set(obj["tags"]):
            self.call("PUT", f"{collection}/{obj['id']}/tags", {"tags": sorted(tags)})

    def port_forwardings(self, floating_ip_id: str) -> list[Json]:
        """List a floating IP's port forwardings: none, where Neutron lacks the extension."""
        try:
            return self.list(f"floatingips/{floating_ip_id}/port_forwardings")
        except ApiError as error:
            if error.status == 404:
                return []
            raise

    # Ports

    def ports(self, **filters: Any) -> list[Port]:
        return [_port(each) for each in self.list("ports", **filters)]

    def expected_ports(self, **filters: Any) -> list[Port]:
        """Like `ports`, but that there is none is believed only of a started Neutron."""
        return [_port(e) for e in self.once_started(lambda: self.list("ports", **filters))]

    def create_port(
        self, network_id: str, subnet_id: str | None, address: str | None = None, **fields: Any
    ) -> Port:
        wanted = {"subnet_id": subnet_id, "ip_address": address}
        if fixed_ip := {key: value for key, value in wanted.items() if value}:
            fields["fixed_ips"] = [fixed_ip]
        made = self.call("POST", "ports", {"port": {"network_id": network_id, **fields}})
        return _port(self._unwrap(made, "port"))

    def update_port(self, port_id: str, **fields: object) -> None:
        self.call("PUT", f"ports/{port_id}", {"port": fields})

    def delete_port(self, port_id: str) -> None:
        self.call("DELETE", f"ports/{port_id}")

    def provide_group(self, name: str, admits_tcp: bool) -> str:
        """Return the id of our own security group that lets everything out, and TCP or nothing in.

        Its rules are checked one by one: an operator can change what a new group starts with.
        """
        fields = {"name": name, "project_id": self.project_id}
        found = self.list("security-groups", (), **fields) or [
            self._unwrap(
                self.call("POST", "security-groups", {"security_group": fields}), "security_group"
            )
        ]
        group = min(found, key=lambda each: str(each["id"]))
        if group.get("stateful") is False:
            self.update("security-groups", group, stateful=True)
        lacking = [
            {**way, "ethertype": family}
            for way in [
                {"direction": "egress"},
                *[{"direction": "ingress", "protocol": "tcp"}] * admits_tcp,
            ]
            for family in (constants.IPv4, constants.IPv6)
        ]
        for rule in group["security_group_rules"]:
            if (said := {key: rule[key] for key in _RULE_FIELDS if rule.get(key)}) in lacking:
                lacking.remove(said)
            else:
                self.call("DELETE", f"security-group-rules/{rule['id']}")
        for rule in lacking:
            body = {"security_group_rule": {"security_group_id": group["id"], **rule}}
            self.call("POST", "security-group-rules", body)
        return str(group["id"])

    # Subnets

    def physical_networks(self, network_id: str, subnet_id: str) -> frozenset[str]:
        """Name those of which a host needs one to reach the subnet: none, for an overlay."""
        segment_id = (self.get("subnets", subnet_id) or {}).get("segment_id")
        if (found := self.get("segments", segment_id) if segment_id else None) is not None:
            return frozenset(filter(None, [found["physical_network"]]))
        if (network := self.get("networks", network_id)) is None:
            raise ApiUnavailable(self.name, f"it does not show the network {network_id}", 200)
        names = [s.get("provider:physical_network") for s in network.get("segments") or [network]]
        return frozenset(names if all(names) else ())

    def subnets(self, ids: Collection[str]) -> list[Subnet]:
        """Return those of the subnets that exist."""
        return [_subnet(each) for each in self._subnets_by("id", ids)]

    def subnets_on(self, network_id: str) -> list[Subnet]:
        return [_subnet(each) for each in self._subnets_by("network_id", [network_id])]

    def subnets_of(self, project_id: str) -> list[Subnet]:
        return [_subnet(each) for each in self.list("subnets", project_id=project_id)]

    def subnet_routes(self, network_ids: Collection[str]) -> dict[str, tuple[SubnetRoutes, ...]]:
        """Return the gateway and the host routes of each network's subnets."""
        routes = dict.fromkeys(network_ids, tuple[SubnetRoutes, ...]())
        found = self._subnets_by("network_id", network_ids)
        for subnet in sorted(found, key=lambda each: str(each["id"])):
            routes[subnet["network_id"]] += (routes_of(subnet),)
        return routes

    def subnets_routed_to(self, network_id: str, project_id: str) -> list[Subnet]:
        """Return the project's subnets, and the external ones, one router from the network."""
        interfaces = self.ports(network_id=network_id, device_owner=ROUTER_INTERFACES)
        router_ids = {port.device_id for port in interfaces} | {
            router["id"]
            for router in self.list("routers", project_id=project_id)
            if (router.get("external_gateway_info") or {}).get("network_id") == network_id
        }
        ports = [_port(each) for each in self.find("ports", "device_id", router_ids)]
        gateways = [each for each in ports if each.device_owner == constants.DEVICE_OWNER_ROUTER_GW]
        external = {port.network_id for port in gateways}
        return [
            subnet
            for subnet in self.subnets({each for port in ports for each, _ in port.addresses})
            if subnet.project_id == project_id or subnet.network_id in external
        ]

    def _subnets_by(self, field: str, ids: Collection[str]) -> list[Json]:
        find = partial(self.find, "subnets", field, ids)
        return self.once_started(find, lambda found: len(found) >= len(ids))

    def _fault(self, body: Json) -> tuple[str, str]:
        return body["NeutronError"]["type"], body["NeutronError"]["message"]


def routes_of(subnet: Json) -> SubnetRoutes:
    """Return the routes that a subnet gives its machines. The gateway comes last."""
    routes = sorted((e["destination"], e["nexthop"]) for e in subnet.get("host_routes") or [])
    if subnet["gateway_ip"]:
        routes.append(("0.0.0.0/0" if subnet["ip_version"] == 4 else "::/0", subnet["gateway_ip"]))
    parsed = (Route(ip_network(to, strict=False), ip_address(via)) for to, via in routes)
    return SubnetRoutes(ip_network(subnet["cidr"]), tuple(parsed))


def _port(port: Json) -> Port:
    addresses = tuple((ip["subnet_id"], ip_address(ip["ip_address"])) for ip in port["fixed_ips"])
    owner = port["device_id"], port["device_owner"], port["project_id"] or ""
    return Port(
        port["id"], port["name"], port["network_id"], addresses, *owner, port.get("qos_policy_id")
    )


def _subnet(found: Json) -> Subnet:
    return Subnet(found["id"], found["network_id"], ip_network(found["cidr"]), found["project_id"])
