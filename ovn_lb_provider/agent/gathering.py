"""Decides which small reports share a status message.

Octavia works a message off in order, and waits for each row that an open API call has locked. Such
a call can be waiting for Neutron. So reports travel with those that wait for the same kind of lock.
"""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, NamedTuple, TypeVar

from octavia_lib.common.constants import DELETED

from ovn_lb_provider.agent.report import Report
from ovn_lb_provider.helper.status_batches import BUDGET

T = TypeVar("T")

_STALL_SECONDS = 0.5
"""After this, the next message of requests or of health goes anyway."""
_MOST_AT_ONCE = {"requests": 3, "health": 3, "project": 6}
SENDERS = sum(_MOST_AT_ONCE.values())


class _Group(NamedTuple):
    kind: str
    project_id: str = ""


def _group_of(report: Report, timed_out: bool) -> _Group:
    """A deletion waits for its project's quota, and health for a call on its load balancer.

    The rest of a request waits for nothing, because Octavia takes no call on what is PENDING.
    Health goes together at first, because one dead host can concern hundreds of projects.
    """
    if timed_out or any(each.provisioning == DELETED for each in report.statuses.values()):
        return _Group("project", report.project_id)
    return _Group("health" if report.is_health_alone else "requests")


class Gathering(Generic[T]):
    """A group's message has all that has piled up during its last one."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: dict[_Group, deque[tuple[T, int]]] = defaultdict(deque)
        self._sending: list[tuple[_Group | None, float]] = []
        self._is_closed = False

    def put(self, report: Report, item: T, cost: int, timed_out: bool) -> None:
        """`timed_out` says that the load balancer's last message did."""
        with self._changed:
            self._waiting[_group_of(report, timed_out)].append((item, cost))
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    @contextmanager
    def message(self) -> Iterator[list[T]]:
        """Wait for the next message's items, and send it in the block. Once closed, it has none."""
        with self._changed:
            group = self._wait_for_group()
            items = self._take(group) if group else []
            self._sending.append(sending := (group, time.monotonic()))
            self._changed.notify()
        try:
            yield items
        finally:
            with self._changed:
                self._sending.remove(sending)
                self._changed.notify()

    def _wait_for_group(self) -> _Group | None:
        while not self._is_closed:
            if group := next(filter(self._may_go, self._waiting), None):
                return group
            self._changed.wait(_STALL_SECONDS / 2 if self._waiting else None)
        return None

    def _may_go(self, group: _Group) -> bool:
        alike = [(each, began) for each, began in self._sending if each and each.kind == group.kind]
        stalled = time.monotonic() - _STALL_SECONDS
        return len(alike) < _MOST_AT_ONCE[group.kind] and all(
            began < stalled and group.kind != "project" for each, began in alike if each == group
        )

    def _take(self, group: _Group) -> list[T]:
        """What does not fit goes behind the other groups."""
        waiting, items, spent = self._waiting.pop(group), [], 0
        while waiting and spent < BUDGET:
            item, cost = waiting.popleft()
            items.append(item)
            spent += cost
        if waiting:
            self._waiting[group] = waiting
        return items
