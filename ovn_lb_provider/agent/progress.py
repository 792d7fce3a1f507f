"""What this process remembers of a request from one reconcile to the next, and when it gives up."""

import time
from dataclasses import dataclass, field

from ovn_lb_provider.errors import Unavailable
from ovn_lb_provider.model.record import Record
from ovn_lb_provider.ovsdb import records


@dataclass
class Progress:
    key: object
    """Tells the request from the load balancer's others."""
    _request_timeout: float
    _outage_timeout: float
    _since: float
    released: set[str] = field(default_factory=set)
    """The subnets that the request has stopped probing from."""
    _refused_since: float | None = None

    @property
    def age(self) -> float:
        return time.monotonic() - self._since

    @property
    def seconds_left(self) -> float:
        """Until it is no longer worth waiting for a service or a proxy."""
        return self._outage_timeout - self.age

    def is_hopeless(self, error: Exception) -> bool:
        """Note a failed attempt. The time of an outage does not count as a time of refusals."""
        now = time.monotonic()
        if isinstance(error, Unavailable):
            self._refused_since = None
        else:
            self._refused_since = self._refused_since or now
            if now - self._refused_since >= self._request_timeout:
                return True
        return self.seconds_left <= 0


class Requests:
    def __init__(self, request_timeout: float, outage_timeout: float) -> None:
        self._timeouts = request_timeout, outage_timeout
        self._progress: dict[str, Progress] = {}

    def note(self, lb_id: str, stored: records.Stored | None, record: Record | None) -> Progress:
        """Remember a request by its origin, or if release 1.0 wrote it, by the revision."""
        seen = self._progress.pop(lb_id, None)
        key = (record and record.origin) or records.revision(stored)
        new = Progress(key, *self._timeouts, time.monotonic())
        progress = seen if seen and seen.key == key else new
        if record and record.request:
            progress.released = seen.released if seen else set()
            self._progress[lb_id] = progress
        return progress

    def get(self, lb_id: str) -> Progress | None:
        return self._progress.get(lb_id)

    def forget(self, lb_id: str) -> None:
        self._progress.pop(lb_id, None)
