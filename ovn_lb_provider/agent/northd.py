"""Measures how far ovn-northd lags behind the northbound database."""

import time
from typing import NamedTuple

from ovn_lb_provider.helper.topology import NB_CFG, SB_CFG
from ovn_lb_provider.ovsdb import northd
from ovn_lb_provider.ovsdb.database import Database
from ovn_lb_provider.ovsdb.index import Index


class _Awaited(NamedTuple):
    nb_cfg: int
    since: float


class NorthdLag:
    def __init__(self, index: Index, nb: Database) -> None:
        self._index = index
        self._nb = nb
        self._awaited: _Awaited | None = None

    @property
    def seconds(self) -> float:
        """For how long northd has owed an answer."""
        awaited = self._awaited
        return time.monotonic() - awaited.since if awaited else 0

    def observe(self) -> None:
        """Call this whenever either counter changes."""
        (nb_cfg, sb_cfg), awaited = self._counters(), self._awaited
        if sb_cfg >= nb_cfg:
            self._awaited = None
        elif awaited is None or sb_cfg >= awaited.nb_cfg:
            self._awaited = _Awaited(nb_cfg, time.monotonic())

    def ask(self) -> None:
        """Ask northd for a sign of life, if this agent is active. A standby sees the answer too."""
        if self._nb.live:
            self._nb.commit(northd.ask(*self._counters()))

    def _counters(self) -> tuple[int, int]:
        with self._index.view() as topology:
            return topology.first(NB_CFG) or 0, topology.first(SB_CFG) or 0
