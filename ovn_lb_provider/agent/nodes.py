"""All that the agent does for nodes: their list, their checkers, and the server that they poll."""

from collections.abc import Callable, Collection

from ovn_lb_provider.agent.core import Core
from ovn_lb_provider.agent.metrics import Metrics
from ovn_lb_provider.agent.node_api import NodeApi
from ovn_lb_provider.agent.node_liveness import NodeLiveness
from ovn_lb_provider.config import Settings
from ovn_lb_provider.errors import Rejected
from ovn_lb_provider.helper import topology as t
from ovn_lb_provider.ovsdb.index import Index
from ovn_lb_provider.workqueue import WorkQueue

PLACERS = 4
"""Threads that call Neutron for checkers. No request and no change of health waits for them."""


class Nodes:
    def __init__(self, settings: Settings, core: Core, index: Index, metrics: Metrics) -> None:
        self._checkers, self._index, self._timeout = core.checkers, index, settings.node_timeout
        self.subnets = WorkQueue(first_backoff=1)
        self.liveness = NodeLiveness(index, core.nb, settings.node_timeout)
        self._drained: set[str] = set()
        self._api: NodeApi | None = None
        if settings.node_api:
            self._api = NodeApi(settings.node_api, index, core.nb, self.liveness, metrics)

    def jobs(self) -> dict[str, Callable[[], None]]:
        return {"node API": self._api.run} if self._api else {}

    def close(self) -> None:
        self.subnets.close()
        if self._api:
            self._api.close()

    def place(self, subnet_id: str) -> None:
        try:
            self._checkers.place(subnet_id)
        except Rejected as error:
            raise Rejected(f"That subnet lacks checkers. {error}") from error
        self.subnets.done(subnet_id)

    def notice(self, keys: Collection[t.Key]) -> None:
        """Queue the subnets whose checkers may have to change."""
        lookups = set()
        for lookup, *values in keys:
            lookups.add(lookup)
            if lookup is t.NODE_CHECKS or lookup is t.CHECKER_PORTS:
                self.subnets.add(str(values[0]))
        if not lookups.isdisjoint([t.NODES, t.HOST, t.IS_DEAD, t.ACTIVE]):
            self._place_all(at_once=t.ACTIVE in lookups)
        if self._api:
            self._api.notice(keys)

    def _place_all(self, at_once: bool) -> None:
        """Wait a while, unless an operator asked: nodes often fail and return together."""
        with self._index.view() as topology:
            nodes = topology.first(t.NODES) or {}
        subnet_ids = [str(key[0]) for key in self._index.scan(t.NODE_CHECKS)] if nodes else []
        before, self._drained = self._drained, {name for name in nodes if nodes[name].drained}
        for subnet_id in subnet_ids:
            self.subnets.add(subnet_id, 0 if at_once or before != self._drained else self._timeout)
