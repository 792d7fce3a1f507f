"""Keys in the order in which they fall due."""

import heapq
import math
import threading
import time


class Queue:
    """A key waits once however often it is added, and goes to one worker at a time.

    A key that is added while a worker has it comes round again afterwards.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._due: dict[str, float] = {}
        self._heap: list[tuple[float, str]] = []
        """An entry counts only while `_due` agrees with it."""
        self._held: set[str] = set()
        self._closed = False

    def add(self, key: str, after: float = 0) -> None:
        """The earliest time asked for wins, so a steady stream of changes cannot starve a key."""
        with self._changed:
            due = time.monotonic() + after
            if due < self._due.get(key, math.inf):
                self._due[key] = due
                self._schedule(key)

    def take(self) -> str | None:
        """Wait for a key, which is held until `release`. None once the queue is closed."""
        with self._changed:
            while not self._closed:
                if not self._heap:
                    self._changed.wait()
                    continue
                due, key = self._heap[0]
                if key in self._held or self._due.get(key) != due:
                    heapq.heappop(self._heap)
                elif (left := due - time.monotonic()) > 0:
                    self._changed.wait(left)
                else:
                    del self._due[key]
                    self._held.add(key)
                    return key
            return None

    def release(self, key: str) -> None:
        with self._changed:
            self._held.remove(key)
            if key in self._due:
                self._schedule(key)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _schedule(self, key: str) -> None:
        heapq.heappush(self._heap, (self._due[key], key))
        self._changed.notify_all()
