"""`diff` and `sync`: OVN against Octavia's database, through the agent's own functions."""

import math
from collections.abc import Collection, Iterator
from functools import partial
from typing import NamedTuple

import tenacity

from ovn_lb_provider.agent.slow_calls import NotYet
from ovn_lb_provider.cli import orphans
from ovn_lb_provider.cli.errors import BadUsage
from ovn_lb_provider.cli.session import Session
from ovn_lb_provider.errors import ProviderError, RevisionConflict, Unavailable
from ovn_lb_provider.helper.preview import Change, changes, with_probe_ports
from ovn_lb_provider.helper.status_batches import status_batches
from ovn_lb_provider.helper.topology import RECORD
from ovn_lb_provider.takeover.adoption import PACKAGE

FAILED = "failed"


class Outcome(NamedTuple):
    subject: str
    outcome: str
    detail: str = ""


def preview(session: Session, chosen: Collection[str]) -> Iterator[tuple[str, ...]]:
    known = _known(session)
    ids = [each for each in chosen or sorted(known) if each in known]
    for lb_id, found in session.each("Compared", ids, partial(_changes, session)):
        if isinstance(found, Unavailable):
            raise found
        if isinstance(found, ProviderError):
            found = [Change("cannot be compared", str(found), "")]
        yield from ((lb_id, *change) for change in found)
    for orphan in orphans.find(session, known, chosen):
        yield orphan.lb_id, "orphan", orphan.what, "nothing, after sync --remove-orphans"


def _known(session: Session) -> set[str]:
    """Return our load balancers, and other providers' that have a record and should not."""
    listing = session.context.octavia.load_balancers()
    with session.view() as topology:
        return listing.ours.keys() | {
            each for each in listing.others if topology.find(RECORD, each)
        }


def _changes(session: Session, lb_id: str) -> list[Change]:
    previous = session.record(lb_id)
    record = session.core.octavia_sync.rebuild(lb_id, previous, age=math.inf)
    if record is None:
        return []
    session.learn_routes(record)
    with session.view() as now:
        topology, found = with_probe_ports(record.lb, session.context.settings.policy, now)
        found += changes(session.plan(record, topology), topology)
    if record.request:
        found.append(
            Change("provisioning status", "PENDING", "DELETED" if record.deleting else "ACTIVE")
        )
    if previous is None or previous.lb != record.lb:
        found.append(Change("record", "differs" if previous else "", "from Octavia"))
    return found


def sync(session: Session, chosen: Collection[str], remove_orphans: bool) -> Iterator[Outcome]:
    if session.incumbent_is_active():
        raise BadUsage(f"The agent of {PACKAGE} is running, and cannot use our rows. Use diff.")
    known = _known(session)
    ids = [each for each in chosen or sorted(known) if each in known]
    work = partial(_sync, session, session.agent_is_active())
    for lb_id, result in session.each("Synced", ids, work):
        failed = isinstance(result, ProviderError)
        yield Outcome(lb_id, FAILED, str(result)) if failed else Outcome(lb_id, str(result))
    for orphan in orphans.find(session, known, chosen):
        try:
            if remove_orphans:
                orphan.remove()
            yield Outcome(orphan.lb_id, "removed" if remove_orphans else "orphan", orphan.what)
        except ProviderError as error:
            yield Outcome(orphan.lb_id, FAILED, f"{orphan.what}: {error}")


def _sync(session: Session, agent_is_active: bool, lb_id: str) -> str:
    """Repair one. Leave statuses to an active agent: a second ACTIVE could unlock a later call."""
    reconciler, timing = session.core.reconciler, session.context.timing
    before = session.record(lb_id)
    if agent_is_active and before and before.request:
        return "left to the agent"
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type((RevisionConflict, NotYet)),
        stop=tenacity.stop_after_delay(2 * timing.grace + 5),
        wait=tenacity.wait_random(0.05, 0.3),
        reraise=True,
    )
    changed = False
    for attempt in retrying:
        with attempt:
            reconciler.resync(lb_id)
            report = reconciler.reconcile(lb_id)
            changed |= report.changed
            if not (agent_is_active and report.statuses):
                for batch in status_batches(report.statuses, report.size):
                    session.context.driver_agent.send(batch.statuses)
                report.acknowledge()
    if report.unfinished:
        raise report.unfinished
    after = session.record(lb_id)
    same = before and after and before.lb == after.lb and not (changed or report.statuses)
    return "unchanged" if same else "repaired"
