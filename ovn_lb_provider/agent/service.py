"""The agent's threads. Every cause of change does just one thing: it puts an id on the queue."""

import threading
import time
from collections.abc import Callable, Collection
from functools import partial

from oslo_log import log
from typing_extensions import Self

from ovn_lb_provider.agent.audit import Audit
from ovn_lb_provider.agent.core import LOCK, AgentContext, Core
from ovn_lb_provider.agent.event_log import EventLog
from ovn_lb_provider.agent.exporter import Exporter
from ovn_lb_provider.agent.heartbeat import TICK_SECONDS, Heartbeat
from ovn_lb_provider.agent.metrics import Metrics, cause_of
from ovn_lb_provider.agent.octavia_sync import NotYet
from ovn_lb_provider.agent.reconcile import Report
from ovn_lb_provider.agent.reporter import Reporter
from ovn_lb_provider.errors import NewerRecord, ProviderError, RevisionConflict
from ovn_lb_provider.helper.topology import (
    ACTIVE,
    ALL_LOCALNETS,
    PORT_GROUPS,
    PROBE_PORTS,
    PROBE_USERS,
    RECORD,
    ROWS,
    Key,
)
from ovn_lb_provider.ovsdb import records
from ovn_lb_provider.ovsdb.index import Index
from ovn_lb_provider.workqueue import WorkQueue

LOG = log.getLogger(__name__)

_WORKERS = 4
"""Octavia's sockets start to refuse connections beyond this."""
_USUAL_CONFLICTS = 5
"""So many in a row are not worth a line in the log."""
_ALL_SEGMENTS = "The segments of VLAN networks"


