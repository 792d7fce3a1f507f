"""Asks ovn-northd for a sign of life.

The active northd keeps `NB_Global.sb_cfg` at the last `nb_cfg` that it has passed on. So we set
`sb_cfg` back by one, and wait for northd to put it right. Raising `nb_cfg`, as `ovn-nbctl
--wait=sb` does, would make every chassis write a row, and an older northd recompute everything.
It would also mislead Neutron, which judges its agents by that counter.
"""

import time

from ovn_lb_provider.errors import Unavailable
from ovn_lb_provider.helper import operations as ops
from ovn_lb_provider.ovsdb import client
from ovn_lb_provider.ovsdb.remotes import Endpoint

_TABLE = "NB_Global"


def ask(nb_cfg: int) -> list[ops.Operation]:
    """Leave `sb_cfg` behind `nb_cfg`. northd never acknowledges the 0 of a new database."""
    column, value = ("sb_cfg", nb_cfg - 1) if nb_cfg else ("nb_cfg", 1)
    caught_up = [["nb_cfg", "==", nb_cfg], ["sb_cfg", ">=", nb_cfg]]
    return [{"op": "update", "table": _TABLE, "where": caught_up, "row": {column: value}}]


def answers(nb: Endpoint, deadline: float) -> bool:
    """Whether it does so by the monotonic `deadline`. A standby or a paused one does not."""
    with client.connect(nb, deadline) as database:
        (found,) = database.transact([ops.select(_TABLE, [], "nb_cfg")])
        if not found["rows"]:
            return False
        nb_cfg = found["rows"][0]["nb_cfg"]
        database.transact(ask(nb_cfg))
        caught_up = {"op": "wait", "table": _TABLE, "where": [["sb_cfg", ">=", max(nb_cfg, 1)]]}
        caught_up |= {"columns": [], "until": "!=", "rows": []}
        try:
            database.transact([caught_up])
        except Unavailable:
            if time.monotonic() < deadline:
                raise
            return False
    return True
