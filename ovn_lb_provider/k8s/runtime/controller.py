"""Workers that reconcile the keys of a queue, and retry the keys that fail."""

from collections.abc import Callable, Iterable

from oslo_log import log as logging

from ovn_lb_provider.errors import ProviderError
from ovn_lb_provider.k8s.runtime import metrics
from ovn_lb_provider.k8s.runtime.errors import Conflict
from ovn_lb_provider.workqueue import WorkQueue

LOG = logging.getLogger(__name__)

Reconcile = Callable[[str], float | None]
"""Reconciles a key. Returns None if it is done, or the seconds after which to requeue it."""

DEBOUNCE = 0.25
"""Seconds for which changes are gathered into one reconcile."""
_FIRST_BACKOFF = 0.25


class Controller:
    """Gives each key to one worker at a time. A key that raises is retried, with back-off."""

    def __init__(
        self, name: str, reconcile: Reconcile, workers: int = 1, max_backoff: float = 60
    ) -> None:
        self.name, self.workers = name, workers
        self._reconcile = reconcile
        self._queue = WorkQueue(_FIRST_BACKOFF, max_backoff)
        metrics.FAILING.labels(name).set_function(lambda: self._queue.failing)

    def add(self, key: str, after: float = 0) -> None:
        """Queue a changed key. A short `after` turns a burst of changes into one reconcile."""
        self._queue.add(key, after, urgent=True)

    def resync(self, keys: Iterable[str]) -> None:
        """Queue keys at low priority: they are reconciled when no change is waiting."""
        for key in keys:
            self._queue.add(key)

    def demote_all(self) -> None:
        """Put every queued key behind the changes that arrive from now on."""
        self._queue.demote_all()

    def close(self) -> None:
        self._queue.close()

    def work(self) -> None:
        while (key := self._queue.take()) is not None:
            with metrics.RECONCILE_SECONDS.labels(self.name).time():
                result = self._attempt(key)
            LOG.debug("%s %s: %s", self.name, key, result)
            metrics.RECONCILES.labels(self.name, result).inc()

    def _attempt(self, key: str) -> str:
        try:
            delay = self._reconcile(key)
        except Conflict as error:
            # The cache was behind, which is routine.
            LOG.debug("%s %s: %s", self.name, key, error)
            self._queue.failed(key)
            return "conflict"
        except ProviderError as error:
            LOG.warning("%s %s: %s", self.name, key, error)
        except Exception:
            LOG.exception("%s %s failed", self.name, key)
        else:
            if delay is None:
                self._queue.done(key)
                return "done"
            # Urgent, so that a repair does not wait for the rest of a resync.
            self._queue.postpone(key, delay, urgent=True)
            return "waiting"
        # Not urgent, so that keys which keep failing cannot starve a resync.
        self._queue.failed(key, stay_urgent=False)
        return "failed"
