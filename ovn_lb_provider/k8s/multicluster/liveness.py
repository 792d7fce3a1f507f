"""Decides which members have stopped renewing their Lease, by the hub's clock alone. No I/O.

Missing renewals prove nothing, because it may be the hub that is cut off. So a member's silence
counts only while another member renews without a break. After an outage, each member has a whole
lease duration to return in.
"""

from collections.abc import Mapping
from typing import NamedTuple

from typing_extensions import Self

RENEWALS_PER_LEASE = 5


class Heartbeat(NamedTuple):
    duration: float
    heard: float
    """When the Lease was last seen to be renewed, or else when it was first seen."""
    steady_since: float

    @classmethod
    def first(cls, duration: float, now: float) -> Self:
        return cls(duration, now, now)

    def renewed(self, duration: float, now: float) -> "Heartbeat":
        unbroken = now - self.heard <= duration / 2
        return Heartbeat(duration, now, self.steady_since if unbroken else now)


def silent(heartbeats: Mapping[str, Heartbeat]) -> set[str]:
    """Return the members that were silent for a lease duration in which a peer kept renewing.

    The longer of their two durations counts, as an outage can fit between the peer's renewals.
    """
    return {
        member
        for member, heartbeat in heartbeats.items()
        for peer in heartbeats.values()
        if peer.heard - max(peer.steady_since, heartbeat.heard)
        >= max(heartbeat.duration, peer.duration)
    }
