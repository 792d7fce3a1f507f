"""What the nodes' verdicts say about members.

A member is up if any live checker says so, and down once all of them agree. Otherwise it stays as
it was, which a row remembers through any outage of the nodes and any change of agent.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from octavia_lib.common.constants import ERROR, NO_MONITOR, OFFLINE, ONLINE

from ovn_lb_provider.helper import syntax
from ovn_lb_provider.helper.health import Health, is_cut_off, remembered, why_cut_off
from ovn_lb_provider.helper.node_checks import CheckedMember
from ovn_lb_provider.helper.placement import checker_ports, is_reachable
from ovn_lb_provider.helper.rows import stored_marks
from ovn_lb_provider.helper.topology import NODE_VERDICT, NodePort, Topology
from ovn_lb_provider.model.checks import NodeVerdict, Vote, scoped
from ovn_lb_provider.model.objects import LoadBalancer


class _LastVerdict(NamedTuple):
    """A member's last verdict. Its mark is these three, with spaces between."""

    port_id: str
    status: str
    cause: str = ""


def with_node_verdicts(
    health: Health,
    lb: LoadBalancer,
    members: Mapping[str, CheckedMember],
    instances: Collection[NodePort],
    reported: Mapping[str, str],
    topology: Topology,
) -> Health:
    """Add the members that nodes check to the health of those that OVN does.

    `instances` are the live proxies, each of which probes the members that it serves.
    """
    if not members:
        return health
    marks = stored_marks(lb.id, topology)
    were_held, _ = remembered(lb.id, topology)
    live = cache(lambda subnet_id: live_nodes(subnet_id, lb.project_id, topology))
    statuses, causes, new_marks = dict(health.statuses), dict(health.causes), {}
    unwatched, had_verdicts = set(), set()
    for member_id, checked in members.items():
        last_seen = ERROR if member_id in were_held else reported.get(member_id)
        last = _stored_verdict(checked, marks.get(syntax.NODE_VERDICT + member_id), last_seen)
        voters = [(each.node, scoped(each.id, checked.check.id)) for each in instances]
        if checked.subnet_id:
            voters = [(node, checked.check.id) for node in live(checked.subnet_id)]
        verdicts = [topology.first(NODE_VERDICT, *each) for each in voters]
        verdicts = [each for each in verdicts if not (each and each.vote is Vote.UNSURE)]
        last = _apply_votes(last, verdicts)
        new_marks[syntax.NODE_VERDICT + member_id] = " ".join(last).rstrip()
        if not verdicts:
            unwatched.add(checked.member.pool_id)
        if last.status != NO_MONITOR:
            had_verdicts.add(checked.member.pool_id)
        cause = _port_trouble(checked, topology) or last.cause
        statuses[member_id] = ERROR if cause else last.status
        causes |= {member_id: cause} if cause else {}
    return replace(
        health,
        statuses=statuses,
        causes=causes,
        unchecked=health.unchecked | set(_pools_beyond_ovn(lb, members, health, statuses)),
        node_marks=new_marks,
        unwatched={pool_id: ERROR if pool_id in had_verdicts else OFFLINE for pool_id in unwatched},
    )


def _pools_beyond_ovn(
    lb: LoadBalancer,
    members: Mapping[str, CheckedMember],
    by_ovn: Health,
    statuses: Mapping[str, str],
) -> Iterator[str]:
    """Yield the pools whose VIPs can have no check in OVN.

    OVN leaves a member with no port out by itself. So while that one fails, OVN goes on steering
    among the others, and needs no agent for it.
    """
    with_ovn = {lb.members[each].pool_id for each in by_ovn.statuses}
    for member_id, checked in members.items():
        if checked.port or statuses[member_id] != ERROR or checked.member.pool_id not in with_ovn:
            yield checked.member.pool_id


def live_nodes(subnet_id: str, project_id: str, topology: Topology) -> list[str]:
    """Name the nodes that answer, and have a working checker of the project's in the subnet."""
    return sorted(
        checker.node
        for checker in checker_ports(subnet_id, topology)
        if checker.label == project_id and is_reachable(checker, topology)
    )


def _stored_verdict(
    checked: CheckedMember, mark: str | None, last_seen: str | None
) -> _LastVerdict:
    """Return how a member stands without the nodes' word. A new one is served until they speak."""
    port_id = checked.port.id if checked.port else "-"
    words = (mark or "").split(" ", 2)
    if len(words) > 1 and words[1] in (ONLINE, ERROR, NO_MONITOR):
        old = _LastVerdict(*words)
        lost_port, failing = old.port_id not in ("-", port_id), old.status == ERROR
    else:
        old = _LastVerdict(port_id, NO_MONITOR)
        lost_port, failing = not checked.port and last_seen == ONLINE, last_seen == ERROR
    if lost_port:
        return _LastVerdict(port_id, ERROR, "no probe passed since its port was deleted")
    if failing:
        return _LastVerdict(port_id, ERROR, old.cause or "failing when last seen")
    return _LastVerdict(port_id, old.status)


def _apply_votes(last: _LastVerdict, verdicts: Collection[NodeVerdict | None]) -> _LastVerdict:
    """Apply the live checkers' verdicts. None is one that is still to come."""
    given = [each for each in verdicts if each]
    if any(each.vote is Vote.UP for each in given):
        return _LastVerdict(last.port_id, ONLINE)
    if given and len(given) == len(verdicts):
        return _LastVerdict(last.port_id, ERROR, f"probes fail: {given[0].cause}")
    return last


def _port_trouble(checked: CheckedMember, topology: Topology) -> str | None:
    """Say why no traffic can reach the member's port, whatever answers the probes."""
    if (port := checked.port) and not port.enabled:
        return "port disabled"
    return why_cut_off(port, topology) if port and is_cut_off(port, topology) else None
