"""The slow safety net: picks the load balancers to compare with Octavia's database."""

import random
import threading
from bisect import bisect_right
from collections.abc import Callable

import tenacity
from oslo_log import log

from ovn_lb_provider.agent.metrics import Metrics
from ovn_lb_provider.errors import Unavailable
from ovn_lb_provider.helper.topology import RECORD
from ovn_lb_provider.openstack.octavia import Octavia
from ovn_lb_provider.ovsdb.index import Index

LOG = log.getLogger(__name__)

_FULL_CHECKS = 50


class Audit:
    def __init__(self, index: Index, octavia: Octavia, interval: float, metrics: Metrics) -> None:
        self._index = index
        self._octavia = octavia
        self._interval = interval
        self._metrics = metrics
        # Starting anywhere, an agent that is often restarted still gets to all of them.
        self._last_checked = f"{random.getrandbits(32):08x}"

    def run_once(self, verify: Callable[[str], None], stopping: threading.Event) -> None:
        """Run one round, which takes the whole interval."""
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
        turn = self._next_in_turn()
        # Spread out, so that they never keep the workers from a request.
        for lb_id in turn:
            if stopping.wait(self._interval / len(turn)):
                return
            verify(lb_id)
        if not turn:
            stopping.wait(self._interval)

    def _suspects(self) -> list[str]:
        """List those that have no record, that are PENDING, or that are another provider's."""
        listed, recorded = self._octavia.load_balancers(), set(self._recorded())
        ours = [k for k, status in listed.ours.items() if status.pending or k not in recorded]
        return [*(listed.others & recorded), *ours]

    def _next_in_turn(self) -> list[str]:
        recorded = self._recorded()
        start = bisect_right(recorded, self._last_checked)
        turn = (recorded[start:] + recorded[:start])[:_FULL_CHECKS]
        self._last_checked = turn[-1] if turn else ""
        return turn

    def _recorded(self) -> list[str]:
        return sorted(str(lb_id) for (lb_id,) in self._index.scan(RECORD))
