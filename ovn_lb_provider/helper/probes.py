"""Which port each monitored member is on, and which address OVN probes it from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from ovn_lb_provider.helper.mappings import PortMappings, Target
from ovn_lb_provider.helper.services import Service
from ovn_lb_provider.helper.topology import PORTS_AT, PROBE_PORTS, Port, Topology
from ovn_lb_provider.model.objects import Address, Member, Subnet


@dataclass(frozen=True)
class Probes:
    mappings: PortMappings = field(default_factory=PortMappings)
    ports: Mapping[str, Port] = field(default_factory=dict)
    """Of the monitored members that have one, by member id."""
    subnets: frozenset[Subnet] = frozenset()
    """The subnets that need a probe port."""
    lacking: frozenset[Subnet] = frozenset()
    """Those of them that have none yet."""

    def can_check(self, service: Service) -> bool:
        """A check with no source to probe from would cut off a whole pool that may be well."""
        waiting = self.lacking and any(member.subnet in self.lacking for member in service.members)
        return not waiting or any(map(self.mappings.target, service.members))


def port_of(member: Member, topology: Topology) -> Port | None:
    if member.subnet is None or member.address not in member.subnet.cidr:
        return None
    return topology.first(PORTS_AT, member.subnet.network_id, member.address)


def plan_probes(services: Iterable[Service], topology: Topology) -> Probes:
    sources: dict[Subnet, tuple[Address, str] | None] = {}
    ports, probed = {}, []
    for member in (each for service in services if service.monitor for each in service.members):
        port, subnet = port_of(member, topology), member.subnet
        if port is None or subnet is None:
            continue
        ports[member.id] = port
        if subnet not in sources:
            sources[subnet] = _source(subnet, topology)
        if source := sources[subnet]:
            probed.append((member, Target(port.id, subnet.id, *source)))
    lacking = frozenset(subnet for subnet, source in sources.items() if source is None)
    return Probes(PortMappings(probed), ports, frozenset(sources), lacking)


def _source(subnet: Subnet, topology: Topology) -> tuple[Address, str] | None:
    """Racing agents may make two ports. All agree on the lowest id, and the other is collected."""
    for port in sorted(topology.find(PROBE_PORTS, subnet.id), key=lambda port: port.id):
        if address := port.source_in(subnet):
            return address, port.id
    return None
