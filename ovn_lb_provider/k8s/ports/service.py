"""Joins the pools to the controller's runtime: the start, the workers and the clean-up."""

import logging
from contextlib import suppress

from prometheus_client import REGISTRY

from ovn_lb_provider.k8s.ports import metrics, rights
from ovn_lb_provider.k8s.ports.drivers import Drivers
from ovn_lb_provider.k8s.ports.errors import NeutronError, Unplaceable
from ovn_lb_provider.k8s.ports.ledger import Agenda
from ovn_lb_provider.k8s.ports.model import PoolKey
from ovn_lb_provider.k8s.ports.neutron import Neutron
from ovn_lb_provider.k8s.ports.options import Options
from ovn_lb_provider.k8s.ports.pods import PodController
from ovn_lb_provider.k8s.ports.pools import Pools
from ovn_lb_provider.k8s.ports.upkeep import ACTIONS, Upkeep
from ovn_lb_provider.k8s.ports.wishes import wish
from ovn_lb_provider.k8s.runtime.errors import KubeError, NotLeader
from ovn_lb_provider.k8s.runtime.manager import Manager

LOG = logging.getLogger(__name__)

_START_RETRY = 2
_RECYCLERS = 4


class PortService:
    def __init__(self, manager: Manager) -> None:
        section = manager.config.ports
        self._manager, self._options = manager, Options.checked(section)
        self._neutron = Neutron(manager.openstack, manager.cluster_uid)
        self._drivers = Drivers(self._neutron, self._options)
        rights.check_reading(self._neutron, self._drivers, self._options)

        limits = self._options.limits
        self._pools = Pools(self._neutron, limits, self._schedule, section.unplug_timeout)
        self._keys: dict[str, PoolKey] = {}
        """A queue's keys are text."""
        self._fills = manager.controller("pool-fills", self._fill, section.concurrent_fills)
        self._returns = manager.controller("pool-returns", self._pools.recycle, _RECYCLERS)
        self._pods = PodController(manager, self._options, self._pools, self._drivers)
        for kind in ACTIONS:
            Upkeep(manager, kind, self._options, self._pools, self._drivers, self._pods)
        manager.task("pool-recovery", self._start)
        manager.ready_when("the port pools", lambda: self._pods.started)
        manager.every(section.cleanup_interval, "pool-cleanup", self._clean_up)
        REGISTRY.register(metrics.Sizes(self._pools))

    def _start(self) -> None:
        while not self._manager.stopping.is_set():
            try:
                rights.check_writing(self._neutron, self._drivers, self._options)
                self._pools.recover(self._pods.holders())
            except (NeutronError, KubeError, NotLeader) as error:
                LOG.warning("The port pools cannot be rebuilt yet: %s", error)
                self._manager.stopping.wait(_START_RETRY)
                continue
            # So that the first pod on each node finds its network and its trunk looked up.
            with suppress(NeutronError):
                self._keys_in_use()
            self._pods.start()
            return

    def _schedule(self, agenda: Agenda) -> None:
        for holder in agenda.wake:
            self._pods.wake(holder)
        for key in agenda.fill:
            self._keys[str(key)] = key
            self._fills.add(str(key))
        for port_id in agenda.recycle:
            self._returns.add(port_id)

    def _fill(self, name: str) -> None:
        key = self._keys[name]
        try:
            self._pools.fill(key)
        except NeutronError as error:
            self._drivers.doubt(error, key.trunk_id)
            if node := self._pods.nodes.get(key.node):
                self._manager.events.warning(node.ref, "PoolNotFilled", str(error))
            raise

    def _clean_up(self) -> None:
        if not self._pods.started:
            return
        self._drivers.keep_trunks(self._pools.check_ports())
        with self._pools.ledger() as ledger:
            known = set(ledger.open_pools())
        try:
            self._pools.retire_pools(known - self._keys_in_use())
        except NeutronError as error:
            # A prompt retry would count as the second sighting of what was just found faulty.
            LOG.warning("Unused pools stay until the next clean-up: %s", error)

    def _keys_in_use(self) -> set[PoolKey]:
        with self._pools.ledger() as ledger:
            names = {key.node for key in ledger.open_pools()}
        subnet_ids = {self._options.subnet_ids}
        for namespace in self._pods.namespaces.snapshot().values():
            with suppress(Unplaceable):
                subnet_ids.add(wish(self._options, namespace).subnet_ids)
        return self._drivers.keys_in_use(filter(None, map(self._pods.nodes.get, names)), subnet_ids)
