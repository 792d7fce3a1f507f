"""Running totals over all records, so that a scrape costs the same in a cloud of any size."""

import threading
import time
from collections import Counter

from octavia_lib.common import constants

from ovn_lb_provider.model.objects import Kind
from ovn_lb_provider.ovsdb import records
from ovn_lb_provider.ovsdb.records import Stored

UNKNOWN = "UNKNOWN"
"""Octavia has yet to take the status, or the record cannot be read."""
STATUSES = (
    constants.ONLINE,
    constants.DEGRADED,
    constants.ERROR,
    constants.OFFLINE,
    constants.DRAINING,
    constants.NO_MONITOR,
    UNKNOWN,
)

Tally = Counter[tuple[Kind, str]]


class StatusCounts:
    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._totals: Tally = Counter()
        self._tallies: dict[str, Tally] = {}
        self._pending_since: dict[str, float] = {}

    def update(self, lb_id: str, stored: Stored | None) -> None:
        """Call this whenever a record comes, changes or goes."""
        tally: Tally = Counter(
            (kind, status if status in STATUSES else UNKNOWN)
            for kind, status in (records.statuses(lb_id, stored) if stored else ())
        )
        with self._mutex:
            self._totals.subtract(self._tallies.pop(lb_id, ()))
            self._totals.update(tally)
            if tally:
                self._tallies[lb_id] = tally
            seen = self._pending_since.pop(lb_id, time.time())
            if stored and records.REQUEST in stored:
                self._pending_since[lb_id] = records.accepted_at(stored) or seen

    def count(self, kind: Kind, status: str) -> int:
        with self._mutex:
            return self._totals[kind, status]

    def pending(self) -> tuple[int, float]:
        """Return how many requests wait, and for how many seconds the oldest has."""
        with self._mutex:
            now, times = time.time(), self._pending_since.values()
            return len(times), max(0, now - min(times, default=now))
