"""What OVN's verdicts say about members, and which members are therefore in the rotation."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from octavia_lib.common.constants import ERROR, NO_MONITOR, ONLINE

from ovn_lb_provider.helper import syntax
from ovn_lb_provider.helper.probes import OFF_CHASSIS, Probes
from ovn_lb_provider.helper.served_pools import ServedPool
from ovn_lb_provider.helper.topology import (
    BOUND_TO,
    CHASSIS_NAME,
    HEALTH_KNOWN,
    IS_DEAD,
    ROWS,
    VERDICT,
    SwitchPort,
    Topology,
)
from ovn_lb_provider.model.features import Feature
from ovn_lb_provider.model.objects import Member, Monitor
from ovn_lb_provider.model.policy import MAX_CHECK_RETRIES, MAX_CHECK_SECONDS

_NORTHD_SECONDS = 5
"""How long a new check may take to reach its chassis."""


@dataclass(frozen=True)
class Health:
    """Of the monitored members, by their ids."""

    statuses: Mapping[str, str] = field(default_factory=dict)
    causes: Mapping[str, str] = field(default_factory=dict)
    """Why each of those in ERROR fails."""
    held: frozenset[str] = frozenset()
    """Out until they pass a probe. OVN would serve them, because no chassis says that they fail."""
    stale: frozenset[str] = frozenset()
    """Held, with a verdict of "online" from before. It goes when no row lists them any more."""
    new_until: Mapping[str, int] = field(default_factory=dict)
    """Served with no verdict until that Unix time, on an OVN whose checks start as failed."""
    unchecked: frozenset[str] = frozenset()
    """The ids of monitored pools whose VIPs have no check in OVN, which would cut off a member."""
    known: bool = True
    """False while the southbound database is away, and the last known statuses stand in."""
    node_marks: Mapping[str, str] = field(default_factory=dict)
    """What the node check row must remember of the nodes' verdicts."""
    unwatched: Mapping[str, str] = field(default_factory=dict)
    """By pool id, the status of a monitor that needs a checker and has no live one."""

    def fails(self, member: Member) -> bool:
        return self.statuses.get(member.id) == ERROR

    def is_all_down(self, served: ServedPool, family: int) -> bool:
        """Whether it is certain that no member can take a new connection."""
        members = [each for each in served.members if each.address.version == family]
        return all(map(self.fails, members)) if self.known else not members

    def plan_follows_health(self, served: ServedPool) -> bool:
        """Whether the plan, and not OVN alone, leaves some failing member out."""
        if served.needs_failover or served.pool.id in self.unchecked:
            return True
        return bool(self.held) and any(each.id in self.held for each in served.members)

    def rotation(self, served: ServedPool, family: int) -> list[Member]:
        """Return the members to list: the primaries, or if none can serve, the backups."""
        able = [each for each in served.members if each.address.version == family]
        if served.needs_failover or served.pool.id in self.unchecked:
            able = [each for each in able if not self.fails(each)]
        elif self.held:
            able = [each for each in able if each.id not in self.held]
        return [each for each in able if not each.backup] or able

    def marks(self, members: Collection[Member]) -> dict[str, str]:
        """Return what the health check row must remember for the next plan."""
        marks = {
            syntax.NEW_UNTIL + each.id: str(self.new_until[each.id])
            for each in members
            if each.id in self.new_until
        }
        held = sorted(each.id for each in members if each.id in self.held)
        return marks | ({syntax.HELD: ",".join(held)} if held else {})


