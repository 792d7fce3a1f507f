"""The controller's process: the clients that the parts share, and its start and stop."""

import functools
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from keystoneauth1 import exceptions as keystone
from oslo_config import cfg
from oslo_log import log as logging

from ovn_lb_provider.errors import BadConfiguration, ProviderError
from ovn_lb_provider.k8s.runtime import metrics
from ovn_lb_provider.k8s.runtime.controller import Controller, Reconcile
from ovn_lb_provider.k8s.runtime.errors import NotLeader
from ovn_lb_provider.k8s.runtime.events import Events
from ovn_lb_provider.k8s.runtime.informer import Informer
from ovn_lb_provider.k8s.runtime.kube import Json, Kind, Kube, cluster_uid
from ovn_lb_provider.k8s.runtime.leader import elect
from ovn_lb_provider.k8s.runtime.login import Login
from ovn_lb_provider.monitoring import MonitoringServer
from ovn_lb_provider.openstack.neutron import Neutron
from ovn_lb_provider.openstack.octavia import Octavia

LOG = logging.getLogger(__name__)
T = TypeVar("T")

_TICK = 0.05
_LOGIN_RETRY = 10
_GRACE = 20
"""Seconds for running reconciles to finish at shutdown. Kubernetes allows a pod 30."""


class Manager:
    """Runs what the parts register: informers on every replica, and the rest on the leader.

    On any other replica, a write through `kube`, `neutron` or `octavia` raises `NotLeader`.
    """

    def __init__(self, config: cfg.ConfigOpts, part: str | None = None) -> None:
        self.config = config
        self.stopping = threading.Event()
        options = config.kubernetes
        unguarded = Kube.connect(options.kubeconfig)
        self._election = elect(unguarded, options.namespace, part, options.lease_duration)
        metrics.LEADER.set_function(lambda: self._election.held)
        self._login = Login(config.openstack)
        self.kube = unguarded.guarded(self._election.check)
        self.events = Events(self.kube)
        self._informers: dict[Informer[Any], bool] = {}
        self._controllers: list[Controller] = []
        self._tasks: list[tuple[str, Callable[[], object]]] = [("login", self._retry_login)]
        self._conditions: dict[str, Callable[[], bool]] = {}
        self._leading = self._signalled = False
        self._crashed: ProviderError | None = None

    @functools.cached_property
    def neutron(self) -> Neutron:
        return Neutron(self._login.connection, self._before_cloud_request)

    @functools.cached_property
    def octavia(self) -> Octavia:
        return Octavia(self._login.connection, self._before_cloud_request)

    @functools.cached_property
    def cluster_uid(self) -> str:
        return cluster_uid(self.kube)

    def connect(self, kubeconfig: str, option: str) -> Kube:
        """Connect to another cluster. That client too writes only while this replica leads."""
        return Kube.connect(kubeconfig, option).guarded(self._election.check)

    def informer(
        self,
        kind: Kind,
        parse: Callable[[Json], T],
        namespace: str = "",
        labels: str = "",
        fields: str = "",
        kube: Kube | None = None,
        required: bool = True,
    ) -> Informer[T]:
        """Add an informer. Nothing is reconciled until each required one has its first list."""
        seconds = self.config.kubernetes.watch_timeout
        informer = Informer(kube or self.kube, kind, parse, namespace, labels, fields, seconds)
        self._informers[informer] = required
        return informer

    def controller(
        self, name: str, reconcile: Reconcile, workers: int = 1, max_backoff: float = 60
    ) -> Controller:
        self._controllers.append(Controller(name, reconcile, workers, max_backoff))
        return self._controllers[-1]

    def every(self, seconds: float, name: str, job: Callable[[], None]) -> None:
        """Run `job` on becoming the leader, and then at intervals. If it raises, it is retried."""
        controller = self.controller(name, lambda _: job(), max_backoff=seconds)

        def tick() -> None:
            controller.add("all")
            while not self.stopping.wait(seconds):
                controller.add("all")

        self.task(f"{name}-timer", tick)

    def task(self, name: str, run: Callable[[], object]) -> None:
        """Run a thread on the leader. It must return on `stopping`, and any error is fatal."""
        self._tasks.append((name, run))

    def ready_when(self, what: str, condition: Callable[[], bool]) -> None:
        """Report the leader as not ready while `condition` is false."""
        self._conditions[what] = condition

    def run(self) -> None:
        """Run until SIGTERM or SIGINT. Raise if the Lease is lost, so that a new process starts."""
        for number in signal.SIGTERM, signal.SIGINT:
            # A handler may take no lock, so it cannot set an Event.
            signal.signal(number, lambda *_: setattr(self, "_signalled", True))
        if self.config.health.port:
            self._serve_health(self.config.health.address, self.config.health.port)
        for informer in self._informers:
            self._spawn(informer.kind.plural, functools.partial(informer.run, self.stopping))
        try:
            if self._wait_until(lambda: not self._unsynced()):
                self._spawn("lease", self._election.run)
                LOG.info("Standing for the Lease as %s", self._election.identity)
                if self._wait_until(lambda: self._election.held):
                    self._lead()
                else:
                    # The Lease may have been won in the last moment.
                    self._election.release()
        finally:
            self.stopping.set()
        if self._crashed:
            raise self._crashed
        LOG.info("Stopped")

    def _retry_login(self) -> None:
        """With no work to do, nothing else would notice that the credential is good again."""
        while not self.stopping.wait(_LOGIN_RETRY):
            with suppress(ProviderError, keystone.ClientException):
                if self._login.refusal:
                    self._login.connection.session.get_token()

    def _before_cloud_request(self, service_type: str, method: str) -> None:
        if method != "GET":
            self._election.check()
        metrics.CLOUD_REQUESTS.labels(service_type, method).inc()

    def _lead(self) -> None:
        LOG.info("Leading")
        self._leading = True
        # The previous leader has handled most of what this replica queued as a standby.
        for controller in self._controllers:
            controller.demote_all()
        recorder = self._spawn("events", self.events.run)
        workers = [(c.name, c.work) for c in self._controllers for _ in range(c.workers)]
        threads = [self._spawn(name, run) for name, run in [*self._tasks, *workers]]
        if self._wait_until(lambda: not self._election.held):
            raise NotLeader("stopping, because the Lease is lost")

        self.stopping.set()
        for controller in self._controllers:
            controller.close()
        deadline = time.monotonic() + _GRACE
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
        self.events.close()
        recorder.join(2)
        if not any(thread.is_alive() for thread in threads):
            self._election.release()

    def _wait_until(self, condition: Callable[[], bool]) -> bool:
        """Wait for the condition. Return False if the process has to stop first."""
        while not (self._signalled or self._crashed):
            if condition():
                return True
            time.sleep(_TICK)
        return False

    def _unsynced(self) -> list[str]:
        required = [informer for informer, needed in self._informers.items() if needed]
        return [f"the list of {each.kind.plural}" for each in required if not each.synced.is_set()]

    def _serve_health(self, address: str, port: int) -> None:
        """Start the health server. A failed thread ends the process, so any answer means alive."""
        try:
            MonitoringServer(address, port, self._waiting_for)
        except OSError as error:
            text = f"[health] port: cannot listen on {address} {port}: {error}"
            raise BadConfiguration(text) from error

    def _waiting_for(self) -> list[str]:
        """List what readiness waits for. A standby is ready, or a rolling update would hang."""
        if self._leading:
            unmet = [what for what, condition in self._conditions.items() if not condition()]
            return unmet + [f"a credential. {self._login.refusal}"] * bool(self._login.refusal)
        standing_by = self._election.standing_by and not self._election.held
        return self._unsynced() or ([] if standing_by else ["the Lease"])

    def _spawn(self, name: str, run: Callable[[], object]) -> threading.Thread:
        def supervised() -> None:
            try:
                run()
            except BadConfiguration as error:
                self._crashed = error
            except Exception:
                LOG.exception("The thread %s failed", name)
                self._crashed = ProviderError(f"stopping, because the thread {name} failed")

        thread = threading.Thread(target=supervised, name=name, daemon=True)
        thread.start()
        return thread
