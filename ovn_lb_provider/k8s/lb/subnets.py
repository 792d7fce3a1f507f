"""Looks up in Neutron the subnets of VIPs, and the ports and subnets of members."""

from collections import defaultdict
from collections.abc import Collection
from functools import partial
from ipaddress import ip_address, ip_network

from ovn_lb_provider.k8s.lb.errors import Problem
from ovn_lb_provider.k8s.lb.model import Address, Subnet
from ovn_lb_provider.openstack import Json
from ovn_lb_provider.openstack.neutron import ROUTER_INTERFACES, Neutron

_ADDRESSES_PER_CALL = 50
"""In a URL, an IPv6 address takes twice the room of an id."""


class SubnetResolver:
    """Finds subnets, and caches them until `clear`. A failed look-up is not cached."""

    def __init__(self, neutron: Neutron) -> None:
        self._neutron = neutron
        self.clear()

    def clear(self) -> None:
        self._by_id: dict[str, Subnet] = {}
        self._by_family: dict[tuple[str, int], Subnet] = {}
        self._by_address: dict[tuple[str, Address], Subnet] = {}
        self._by_network: dict[str, list[Json]] = {}

    def subnet(self, subnet_id: str) -> Subnet:
        if not (subnet := self._by_id.get(subnet_id)):
            if not (found := self._neutron.get("subnets", subnet_id)):
                raise Problem("UnknownSubnet", f"This project sees no subnet {subnet_id}.")
            subnet = self._by_id[subnet_id] = _subnet(found)
        return subnet

    def only_subnet(self, network_id: str, family: int) -> Subnet | None:
        """Return the network's subnet of that IP family, if it has exactly one."""
        if not (subnet := self._by_family.get((network_id, family))):
            found = self._neutron.list("subnets", network_id=network_id, ip_version=family)
            if len(found) == 1:
                subnet = self._by_family[network_id, family] = _subnet(found[0])
        return subnet

    def on_network(self, network_id: str) -> list[Json]:
        """List a network's subnets as Neutron does, oldest first."""
        if not (found := self._by_network.get(network_id)):
            listed = self._neutron.list("subnets", network_id=network_id)
            found = sorted(listed, key=lambda each: (each.get("created_at"), each["id"]))
            self._by_network[network_id] = found
        return found

    def subnets_of_port(self, port_id: str) -> list[Subnet]:
        if not (port := self._neutron.get("ports", port_id)):
            raise Problem("UnknownPort", f"This project sees no port {port_id}.")
        return [self.subnet(fixed["subnet_id"]) for fixed in port["fixed_ips"]]

    def member_subnets(self, addresses: set[Address], network_id: str) -> dict[Address, Subnet]:
        """Return the subnet of each address for which `member_ports` finds a port anywhere."""
        known = self._by_address
        missing = [each for each in addresses if (network_id, each) not in known]
        ports = member_ports(self._neutron, missing, network_id, anywhere=True)
        for address, port in ports.items():
            known[network_id, address] = self.subnet(fixed_ips(port)[address])
        return {each: known[network_id, each] for each in addresses if (network_id, each) in known}


def member_ports(
    neutron: Neutron, addresses: Collection[Address], network_id: str, anywhere: bool = False
) -> dict[Address, Json]:
    """Find each address's port on the network or one router away, if there is exactly one.

    With `anywhere`, an address that has no such port may have its only port elsewhere.
    """
    candidates: dict[Address, dict[str, Json]] = defaultdict(dict)
    filters = [f"ip_address={each}" for each in addresses]
    find = partial(neutron.find, "ports", "fixed_ips", filters, _ADDRESSES_PER_CALL)
    for port in neutron.once_started(find) if filters else ():
        for address in fixed_ips(port):
            candidates[address][port["id"]] = port
    seen = {port["network_id"] for found in candidates.values() for port in found.values()}
    near = _routed_to(neutron, network_id) if seen - {network_id} else {network_id}
    ports = {}
    for address in addresses:
        every = list(candidates[address].values())
        close = [each for each in every if each["network_id"] in near]
        if len(chosen := close or (every if anywhere else [])) == 1:
            ports[address] = chosen[0]
    return ports


def _routed_to(neutron: Neutron, network_id: str) -> set[str]:
    ports = neutron.list("ports", ["device_id", "network_id"], device_owner=ROUTER_INTERFACES)
    routers = {port["device_id"] for port in ports if port["network_id"] == network_id}
    return {network_id} | {port["network_id"] for port in ports if port["device_id"] in routers}


def fixed_ips(port: Json) -> dict[Address, str]:
    return {ip_address(each["ip_address"]): each["subnet_id"] for each in port["fixed_ips"]}


def _subnet(found: Json) -> Subnet:
    return Subnet(found["id"], found["network_id"], ip_network(found["cidr"]))
