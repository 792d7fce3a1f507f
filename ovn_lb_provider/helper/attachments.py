"""Which switches and routers a load balancer's rows belong on.

A switch balances for the clients on it, and a router for those that come through its gateway.
The router also answers ARP for the VIP.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from ovn_lb_provider.helper.topology import (
    GATEWAYS_OF,
    INTERFACES_OF,
    INTERFACES_ON,
    ROUTER,
    SWITCH,
    Datapath,
    FloatingIp,
    Topology,
)
from ovn_lb_provider.model.objects import Cidr, LoadBalancer, Subnet


class Attachments(NamedTuple):
    """By Neutron's ids."""

    routers: Mapping[str, Datapath]
    switches: Mapping[str, Datapath]

    @property
    def datapaths(self) -> frozenset[Datapath]:
        return frozenset([*self.routers.values(), *self.switches.values()])


def attachments(
    lb: LoadBalancer, floating_ips: Iterable[FloatingIp], topology: Topology
) -> Attachments:
    subnets = {member.subnet for member in lb.members.values() if member.subnet}
    router_ids = _routers(lb, subnets, topology) | {each.router_id for each in floating_ips}
    network_ids = {lb.network_id}
    network_ids |= {
        subnet.network_id
        for subnet in subnets
        if subnet.project_id == lb.project_id and not _clashes(lb, subnet.network_id, [subnet.cidr])
    }
    network_ids |= {
        port.network_id for each in router_ids for port in topology.find(INTERFACES_OF, each)
    }
    routers = {each: router for each in router_ids for router in topology.find(ROUTER, each)}
    switches = {each: switch for each in network_ids for switch in topology.find(SWITCH, each)}
    # On a provider network's switch, OVN would balance packets whose replies never come back.
    return Attachments(
        routers, {k: each for k, each in switches.items() if not each.provider_network}
    )


def _routers(lb: LoadBalancer, subnets: Collection[Subnet], topology: Topology) -> set[str]:
    def on(network_id: str) -> set[str]:
        return {port.router_id for port in topology.find(INTERFACES_ON, network_id)}

    def networks_of(router_id: str) -> set[str]:
        ports = [*topology.find(INTERFACES_OF, router_id), *topology.find(GATEWAYS_OF, router_id)]
        return {port.network_id for port in ports}

    # Each of these would answer ARP for the VIP, so leave out one that cannot reach a member.
    member_networks = {subnet.network_id for subnet in subnets}
    candidates = on(lb.network_id)
    routers = {each for each in candidates if networks_of(each) & member_networks} or candidates
    # A member on a shared network must not put the VIP on the routers of other projects.
    for subnet in subnets:
        routers |= {
            each
            for each in on(subnet.network_id)
            if subnet.project_id == lb.project_id or lb.network_id in networks_of(each)
        }
    return {
        router_id
        for router_id in routers
        if not any(
            _clashes(lb, port.network_id, port.cidrs)
            for port in topology.find(INTERFACES_OF, router_id)
        )
    }


def _clashes(lb: LoadBalancer, network_id: str, cidrs: Iterable[Cidr]) -> bool:
    """Whether a VIP's address means some other host on this network."""
    return network_id != lb.network_id and any(
        vip.address in cidr for cidr in cidrs for vip in lb.vips
    )
