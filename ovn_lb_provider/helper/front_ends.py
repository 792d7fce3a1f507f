"""The addresses that clients send to: VIPs, their floating IPs, and ports forwarded to them."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from ovn_lb_provider.helper.topology import (
    FLOATING_IPS,
    FORWARDINGS,
    GATEWAYS_OF,
    HAS_SNAT,
    INTERFACES_ON,
    IS_EXTERNAL,
    LOCALNETS_OF,
    PORTS_AT,
    PROJECTS_ON,
    SAMPLES_DROPS,
    FloatingIp,
    Forwarding,
    Topology,
)
from ovn_lb_provider.model.features import Feature
from ovn_lb_provider.model.objects import Address, Listener, LoadBalancer, Vip
from ovn_lb_provider.model.policy import Policy


class FrontEnd(NamedTuple):
    address: Address
    vip: Vip
    router_id: str | None = None
    """The router that holds the address, unless that is the VIP's own."""
    forwarding: Forwarding | None = None

    def port_of(self, listener: Listener) -> int | None:
        """Return the port on which it leads to the listener, if it does."""
        if (to := self.forwarding) is None:
            return listener.port
        fits = (to.protocol, to.fixed_port) == (listener.transport, listener.port)
        return to.port if fits else None


def front_ends(lb: LoadBalancer, policy: Policy, topology: Topology) -> list[FrontEnd]:
    vips = [vip for vip in lb.vips if holds(lb, vip, policy, topology)]
    return [
        *(FrontEnd(vip.address, vip) for vip in vips),
        *(FrontEnd(ip.address, v, ip.router_id) for v in vips for ip in _floating_ips(v, topology)),
        *(each for vip in vips for each in forwarded(lb, vip, topology) if can_override(topology)),
    ]


def endpoints(ends: Iterable[FrontEnd], listener: Listener) -> list[tuple[Address, int]]:
    return [(each.address, port) for each in ends if (port := each.port_of(listener))]


def holds(lb: LoadBalancer, vip: Vip, policy: Policy, topology: Topology) -> bool:
    """Whether the address is the project's to serve. Without its port, it can become another's."""
    holders = topology.find(PORTS_AT, lb.network_id, vip.address)
    if holders:
        # A router's gateway port has no project, whoever owns the router.
        return all(
            policy.may_use(lb.project_id, each.project_id)
            and (each.project_id or each.id == vip.port_id)
            for each in holders
        )
    return is_private(lb, lb.network_id, topology)


def forwarded(lb: LoadBalancer, vip: Vip, topology: Topology) -> Iterator[FrontEnd]:
    for port in topology.find(INTERFACES_ON, lb.network_id):
        if port.is_on_link(vip.address):
            for of_row in topology.find(FORWARDINGS, port.router_id, vip.address):
                yield from (FrontEnd(each.address, vip, port.router_id, each) for each in of_row)


def floating_ips_of(lb: LoadBalancer, topology: Topology) -> list[FloatingIp]:
    return [each for vip in lb.vips for each in _floating_ips(vip, topology)]


def addresses_of(lb: LoadBalancer, topology: Topology) -> list[Address]:
    """Return the VIPs, and then their floating IPs."""
    return [vip.address for vip in lb.vips] + [ip.address for ip in floating_ips_of(lb, topology)]


def faces_outside(
    lb: LoadBalancer, ends: Collection[FrontEnd], routers: Iterable[str], topology: Topology
) -> bool:
    """Whether clients come through a gateway: to a floating IP, or to a VIP that no SNAT hides."""
    if any(each.router_id for each in ends) or is_external(lb.network_id, topology):
        return True
    return any(each.address.version == 4 for each in ends) and is_routed(routers, 4, topology)


def is_routed(routers: Iterable[str], family: int, topology: Topology) -> bool:
    """Whether one of the routers has a gateway in that IP family, with no SNAT."""
    for router_id in routers:
        gateways = topology.find(GATEWAYS_OF, router_id)
        ips = [ip for port in gateways for ip in port.ips if ip.version == family]
        if ips and not any(topology.first(HAS_SNAT, ip) for ip in ips):
            return True
    return False


def is_external(network_id: str, topology: Topology) -> bool:
    """Whether it is reached through routers' gateways. A VLAN behind a router is not."""
    if topology.first(IS_EXTERNAL, network_id):
        return True
    return is_physical(network_id, topology) and not topology.find(INTERFACES_ON, network_id)


def is_private(lb: LoadBalancer, network_id: str, topology: Topology) -> bool:
    """Whether everything on the network is the load balancer's project's."""
    others = set(topology.find(PROJECTS_ON, network_id)) - {lb.project_id}
    # Routers' gateway ports have no project.
    return not (
        others or is_physical(network_id, topology) or topology.first(IS_EXTERNAL, network_id)
    )


def can_override(topology: Topology, protocol: str = "tcp") -> bool:
    """Whether two rows can have the same VIP and port, with a certain winner.

    A VIP with a check and no mappings has no backend, so its flow drops. Of two flows with one
    match, ovn-controller installs the one that does not drop. That fails where a check is ignored,
    and where drops are sampled, because sampling is an action.
    """
    checked = protocol != "sctp" and topology.ovn.has(Feature.IPV6_CHECKS)
    return checked and not topology.first(SAMPLES_DROPS)


def is_physical(network_id: str, topology: Topology) -> bool:
    """Whether it is flat or a VLAN, and so may hold hosts that Neutron does not know."""
    return bool(topology.find(LOCALNETS_OF, network_id))


def _floating_ips(vip: Vip, topology: Topology) -> list[FloatingIp]:
    return [
        ip for ip in topology.find(FLOATING_IPS, vip.port_id) if ip.fixed_address == vip.address
    ]
