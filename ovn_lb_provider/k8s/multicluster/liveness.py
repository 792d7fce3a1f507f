"""Which members have gone silent. Pure, and on the hub's stopwatch: no clocks need agree.

Silence alone proves nothing, for it may be the hub that is cut off. So a member's time runs only
while another is heard without a break. An outage stops every member's time, and afterwards each has
a whole term to come back in, whichever is first.
"""

from collections.abc import Mapping
from typing import NamedTuple

from typing_extensions import Self

RENEWALS_PER_LEASE = 5


class Heartbeat(NamedTuple):
    duration: float
    """The Lease's duration."""
    heard: float
    """When it was last seen to be renewed, or else first seen."""
    steady_since: float

    @classmethod
    def first(cls, duration: float, now: float) -> Self:
        return cls(duration, now, now)

    def renewed(self, duration: float, now: float) -> "Heartbeat":
        unbroken = now - self.heard <= duration / 2
        return Heartbeat(duration, now, self.steady_since if unbroken else now)


def silent(heartbeats: Mapping[str, Heartbeat]) -> set[str]:
    """An outage can hide between two renewals of a witness, so its own term must pass as well."""
    return {
        member
        for member, heartbeat in heartbeats.items()
        for peer in heartbeats.values()
        if peer.heard - max(peer.steady_since, heartbeat.heard)
        >= max(heartbeat.duration, peer.duration)
    }
