"""Which port each monitored member is on, whether OVN can probe it, and from which address."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from ovn_lb_provider.helper.mappings import PortMappings, Target
from ovn_lb_provider.helper.served_pools import ServedPool
from ovn_lb_provider.helper.topology import (
    IS_BEING_DELETED,
    PORTS_AT,
    PROBE_PORTS,
    PROBE_USERS,
    SERVICE_PROJECT,
    ProbePort,
    SwitchPort,
    Topology,
)
from ovn_lb_provider.model.objects import Address, LoadBalancer, Member, Subnet
from ovn_lb_provider.model.policy import Policy

OFF_CHASSIS = "external", "virtual"
"""Types of port that no chassis can probe: bare metal and SR-IOV, and another port's address."""


@dataclass(frozen=True)
class Probes:
    mappings: PortMappings = field(default_factory=PortMappings)
    ports: Mapping[str, SwitchPort] = field(default_factory=dict)
    """Of the monitored members that have one, by member id."""
    subnets: frozenset[Subnet] = frozenset()
    """The subnets that need a probe port."""
    lacking: frozenset[Subnet] = frozenset()
    """Those of them that have none yet."""
    exempt: frozenset[str] = frozenset()
    """The ids of members that are served with no probe, because OVN cannot or we may not.

    OVN keeps one check for each port, whoever asks for it, and its probes pass security groups.
    So another project's port is never probed.
    """

    def can_check(self, served: ServedPool) -> bool:
        """Whether there is a source to probe from. Without one, a check would cut off the pool."""
        waiting = self.lacking and any(member.subnet in self.lacking for member in served.members)
        return not waiting or any(map(self.mappings.target, served.members))


def port_of(member: Member, topology: Topology) -> SwitchPort | None:
    if member.subnet is None or member.address not in member.subnet.cidr:
        return None
    return topology.first(PORTS_AT, member.subnet.network_id, member.address)


def plan_probes(
    lb: LoadBalancer, served_pools: Iterable[ServedPool], policy: Policy, topology: Topology
) -> Probes:
    sources: dict[Subnet, tuple[Address, str] | None] = {}
    ports, probed, exempt = {}, [], set()
    for member in (each for served in served_pools if served.monitor for each in served.members):
        port, subnet = port_of(member, topology), member.subnet
        if port is None or subnet is None:
            continue
        ports[member.id] = port
        if port.type in OFF_CHASSIS or not policy.may_use(lb.project_id, port.project_id):
            exempt.add(member.id)
            continue
        if subnet not in sources:
            sources[subnet] = _source(subnet, topology)
        if source := sources[subnet]:
            probed.append((member, Target(port.id, subnet.id, *source)))
    lacking = frozenset(subnet for subnet, source in sources.items() if source is None)
    return Probes(PortMappings(probed), ports, frozenset(sources), lacking, frozenset(exempt))


def probe_ports(subnet: Subnet, topology: Topology) -> list[ProbePort]:
    """List a subnet's probe ports by id. Anybody can use such a name, so the project counts too."""
    return [
        port
        for port in sorted(topology.find(PROBE_PORTS, subnet.id), key=lambda port: port.id)
        if port.address_in(subnet) and not topology.first(IS_BEING_DELETED, port.id)
        if port.project_id in ("", subnet.project_id, topology.first(SERVICE_PROJECT))
        or is_in_use(port, subnet.id, topology)
    ]


def is_in_use(port: ProbePort, subnet_id: str, topology: Topology) -> bool:
    """Whether a row probes from it. An inherited row names no port, and may use any."""
    return any(topology.find(PROBE_USERS, subnet_id, each) for each in (port.id, None))


def _source(subnet: Subnet, topology: Topology) -> tuple[Address, str] | None:
    """Pick the port with the lowest id. Racing agents may make two, and the other is collected."""
    for port in probe_ports(subnet, topology):
        if address := port.source_in(subnet):
            return address, port.id
    return None
