"""Turns the results of one check's probes into a vote. Pure."""

from dataclasses import dataclass

from ovn_lb_provider.model.checks import Vote

_MOST_DISCARDED = 3
"""After so many discarded probes in a row, the last vote is too old to stand."""


@dataclass
class Tally:
    rise: int
    fall: int
    vote: Vote | None = None
    _passes: int = 0
    _failures: int = 0
    _discarded: int = 0

    def count(self, passed: bool | None) -> None:
        """Count one probe. None is one that says nothing about the member."""
        self._discarded = self._discarded + 1 if passed is None else 0
        if passed:
            self._passes += 1
            # Until it is up, failures add up. A member that flaps would never get a vote.
            if self.vote is Vote.UP or self._passes >= self.rise:
                self.vote, self._failures = Vote.UP, 0
        elif passed is not None:
            self._passes, self._failures = 0, self._failures + 1
            if self._failures >= self.fall:
                self.vote = Vote.DOWN
        elif self._discarded >= _MOST_DISCARDED:
            self.withdraw()

    def withdraw(self) -> None:
        self.vote, self._passes, self._failures = Vote.UNSURE, 0, 0
