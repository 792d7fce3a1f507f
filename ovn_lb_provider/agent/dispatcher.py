"""Decides which load balancers to reconcile and when, and sees each reconcile to its end."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from ovn_lb_provider.agent.core import Core
from ovn_lb_provider.agent.event_log import EventLog
from ovn_lb_provider.agent.metrics import Metrics, cause_of
from ovn_lb_provider.agent.report import Report
from ovn_lb_provider.agent.reporter import Reporter
from ovn_lb_provider.agent.shared_commit import SharedCommit
from ovn_lb_provider.agent.slow_calls import BackgroundCalls, NotYet, Waiting
from ovn_lb_provider.errors import NewerRecord, RevisionConflict
from ovn_lb_provider.helper import topology as t
from ovn_lb_provider.openstack.driver_agent import DriverAgentClient
from ovn_lb_provider.ovsdb.index import Changes, Index
from ovn_lb_provider.workqueue import WorkQueue

_HEALTH = t.VERDICT, t.IS_DEAD, t.PORTS_AT, t.NODE_VERDICT, t.IS_ALIVE, t.PROXY_STATE
"""The lookups by which a member goes down or comes back."""
_USUAL_CONFLICTS = 5
"""So many in a row are not worth a line in the log."""
_OVERTAKE_SECONDS = 1


@dataclass
class _Reporting:
    report: Report
    began: float = field(default_factory=time.monotonic)
    finish: Callable[[], None] | None = None
    """Once Octavia has answered, what is left to do."""


class Dispatcher:
    """Requests and changes of health are urgent, and go ahead of all other work.

    A load balancer stays with its worker until Octavia has taken its statuses. A change of health
    meanwhile goes by `reporting_queue`, which updates only the rows. A request overtakes statuses
    of health that are slow to be taken: their message may wait for another load balancer's row.
    """

    def __init__(
        self,
        queue: WorkQueue,
        index: Index,
        core: Core,
        calls: BackgroundCalls,
        driver_agent: DriverAgentClient,
        events: EventLog,
        metrics: Metrics,
    ) -> None:
        self._queue, self._index, self._calls = queue, index, calls
        self._reconciler, self._events, self._metrics = core.reconciler, events, metrics
        self.reporting_queue = WorkQueue()
        self.reporter = Reporter(driver_agent, self._reported, self._is_current)
        self._shared_commit = SharedCommit(core.nb, self._finish, self._is_current)
        self._nb = core.nb
        self._health_changed: set[str] = set()
        self._reporting: dict[str, _Reporting] = {}
        """Those whose statuses are being sent."""
        self._overtaking = threading.Lock()
        self.is_active = False
        """Later than the index has it: only once all that was known before has been dropped."""

    def notice(self, changes: Changes) -> None:
        """Queue the load balancers that the changed facts concern."""
        concerned: set[str] = set()
        recorded: set[str] = set()
        urgent: set[str] = set()
        for (lookup, *values), readers in changes.items():
            (urgent if lookup in _HEALTH else concerned).update(readers)
            if lookup in t.STORED:
                (recorded if lookup is t.RECORD else concerned).add(str(values[0]))
        self._health_changed |= urgent
        self.reporting_queue.add_all(lb_id for lb_id in urgent if lb_id in self._reporting)
        if (t.ACTIVE,) in changes:
            urgent |= self._begin_a_term()
        requested = self._reconciler.note_records(recorded)
        self.reporting_queue.add_all(lb_id for lb_id in requested if lb_id in self._reporting)
        self._queue.add_all(urgent | requested, urgent=True)
        self._queue.add_all(concerned | recorded)

    def _begin_a_term(self) -> set[str]:
        """Drop what this agent knew, since another may have been at work. Return the requests."""
        self.is_active = False
        try:
            self._calls.term += 1
            self._queue.demote_all()
            everyone = {str(lb_id) for (lb_id,) in self._index.scan(t.RECORD)}
            return self._reconciler.note_records(everyone, after_a_break=True)
        finally:
            self._calls.term += 1  # Again, for the workers that are still at it.
            self.is_active = self._nb.live
            self._index.wake()

    def reconcile(self, lb_id: str) -> None:
        if health_changed := lb_id in self._health_changed:
            self._health_changed.discard(lb_id)
        term = self._calls.term
        try:
            with self._metrics.reconcile_seconds.time():
                report = self._reconciler.reconcile(lb_id, health_changed, may_defer=True)
            self._hand_on(replace(report, term=term))
        except Exception as error:  # noqa: BLE001 - one load balancer must never stop the others
            if health_changed and not isinstance(error, NotYet):
                self._health_changed.add(lb_id)
            self.give_back(self._queue, lb_id, error)
        self._shared_commit.flush(more_may_come=self._queue.has_due)

    def while_reporting(self, lb_id: str) -> None:
        """Follow health, or else end the report. The queue keeps the two from overlapping."""
        reporting = self._reporting.get(lb_id)
        if reporting and reporting.finish:
            del self._reporting[lb_id]
            reporting.finish()
        elif reporting and not self._overtake(reporting):
            self._reconciler.follow_health(lb_id)
        self.reporting_queue.done(lb_id)

    def _overtake(self, reporting: _Reporting) -> bool:
        """Let a request go ahead of a report of health, if it is time to."""
        lb_id = reporting.report.lb_id
        with self._overtaking:
            if reporting.finish or not self._holds_up_a_request(reporting.report):
                return False
            if (wait := reporting.began + _OVERTAKE_SECONDS - time.monotonic()) > 0:
                self.reporting_queue.add(lb_id, after=wait)
                return False
            del self._reporting[lb_id]
        self.give_back(self._queue, lb_id, NotYet(0))
        return True

    def _holds_up_a_request(self, report: Report) -> bool:
        return report.is_health_alone and self._reconciler.has_request(report.lb_id)

    def give_back(self, queue: WorkQueue, key: str, error: Exception | None) -> None:
        """Return a key to its queue. This is all of the retry policy."""
        match error:
            case None:
                queue.done(key)
            case NotYet():
                queue.postpone(key, error.delay)
            case NewerRecord():
                self._metrics.count_error(error)
                self._events.gave_up(key, error, cause_of(error))
                queue.done(key)
            case _:
                self._metrics.count_error(error)
                failures = queue.failed(key, stay_urgent=self._reconciler.has_request(key))
                if failures > _USUAL_CONFLICTS or not isinstance(error, RevisionConflict):
                    self._events.will_retry(key, error, cause_of(error), failures)

    def _hand_on(self, report: Report) -> None:
        lb_id = report.lb_id
        self._events.reconciled(report)
        if report.expires:
            self._queue.add(lb_id, after=report.expires - time.time())
        if report.deferred:
            self._shared_commit.add(report)
        elif report.statuses:
            self._reporting[lb_id] = _Reporting(report)
            if lb_id in self._health_changed or self._holds_up_a_request(report):
                self.reporting_queue.add(lb_id)
            self.reporter.submit(report)
        else:
            self._finish(report, None)

    def _reported(self, report: Report, failure: Exception | None) -> None:
        if failure is None and (origin := report.origin):
            # The API's host has a clock of its own.
            seconds = max(0, time.time() - origin.accepted_at)
            self._metrics.count_request(report.failed, seconds)
            self._events.request_ended(report, origin, seconds)
        with self._overtaking:
            if (reporting := self._reporting.get(report.lb_id)) and reporting.report is report:
                reporting.finish = partial(self._finish, report, failure)
                self.reporting_queue.add(report.lb_id)
                return
        # It was overtaken, and may have landed on top of later statuses.
        self._reconciler.resync(report.lb_id)
        self._queue.add(report.lb_id)

    def _finish(self, report: Report, failure: Exception | None) -> None:
        try:
            if failure is None:
                report.acknowledge()
        except Exception as error:  # noqa: BLE001 - as in `reconcile`
            failure = error
        waiting = Waiting() if self._calls.is_busy(report.lb_id) else None
        self.give_back(self._queue, report.lb_id, failure or report.unfinished or waiting)

    def _is_current(self, report: Report) -> bool:
        return self._nb.live and report.term == self._calls.term
