"""Starts and stops the agent's threads."""

import threading
import time
from collections.abc import Callable
from functools import partial

from oslo_log import log
from typing_extensions import Self

from ovn_lb_provider.agent import reporter
from ovn_lb_provider.agent.audit import Audit
from ovn_lb_provider.agent.core import LOCK, AgentContext, Core
from ovn_lb_provider.agent.dispatcher import Dispatcher
from ovn_lb_provider.agent.event_log import EventLog
from ovn_lb_provider.agent.exporter import Exporter
from ovn_lb_provider.agent.heartbeat import TICK_SECONDS, Heartbeat
from ovn_lb_provider.agent.metrics import Metrics
from ovn_lb_provider.agent.nodes import Nodes
from ovn_lb_provider.agent.slow_calls import THREADS, BackgroundCalls
from ovn_lb_provider.agent.statistics import SEND_SECONDS
from ovn_lb_provider.agent.vip_cleanup import LateVipPorts
from ovn_lb_provider.errors import ProviderError
from ovn_lb_provider.helper.topology import ACTIVE, ALL_LOCALNETS, PROBE_PORTS, PROBE_USERS
from ovn_lb_provider.ovsdb.index import Changes, Index
from ovn_lb_provider.workqueue import WorkQueue

LOG = log.getLogger(__name__)

_WORKERS = 4
"""They wait only for OVSDB. More would just compete for the interpreter."""
_ALL_SEGMENTS = "The segments of VLAN networks"


