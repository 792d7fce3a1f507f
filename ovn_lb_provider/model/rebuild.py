"""Rebuilds a load balancer's record from the model and the statuses that Octavia holds."""

from collections.abc import Mapping
from dataclasses import replace

from octavia_lib.common import constants

from ovn_lb_provider.model.lifecycle import DELETE_IS_COMMITTED, State
from ovn_lb_provider.model.objects import LoadBalancer, Ref
from ovn_lb_provider.model.record import Record, Request, Status


def rebuild_from_octavia(
    previous: Record | None, lb: LoadBalancer, statuses: Mapping[Ref, Status] | None
) -> Record:
    """Return the record that agrees with Octavia's model `lb` and its statuses.

    This one function undoes a call that Octavia rolled back, replaces a lost record, and finishes
    whatever was left PENDING. Without `statuses`, the previous request says what is pending.
    """
    if statuses is None:
        statuses = _presumed_statuses(previous)
    pending = {ref for ref, status in statuses.items() if status.pending}
    doomed = {ref for ref in pending if statuses[ref].provisioning == constants.PENDING_DELETE}
    # Octavia's tree shows the objects that it is deleting as if they were alive.
    living = lb.without(ref.id for ref in doomed)
    state = statuses.get(lb.ref, Status()).provisioning
    # ERROR alone does not tell a deletion that failed from one that was rolled back.
    half_deleted = previous and previous.state in DELETE_IS_COMMITTED and state == constants.ERROR
    deleting = lb.ref in doomed or half_deleted
    # A failover is how a user gets what a failed request left in ERROR back to ACTIVE.
    failed = {ref for ref, status in statuses.items() if status.provisioning == constants.ERROR}
    request = Request(
        locked=frozenset((pending | failed if lb.ref in pending else pending) & living.refs),
        deleted=lb.refs - living.refs,
        creates=state == constants.PENDING_CREATE,
    )
    reported = {ref.id: status.operating for ref, status in statuses.items() if status.operating}
    if not pending:
        return Record(living, State.CLEANING_UP if deleting else State.REPORTED, None, reported)
    return Record(
        living, State.DELETE_CONFIRMED if deleting else State.CONFIRMED, request, reported
    )


def _presumed_statuses(record: Record | None) -> dict[Ref, Status]:
    if record is None:
        return {}
    if record.request is None:
        return {record.lb.ref: Status(constants.ERROR)} if record.deleting else {}
    statuses = dict.fromkeys(record.request.locked, Status(constants.PENDING_UPDATE))
    deleted = record.request.deleted | ({record.lb.ref} if record.deleting else set())
    return statuses | dict.fromkeys(deleted, Status(constants.PENDING_DELETE))


def with_own_choices(lb: LoadBalancer, previous: LoadBalancer | None) -> LoadBalancer:
    """Add to Octavia's model what only the record holds."""
    if previous is None:
        return lb
    pools = []
    for pool in (each for each in lb.pools.values() if each.id in previous.pools):
        old = previous.pools[pool.id]
        options = replace(
            pool.options,
            exact_algorithm=old.options.exact_algorithm and old.algorithm == pool.algorithm,
            other_family=old.options.other_family and bool(lb.members_of_other_family(pool.id)),
        )
        pools.append(replace(pool, options=options))
    return replace(lb, zone=previous.zone or lb.zone, failover=previous.failover).with_children(
        pools
    )
