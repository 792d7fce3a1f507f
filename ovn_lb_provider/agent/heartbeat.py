"""Asks the chassis for a sign of life, and notes the dead ones in the northbound database.

There, every agent and `ovn-lb` plan from the same list, and it outlasts a failover.
"""

import time
from collections.abc import Mapping
from functools import partial

from oslo_log import log

from ovn_lb_provider.helper import canary, syntax
from ovn_lb_provider.helper import operations as ops
from ovn_lb_provider.helper.liveness import Liveness, most_answered
from ovn_lb_provider.helper.topology import (
    ACTIVE,
    ALL_CHASSIS,
    ANY_MAPPING,
    BOUND_TO,
    DEAD_CHASSIS,
    HEALTH_KNOWN,
    NB_CFG,
    VERDICT,
)
from ovn_lb_provider.ovsdb.database import Database
from ovn_lb_provider.ovsdb.index import Index

LOG = log.getLogger(__name__)

TICK_SECONDS = 0.5
_GLOBAL = "NB_Global"


class Heartbeat:
    def __init__(self, index: Index, nb: Database, timeout: float, rate: float) -> None:
        self._index = index
        self._nb = nb
        self._fresh = partial(Liveness, timeout, rate)
        self._liveness = self._fresh()

    def tick(self) -> None:
        with self._index.view() as topology:
            connected = topology.first(ACTIVE) and topology.first(HEALTH_KNOWN)
            needed = topology.first(ANY_MAPPING)
            chassis, nb_cfg = topology.find(ALL_CHASSIS), topology.first(NB_CFG) or 0
            before, removal = topology.first(DEAD_CHASSIS) or {}, canary.removal(topology)
        if not (connected and needed):
            self._liveness = self._fresh()
        if not connected:
            return
        liveness, now = self._liveness, time.monotonic()
        dead = liveness.dead(now, chassis, before) if liveness.timeout else {}
        if dead != before:
            self._note(before, dead)
        # With one chassis, there is nobody to tell its silence from our own outage.
        if not (needed and liveness.timeout and len(chassis) > 1):
            if removal:
                self._nb.commit(removal)
        elif liveness.is_due(now, len(chassis)):
            # A raise that is still under way, whoever made it, stands in for a new one.
            if most_answered(nb_cfg, chassis, dead):
                self._raise_to(nb_cfg := nb_cfg + 1)
            liveness.begin(now, nb_cfg)

    def _raise_to(self, nb_cfg: int) -> None:
        probed, bound = ({str(key[0]) for key in self._index.scan(e)} for e in (VERDICT, BOUND_TO))
        with self._index.view() as topology:
            operations = [*canary.change(nb_cfg, probed, bound, topology)]
        self._nb.commit([*operations, *ops.mutate(_GLOBAL, None, [["nb_cfg", "+=", 1]])])

    def _note(self, before: Mapping[str, str], dead: Mapping[str, str]) -> None:
        old, new = (
            {syntax.DEAD_CHASSIS + k: v for k, v in each.items()} for each in (before, dead)
        )
        self._nb.commit([*ops.mutate(_GLOBAL, None, ops.map_changes("external_ids", old, new))])
        for name in sorted(dead.keys() - before.keys()):
            LOG.warning("Chassis %s does not answer. Its monitored members get no traffic.", name)
        for name in sorted(before.keys() - dead.keys()):
            LOG.info("Chassis %s no longer counts as dead", name)
