"""The slow safety net: picks the load balancers to compare with Octavia's database."""

import math
import random
import threading
from bisect import bisect_right
from collections.abc import Callable
from typing import NamedTuple

import tenacity
from oslo_log import log

from ovn_lb_provider.agent.metrics import Metrics
from ovn_lb_provider.errors import Unavailable
from ovn_lb_provider.helper.topology import RECORD
from ovn_lb_provider.openstack.octavia import Octavia
from ovn_lb_provider.ovsdb.index import Index

LOG = log.getLogger(__name__)

_FEWEST_COMPARISONS = 50
_CYCLE_SECONDS = 20 * 3600
"""In which all are compared. The rest of a day is for the time that listing them takes."""
_LISTED_PER_ROUND = 5000


class Pace(NamedTuple):
    comparisons: int
    """How many load balancers a round compares in full."""
    rounds_per_listing: int

    @classmethod
    def of(cls, load_balancers: int, interval: float) -> "Pace":
        share = math.ceil(load_balancers * interval / _CYCLE_SECONDS)
        return cls(max(_FEWEST_COMPARISONS, share), 1 + load_balancers // _LISTED_PER_ROUND)


class Audit:
    def __init__(self, index: Index, octavia: Octavia, interval: float, metrics: Metrics) -> None:
        self._index = index
        self._octavia = octavia
        self._interval = interval
        self._metrics = metrics
        # Starting anywhere, an agent that is often restarted still gets to all of them.
        self._last_checked = f"{random.getrandbits(32):08x}"
        self._until_listing = 0

    def run_once(self, verify: Callable[[str], None], stopping: threading.Event) -> None:
        """Run one round, which takes the whole interval."""
        recorded = sorted(str(lb_id) for (lb_id,) in self._index.scan(RECORD))
        pace = Pace.of(len(recorded), self._interval)
        self._until_listing -= 1
        if self._until_listing <= 0 and self._verify_suspects(verify, stopping):
            self._until_listing = pace.rounds_per_listing
        turn = self._next_in_turn(recorded, pace.comparisons)
        # Spread out, so that they never keep the workers from a request.
        for lb_id in turn:
            if stopping.wait(self._interval / len(turn)):
                return
            verify(lb_id)
        if not turn:
            stopping.wait(self._interval)

    def _verify_suspects(self, verify: Callable[[str], None], stopping: threading.Event) -> bool:
        """Return whether Octavia's load balancers could be listed."""
        # Octavia's API often starts a moment after its driver agent.
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Unavailable),
            stop=tenacity.stop_after_delay(self._interval) | tenacity.stop_when_event_set(stopping),
            wait=tenacity.wait_exponential(0.5, max=10),
            sleep=stopping.wait,  # type: ignore[arg-type]
            reraise=True,
        )
        try:
            for lb_id in retrying(self._suspects):
                verify(lb_id)
        except Exception as error:  # noqa: BLE001 - the next round may do better
            self._metrics.count_error(error)
            LOG.warning("Cannot look for stuck or unknown load balancers: %s", error)
            return False
        return True

    def _suspects(self) -> list[str]:
        """List those that have no record, that are PENDING, or that are another provider's."""
        listed = self._octavia.load_balancers()
        with self._index.view() as topology:
            recorded = {k for k in (*listed.ours, *listed.others) if topology.first(RECORD, k)}
        ours = [k for k, status in listed.ours.items() if status.pending or k not in recorded]
        return [*(listed.others & recorded), *ours]

    def _next_in_turn(self, recorded: list[str], count: int) -> list[str]:
        start = bisect_right(recorded, self._last_checked)
        turn = (recorded[start:] + recorded[:start])[:count]
        self._last_checked = turn[-1] if turn else ""
        return turn
