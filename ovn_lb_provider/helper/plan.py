"""The plan: everything that OVN should hold for a load balancer, as a pure function."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from ovn_lb_provider.helper.attachments import attachments
from ovn_lb_provider.helper.guards import guard
from ovn_lb_provider.helper.health import Health
from ovn_lb_provider.helper.probes import Probes, plan_probes, port_of
from ovn_lb_provider.helper.rows import Row, RowPlanner
from ovn_lb_provider.helper.services import Service, services
from ovn_lb_provider.helper.topology import (
    FLOATING_IPS,
    SWITCH,
    Datapath,
    FloatingIp,
    Guard,
    Topology,
)
from ovn_lb_provider.model.objects import Address, LoadBalancer
from ovn_lb_provider.model.policy import Policy
from ovn_lb_provider.model.validate import PROTOCOLS


@dataclass(frozen=True)
class Plan:
    """With only an id, the plan that leaves nothing of a load balancer."""

    lb_id: str
    rows: tuple[Row, ...] = ()
    attachments: frozenset[Datapath] = frozenset()
    guards: frozenset[Guard] = frozenset()
    probes: Probes = field(default_factory=Probes)
    vip_port_ids: frozenset[str] = frozenset()
    """Ports that must not answer ARP, so that the router does."""
    centralised: tuple[FloatingIp, ...] = ()
    """Members' floating IPs that must not be distributed."""


def plan(lb: LoadBalancer, topology: Topology, policy: Policy, reported: Mapping[str, str]) -> Plan:
    """`reported` has the members' last known operating statuses."""
    serving = [each for each in services(lb) if each.protocol.upper() in PROTOCOLS]
    vip_port_ids = frozenset(vip.port_id for vip in lb.vips)
    if not serving:
        return Plan(lb.id, vip_port_ids=vip_port_ids)

    floating_ips = floating_ips_of(lb, topology)
    front_ends = front_ends_of(lb, topology)
    outside = faces_outside(lb, topology)
    probes = plan_probes(serving, topology)
    health = Health(probes, topology, reported)
    listeners = [listener for service in serving for listener in service.listeners]
    refusing = [
        listener
        for service in serving
        if outside and policy.refuses_fast(lb.flavor) and health.is_hopeless(service, 4)
        # Only in TCP can an ACL tell a new connection from one that is draining.
        if service.protocol == "tcp" or not service.draining
        for listener in service.listeners
    ]
    guards, attached = guard(
        lb, listeners, refusing, front_ends, attachments(lb, floating_ips, topology), topology
    )
    return Plan(
        lb_id=lb.id,
        rows=tuple(RowPlanner(lb, policy, front_ends, outside, health, topology).rows(serving)),
        attachments=attached.datapaths,
        guards=guards,
        probes=probes,
        vip_port_ids=vip_port_ids,
        centralised=_members_floating_ips(lb, serving, topology) if outside else (),
    )


def floating_ips_of(lb: LoadBalancer, topology: Topology) -> list[FloatingIp]:
    return [
        each
        for vip in lb.vips
        for each in topology.find(FLOATING_IPS, vip.port_id)
        if each.fixed_address == vip.address
    ]


def front_ends_of(lb: LoadBalancer, topology: Topology) -> list[Address]:
    floating = [each.address for each in floating_ips_of(lb, topology)]
    return [vip.address for vip in lb.vips] + floating


def faces_outside(lb: LoadBalancer, topology: Topology) -> bool:
    switch = topology.first(SWITCH, lb.network_id)
    return bool(floating_ips_of(lb, topology) or (switch and switch.provider_network))


def _members_floating_ips(
    lb: LoadBalancer, serving: Iterable[Service], topology: Topology
) -> tuple[FloatingIp, ...]:
    """A reply that left by a distributed floating IP would miss the gateway that balanced it."""
    return tuple(
        floating_ip
        for service in serving
        # Draining members still have connections to answer.
        for member in lb.members_of(service.pool.id)
        if (port := port_of(member, topology))
        for floating_ip in topology.find(FLOATING_IPS, port.id)
        if floating_ip.fixed_address == member.address
    )
