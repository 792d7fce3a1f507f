"""All that the agent does for nodes: their list, their ports, and the server that they poll."""

from collections.abc import Callable, Collection
from functools import partial
from itertools import product

from ovn_lb_provider.agent.core import AgentContext, Core
from ovn_lb_provider.agent.metrics import Metrics
from ovn_lb_provider.agent.node_api import NodeApi
from ovn_lb_provider.agent.node_liveness import NodeLiveness
from ovn_lb_provider.agent.node_sessions import NodeSessions
from ovn_lb_provider.agent.secrets import Secrets
from ovn_lb_provider.agent.statistics import ListenerStatistics
from ovn_lb_provider.errors import Rejected
from ovn_lb_provider.helper import topology as t
from ovn_lb_provider.ovsdb.index import Index
from ovn_lb_provider.workqueue import WorkQueue

_THREADS = 4
"""For each kind of call to Neutron or Octavia. No change of health waits for them."""


class Nodes:
    def __init__(self, context: AgentContext, core: Core, index: Index, metrics: Metrics) -> None:
        settings = context.settings
        self._index, self._timeout = index, settings.node_timeout
        self.subnets, self.load_balancers = WorkQueue(first_backoff=1), WorkQueue(first_backoff=1)
        self._lacking_secrets = WorkQueue(first_backoff=1, max_backoff=600)
        self._handlers = {
            "checkers": (self.subnets, core.checkers.place),
            "proxy ports": (self.load_balancers, core.proxy_ports.place),
            "secrets": (self._lacking_secrets, Secrets(context.driver_agent, index).fetch),
        }
        self.liveness = NodeLiveness(index, core.nb, settings.node_timeout)
        self.statistics = ListenerStatistics(context.octavia, context.driver_agent, core.nb, index)
        self._drained: set[str] = set()
        self._api: NodeApi | None = None
        if settings.node_api:
            sessions = NodeSessions(index, self.statistics)
            self._api = NodeApi(settings.node_api, index, core.nb, self.liveness, sessions, metrics)

    def jobs(
        self, work: Callable[[WorkQueue, Callable[[str], None]], None]
    ) -> dict[str, Callable[[], None]]:
        """Return what to run on threads. `work` hands a queue's keys to a function."""
        jobs: dict[str, Callable[[], None]] = {"node API": self._api.run} if self._api else {}
        for (name, (queue, handle)), n in product(self._handlers.items(), range(_THREADS)):
            jobs[f"{name} {n}"] = partial(work, queue, partial(_handle, name, queue, handle))
        return jobs

    def close(self) -> None:
        for queue, _ in self._handlers.values():
            queue.close()
        if self._api:
            self._api.close()

    def notice(self, keys: Collection[t.Key]) -> None:
        """Queue the subnets and load balancers whose ports may have to change."""
        lookups = set()
        for lookup, *values in keys:
            lookups.add(lookup)
            if lookup is t.NODE_CHECKS or lookup is t.CHECKER_PORTS:
                self.subnets.add(str(values[0]))
            elif lookup is t.PROXY_SPEC or lookup is t.PROXY_PORTS or lookup is t.PROXY_STATE:
                self.load_balancers.add(str(values[0]))
                self._lacking_secrets.add(str(values[0]))
        if not lookups.isdisjoint([t.NODES, t.HOST, t.IS_DEAD, t.ACTIVE]):
            self._place_all(at_once=t.ACTIVE in lookups)
        if self._api:
            self._api.notice(keys)

    def _place_all(self, at_once: bool) -> None:
        """Wait a while, unless an operator asked: nodes often fail and return together."""
        with self._index.view() as topology:
            nodes = topology.first(t.NODES) or {}
        before, self._drained = self._drained, {name for name in nodes if nodes[name].drained}
        delay = 0 if at_once or before != self._drained else self._timeout
        for queue, lookup in (self.subnets, t.NODE_CHECKS), (self.load_balancers, t.PROXY_SPEC):
            for (key,) in self._index.scan(lookup) if nodes else ():
                queue.add(str(key), delay)


def _handle(what: str, queue: WorkQueue, handle: Callable[[str], None], key: str) -> None:
    try:
        handle(key)
    except Rejected as error:
        raise Rejected(f"It lacks its {what}. {error}") from error
    queue.done(key)
