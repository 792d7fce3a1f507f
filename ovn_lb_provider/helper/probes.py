"""Which port each monitored member is on, and which address OVN probes it from."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from ovn_lb_provider.helper.mappings import PortMappings, Target
from ovn_lb_provider.helper.services import Service
from ovn_lb_provider.helper.topology import PORTS_AT, PROBE_PORTS, Port, Topology
from ovn_lb_provider.model.objects import Member, Subnet


@dataclass(frozen=True)
class Probes:
    mappings: PortMappings = field(default_factory=PortMappings)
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
    probed, subnets, lacking = [], set(), set()
    for member in (each for service in services if service.monitor for each in service.members):
        port, subnet = port_of(member, topology), member.subnet
        if port is None or subnet is None:
            continue
        subnets.add(subnet)
        # Racing agents may make two ports. All agree on the lowest id, and the other is collected.
        sources = [
            (source.id, address)
            for source in topology.find(PROBE_PORTS, subnet.id)
            if (address := source.source_in(subnet))
        ]
        if sources:
            source_port_id, address = min(sources)
            probed.append((member, Target(port.id, subnet.id, address, source_port_id)))
        else:
            lacking.add(subnet)
    return Probes(PortMappings(probed), frozenset(subnets), frozenset(lacking))
