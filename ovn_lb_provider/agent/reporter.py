"""Sends statuses to Octavia's driver agent.

Octavia forks for every message, so 500 statuses cost little more than one. Small reports therefore
share messages, as `gathering.py` says. A report that needs several messages has other threads, and
holds up none of the small ones.
"""

import os
import queue
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from oslo_log import log

from ovn_lb_provider.agent.gathering import SENDERS, Gathering
from ovn_lb_provider.agent.report import Report
from ovn_lb_provider.errors import RevisionConflict
from ovn_lb_provider.helper.status_batches import (
    BUDGET,
    StatusBatch,
    Statuses,
    lanes,
    size_of,
    status_batches,
)
from ovn_lb_provider.openstack.driver_agent import DriverAgentClient, StatusRejected

LOG = log.getLogger(__name__)

Finish = Callable[[Report, Exception | None], None]

SMALL_SENDERS, BIG_SENDERS = SENDERS, 8
_MOST_LANES = BIG_SENDERS // 2
"""One report's lanes can all wait for the same row of Octavia's. Others need senders meanwhile."""
_LANES = min(_MOST_LANES, os.cpu_count() or 1)
"""Octavia's driver agent is on this host, and uses a core for each message."""
_TARGET_SECONDS = 4
"""How long each message of a big report should take."""


@dataclass
class _Delivery:
    """Some of a report's statuses, in messages that follow one another."""

    report: Report
    statuses: Statuses
    size: int
    budget: float
    then: Callable[[Exception | None], None]
    timed_out: bool = False
    """Whether the load balancer's last message did."""
    batches: Iterator[StatusBatch] = field(init=False)
    batch: StatusBatch = field(init=False)

    def __post_init__(self) -> None:
        self.batches = status_batches(self.statuses, self.size, lambda: self.budget)
        self.batch = next(self.batches)


@dataclass
class _Join:
    """Calls `then` once every lane has ended, with the first failure."""

    running: int
    then: Callable[[Exception | None], None]
    _failure: Exception | None = None
    _mutex: threading.Lock = field(default_factory=threading.Lock)

    def __call__(self, failure: Exception | None) -> None:
        with self._mutex:
            self.running, self._failure = self.running - 1, self._failure or failure
            is_last = not self.running
        if is_last:
            self.then(self._failure)


class Reporter:
    def __init__(
        self, driver_agent: DriverAgentClient, finish: Finish, is_current: Callable[[Report], bool]
    ) -> None:
        self._driver_agent = driver_agent
        self._finish = finish
        self._is_current = is_current
        self._small: Gathering[_Delivery] = Gathering()
        self._big: queue.SimpleQueue[_Delivery | None] = queue.SimpleQueue()
        self._lanes = _LANES
        self._budgets: dict[str, float] = {}
        """Of the load balancers whose last message failed, and may have been too big."""
        self._rejected: set[str] = set()
        """Octavia drops the rest of a message after a bad status, so these travel alone."""

    def submit(self, report: Report) -> None:
        """Send the statuses, of which there must be some, and then call `finish`."""
        timed_out = report.lb_id in self._budgets
        budget, finish = self._budgets.pop(report.lb_id, BUDGET), partial(self._finish, report)
        first = lanes(report.statuses, report.size, self._lanes)
        dealt = {ref for lane in first for ref in lane}
        rest = {ref: status for ref, status in report.statuses.items() if ref not in dealt}
        last = _Delivery(report, rest, report.size - size_of(dealt), budget, finish, timed_out)
        join = _Join(len(first), partial(self._after_lanes, last))
        for lane in first:
            self._big.put(_Delivery(report, lane, report.size, budget, join))
        if not first:
            self._put(last)

    def close(self) -> None:
        self._small.close()
        for _ in range(BIG_SENDERS):
            self._big.put(None)

    def send_small(self) -> None:
        while True:
            with self._small.message() as deliveries:
                if not deliveries:
                    return
                failure = self._send(deliveries)
            for each in deliveries:
                each.then(failure)

    def send_big(self) -> None:
        """Take turns among the big reports, and size each message by how long the last took."""
        while delivery := self._big.get():
            began = time.monotonic()
            if (failure := self._send([delivery])) or delivery.batch.is_last:
                delivery.then(failure)
            else:
                speed = delivery.batch.cost / max(time.monotonic() - began, 0.001)
                delivery.budget = min(speed * _TARGET_SECONDS, 4 * delivery.budget)
                delivery.batch = next(delivery.batches)
                self._big.put(delivery)

    def _after_lanes(self, last: _Delivery, failure: Exception | None) -> None:
        if isinstance(failure, StatusRejected) and self._lanes > 1:
            LOG.warning("Until a restart, deletions are reported one after another: %s", failure)
            # With MariaDB's innodb_snapshot_isolation, lanes fail one another at the quota's row.
            self._lanes = 1
        if failure:
            last.then(failure)
        else:
            self._put(last)

    def _put(self, delivery: _Delivery) -> None:
        if delivery.report.lb_id in self._rejected or not delivery.batch.is_last:
            self._big.put(delivery)
        else:
            self._small.put(delivery.report, delivery, delivery.batch.cost, delivery.timed_out)

    def _send(self, deliveries: list[_Delivery]) -> Exception | None:
        reports, began = [each.report for each in deliveries], time.monotonic()
        try:
            if not all(map(self._is_current, reports)):
                # Another agent may have finished these, and a late ACTIVE could unlock the next.
                raise RevisionConflict("this agent has lost the lock")
            message = {k: v for each in deliveries for k, v in each.batch.statuses.items()}
            self._driver_agent.send(message)
        except Exception as error:  # noqa: BLE001 - each report must be finished, or its key is lost
            if isinstance(error, StatusRejected):
                bad = (r for r in reports if any(ref.id == error.object_id for ref in r.statuses))
                self._rejected.update(report.lb_id for report in bad)
            elif time.monotonic() - began > _TARGET_SECONDS:
                self._budgets |= {each.report.lb_id: each.budget / 8 for each in deliveries}
            return error
        self._rejected.difference_update(report.lb_id for report in reports)
        return None
