"""Finding subnets, members' ports and an owner's objects in Neutron."""

import copy
from collections import defaultdict
from collections.abc import Collection, Iterable
from ipaddress import ip_address, ip_network
from typing import Any, NamedTuple

from openstack.connection import Connection
from typing_extensions import Self

from ovn_lb_provider.k8s.lb.errors import Problem
from ovn_lb_provider.k8s.lb.model import Address, Subnet
from ovn_lb_provider.k8s.lb.ownership import Owner, Scope
from ovn_lb_provider.k8s.lb.rest import Rest
from ovn_lb_provider.k8s.lb.snapshot import CloudSnapshot
from ovn_lb_provider.k8s.runtime.kube import Json

_ADDRESSES_PER_CALL = 50
"""Keeps a URL within what web servers take."""
_ROUTER_PORTS = [
    "network:router_interface",
    "network:router_interface_distributed",
    "network:ha_router_replicated_interface",
]
_EXTENSIONS = {"floatingips": "router", "security-groups": "security-group"}


class AddressPort(NamedTuple):
    """The port that has an address."""

    port: Json
    subnet_id: str


class Neutron:
    """What it learns of subnets is remembered until `forget`. What it does not find is not."""

    def __init__(self, connection: Connection) -> None:
        self.rest = Rest("Neutron", connection.network)
        self._project_id = connection.current_project_id
        self._extensions = {each["alias"] for each in self.rest.list("extensions")}
        self.forget()

    def forget(self) -> None:
        self._subnets: dict[str, Subnet] = {}
        self._others: dict[tuple[str, int], Subnet] = {}
        self._homes: dict[tuple[str, Address], Subnet] = {}

    def surveyed(self) -> Self:
        """A copy that reads the project's floating IPs and security groups once, now.

        Subnets are forgotten only then, so that an outage does not cost the knowledge of them.
        """
        offered = [name for name, alias in _EXTENSIONS.items() if alias in self._extensions]
        lists = {name: self.rest.whole(name, project_id=self._project_id) for name in offered}
        self.forget()
        surveyed = copy.copy(self)
        surveyed.rest = CloudSnapshot(self.rest, lists)
        return surveyed

    def subnet(self, subnet_id: str) -> Subnet:
        if not (subnet := self._subnets.get(subnet_id)):
            if not (found := self.rest.get("subnets", subnet_id)):
                raise Problem("UnknownSubnet", f"This project sees no subnet {subnet_id}.")
            subnet = self._subnets[subnet_id] = _subnet(found)
        return subnet

    def only_subnet(self, network_id: str, family: int) -> Subnet | None:
        """The network's subnet of that family, if it has exactly one."""
        if not (subnet := self._others.get((network_id, family))):
            found = self.rest.list("subnets", network_id=network_id, ip_version=family)
            if len(found) == 1:
                subnet = self._others[network_id, family] = _subnet(found[0])
        return subnet

    def subnets_of_port(self, port_id: str) -> list[Subnet]:
        if not (port := self.rest.get("ports", port_id)):
            raise Problem("UnknownPort", f"This project sees no port {port_id}.")
        return [self.subnet(fixed["subnet_id"]) for fixed in port["fixed_ips"]]

    def check_external(self, network_id: str) -> None:
        if not (self.rest.get("networks", network_id) or {}).get("router:external"):
            raise Problem("UnknownNetwork", f"This project sees no external network {network_id}.")

    def member_subnets(
        self, addresses: Collection[Address], network_id: str
    ) -> dict[Address, Subnet]:
        """The subnet of each address that has exactly one port, preferably near the network."""
        homes = self._homes
        missing = [each for each in addresses if (network_id, each) not in homes]
        for address, holder in self.holders(missing, network_id, anywhere=True).items():
            homes[network_id, address] = self.subnet(holder.subnet_id)
        return {each: homes[network_id, each] for each in addresses if (network_id, each) in homes}

    def holders(
        self, addresses: Iterable[Address], network_id: str, anywhere: bool = False
    ) -> dict[Address, AddressPort]:
        """The one port with each address on the network, or one router away from it.

        With `anywhere`, an address that has none there may have its only port elsewhere.
        """
        asked = list(addresses)
        candidates: dict[Address, dict[str, AddressPort]] = defaultdict(dict)
        for start in range(0, len(asked), _ADDRESSES_PER_CALL):
            batch = [f"ip_address={each}" for each in asked[start : start + _ADDRESSES_PER_CALL]]
            for port in self.rest.list("ports", fixed_ips=batch):
                for fixed in port["fixed_ips"]:
                    holder = AddressPort(port, fixed["subnet_id"])
                    candidates[ip_address(fixed["ip_address"])][port["id"]] = holder
        seen = {each.port["network_id"] for found in candidates.values() for each in found.values()}
        near = self._routed_to(network_id) if seen - {network_id} else {network_id}
        holders = {}
        for address in asked:
            every = list(candidates[address].values())
            close = [each for each in every if each.port["network_id"] in near]
            if len(chosen := close or (every if anywhere else [])) == 1:
                holders[address] = chosen[0]
        return holders

    def search(self, collection: str, **filters: Any) -> list[Json]:
        """Floating IPs or security groups. A cloud may have no such thing."""
        offered = _EXTENSIONS[collection] in self._extensions
        return self.rest.list(collection, **filters) if offered else []

    def owners(self, scope: Scope) -> set[str]:
        listed = (e for name in _EXTENSIONS for e in self.search(name, project_id=self._project_id))
        return {uid for each in listed if (uid := scope.owner_of(each))}

    def owned(self, collection: str, owner: Owner) -> list[Json]:
        """Oldest first. That includes any that a crash left without tags."""
        found = {
            each["id"]: each
            for mark in ({"description": owner.description}, {"tags": ",".join(owner.tags)})
            for each in self.search(collection, project_id=self._project_id, **mark)
            if owner.scope.owner_of(each) == owner.uid
        }
        return sorted(found.values(), key=lambda each: (each["created_at"], each["id"]))

    def tag(self, collection: str, obj: Json, add: Iterable[str], drop: Iterable[str] = ()) -> None:
        """Other people's tags stay."""
        tags = set(obj["tags"]) - set(drop) | set(add)
        if tags != set(obj["tags"]):
            self.rest.call("PUT", f"{collection}/{obj['id']}/tags", {"tags": sorted(tags)})

    def update(self, collection: str, obj: Json, **fields: object) -> None:
        """Refused with a 412 if the object has changed since it was read."""
        body = {collection.removesuffix("s"): fields}
        headers = {"If-Match": f"revision_number={obj['revision_number']}"}
        self.rest.call("PUT", f"{collection}/{obj['id']}", body, headers=headers)

    def _routed_to(self, network_id: str) -> set[str]:
        fields = ["device_id", "network_id"]
        ports = self.rest.list("ports", device_owner=_ROUTER_PORTS, fields=fields)
        routers = {port["device_id"] for port in ports if port["network_id"] == network_id}
        return {network_id} | {port["network_id"] for port in ports if port["device_id"] in routers}


def _subnet(found: Json) -> Subnet:
    return Subnet(found["id"], found["network_id"], ip_network(found["cidr"]))