class Agent:
    """Only the agent that holds the lock works. The others keep their copies warm."""

    def __init__(self, context: AgentContext) -> None:
        settings, self._timing = context.settings, context.timing
        self._stopping = threading.Event()
        self._threads: list[threading.Thread] = []
        self.queue, self._subnets = WorkQueue(urgent_backoff=2), WorkQueue(first_backoff=1)
        self._segments, self._networks = WorkQueue(first_backoff=1), WorkQueue(first_backoff=1)
        self._vips = WorkQueue(first_backoff=1)
        self.index = Index(self._notice)
        self._calls = BackgroundCalls(wake=self.queue.add)
        self.core = Core(context, self.index, LOCK, self._calls)
        self._late_vip_ports = LateVipPorts(
            self.core.vip_ports, self.index, self.core.octavia_sync.knows
        )
        self._events, self._metrics = EventLog(), Metrics()
        self._dispatcher = Dispatcher(
            self.queue,
            self.index,
            self.core,
            self._calls,
            context.driver_agent,
            self._events,
            self._metrics,
        )
        self._exporter = None
        if settings.monitoring_port:
            self._exporter = Exporter(
                context, self.core, self.index, self.queue, self._metrics, self._stopped
            )
        self.nodes = Nodes(context, self.core, self.index, self._metrics)
        self._audit = Audit(self.index, context.octavia, settings.audit_interval, self._metrics)
        self._heartbeat = Heartbeat(
            self.index, self.core.nb, settings.chassis_timeout, settings.chassis_heartbeat_rate
        )

    def __enter__(self) -> Self:
        self.core.start()
        dispatcher, reporting = self._dispatcher, self._dispatcher.reporting_queue
        jobs: dict[str, Callable[[], None]] = {
            "probe ports": partial(self._work, self._subnets, self._collect),
            "VIP ports": partial(self._work, self._vips, self._collect_vip_ports),
            "segments": partial(self._work, self._segments, self._follow_segments),
            "routes": partial(self._work, self._networks, self._fetch_routes),
            "audit": self._keep_auditing,
            "heartbeat": partial(self._repeat, self._heartbeat.tick, TICK_SECONDS),
            "node liveness": partial(self._repeat, self.nodes.liveness.tick, TICK_SECONDS),
            "statistics": partial(self._repeat, self.nodes.statistics.send, SEND_SECONDS),
            **self.nodes.jobs(self._work),
            "log": partial(self._repeat, self._events.flush, self._timing.summary_interval),
        }
        pools: list[tuple[str, int, Callable[[], None]]] = [
            ("worker", _WORKERS, partial(self._work, self.queue, dispatcher.reconcile)),
            ("health", _WORKERS, partial(self._work, reporting, dispatcher.while_reporting)),
            ("reporter", reporter.SMALL_SENDERS, dispatcher.reporter.send_small),
            ("big reporter", reporter.BIG_SENDERS, dispatcher.reporter.send_big),
            *((f"{k.value} calls", n, partial(self._calls.work, k)) for k, n in THREADS.items()),
        ]
        jobs |= {f"{name} {n}": job for name, count, job in pools for n in range(count)}
        for name, check in self._exporter.checks().items() if self._exporter else ():
            jobs[name] = partial(self._repeat, check, self._timing.check_interval)
        self._threads = [
            threading.Thread(target=job, name=name, daemon=True) for name, job in jobs.items()
        ]
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        # Nothing needs to be finished: whatever is cut short is still in its record.
        self._stopping.set()
        reporting = self._dispatcher.reporting_queue
        for queue in (
            self.queue,
            self._subnets,
            self._segments,
            self._networks,
            self._vips,
            reporting,
        ):
            queue.close()
        self._dispatcher.reporter.close()
        self._calls.close()
        self.nodes.close()
        if self._exporter:
            self._exporter.close()
        self.index.wake()
        deadline = time.monotonic() + 2
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
        self.core.stop()
        self._events.flush()

    def verify(self, lb_id: str) -> None:
        """Compare a load balancer with Octavia's database, and correct what differs."""
        self.core.reconciler.resync(lb_id)
        self.queue.add(lb_id)

    def _notice(self, changes: Changes) -> None:
        try:
            self._notice_for_other_jobs(changes)
        finally:
            # Last, because the workers that this wakes would slow down the rest.
            self._dispatcher.notice(changes)

    def _notice_for_other_jobs(self, changes: Changes) -> None:
        for lookup, *values in changes:
            if lookup is PROBE_PORTS or lookup is PROBE_USERS:
                self._subnets.add(str(values[0]), after=self._timing.collect_after)
            elif lookup is ALL_LOCALNETS:
                self._segments.add(_ALL_SEGMENTS)
        for network_id in self.core.subnet_routes.outdated_by(changes):
            self._networks.add(network_id)
        for lb_id in self._late_vip_ports.left_by(changes):
            self._vips.add(lb_id)
        self.nodes.notice(changes)
        if self._exporter:
            self._exporter.notice(changes)

    def _work(self, queue: WorkQueue, handle: Callable[[str], None]) -> None:
        while (key := queue.take()) is not None and self._wait_until_active():
            try:
                handle(key)
            except Exception as error:  # noqa: BLE001 - one key must never stop the others
                self._dispatcher.give_back(queue, key, error)

    def _collect(self, subnet_id: str) -> None:
        self.core.probe_ports.collect(subnet_id)
        self._subnets.done(subnet_id)

    def _collect_vip_ports(self, lb_id: str) -> None:
        self._late_vip_ports.collect(lb_id)
        self._vips.done(lb_id)

    def _follow_segments(self, key: str) -> None:
        self.core.localnets.catch_up()
        self._segments.done(key)

    def _fetch_routes(self, network_id: str) -> None:
        self.core.subnet_routes.fetch([network_id])
        self._networks.done(network_id)

    def _keep_auditing(self) -> None:
        while self._wait_until_active():
            self._audit.run_once(self.verify, self._stopping)
            try:
                if not self._stopping.is_set():
                    self.core.subnet_routes.refresh()
            except ProviderError as error:
                self._metrics.count_error(error)
                LOG.warning("The routes of shared networks stay as last seen: %s", error)

    def _repeat(self, job: Callable[[], None], pause: float) -> None:
        while not self._stopping.is_set():
            try:
                job()
            except ProviderError as error:
                self._metrics.count_error(error)
                LOG.info("The %s job will run again: %s", threading.current_thread().name, error)
            self._stopping.wait(pause)

    def _stopped(self) -> list[str]:
        """Name the threads that have died. One that is yet to start has no `ident`."""
        return [each.name for each in self._threads if each.ident and not each.is_alive()]

    def _wait_until_active(self) -> bool:
        """Return False once the agent is stopping."""
        dispatcher, stopping = self._dispatcher, self._stopping
        self.index.wait_for(
            lambda now: (now.first(ACTIVE) and dispatcher.is_active) or stopping.is_set(), None
        )
        return not stopping.is_set()