def assess_health(
    lb_id: str,
    served_pools: Iterable[ServedPool],
    probes: Probes,
    reported: Mapping[str, str],
    topology: Topology,
) -> Health:
    if not (monitored := [(each, each.monitor) for each in served_pools if each.monitor]):
        return Health()
    known = bool(topology.first(HEALTH_KNOWN))
    starts_offline = topology.ovn.has(Feature.CHECKS_START_OFFLINE)
    were_held, were_new = remembered(lb_id, topology)
    statuses, causes, held, stale, new_until, unchecked = {}, {}, set(), set(), {}, set()
    for served, monitor in monitored:
        can_check = probes.can_check(served)
        for member in served.members:
            port, probed = probes.ports.get(member.id), probes.mappings.target(member)
            if port is None or not port.enabled:
                causes[member.id] = "port disabled" if port else "no port has the address"
                continue
            key = port.id, member.address, member.port, served.protocol
            verdict = topology.first(VERDICT, *key) if probed else None
            unproven = not known or (probed and not verdict)
            if is_cut_off(port, topology) or (member.id in were_held and unproven):
                causes[member.id] = why_cut_off(port, topology)
                held.add(member.id)
                if verdict and known:
                    stale.add(member.id)
            elif not probed and (member.id in probes.exempt or not can_check):
                statuses[member.id] = NO_MONITOR
            elif not probed:
                causes[member.id] = "no probe port in the subnet"
            elif not known and reported.get(member.id) == ERROR:
                causes[member.id] = "failing when last seen"
            elif (not known and reported.get(member.id) == ONLINE) or verdict:
                statuses[member.id] = ONLINE
            elif verdict is None or were_new.get(member.id, 0) > topology.now:
                statuses[member.id] = NO_MONITOR
                if starts_offline:
                    until = were_new.get(member.id, 0)
                    fresh = int(topology.now) + _seconds_to_a_verdict(monitor)
                    new_until[member.id] = until if until > topology.now else fresh
            else:
                causes[member.id] = "probes fail"
        if not can_check or any(m.id in probes.exempt or m.id in new_until for m in served.members):
            unchecked.add(served.pool.id)
    statuses |= dict.fromkeys(causes, ERROR)
    return Health(
        statuses, causes, frozenset(held), frozenset(stale), new_until, frozenset(unchecked), known
    )


def why_cut_off(port: SwitchPort, topology: Topology) -> str:
    if chassis := dead_chassis_of(port, topology):
        return f"chassis {chassis} is dead"
    return "no probe passed since the port came up" if port.up else "port down, or never up"


def is_cut_off(port: SwitchPort, topology: Topology) -> bool:
    """Whether no live chassis binds the port. OVN probes it from that chassis alone."""
    return port.type not in OFF_CHASSIS and (not port.up or bool(dead_chassis_of(port, topology)))


def dead_chassis_of(port: SwitchPort, topology: Topology) -> str | None:
    for uuid in topology.find(BOUND_TO, port.id):
        for name in topology.find(CHASSIS_NAME, uuid):
            if topology.first(IS_DEAD, name):
                return name
    return None


def check_options(monitor: Monitor) -> dict[str, int]:
    """Return a monitor's timers and counts, within OVN's bounds whatever is stored."""
    return {
        "interval": _within(monitor.delay, MAX_CHECK_SECONDS),
        "timeout": _within(monitor.timeout, MAX_CHECK_SECONDS),
        "success_count": _within(monitor.rise, MAX_CHECK_RETRIES),
        "failure_count": _within(monitor.fall, MAX_CHECK_RETRIES),
    }


def _within(number: int, most: int) -> int:
    return max(1, min(number, most))


def _seconds_to_a_verdict(monitor: Monitor) -> int:
    options = check_options(monitor)
    probes = max(options["success_count"], options["failure_count"])
    return _NORTHD_SECONDS + probes * (options["interval"] + options["timeout"])


def remembered(lb_id: str, topology: Topology) -> tuple[set[str], dict[str, int]]:
    """Read `Health.held` and `Health.new_until` from the rows, of which each protocol has one."""
    held, new_until = set[str](), {}
    for row in topology.find(ROWS, lb_id):
        marks = row.maps["external_ids"]
        held.update(marks.get(syntax.HELD, "").split(","))
        for member_id, text in syntax.suffixed(marks, syntax.NEW_UNTIL).items():
            with suppress(ValueError):
                new_until[member_id] = int(text)
    return held, new_until
