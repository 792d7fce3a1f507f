"""Keeps an agent that takes over from repeating statuses that its predecessor may have sent.

Octavia works a message off whenever it gets the rows' locks, whether or not its sender is still
active. If ACTIVE arrives twice, the second can unlock the user's next request before it is served.
"""

import time
from collections.abc import Mapping
from contextlib import suppress

from ovn_lb_provider.errors import CorruptRecord, NewerRecord
from ovn_lb_provider.model.record import Origin, Record
from ovn_lb_provider.ovsdb import records


class Handover:
    def __init__(self, grace: float) -> None:
        """`grace` is how long an API call may hold a lock."""
        self._grace = grace
        self._until = 0.0
        self._in_doubt: dict[str, Origin | None] = {}

    def begin(self, requested: Mapping[str, records.Stored]) -> None:
        """A record loses its load balancer's status just before the next one is sent."""
        in_doubt = {}
        for lb_id, stored in requested.items():
            with suppress(CorruptRecord, NewerRecord):
                if lb_id not in (record := records.decode(lb_id, stored)).reported:
                    in_doubt[lb_id] = record.origin
        self._in_doubt, self._until = in_doubt, time.monotonic() + self._grace

    def delay(self, record: Record, made_first_rows: bool) -> float:
        """Return how long the statuses of a request that has just been served have to wait."""
        lb_id, in_doubt = record.lb.id, self._in_doubt
        # A create has had no status yet, but neither is one sent before its rows are there.
        if made_first_rows and record.request and record.request.creates:
            in_doubt.pop(lb_id, None)
        is_same = lb_id in in_doubt and in_doubt[lb_id] == record.origin
        return max(0, self._until - time.monotonic()) if is_same else 0
