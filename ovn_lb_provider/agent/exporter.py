"""All that `monitoring_port` turns on: the endpoint, its gauges, and the checks behind them.

A scrape only reads what is in memory, and takes no lock that a reconcile holds for long.
"""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from uuid import UUID

from oslo_log import log
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from ovn_lb_provider.agent.core import AgentContext, Core
from ovn_lb_provider.agent.metrics import PREFIX, Metrics
from ovn_lb_provider.agent.northd import NorthdLag
from ovn_lb_provider.agent.status_counts import STATUSES, StatusCounts
from ovn_lb_provider.errors import explain
from ovn_lb_provider.helper.topology import (
    DEAD_CHASSIS,
    NB_CFG,
    NODES,
    PROXY_STATE,
    RECORD,
    SB_CFG,
    Key,
)
from ovn_lb_provider.model.objects import Kind
from ovn_lb_provider.model.proxy import ProxyState
from ovn_lb_provider.monitoring import MonitoringServer
from ovn_lb_provider.ovsdb.index import Index
from ovn_lb_provider.workqueue import WorkQueue

LOG = log.getLogger(__name__)

_NO_SUCH_ID = str(UUID(int=0))
_COUNTED = {
    "load_balancers": Kind.LOAD_BALANCER,
    "members": Kind.MEMBER,
    "health_monitors": Kind.MONITOR,
}


class Exporter(Collector):
    """`stopped` names those of the agent's threads that have died."""

    def __init__(
        self,
        context: AgentContext,
        core: Core,
        index: Index,
        queue: WorkQueue,
        metrics: Metrics,
        stopped: Callable[[], list[str]],
    ) -> None:
        self._context = context
        self._databases = {"northbound": core.nb, "southbound": core.sb}
        self._nb = core.nb
        self._index = index
        self._queue = queue
        self._stopped = stopped
        self._status_counts = StatusCounts()
        self._northd = NorthdLag(index, core.nb)
        self._dead_chassis = 0
        self._node_states: Counter[str] = Counter()
        self._answers: dict[str, bool] = {}
        self._instances: dict[str, set[str]] = {"serving": set(), "waiting": set()}
        self._server: MonitoringServer | None = None
        self._listen_failed = self._closed = False
        self._mutex = threading.Lock()
        self._registry = metrics.registry
        self._registry.register(self)

    def checks(self) -> dict[str, Callable[[], None]]:
        """Return the jobs to repeat. Each gets a thread, so one that hangs delays no other."""
        context = self._context

        def ask_sockets() -> None:
            context.driver_agent.load_balancer(_NO_SUCH_ID)
            context.driver_agent.send({})

        questions: dict[str, Callable[[], object]] = {
            "neutron": context.neutron.ping,
            "octavia_api": partial(context.octavia.status, _NO_SUCH_ID),
            "octavia_sockets": ask_sockets,
        }
        checks = {name: partial(self._check, name, ask) for name, ask in questions.items()}
        return {**checks, "northd": self._northd.ask, "listen": self._listen}

    def close(self) -> None:
        with self._mutex:
            self._closed = True
        if self._server:
            self._server.close()

    def notice(self, keys: Iterable[Key]) -> None:
        """Follow the facts that have changed."""
        for lookup, *values in keys:
            if lookup is RECORD:
                with self._index.view() as topology:
                    stored = topology.first(RECORD, *values)
                self._status_counts.update(str(values[0]), stored)
            elif lookup is NB_CFG or lookup is SB_CFG:
                self._northd.observe()
            elif lookup is DEAD_CHASSIS:
                with self._index.view() as topology:
                    self._dead_chassis = len(topology.first(DEAD_CHASSIS) or ())
            elif lookup is PROXY_STATE:
                with self._index.view() as topology:
                    self._note_instance(str(values[1]), topology.first(PROXY_STATE, *values))
            elif lookup is NODES:
                with self._index.view() as topology:
                    nodes = (topology.first(NODES) or {}).values()
                self._node_states = Counter(each.state for each in nodes)

    def _note_instance(self, port_id: str, state: ProxyState | None) -> None:
        for port_ids in self._instances.values():
            port_ids.discard(port_id)
        if state and not state.stopped:
            self._instances["serving" if state.serving else "waiting"].add(port_id)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        active = self._nb.live
        yield _gauge("active", "1 for the agent that holds the lock, and 0 for a standby.", active)
        yield _gauge("dead_threads", "Threads of this agent that have died.", len(self._stopped()))
        up = {name: each.current for name, each in self._databases.items()} | self._answers
        yield _labelled("connection_up", "Whether a service answers this agent.", "service", up)
        # A standby queues every change, in case it takes over.
        depth, failing = (self._queue.depth, self._queue.failing) if active else (0, 0)
        yield _gauge("queue_depth", "Load balancers that wait for a worker.", depth)
        yield _gauge("queue_failing", "Load balancers whose last reconcile failed.", failing)
        if self._nb.current:
            yield from self._collect_from_northbound()

    def _collect_from_northbound(self) -> Iterator[GaugeMetricFamily]:
        pending, age = self._status_counts.pending()
        yield _gauge(
            "pending_requests", "API calls that were accepted, and have not ended.", pending
        )
        yield _gauge("oldest_request_age_seconds", "The age of the oldest of them, or 0.", age)
        for name, kind in _COUNTED.items():
            counts = {status: self._status_counts.count(kind, status) for status in STATUSES}
            yield _labelled(name, "How many have each operating status.", "status", counts)
        yield _gauge("dead_chassis", "Chassis that count as dead.", self._dead_chassis)
        states = dict.fromkeys(("up", "down", "drained"), 0) | self._node_states
        yield _labelled("nodes", "How many nodes are in each state.", "state", states)
        counts = {state: len(port_ids) for state, port_ids in self._instances.items()}
        yield _labelled("proxy_instances", "How many the nodes report.", "state", counts)
        lag = self._northd.seconds
        yield _gauge("northd_lag_seconds", "For how long ovn-northd has owed an answer.", lag)

    def _waiting_for(self) -> list[str]:
        return [f"the {name} database" for name, db in self._databases.items() if not db.current]

    def _listen(self) -> None:
        settings = self._context.settings
        where = settings.monitoring_address, settings.monitoring_port
        with self._mutex:
            if self._server or self._closed:
                return
            try:
                self._server = MonitoringServer(
                    *where, self._waiting_for, self._stopped, self._registry
                )
            except OSError as error:
                if not self._listen_failed:
                    LOG.warning(
                        "Cannot listen on [ovn] monitoring_address %s, monitoring_port %d: %s. "
                        "The agent serves without metrics, and keeps trying.",
                        *where,
                        error.strerror,
                    )
                self._listen_failed = True
            else:
                LOG.info("Serving /metrics, /healthz and /readyz on %s, port %d", *where)

    def _check(self, service: str, ask: Callable[[], object]) -> None:
        answered = self._answers.get(service, True)
        try:
            ask()
        except Exception as error:  # noqa: BLE001 - whatever it is, the agent cannot use the service
            self._answers[service] = False
            if answered:
                LOG.warning("The check of %s fails: %s", service, explain(error))
        else:
            self._answers[service] = True
            if not answered:
                LOG.info("The check of %s passes again", service)


def _gauge(name: str, text: str, value: float) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"{PREFIX}_{name}", text, value)


def _labelled(name: str, text: str, label: str, values: Mapping[str, float]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"{PREFIX}_{name}", text, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
