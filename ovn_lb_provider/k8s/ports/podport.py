"""The PodPort resource, by which the controller tells the CNI plugin about a pod's port."""

from dataclasses import dataclass
from ipaddress import IPv4Interface, IPv6Interface, ip_address, ip_interface, ip_network

from typing_extensions import Self

from ovn_lb_provider.cidrs import Cidr
from ovn_lb_provider.k8s import GROUP
from ovn_lb_provider.k8s.lb.model import Address
from ovn_lb_provider.k8s.ports.model import PodNetwork, PoolPort
from ovn_lb_provider.k8s.runtime.kube import Json, Kind

POD_PORT = Kind(f"{GROUP}/v1", "PodPort", "podports")
FINALIZER = f"{GROUP}/port"

_EVERYWHERE = {4: ip_network("0.0.0.0/0"), 6: ip_network("::/0")}


@dataclass(frozen=True)
class Wiring:
    """How to configure a pod's interface. It is stored as the PodPort's status."""

    port_id: str
    mac: str
    mtu: int
    addresses: tuple[IPv4Interface | IPv6Interface, ...]
    routes: tuple[tuple[Cidr, Address], ...]
    vlan: int | None = None
    parent_mac: str | None = None
    """For a subport, the MAC of the node's interface that is the trunk's parent."""

    @classmethod
    def for_port(cls, port: PoolPort, network: PodNetwork, parent_mac: str | None) -> Self:
        addresses = []
        routes: dict[Cidr, Address] = {}
        for address in port.addresses:
            subnet = next(each for each in network.subnets if address in each.prefix)
            addresses.append(ip_interface(f"{address}/{subnet.prefix.prefixlen}"))
            if subnet.gateway:
                routes.setdefault(_EVERYWHERE[address.version], subnet.gateway)
            routes.update(subnet.routes)
        routed = tuple(routes.items())
        return cls(port.id, port.mac, network.mtu, tuple(addresses), routed, port.vlan, parent_mac)

    @classmethod
    def of(cls, status: Json) -> Self:
        routes = status.get("routes", ())
        return cls(
            status["portID"],
            status["mac"],
            status["mtu"],
            tuple(map(ip_interface, status["addresses"])),
            tuple((ip_network(r["destination"]), ip_address(r["gateway"])) for r in routes),
            status.get("vlanID"),
            status.get("parentMAC"),
        )

    def status(self) -> Json:
        return {
            "portID": self.port_id,
            "mac": self.mac,
            "mtu": self.mtu,
            "addresses": [str(address) for address in self.addresses],
            "routes": [{"destination": str(to), "gateway": str(via)} for to, via in self.routes],
            "vlanID": self.vlan,
            "parentMAC": self.parent_mac,
        }
