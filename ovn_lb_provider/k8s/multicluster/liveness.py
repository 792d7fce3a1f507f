"""Which members have gone silent. Pure, and on the hub's stopwatch: no clocks need agree.

Silence alone proves nothing, for it may be the hub that is cut off. So a member's time runs only
while another is heard without a break. An outage stops every member's time, and afterwards each has
a whole term to come back in, whichever is first.
"""

from collections.abc import Mapping
from typing import NamedTuple

from typing_extensions import Self

RENEWALS_PER_TERM = 5


class Pulse(NamedTuple):
    term: float
    """The Lease's duration."""
    heard: float
    """When it was last seen to be renewed, or else first seen."""
    steady_since: float

    @classmethod
    def first(cls, term: float, now: float) -> Self:
        return cls(term, now, now)

    def renewed(self, term: float, now: float) -> "Pulse":
        unbroken = now - self.heard <= term / 2
        return Pulse(term, now, self.steady_since if unbroken else now)


def silent(pulses: Mapping[str, Pulse]) -> set[str]:
    """An outage can hide between two renewals of a witness, so its own term must pass as well."""
    return {
        member
        for member, pulse in pulses.items()
        for witness in pulses.values()
        if witness.heard - max(witness.steady_since, pulse.heard) >= max(pulse.term, witness.term)
    }
