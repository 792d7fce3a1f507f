"""Adds up what the nodes count for each proxied listener, and gives Octavia the totals.

Nodes report increases, and these are added to what Octavia already holds. So a total never falls,
whatever restarts. What was counted in the seconds before a crash is lost.
"""

import threading
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice

from ovn_lb_provider.helper.topology import IS_ALIVE, PORT
from ovn_lb_provider.model.proxy import Statistics
from ovn_lb_provider.openstack.driver_agent import DriverAgentClient
from ovn_lb_provider.openstack.octavia import Octavia
from ovn_lb_provider.ovsdb.database import Database
from ovn_lb_provider.ovsdb.index import Index

SEND_SECONDS = 2
_PER_MESSAGE = 50
_MOST_REMEMBERED = 100_000


class ListenerStatistics:
    def __init__(
        self, octavia: Octavia, driver_agent: DriverAgentClient, nb: Database, index: Index
    ) -> None:
        self._octavia, self._driver_agent, self._nb, self._index = octavia, driver_agent, nb, index
        self._mutex = threading.Lock()
        self._unsent: dict[str, Statistics] = {}
        self._active: dict[tuple[str, str], dict[str, int]] = {}
        """Open connections by node and port, and then by listener."""
        self._totals: dict[str, Statistics] = {}

    def add(self, node: str, port_id: str, counted: Mapping[str, Statistics]) -> None:
        with self._mutex:
            active = self._active.setdefault((node, port_id), {})
            for listener_id, each in counted.items():
                self._unsent[listener_id] = self._unsent.get(listener_id, Statistics()).plus(each)
                active[listener_id] = each.active_connections

    def send(self) -> None:
        if not self._nb.live or len(self._totals) > _MOST_REMEMBERED:
            # Another agent may add to them meanwhile.
            self._totals = {}
        while self._nb.live and (batch := self._next_batch()):
            try:
                self._send(batch)
            except Exception:
                with self._mutex:
                    for key, each in batch.items():
                        self._unsent[key] = each.plus(self._unsent.get(key, Statistics()))
                raise

    def _next_batch(self) -> dict[str, Statistics]:
        with self._mutex, self._index.view() as topology:
            for node, port_id in list(self._active):
                if not (topology.first(IS_ALIVE, node) and topology.first(PORT, port_id)):
                    for listener_id in self._active.pop((node, port_id)):
                        self._unsent.setdefault(listener_id, Statistics())
            batch = {k: self._unsent.pop(k) for k in list(islice(self._unsent, _PER_MESSAGE))}
            return {
                key: replace(
                    each, active_connections=sum(a.get(key, 0) for a in self._active.values())
                )
                for key, each in batch.items()
            }

    def _send(self, batch: Mapping[str, Statistics]) -> None:
        for key in batch.keys() - self._totals.keys():
            if held := self._octavia.statistics(key):
                self._totals[key] = held
        # If the answer is lost, the next attempt adds the same increases to the same totals.
        if totals := {k: self._totals[k].plus(v) for k, v in batch.items() if k in self._totals}:
            self._driver_agent.send_statistics(totals)
        self._totals |= totals
