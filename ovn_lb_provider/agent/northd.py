"""Measures how far ovn-northd lags behind the northbound database.

northd keeps `NB_Global.sb_cfg` at the last `nb_cfg` that it has passed on. When nobody has raised
`nb_cfg`, we set `sb_cfg` back by one, and northd puts it right. No chassis sees that, northd
recomputes nothing, and Neutron, which judges its agents by `nb_cfg`, is not misled.
"""

import time
from typing import NamedTuple

from ovn_lb_provider.helper.operations import Operation
from ovn_lb_provider.helper.topology import NB_CFG, SB_CFG
from ovn_lb_provider.ovsdb.index import Index
from ovn_lb_provider.ovsdb.replica import Replica


class _Awaited(NamedTuple):
    nb_cfg: int
    since: float


def ask_northd(nb_cfg: int) -> list[Operation]:
    """Leaves `sb_cfg` behind `nb_cfg`. northd never acknowledges the 0 of a new database."""
    column, value = ("sb_cfg", nb_cfg - 1) if nb_cfg else ("nb_cfg", 1)
    unchanged = [["nb_cfg", "==", nb_cfg], ["sb_cfg", ">=", nb_cfg]]
    return [{"op": "update", "table": "NB_Global", "where": unchanged, "row": {column: value}}]


class NorthdLag:
    def __init__(self, index: Index, nb: Replica) -> None:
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
        """Only the active agent asks. A standby sees the same counters."""
        if self._nb.live and self._awaited is None:
            self._nb.commit(ask_northd(self._counters()[0]))

    def _counters(self) -> tuple[int, int]:
        with self._index.view() as topology:
            return topology.first(NB_CFG) or 0, topology.first(SB_CFG) or 0
