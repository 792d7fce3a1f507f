"""Notes in the northbound database which nodes there are, and which of them still poll."""

import time
from dataclasses import replace

from oslo_log import log

from ovn_lb_provider.helper.placement import of_service_project
from ovn_lb_provider.helper.topology import HOST, NODES, PROXIES_ON, Topology
from ovn_lb_provider.model.checks import Node
from ovn_lb_provider.ovsdb import nodes
from ovn_lb_provider.ovsdb.database import Database
from ovn_lb_provider.ovsdb.index import Index

LOG = log.getLogger(__name__)

_LONGEST_TICK = 1
"""Seconds. If one takes longer, it is this agent that was stalled, and not the nodes."""


class NodeLiveness:
    def __init__(self, index: Index, nb: Database, timeout: float) -> None:
        self._index, self._nb, self._timeout = index, nb, timeout
        self._heard: dict[str, Node] = {}
        """Those that have polled since the last tick."""
        self._silences: dict[str, float] = {}
        self._ticked_at = time.monotonic()

    def heard(self, name: str, release: str, max_proxies: int) -> None:
        self._heard[name] = Node(name, True, release, max_proxies=max_proxies)

    def tick(self) -> None:
        now = time.monotonic()
        elapsed, self._ticked_at = min(now - self._ticked_at, _LONGEST_TICK), now
        heard, self._heard = self._heard, {}
        if not self._nb.live:
            self._silences = {}
            return
        with self._index.view() as topology:
            known = topology.first(NODES) or {}
            seen = [_completed(each, known.get(each.name), topology) for each in [*heard.values()]]
        self._silences = {n: self._silences.get(n, 0) + elapsed for n in known.keys() - heard}
        changed = [each for each in seen if each != known.get(each.name)] + [
            replace(known[name], alive=False)
            for name, silence in self._silences.items()
            if known[name].alive and silence >= self._timeout
        ]
        if changed:
            self._nb.commit(nodes.note(changed))
        for node in changed:
            if node.alive:
                room = "no room" if node.full or not node.max_proxies else "room"
                LOG.info(
                    "Node %s is up, with release %s and %s for proxies",
                    node.name,
                    node.release,
                    room,
                )
            else:
                LOG.warning("Node %s is down. Its verdicts no longer count.", node.name)


def _completed(node: Node, before: Node | None, topology: Topology) -> Node:
    """Add what the node itself does not say."""
    node = replace(node, drained=bool(before and before.drained))
    if not node.max_proxies:
        return node
    zones = (topology.first(HOST, node.name) or before or node).zones
    count = len(of_service_project(PROXIES_ON, node.name, topology))
    return replace(node, zones=zones, full=count >= node.max_proxies)
