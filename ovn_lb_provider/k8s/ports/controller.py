"""Runs the port pools in the controller: their recovery, their workers and their clean-up."""

from contextlib import suppress

import tenacity
from oslo_log import log as logging
from prometheus_client import REGISTRY

from ovn_lb_provider.errors import ApiError
from ovn_lb_provider.k8s.ports import metrics, startup_checks
from ovn_lb_provider.k8s.ports.command_controller import ACTIONS, PoolCommandController
from ovn_lb_provider.k8s.ports.errors import FillError, PortRequestError
from ovn_lb_provider.k8s.ports.inventory import PendingWork
from ovn_lb_provider.k8s.ports.model import PoolKey
from ovn_lb_provider.k8s.ports.network_policies import PolicyWarnings
from ovn_lb_provider.k8s.ports.objects import port_request
from ovn_lb_provider.k8s.ports.options import PortOptions
from ovn_lb_provider.k8s.ports.pods import PodController
from ovn_lb_provider.k8s.ports.pools import PortPools
from ovn_lb_provider.k8s.ports.resolver import PoolResolver
from ovn_lb_provider.k8s.ports.store import PortStore
from ovn_lb_provider.k8s.runtime.errors import KubeError, NotLeader
from ovn_lb_provider.k8s.runtime.manager import Manager
from ovn_lb_provider.k8s.runtime.retry import retry_until_stopped

LOG = logging.getLogger(__name__)

_START_RETRY = 2
_RECYCLERS = 4


class PoolController:
    def __init__(self, manager: Manager) -> None:
        section = manager.config.ports
        self._manager, self._options = manager, PortOptions.checked(section)
        self._store = PortStore(manager.neutron, manager.cluster_uid)
        self._resolver = PoolResolver(self._store, self._options)
        startup_checks.check_reading(self._store, self._resolver, self._options)

        limits = self._options.limits
        self._pools = PortPools(self._store, limits, self._schedule, section.unplug_timeout)
        self._keys: dict[str, PoolKey] = {}
        """The pools by their string, because a queue's keys are strings."""
        self._fills = manager.controller("pool-fills", self._fill, section.concurrent_fills)
        self._returns = manager.controller("pool-returns", self._pools.recycle, _RECYCLERS)
        self._pods = PodController(manager, self._options, self._pools, self._resolver)
        PolicyWarnings(manager, self._pods.pods)
        for kind in ACTIONS:
            PoolCommandController(manager, kind, self._pods)
        manager.task("pool-recovery", self._start)
        manager.ready_when("the port pools", lambda: self._pods.started)
        manager.every(section.cleanup_interval, "pool-cleanup", self._clean_up)
        REGISTRY.register(metrics.Sizes(self._pools))

    def _start(self) -> None:
        retry_until_stopped(
            self._manager.stopping,
            self._recover,
            (ApiError, PortRequestError, KubeError, NotLeader),
            tenacity.wait_fixed(_START_RETRY),
            lambda error: LOG.warning("The port pools cannot be rebuilt yet: %s", error),
        )

    def _recover(self) -> None:
        startup_checks.check_writing(self._store, self._resolver, self._options)
        self._pools.recover(self._pods.port_owners())
        # Fill the resolver's caches, so that the first pod on each node does not wait for them.
        with suppress(ApiError):
            self._keys_in_use()
        self._pods.start()

    def _schedule(self, work: PendingWork) -> None:
        for pod_id in work.wake:
            self._pods.wake(pod_id)
        for key in work.fill:
            self._keys[str(key)] = key
            self._fills.add(str(key))
        for port_id in work.recycle:
            self._returns.add(port_id)

    def _fill(self, name: str) -> None:
        key = self._keys[name]
        try:
            self._pools.fill(key)
        except (ApiError, FillError) as error:
            self._resolver.invalidate(error, key.trunk_id)
            if node := self._pods.nodes.get(key.node):
                self._manager.events.warning(node.ref, "PoolNotFilled", str(error))
            raise

    def _clean_up(self) -> None:
        if not self._pods.started:
            return
        self._resolver.keep_trunks(self._pools.check_ports())
        with self._pools.inventory() as inventory:
            known = set(inventory.open_pools())
        try:
            self._pools.close_unused_pools(known - self._keys_in_use())
        except ApiError as error:
            # Do not raise: a quick retry would count as the second clean-up, and delete ports.
            LOG.warning("Unused pools stay until the next clean-up: %s", error)

    def _keys_in_use(self) -> set[PoolKey]:
        with self._pools.inventory() as inventory:
            names = {key.node for key in inventory.open_pools()}
        subnet_ids = {self._options.subnet_ids}
        for namespace in self._pods.namespaces.snapshot().values():
            with suppress(PortRequestError):
                subnet_ids.add(port_request(self._options, namespace).subnet_ids)
        nodes = filter(None, map(self._pods.nodes.get, names))
        return self._resolver.keys_in_use(nodes, subnet_ids)
