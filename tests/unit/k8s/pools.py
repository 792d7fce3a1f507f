"""The real `PortPools` on a fake `PortStore`, with its workers run by hand."""

from contextlib import suppress

from ovn_lb_provider.errors import ApiError
from ovn_lb_provider.k8s.ports.errors import FillError
from ovn_lb_provider.k8s.ports.inventory import PendingWork, PortState
from ovn_lb_provider.k8s.ports.model import Limits, PodId, PoolKey
from ovn_lb_provider.k8s.ports.pools import PortPools

METAL = PoolKey("metal", "neutron", "project", "net", ("subnet",), host="metal")
VM = PoolKey("vm", "nested", "project", "net", ("subnet",), trunk_id="trunk")
UNPOOLED = PoolKey("plain", "noop", "project", "net", ("subnet",), host="plain")
RED, BLUE, GREEN = (frozenset([name]) for name in ("red", "blue", "green"))
UNPLUG_TIMEOUT = 60


def pod(name):
    return PodId(f"ns/{name}", f"uid-{name}")


class Rig:
    """One life of the controller's process."""

    def __init__(self, store, minimum=2, maximum=None, batch=3, held=None):
        self.store, self.todo, self.now = store, PendingWork(), 0
        limits = Limits(minimum, maximum, batch)
        self.pools = PortPools(store, limits, self._schedule, UNPLUG_TIMEOUT, lambda: self.now)
        self.pools.recover(lambda port: (held or {}).get(port.id))

    def __getattr__(self, name):
        """The inventory's methods."""

        def locked(*arguments):
            with self.pools.inventory() as inventory:
                return getattr(inventory, name)(*arguments)

        return locked

    def get(self, pod_id, key=METAL, groups=RED):
        """A port as a pod would get it, waiting for a fill if need be."""
        if not self.take(pod_id, key, groups):
            self.work()
        port = self.take(pod_id, key, groups)
        return port and self.pools.update_held_port(port, groups, port.name)

    def fill(self, key):
        self.todo.fill.discard(key)
        try:
            self.pools.fill(key)
        except (ApiError, FillError):
            self.todo.fill.add(key)
            raise

    def recycle(self, port_id):
        self.todo.recycle.discard(port_id)
        again = True
        with suppress(ApiError, FillError):
            again = self.pools.recycle(port_id)
        if again:
            self.todo.recycle.add(port_id)

    def work(self, rounds=30):
        for _ in range(rounds):
            for port_id in sorted(self.todo.recycle):
                self.recycle(port_id)
            for key in sorted(self.todo.fill):
                with suppress(ApiError, FillError):
                    self.fill(key)

    def idle(self, key=METAL):
        entries = self.entries().values()
        return [
            each.port for each in entries if each.place is PortState.IDLE and each.port.key == key
        ]

    def _schedule(self, work):
        self.todo.wake |= work.wake
        self.todo.fill |= work.fill
        self.todo.recycle |= work.recycle
