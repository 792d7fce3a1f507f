"""The agent's threads. Every cause of change does just one thing: it puts an id on the queue."""

import threading
import time
from collections.abc import Callable, Collection
from functools import partial

from oslo_log import log
from typing_extensions import Self

from ovn_lb_provider.agent.audit import Audit
from ovn_lb_provider.agent.authority import NotYet
from ovn_lb_provider.agent.core import LOCK, Core, Surroundings
from ovn_lb_provider.agent.heartbeat import TICK_SECONDS, Heartbeat
from ovn_lb_provider.agent.reconcile import Report
from ovn_lb_provider.agent.reporter import Reporter
from ovn_lb_provider.errors import NewerRecord, Outdated, ProviderError
from ovn_lb_provider.helper.topology import (
    ACTIVE,
    ALL_LOCALNETS,
    GUARDS,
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
_ALL_SEGMENTS = "The segments of VLAN networks"


class Agent:
    """Only the agent that holds the lock works. The others keep their copies warm."""

    def __init__(self, around: Surroundings) -> None:
        self._timing = around.timing
        self._stopping = threading.Event()
        self._threads: list[threading.Thread] = []
        self.queue, self._subnets = WorkQueue(urgent_backoff=2), WorkQueue(first_backoff=1)
        self._segments = WorkQueue(first_backoff=1)
        self.index = Index(self._notice)
        self.core = Core(around, self.index, LOCK)
        self._reporter = Reporter(around.sockets, self._finish, self._is_active)
        settings = around.settings
        self._audit = Audit(self.index, around.octavia, settings.audit_interval)
        self._heartbeat = Heartbeat(
            self.index, self.core.nb, settings.chassis_timeout, settings.chassis_heartbeat_rate
        )

    def __enter__(self) -> Self:
        self.core.start()
        jobs: list[Callable[[], None]] = [
            *[partial(self._work, self.queue, self._reconcile)] * _WORKERS,
            partial(self._work, self._subnets, self._collect),
            partial(self._work, self._segments, self._follow_segments),
            self._reporter.run,
            self._keep_auditing,
            self._keep_asking_chassis,
        ]
        self._threads = [threading.Thread(target=job, daemon=True) for job in jobs]
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        # Nothing needs to be finished: whatever is cut short is still in its record.
        self._stopping.set()
        for part in self.queue, self._subnets, self._segments, self._reporter:
            part.close()
        self.index.wake()
        for thread in self._threads:
            thread.join(timeout=0.5)
        self.core.stop()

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
            elif lookup is ROWS or lookup is GUARDS:
                self.queue.add(str(values[0]))
            elif lookup is PROBE_PORTS or lookup is PROBE_USERS:
                self._subnets.add(str(values[0]), after=self._timing.collect_after)
            elif lookup is ALL_LOCALNETS:
                self._segments.add(_ALL_SEGMENTS)
        for lb_id in readers:
            self.queue.add(lb_id)

    def _work(self, queue: WorkQueue, handle: Callable[[str], None]) -> None:
        while (key := queue.take()) is not None and self._wait_until_active():
            try:
                handle(key)
            except Exception as error:  # noqa: BLE001 - one key must never stop the others
                self._give_back(queue, key, error)

    def _reconcile(self, lb_id: str) -> None:
        report = self.core.reconciler.reconcile(lb_id)
        if report.expires:
            self.queue.add(lb_id, after=report.expires - time.time())
        self._reporter.submit(report)

    def _finish(self, report: Report, failure: Exception | None) -> None:
        try:
            if failure is None:
                report.acknowledge()
        except Exception as error:  # noqa: BLE001 - as in _work
            failure = error
        self._give_back(self.queue, report.lb_id, failure or report.unfinished)

    def _collect(self, subnet_id: str) -> None:
        self.core.probe_ports.collect(subnet_id)
        self._subnets.done(subnet_id)

    def _follow_segments(self, key: str) -> None:
        self.core.localnets.catch_up()
        self._segments.done(key)

    @staticmethod
    def _give_back(queue: WorkQueue, key: str, error: Exception | None) -> None:
        """All of the retry policy."""
        match error:
            case None:
                queue.done(key)
            case NotYet():
                queue.postpone(key, error.delay)
            case NewerRecord():
                LOG.error("%s", error)
                queue.done(key)
            case Outdated():
                if (failures := queue.failed(key)) > 5:
                    LOG.warning("%s has met a conflict %d times in a row: %s", key, failures, error)
            case ProviderError():
                queue.failed(key)
                LOG.warning("%s will be tried again: %s %s", key, error, error.__cause__ or "")
            case _:
                queue.failed(key)
                LOG.error("%s will be tried again", key, exc_info=error)

    def _keep_auditing(self) -> None:
        while self._wait_until_active():
            self._audit.run_once(self.verify, self._stopping)
            try:
                if not self._stopping.is_set():
                    self.core.subnet_routes.refresh()
            except ProviderError as error:
                LOG.warning("The routes of shared networks stay as last seen: %s", error)

    def _keep_asking_chassis(self) -> None:
        while not self._stopping.wait(TICK_SECONDS):
            try:
                self._heartbeat.tick()
            except ProviderError as error:
                LOG.info("The chassis will be asked again: %s", error)

    def _is_active(self) -> bool:
        return self.index.wait_for(lambda topology: topology.first(ACTIVE), 0)

    def _wait_until_active(self) -> bool:
        """False once the agent is stopping."""
        self.index.wait_for(
            lambda topology: topology.first(ACTIVE) or self._stopping.is_set(), None
        )
        return not self._stopping.is_set()