class Agent:
    """Only the agent that holds the lock works. The others keep their copies warm."""

    def __init__(self, context: AgentContext) -> None:
        self._timing = context.timing
        self._stopping = threading.Event()
        self._threads: list[threading.Thread] = []
        self.queue, self._subnets = WorkQueue(urgent_backoff=2), WorkQueue(first_backoff=1)
        self._segments = WorkQueue(first_backoff=1)
        self.index = Index(self._notice)
        self.core = Core(context, self.index, LOCK)
        self._reporter = Reporter(context.driver_agent, self._finish, self._is_active)
        settings = context.settings
        self._events, self._metrics = EventLog(), Metrics()
        self._exporter = None
        if settings.monitoring_port:
            self._exporter = Exporter(
                context, self.core, self.index, self.queue, self._metrics, self._stopped
            )
        self._audit = Audit(self.index, context.octavia, settings.audit_interval, self._metrics)
        self._heartbeat = Heartbeat(
            self.index, self.core.nb, settings.chassis_timeout, settings.chassis_heartbeat_rate
        )

    def __enter__(self) -> Self:
        self.core.start()
        work = partial(self._work, self.queue, self._reconcile)
        jobs: dict[str, Callable[[], None]] = {
            **{f"worker {number}": work for number in range(_WORKERS)},
            "probe ports": partial(self._work, self._subnets, self._collect),
            "segments": partial(self._work, self._segments, self._follow_segments),
            "reporter": self._reporter.run,
            "audit": self._keep_auditing,
            "heartbeat": partial(self._repeat, self._heartbeat.tick, TICK_SECONDS),
            "log": partial(self._repeat, self._events.flush, self._timing.summary_interval),
        }
        for name, check in self._exporter.checks().items() if self._exporter else ():
            jobs[name] = partial(self._repeat, check, self._timing.check_interval)
        self._threads = [
            threading.Thread(target=job, name=name, daemon=True) for name, job in jobs.items()
        ]
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        # Nothing needs to be finished: whatever is cut short is still in its record.
        self._stopping.set()
        for part in self.queue, self._subnets, self._segments, self._reporter:
            part.close()
        if self._exporter:
            self._exporter.close()
        self.index.wake()
        for thread in self._threads:
            thread.join(timeout=0.5)
        self.core.stop()
        self._events.flush()

    def verify(self, lb_id: str) -> None:
        """Compare a load balancer with Octavia's database, and correct what differs."""
        self.core.reconciler.doubt(lb_id)
        self.queue.add(lb_id)

    def _notice(self, keys: Collection[Key], readers: Collection[str]) -> None:
        for lookup, *values in keys:
            if lookup is RECORD:
                with self.index.view() as topology:
                    stored = topology.first(RECORD, *values) or {}
                self.queue.add(str(values[0]), urgent=records.REQUEST in stored)
            elif lookup is ROWS or lookup is PORT_GROUPS:
                self.queue.add(str(values[0]))
            elif lookup is PROBE_PORTS or lookup is PROBE_USERS:
                self._subnets.add(str(values[0]), after=self._timing.collect_after)
            elif lookup is ALL_LOCALNETS:
                self._segments.add(_ALL_SEGMENTS)
        for lb_id in readers:
            self.queue.add(lb_id)
        if self._exporter:
            self._exporter.notice(keys)

    def _work(self, queue: WorkQueue, handle: Callable[[str], None]) -> None:
        while (key := queue.take()) is not None and self._wait_until_active():
            try:
                handle(key)
            except Exception as error:  # noqa: BLE001 - one key must never stop the others
                self._give_back(queue, key, error)

    def _reconcile(self, lb_id: str) -> None:
        with self._metrics.reconcile_seconds.time():
            report = self.core.reconciler.reconcile(lb_id)
        self._events.reconciled(report)
        if report.expires:
            self.queue.add(lb_id, after=report.expires - time.time())
        self._reporter.submit(report)

    def _finish(self, report: Report, failure: Exception | None) -> None:
        try:
            if failure is None:
                self._note_end_of_request(report)
                report.acknowledge()
        except Exception as error:  # noqa: BLE001 - as in _work
            failure = error
        self._give_back(self.queue, report.lb_id, failure or report.unfinished)

    def _note_end_of_request(self, report: Report) -> None:
        if origin := report.origin:
            # The API's host has a clock of its own.
            seconds = max(0, time.time() - origin.accepted_at)
            self._metrics.count_request(report.failed, seconds)
            self._events.request_ended(report, origin, seconds)

    def _collect(self, subnet_id: str) -> None:
        self.core.probe_ports.collect(subnet_id)
        self._subnets.done(subnet_id)

    def _follow_segments(self, key: str) -> None:
        self.core.localnets.catch_up()
        self._segments.done(key)

    def _give_back(self, queue: WorkQueue, key: str, error: Exception | None) -> None:
        """All of the retry policy."""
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
                failures = queue.failed(key)
                if failures > _USUAL_CONFLICTS or not isinstance(error, RevisionConflict):
                    self._events.will_retry(key, error, cause_of(error), failures)

    def _keep_auditing(self) -> None:
        while self._wait_until_active():
            self._audit.run_once(self.verify, self._stopping)
            try:
                if not self._stopping.is_set():
                    self.core.subnet_routes.refresh()
            except ProviderError as error:
                self._metrics.count_error(error)
                LOG.warning("The routes of shared networks stay as last seen: %s", error)

    def _repeat(self, job: Callable[[], None], pause: float) -> None:
        while not self._stopping.is_set():
            try:
                job()
            except ProviderError as error:
                self._metrics.count_error(error)
                LOG.info("The %s job will run again: %s", threading.current_thread().name, error)
            self._stopping.wait(pause)

    def _stopped(self) -> list[str]:
        """The threads that have died. One that is yet to start has no `ident`."""
        return [each.name for each in self._threads if each.ident and not each.is_alive()]

    def _is_active(self) -> bool:
        return self.index.wait_for(lambda topology: topology.first(ACTIVE), 0)

    def _wait_until_active(self) -> bool:
        """False once the agent is stopping."""
        self.index.wait_for(
            lambda topology: topology.first(ACTIVE) or self._stopping.is_set(), None
        )
        return not self._stopping.is_set()
