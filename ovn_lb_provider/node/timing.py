"""How late this process runs, and when a project's next probe may start."""

import asyncio
import time
from collections.abc import Callable

from ovn_lb_provider.node import metrics

_TICK = 0.05
_FROZEN_SECONDS = 5


class Stalls:
    """Adds up the time for which the event loop was held up, whether starved, frozen or busy."""

    def __init__(self) -> None:
        self._seconds, self._due = 0.0, time.monotonic() + _TICK

    @property
    def seconds(self) -> float:
        return self._seconds + self._overdue()

    async def watch(self, after_freeze: Callable[[], None]) -> None:
        while True:
            self._due = time.monotonic() + _TICK
            await asyncio.sleep(_TICK)
            self._seconds += (late := self._overdue())
            metrics.STALLED.inc(late)
            if late > _FROZEN_SECONDS:
                after_freeze()

    def _overdue(self) -> float:
        """A timer is always a little late. That is no stall."""
        return max(0, time.monotonic() - self._due - _TICK / 2)


class Pacer:
    """Keeps each project to a rate, so that one project's checks cannot crowd out another's."""

    def __init__(self, per_second: float) -> None:
        self._per_second = per_second
        self._free_at: dict[str, float] = {}

    def delay(self, project_id: str, cost: int, now: float) -> float:
        """Book a probe, and return how long it has to wait. A tenth of a second can be saved up."""
        start = max(self._free_at.get(project_id, 0), now - 0.1)
        self._free_at[project_id] = start + cost / self._per_second
        return max(0, start - now)
