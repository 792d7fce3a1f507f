"""Operating statuses, derived from the model and OVN's verdicts, and what to tell Octavia."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from octavia_lib.common.constants import (
    ACTIVE,
    DEGRADED,
    DELETED,
    DRAINING,
    ERROR,
    NO_MONITOR,
    OFFLINE,
    ONLINE,
)

from ovn_lb_provider.helper.health import Health
from ovn_lb_provider.helper.plan import Plan
from ovn_lb_provider.helper.probes import Probes
from ovn_lb_provider.helper.served_pools import served_pools
from ovn_lb_provider.model.objects import Kind, LoadBalancer, Member, Pool, Ref
from ovn_lb_provider.model.record import Record, Request, Status


class HealthChange(NamedTuple):
    member: Member
    down: bool
    cause: str


def operating_statuses(lb: LoadBalancer, plan: Plan) -> dict[Ref, str]:
    serving = {served.pool.id for served in served_pools(lb)}
    statuses: dict[Ref, str] = {}

    def of_member(member: Member, pool: Pool) -> str:
        if not (lb.enabled and pool.enabled and member.enabled):
            return OFFLINE
        if member.weight == 0:
            return DRAINING
        monitor, status = lb.monitor_of(pool.id), NO_MONITOR
        if monitor and monitor.enabled:
            status = plan.health.statuses.get(member.id, OFFLINE)
        inside_only = plan.faces_outside and member.address in plan.member_ports.bypassing
        return DEGRADED if inside_only and status in (ONLINE, NO_MONITOR) else status

    for pool in lb.pools.values():
        members = {member.ref: of_member(member, pool) for member in lb.members_of(pool.id)}
        statuses |= members
        statuses[pool.ref] = _sum_up(members.values()) if pool.id in serving else OFFLINE
        if pool.id in plan.instances.refused:
            statuses[pool.ref] = ERROR
        if monitor := lb.monitor_of(pool.id):
            working = lb.enabled and pool.enabled and monitor.enabled
            statuses[monitor.ref] = (
                plan.health.unwatched.get(pool.id, ONLINE) if working else OFFLINE
            )
    for listener in lb.listeners.values():
        pools = (statuses.get(Ref(Kind.POOL, each), ONLINE) for each in lb.pool_ids_of(listener))
        statuses[listener.ref] = _sum_up(pools) if lb.enabled and listener.enabled else OFFLINE
    for listener in plan.instances.needed_by(lb):
        is_served = plan.instances.live and not plan.instances.error
        if not is_served and statuses[listener.ref] not in (OFFLINE, ERROR):
            statuses[listener.ref] = DEGRADED if plan.instances.listed else ERROR
    for policy in lb.l7policies.values():
        statuses[policy.ref] = ONLINE if policy.enabled else OFFLINE
        statuses |= {
            each.ref: ONLINE if each.enabled else OFFLINE for each in lb.rules_of(policy.id)
        }
    statuses |= dict.fromkeys(refused(lb, plan), ERROR)
    overall = _sum_up(statuses[listener.ref] for listener in lb.listeners.values())
    if plan.lost_vips == lb.vips:
        overall = ERROR
    elif overall == ONLINE and (
        lb.has_security_groups or plan.lost_vips or plan.multihomed_routers or plan.lacks_switch
    ):
        overall = DEGRADED
    statuses[lb.ref] = overall if lb.enabled else OFFLINE
    return statuses


def refused(lb: LoadBalancer, plan: Plan) -> list[Ref]:
    """List the objects that HAProxy would not take."""
    return [lb.children[each].ref for each in plan.instances.refused if each in lb.children]


def _sum_up(children: Iterable[str]) -> str:
    """Return a parent's status. What an administrator took out of service is no fault."""
    statuses = set(children) - {OFFLINE, DRAINING}
    if statuses == {ERROR}:
        return ERROR
    return DEGRADED if statuses & {ERROR, DEGRADED} else ONLINE


def status_changes(
    record: Record, operating: Mapping[Ref, str], failed: Iterable[Ref] = ()
) -> dict[Ref, Status]:
    """Return what Octavia does not know yet. Only a request leads to a provisioning status."""
    message = {
        ref: Status(operating=status)
        for ref, status in operating.items()
        if record.reported.get(ref.id) != status
    }
    if record.request:
        message |= {ref: Status(ACTIVE, operating.get(ref)) for ref in record.request.locked}
        message |= dict.fromkeys(record.request.deleted, Status(DELETED))
        message |= {ref: Status(ERROR, operating.get(ref)) for ref in failed}
    return message


def health_changes(
    record: Record, operating: Mapping[Ref, str], health: Health, were_down: frozenset[str]
) -> tuple[list[HealthChange], frozenset[str]]:
    """Return the members that went down or came back, and the ids of all that are down now.

    `were_down` counts where the record has no status. One that was taken out of service is neither.
    """
    changes, down = [], set()
    for member in record.lb.members.values():
        status, reported = operating[member.ref], record.reported.get(member.id)
        was_down = reported == ERROR if reported else member.id in were_down
        if status == ERROR:
            down.add(member.id)
            if not was_down:
                changes.append(HealthChange(member, True, health.causes[member.id]))
        elif was_down and status not in (OFFLINE, DRAINING):
            passes = health.statuses.get(member.id) == ONLINE
            cause = "probes pass again" if passes else "served without a verdict"
            changes.append(HealthChange(member, False, cause))
    return changes, frozenset(down)


def failure(record: Record) -> dict[Ref, Status]:
    """Return the statuses that end a request which cannot be carried out."""
    request = record.request or Request()
    return dict.fromkeys({record.lb.ref, *request.locked, *request.deleted}, Status(ERROR))


def deleted_statuses(record: Record) -> dict[Ref, Status]:
    """Return DELETED for every object. Octavia releases quota only for those that it is told of."""
    request = record.request or Request()
    return dict.fromkeys(record.lb.refs | request.deleted, Status(DELETED, OFFLINE))


def without_probes(record: Record, probes: Probes) -> list[Ref]:
    """Return what a request fails to deliver, if the missing probe ports cannot be made."""
    request = record.request or Request()
    monitors = [
        served.monitor.ref
        for served in served_pools(record.lb)
        if served.monitor
        and any(
            member.subnet in probes.lacking and {member.ref, served.monitor.ref} & request.locked
            for member in served.members
        )
    ]
    return [record.lb.ref, *monitors] if request.creates else monitors


def not_proxied(record: Record) -> Collection[Ref]:
    """Return what a request fails to deliver, if no proxy comes to serve it.

    Octavia refuses any call below an object that is in ERROR. So only the innermost fail, and
    their owner can delete them.
    """
    request = record.request or Request()
    if request.creates or request.deleted:
        return request.locked if request.creates else ()
    kinds = {each.kind for each in request.locked}
    innermost = next((kind for kind in reversed(Kind) if kind in kinds), None)
    return [each for each in request.locked if each.kind is innermost]
