"""Keeps a flood of similar events from drowning the log."""

import logging
import threading
from collections import Counter

from oslo_log import log

LOG = log.getLogger(__name__)

LINES = 10
_CAUSES = 5


class Throttle:
    """Logs the first few lines between two flushes. The rest are counted, and go to DEBUG.

    `summary` is the line for those, with the fields `count` and `keys`.
    """

    def __init__(self, level: int, summary: str) -> None:
        self._level = level
        self._summary = summary
        self._mutex = threading.Lock()
        self._lines = 0
        self._causes: Counter[str] = Counter()
        self._keys: set[str] = set()

    def log(
        self, line: str, key: str, cause: str = "", count: int = 1, error: Exception | None = None
    ) -> None:
        """Log a line about `count` events that concern `key`. `error` adds its traceback."""
        with self._mutex:
            self._lines += 1
            if held_back := self._lines > LINES:
                self._causes[cause] += count
                self._keys.add(key)
        LOG.log(logging.DEBUG if held_back else self._level, "%s", line, exc_info=error)

    def flush(self) -> None:
        with self._mutex:
            causes, keys = self._causes, self._keys
            self._lines, self._causes, self._keys = 0, Counter(), set()
        if not causes:
            return
        reasons = [f"{cause} ({count})" for cause, count in causes.most_common(_CAUSES) if cause]
        if len(causes) > _CAUSES:
            reasons.append(f"{len(causes) - _CAUSES} other causes")
        summary = self._summary.format(count=causes.total(), keys=len(keys))
        LOG.log(self._level, "%s", f"{summary}: {'; '.join(reasons)}" if reasons else summary)
