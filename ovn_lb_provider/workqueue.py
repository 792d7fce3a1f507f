"""The queue of the agent and of the Kubernetes controllers. It never drops a key."""

import heapq
import math
import random
import threading
import time
from collections.abc import Iterable


class WorkQueue:
    """A key waits once however often it is added, and goes to one worker at a time.

    The worker gives it back with `done`, `postpone` or `failed`. If it was added meanwhile, it
    then comes round again.
    """

    def __init__(
        self, first_backoff: float = 0.1, max_backoff: float = 30, urgent_backoff: float = math.inf
    ) -> None:
        """`urgent_backoff` is a lower maximum for the keys that somebody is waiting for."""
        self._first_backoff = first_backoff
        self._max_backoff = {False: max_backoff, True: min(max_backoff, urgent_backoff)}
        self._changed = threading.Condition()
        self._due: dict[str, float] = {}
        self._heaps: dict[bool, list[tuple[float, str]]] = {True: [], False: []}
        """By urgency. An entry counts only while `_due` agrees with it."""
        self._held: set[str] = set()
        self._urgent: set[str] = set()
        self._failures: dict[str, int] = {}
        self._closed = False

    @property
    def failing(self) -> int:
        return len(self._failures)

    @property
    def depth(self) -> int:
        """How many keys are due."""
        with self._changed:
            now, times = time.monotonic(), list(self._due.values())
        return sum(due <= now for due in times)

    @property
    def has_due(self) -> bool:
        """Whether a key is waiting for a worker."""
        with self._changed:
            return any(due <= time.monotonic() for due, _ in self._heads())

    def add(self, key: str, after: float = 0, urgent: bool = False) -> None:
        """Queue a key. The earliest time wins, so a steady stream of changes cannot starve it.

        Once it is due, an urgent key goes first. It stays urgent until it is done with.
        """
        with self._changed:
            due = time.monotonic() + after
            if due < self._due.get(key, math.inf) or (urgent and key not in self._urgent):
                self._due[key] = min(due, self._due.get(key, math.inf))
                if urgent:
                    self._urgent.add(key)
                self._schedule(key)

    def add_all(self, keys: Iterable[str], urgent: bool = False) -> None:
        """Add many keys in one step, so that no worker competes for the queue meanwhile."""
        with self._changed:
            for key in keys:
                self.add(key, urgent=urgent)

    def demote_all(self) -> None:
        """Make no key urgent. Most of what a standby has queued was done by another process."""
        with self._changed:
            self._urgent.clear()
            self._heaps = {True: [], False: sorted((due, key) for key, due in self._due.items())}

    def take(self) -> str | None:
        """Wait for a key. None once the queue is closed."""
        with self._changed:
            while not self._closed:
                now, heads = time.monotonic(), self._heads()
                for due, key in heads:
                    if due <= now:
                        del self._due[key]
                        self._held.add(key)
                        return key
                self._changed.wait(min(heads)[0] - now if heads else None)
            return None

    def done(self, key: str) -> None:
        with self._changed:
            self._failures.pop(key, None)
            if key not in self._due:
                self._urgent.discard(key)
            self._release(key)

    def postpone(self, key: str, delay: float, urgent: bool = False) -> None:
        with self._changed:
            self.add(key, delay, urgent)
            self._release(key)

    def failed(self, key: str, stay_urgent: bool = True) -> int:
        """Try again after a pause that doubles. Returns how often it has failed in a row."""
        with self._changed:
            if not (stay_urgent or key in self._due):
                self._urgent.discard(key)
            failures = self._failures[key] = self._failures.get(key, 0) + 1
            doubled = self._first_backoff * 2 ** min(failures - 1, 20)
            pause = min(doubled, self._max_backoff[key in self._urgent])
            self.postpone(key, pause * random.uniform(0.8, 1))
            return failures

    def wait_until_idle(self, timeout: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not (self._held or self._due), timeout)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _heads(self) -> list[tuple[float, str]]:
        """Return the urgent key that is due next, and then the other."""
        for heap in self._heaps.values():
            while heap and (heap[0][1] in self._held or self._due.get(heap[0][1]) != heap[0][0]):
                heapq.heappop(heap)
        return [heap[0] for heap in self._heaps.values() if heap]

    def _release(self, key: str) -> None:
        self._held.remove(key)
        if key in self._due:
            self._schedule(key)
        elif not (self._held or self._due):
            self._changed.notify_all()

    def _schedule(self, key: str) -> None:
        heapq.heappush(self._heaps[key in self._urgent], (self._due[key], key))
        self._changed.notify_all()
