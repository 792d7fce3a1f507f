"""What OVN's verdicts say about members, and which members are therefore in the rotation."""

from collections.abc import Mapping
from dataclasses import dataclass

from octavia_lib.common.constants import ERROR, NO_MONITOR, ONLINE

from ovn_lb_provider.helper.probes import Probes
from ovn_lb_provider.helper.services import Service
from ovn_lb_provider.helper.topology import HEALTH_KNOWN, VERDICT, Topology
from ovn_lb_provider.model.objects import Member


@dataclass(frozen=True)
class Health:
    probes: Probes
    topology: Topology
    reported: Mapping[str, str]
    """The last known statuses, which stand in while the southbound database is away."""

    def of(self, member: Member, service: Service) -> str:
        """The operating status of a member of a monitored service."""
        port = self.probes.ports.get(member.id)
        if port is None or not port.enabled:
            return ERROR
        if self.probes.mappings.target(member) is None:
            return ERROR if self.probes.can_check(service) else NO_MONITOR
        if not self.topology.first(HEALTH_KNOWN) and self.reported.get(member.id) in (
            ONLINE,
            ERROR,
        ):
            return self.reported[member.id]
        verdict = self.topology.first(
            VERDICT, port.id, member.address, member.port, service.protocol
        )
        if verdict is None:
            # OVN probes only a port that is up, and serves a member until it has a verdict.
            return NO_MONITOR if port.up else ERROR
        return ONLINE if verdict else ERROR

    def is_hopeless(self, service: Service, family: int) -> bool:
        """Whether it is certain that no member can take a new connection."""
        members = [each for each in service.members if each.address.version == family]
        if not (members and service.monitor and self.topology.first(HEALTH_KNOWN)):
            return not members
        return all(self.of(each, service) == ERROR for each in members)

    def rotation(self, service: Service, family: int) -> list[Member]:
        """The members to list: the primaries, or if none can serve, the backups."""
        able = [each for each in service.members if each.address.version == family]
        if service.steered:
            able = [each for each in able if self.of(each, service) != ERROR]
        return [each for each in able if not each.backup] or able
