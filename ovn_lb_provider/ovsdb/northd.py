"""Asks ovn-northd for a sign of life.

The active northd keeps `NB_Global.sb_cfg` at the last `nb_cfg` that it has passed on. So we set
`sb_cfg` back by one, and wait for northd to put it right. Raising `nb_cfg`, as `ovn-nbctl
--wait=sb` does, would make every chassis write a row, and an older northd recompute everything.
It would also mislead Neutron, which judges its agents by that counter.
"""

import time
from contextlib import suppress

from ovn_lb_provider.errors import RevisionConflict
from ovn_lb_provider.helper import operations as ops
from ovn_lb_provider.ovsdb import rpc
from ovn_lb_provider.ovsdb.endpoint import Endpoint

_TABLE = "NB_Global"
_MARGIN = 0.1
"""Seconds for the server to say that a wait has timed out."""


def ask(nb_cfg: int, sb_cfg: int) -> list[ops.Operation]:
    """Leave `sb_cfg` behind `nb_cfg`. northd never acknowledges the 0 of a new database.

    One that is behind already goes back further: a northd that has just taken over answers only
    when something next wakes it.
    """
    row = {"sb_cfg": min(nb_cfg, sb_cfg) - 1} if nb_cfg else {"nb_cfg": 1}
    unchanged = [["nb_cfg", "==", nb_cfg], ["sb_cfg", "==", sb_cfg]]
    return [{"op": "update", "table": _TABLE, "where": unchanged, "row": row}]


def answers(nb: Endpoint, timeout: float) -> bool:
    """Return whether northd answers in time. A standby or a paused one does not."""
    deadline = time.monotonic() + timeout
    with rpc.connect(nb, timeout) as database:
        awaited = 0
        while (left := deadline - time.monotonic() - _MARGIN) > 0:
            (found,) = database.transact([ops.select(_TABLE, [], "nb_cfg", "sb_cfg")])
            if not found["rows"]:
                return False
            nb_cfg, sb_cfg = found["rows"][0]["nb_cfg"], found["rows"][0]["sb_cfg"]
            if awaited and sb_cfg >= awaited:
                return True
            awaited = awaited or max(nb_cfg, 1)
            database.transact(ask(nb_cfg, sb_cfg))
            with suppress(RevisionConflict):
                database.transact([_wait_for(awaited, seconds=min(left, 1))])
                return True
    return False


def _wait_for(sb_cfg: int, seconds: float) -> ops.Operation:
    wait: ops.Operation = {"op": "wait", "table": _TABLE, "where": [["sb_cfg", ">=", sb_cfg]]}
    return wait | {"columns": [], "until": "!=", "rows": [], "timeout": int(seconds * 1000)}
