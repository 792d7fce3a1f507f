"""A Neutron network with its subnets."""

import ipaddress
from dataclasses import dataclass

from openstack.network.v2.network import Network
from openstack.network.v2.subnet import Subnet


@dataclass(frozen=True)
class Net:
    network: Network
    subnets: list[Subnet]

    @property
    def id(self) -> str:
        return str(self.network.id)

    @property
    def v4(self) -> Subnet:
        """The first IPv4 subnet."""
        return self._first(4)

    @property
    def v6(self) -> Subnet:
        """The first IPv6 subnet."""
        return self._first(6)

    def subnet_of(self, address: str) -> Subnet:
        for subnet in self.subnets:
            if ipaddress.ip_address(address) in ipaddress.ip_network(subnet.cidr):
                return subnet
        raise LookupError(f"no subnet of network {self.id} holds {address}")

    def interface(self, address: str) -> str:
        """`address` with its subnet's prefix length."""
        return f"{address}/{ipaddress.ip_network(self.subnet_of(address).cidr).prefixlen}"

    def _first(self, version: int) -> Subnet:
        for subnet in self.subnets:
            if subnet.ip_version == version:
                return subnet
        raise LookupError(f"network {self.id} has no IPv{version} subnet")
