"""Takes the calls to Neutron and Octavia off the workers that reconcile.

A reconcile asks for a call's result. If there is none yet, the call starts on another thread, and
the reconcile ends with `Waiting`. When the result is there, the load balancer is queued, and its
reconcile starts over and finds it. So a slow service delays only those who need its answer.
"""

import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, TypeVar

from ovn_lb_provider.background import run_into

T = TypeVar("T")


class Lane(Enum):
    """Each has threads of its own, so that one kind of call cannot starve another."""

    STATUS = "status"
    """Reading one status from Octavia's API, which every request needs."""
    REBUILD = "rebuild"
    """Reading a whole load balancer from Octavia, for a request."""
    AUDIT = "audit"
    """The same, when no request waits."""
    NEUTRON = "neutron"


THREADS = {Lane.STATUS: 8, Lane.REBUILD: 8, Lane.AUDIT: 2, Lane.NEUTRON: 8}


class NotYet(Exception):
    """Nothing has failed, but the reconcile cannot go on. Try again after `delay` seconds."""

    def __init__(self, delay: float) -> None:
        super().__init__(delay)
        self.delay = delay


class Waiting(NotYet):
    """A call, or a node, is at work. Its answer queues the load balancer before the `delay`."""

    def __init__(self, delay: float = 600) -> None:
        super().__init__(delay)


class Calls:
    """Makes each call at once, as `ovn-lb` does."""

    term = 0
    """Raised when the agent gains or loses the lock, which voids all calls that have begun."""

    def result(self, lb_id: str, lane: Lane, step: str, basis: object, call: Callable[[], T]) -> T:
        """Return or raise what `call` does.

        A load balancer has one call at a time for each `step`. Its result counts only while
        `basis`, which is whatever the question depends on, stays equal.
        """
        return call()

    @contextmanager
    def reconciling(self, lb_id: str) -> Iterator[None]:
        yield


@dataclass
class _Call:
    basis: object
    future: Future[Any] = field(default_factory=Future)
    delivered: bool = False
    """It had finished when a reconcile began."""


class BackgroundCalls(Calls):
    def __init__(self, wake: Callable[[str], None]) -> None:
        self._wake = wake
        self._calls: dict[str, dict[str, _Call]] = {}
        """By load balancer and step. Only the worker that holds a load balancer uses its entry."""
        self._lanes = {lane: queue.SimpleQueue[tuple[str, _Call, Any] | None]() for lane in Lane}
        self._closed = threading.Event()

    def result(self, lb_id: str, lane: Lane, step: str, basis: object, call: Callable[[], T]) -> T:
        calls, basis = self._calls.setdefault(lb_id, {}), (self.term, basis)
        if step not in calls or (calls[step].delivered and calls[step].basis != basis):
            calls[step] = _Call(basis)
            self._lanes[lane].put((lb_id, calls[step], call))
        if not calls[step].delivered:
            raise Waiting
        answer: T = calls[step].future.result()
        return answer

    @contextmanager
    def reconciling(self, lb_id: str) -> Iterator[None]:
        """Wrap a reconcile. Results are kept until one ends in anything but `Waiting`."""
        for each in self._calls.get(lb_id, {}).values():
            each.delivered = each.future.done()
        waiting = False
        try:
            yield
        except Waiting:
            waiting = True
            raise
        finally:
            calls = self._calls.pop(lb_id, {})
            if kept := {k: each for k, each in calls.items() if waiting or not each.delivered}:
                self._calls[lb_id] = kept

    def is_busy(self, lb_id: str) -> bool:
        return lb_id in self._calls

    def work(self, lane: Lane) -> None:
        while (job := self._lanes[lane].get()) and not self._closed.is_set():
            lb_id, pending, call = job
            run_into(pending.future, call)
            self._wake(lb_id)

    def close(self) -> None:
        self._closed.set()
        for lane, count in THREADS.items():
            for _ in range(count):
                self._lanes[lane].put(None)
