"""Keeps the inventory and Neutron in step. It never calls Neutron under the inventory's lock.

It starts no thread. Whoever gets the `PendingWork` calls `fill` and `recycle`, and retries if they
raise. Calls for one pool, one port or one pod must not overlap.
"""

import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

from oslo_log import log as logging

from ovn_lb_provider.errors import ApiError
from ovn_lb_provider.k8s.ports.cleanup import Cleanup
from ovn_lb_provider.k8s.ports.errors import FillError, is_exhausted, refusal
from ovn_lb_provider.k8s.ports.inventory import PendingWork, PortInventory, PortState
from ovn_lb_provider.k8s.ports.model import Groups, Limits, PodId, PoolKey, PoolPort, Trunk
from ovn_lb_provider.k8s.ports.provisioner import Provisioner
from ovn_lb_provider.k8s.ports.store import IDLE_NAME, PortStore

LOG = logging.getLogger(__name__)

_MIN_POLL = 0.5


class PortPools:
    def __init__(
        self,
        store: PortStore,
        limits: Limits,
        schedule: Callable[[PendingWork], object],
        unplug_timeout: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._store, self._provisioner = store, Provisioner(store)
        self._schedule, self._unplug_timeout, self._clock = schedule, unplug_timeout, clock
        self._inventory, self._lock = PortInventory(limits), threading.Lock()
        self._cleanup = Cleanup()
        self._unused: set[PoolKey] = set()
        self._plugged_since: dict[str, float] = {}

    @contextmanager
    def inventory(self) -> Iterator[PortInventory]:
        """Lock the inventory for a block, and then schedule the work that the block caused."""
        with self._lock:
            yield self._inventory
            work = self._inventory.take_pending_work()
        self._schedule(work)

    def recover(self, owner_of: Callable[[PoolPort], PodId | None]) -> None:
        """Rebuild the inventory from Neutron. Call this first, and again if it fails."""
        ports, _ = self._provisioner.list_all()
        with self.inventory() as inventory:
            for port in ports:
                inventory.restore(port, owner_of(port))

    def update_held_port(self, port: PoolPort, groups: Groups, name: str) -> PoolPort:
        """Give a held port these groups and this name, unless it has them."""
        if (port.groups, port.name) == (groups, name):
            return port
        with self.inventory() as inventory:
            inventory.update_held(replace(port, groups=groups if port.groups == groups else None))
        try:
            if port.groups == groups:
                # Writing the groups too could undo what a Service is adding at this moment.
                self._store.rename_port(port.id, name)
            else:
                self._store.set_groups(port.id, groups, name)
        except ApiError as error:
            with self.inventory() as inventory:
                if refusal(error):
                    inventory.update_held(port)
                if refusal(error) == "PortNotFound":
                    inventory.forget(port.id)
            raise
        port = replace(port, groups=groups, name=name)
        with self.inventory() as inventory:
            inventory.update_held(port)
        return port

    def delete_if_subport(self, pod_id: PodId) -> None:
        """Delete the subport of a pod that may still be running, so that no other pod shares it.

        A port on a host is left to `recycle`, which can see when it is unplugged.
        """
        with self.inventory() as inventory:
            port = inventory.port_of(pod_id)
        if port and not port.key.host:
            self._delete(port)

    def fill(self, key: PoolKey) -> None:
        with self.inventory() as inventory:
            order = inventory.begin_fill(key)
        if not order:
            return
        try:
            ports = self._provisioner.create(key, order.groups, order.size)
        except Exception as error:
            with self.inventory() as inventory:
                for port in error.ports if isinstance(error, FillError) else ():
                    inventory.withdraw(port, PortState.TO_DELETE)
                inventory.fill_failed(key, str(error), exhausted=is_exhausted(error))
                if refusal(error) == "SecurityGroupNotFound":
                    inventory.deprioritize_groups(key, order.groups)
            raise
        LOG.info("Made %d ports for the pool %s", len(ports), key)
        with self.inventory() as inventory:
            inventory.filled(key, ports)

    def recycle(self, port_id: str) -> float | None:
        """Delete a port or reuse it. If it is too early to tell, return the seconds to wait."""
        with self.inventory() as inventory:
            entry = inventory.entry(port_id)
        if entry and entry.place is PortState.TO_DELETE:
            self._delete(entry.port)
        elif entry and entry.place is PortState.RETURNED:
            return self._inspect(entry.port)
        return None

    def check_ports(self) -> Collection[Trunk]:
        """Compare the inventory with Neutron, for a clean-up. Return the trunks that were seen."""
        with self.inventory() as inventory:
            before = inventory.entries()
        ports, trunks = self._provisioner.list_all()
        # Read missing held ports by id: a list can skip a port, and a port can lose its tags.
        for port_id in before.keys() - {port.id for port in ports}:
            entry = before[port_id]
            if isinstance(entry.place, PodId) and (port := self._provisioner.read(entry.port)):
                ports.append(port)
        with self.inventory() as inventory:
            self._cleanup.check_ports(inventory, before, ports)
        return trunks

    def close_unused_pools(self, unused: set[PoolKey]) -> None:
        """Close the pools that were also `unused` in the previous clean-up."""
        with self.inventory() as inventory:
            for key in unused & self._unused:
                inventory.close(key)
            self._unused = unused

    def _inspect(self, known: PoolPort) -> float | None:
        if not (port := self._provisioner.read(known)):
            self._forget(known)
            return None
        if port.plugged:
            now = self._clock()
            waited = now - self._plugged_since.setdefault(port.id, now)
            if waited < self._unplug_timeout:
                return min(max(waited, _MIN_POLL), self._unplug_timeout - waited)
        self._plugged_since.pop(port.id, None)
        if reason := self._why_not_reusable(port):
            LOG.warning("Giving up the port %s, as %s", port.id, reason)
            with self.inventory() as inventory:
                inventory.withdraw(port, PortState.TO_DELETE)
            return None

        with self.inventory() as inventory:
            groups = inventory.without_dropped(port.groups)
        clean = replace(port, groups=groups, name=IDLE_NAME, has_service_groups=False)
        if port != clean:
            self._store.reset_port(port.id, groups)
        with self.inventory() as inventory:
            inventory.make_available(clean)
        return None

    def _why_not_reusable(self, port: PoolPort) -> str:
        """Return why no other pod may have a returned port, or "" if one may."""
        if port.fault or port.plugged:
            return port.fault or "it stays plugged"
        if port.has_address_pairs:
            return "it has allowed address pairs"
        return "it has a floating IP" if self._store.has_floating_ip(port.id) else ""

    def _delete(self, port: PoolPort) -> None:
        self._provisioner.delete(port)
        LOG.info("Deleted the port %s of the node %s", port.id, port.key.node)
        self._forget(port)

    def _forget(self, port: PoolPort) -> None:
        self._plugged_since.pop(port.id, None)
        with self.inventory() as inventory:
            inventory.forget(port.id)
