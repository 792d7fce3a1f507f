"""Which chassis are dead.

OVN's databases look the same after a chassis has crashed. But a live one acknowledges each raise
of `NB_Global.nb_cfg`. So the agent raises it, and a round counts once at least half of the chassis
have answered. A chassis is dead when it has stayed silent through such rounds for `timeout`.

While northd or the southbound database stalls, or most chassis are quiet, no round counts. Nobody
is then declared dead, and the counter is not raised again, since Neutron judges its agents by it.
"""

from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from ovn_lb_provider.helper.topology import Chassis

SHORTEST_PAUSE = 5
_NORTHD_SHARE = 0.2
"""Before 24.03, northd recomputes everything for a raise. Rounds take at most this of its time."""
_FORGOTTEN_AFTER = 86400
"""A chassis that last answered so long before the others has no say in what a majority is."""


@dataclass
class Liveness:
    """Times are seconds of any clock that does not jump."""

    timeout: float
    answers_per_second: float
    _asked: int | None = None
    _asked_at: float = 0
    _charged_at: float = 0
    """When this round began, or would have if it had kept to the pause."""
    _pause: float = 0
    _counts_since: float | None = None
    _durations: deque[float] = field(default_factory=lambda: deque([0.0], maxlen=2))
    _silences: dict[Chassis, float] = field(default_factory=dict)
    """Before this round. A chassis that answers anything is another key."""
    _current: dict[Chassis, float] = field(default_factory=dict)

    def is_due(self, now: float, count: int) -> bool:
        """Whether to begin another round, among `count` chassis."""
        if self._asked is None:
            return True
        if self._counts_since is None:
            return False
        # The shorter of two, so that one stall does not delay the next round.
        self._pause = max(count / self.answers_per_second, min(self._durations) / _NORTHD_SHARE)
        waited, due_at = now - self._counts_since, self._charged_at + self._pause
        # A suspect is asked again at once. The round after that comes so much later.
        if waited >= self.timeout / 2 and any(s < self.timeout for s in self._current.values()):
            due_at -= self._pause
        return waited >= SHORTEST_PAUSE and now >= due_at

    def begin(self, now: float, nb_cfg: int) -> None:
        self._charged_at = now if self._asked is None else max(now, self._charged_at + self._pause)
        self._asked, self._asked_at, self._counts_since = nb_cfg, now, None
        self._silences = self._current

    def dead(
        self, now: float, chassis: Collection[Chassis], before: Mapping[str, str]
    ) -> dict[str, str]:
        """Return the `nb_cfg` at which each dead chassis fell silent. Any answer revives one."""
        dead = {each.name: str(each.nb_cfg) for each in chassis if _is_among(each, before)}
        if self._asked is None or not most_answered(self._asked, chassis, dead):
            return dead
        if self._counts_since is None:
            self._counts_since = now
            self._durations.append(now - self._asked_at)
        # One round is never enough: our view may have frozen just after it began to count.
        waited = min(now - self._counts_since, self.timeout / 2)
        silent = (each for each in chassis if each.nb_cfg < self._asked)
        self._current = {each: self._silences.get(each, 0) + waited for each in silent}
        return dead | {
            each.name: str(each.nb_cfg)
            for each, silence in self._current.items()
            if silence >= self.timeout
        }


def most_answered(nb_cfg: int, chassis: Collection[Chassis], dead: Mapping[str, str]) -> bool:
    """Whether at least half of those that were alive have acknowledged `nb_cfg`."""
    latest = max((each.answered_at for each in chassis), default=0)
    answered = sum(each.nb_cfg >= nb_cfg for each in chassis)
    quiet = sum(
        each.nb_cfg < nb_cfg and each.answered_at > latest - _FORGOTTEN_AFTER
        for each in chassis
        if not _is_among(each, dead)
    )
    return answered >= max(1, quiet)


def _is_among(chassis: Chassis, dead: Mapping[str, str]) -> bool:
    return dead.get(chassis.name) == str(chassis.nb_cfg)
