"""A queue of keys that coalesces, never drops a key, and hands each to one worker at a time."""

import heapq
import threading
import time
from collections import OrderedDict


class WorkQueue:
    def __init__(self, first_backoff: float = 0.1, max_backoff: float = 30) -> None:
        self._first_backoff, self._max_backoff = first_backoff, max_backoff
        self._changed = threading.Condition()
        self._ready: dict[bool, OrderedDict[str, None]] = {
            True: OrderedDict(),
            False: OrderedDict(),
        }
        self._timers: list[tuple[float, str]] = []
        self._due: dict[str, float] = {}
        self._held: dict[str, bool] = {}
        """Keys that a worker has, and whether each was added again meanwhile."""
        self._urgent: set[str] = set()
        self._failures: dict[str, int] = {}
        self._closed = False

    def add(self, key: str, urgent: bool = False) -> None:
        """An urgent key goes first, until it is done with."""
        with self._changed:
            if urgent:
                self._urgent.add(key)
            self._push(key)

    def add_after(self, key: str, delay: float) -> None:
        with self._changed:
            due = time.monotonic() + delay
            if due < self._due.get(key, float("inf")):
                self._due[key] = due
                heapq.heappush(self._timers, (due, key))
                self._changed.notify_all()

    def take(self) -> str | None:
        """Wait for a key, which is then held until it is given back. None once closed."""
        with self._changed:
            while not self._closed:
                wait = self._fire_timers()
                if ready := self._ready[True] or self._ready[False]:
                    key, _ = ready.popitem(last=False)
                    self._held[key] = False
                    return key
                self._changed.wait(wait)
            return None

    def done(self, key: str) -> None:
        with self._changed:
            self._failures.pop(key, None)
            self._due.pop(key, None)
            if not self._held[key]:
                self._urgent.discard(key)
            self._release(key)

    def postpone(self, key: str, delay: float) -> None:
        with self._changed:
            self.add_after(key, delay)
            self._release(key)

    def failed(self, key: str) -> int:
        """Try again after a pause that doubles. Returns how often it has failed in a row."""
        with self._changed:
            failures = self._failures[key] = self._failures.get(key, 0) + 1
            # Somebody is waiting for an urgent key.
            longest = min(self._max_backoff, 2) if key in self._urgent else self._max_backoff
            self.postpone(key, min(self._first_backoff * 2 ** min(failures - 1, 20), longest))
            return failures

    def wait_until_idle(self, timeout: float) -> bool:
        with self._changed:
            return self._changed.wait_for(
                lambda: not (self._held or self._due or any(self._ready.values())), timeout
            )

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _push(self, key: str) -> None:
        if key in self._held:
            self._held[key] = True
            return
        urgent = key in self._urgent
        self._ready[not urgent].pop(key, None)
        self._ready[urgent][key] = None
        self._changed.notify_all()

    def _release(self, key: str) -> None:
        if self._held.pop(key):
            self._push(key)
        self._changed.notify_all()

    def _fire_timers(self) -> float | None:
        """Queue the keys that are due, and return the time until the next."""
        while self._timers:
            due, key = self._timers[0]
            if self._due.get(key) == due:
                if (left := due - time.monotonic()) > 0:
                    return left
                del self._due[key]
                self._push(key)
            heapq.heappop(self._timers)
        return None
