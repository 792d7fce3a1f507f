"""The real `Pools` on a fake Neutron, with its workers run by hand."""

from contextlib import suppress

from ovn_lb_provider.k8s.ports.errors import NeutronError
from ovn_lb_provider.k8s.ports.ledger import Agenda, Shelf
from ovn_lb_provider.k8s.ports.model import Holder, Limits, PoolKey
from ovn_lb_provider.k8s.ports.pools import Pools

METAL = PoolKey("metal", "neutron", "project", "net", ("subnet",), host="metal")
VM = PoolKey("vm", "nested", "project", "net", ("subnet",), trunk_id="trunk")
UNPOOLED = PoolKey("plain", "noop", "project", "net", ("subnet",), host="plain")
RED, BLUE, GREEN = (frozenset([name]) for name in ("red", "blue", "green"))
UNPLUG_TIMEOUT = 60


def pod(name):
    return Holder(f"ns/{name}", f"uid-{name}")


class Rig:
    """One life of the controller's process."""

    def __init__(self, neutron, minimum=2, maximum=None, batch=3, held=None):
        self.neutron, self.todo, self.now = neutron, Agenda(), 0
        limits = Limits(minimum, maximum, batch)
        self.pools = Pools(neutron, limits, self._schedule, UNPLUG_TIMEOUT, lambda: self.now)
        self.pools.recover(lambda port: (held or {}).get(port.id))

    def __getattr__(self, name):
        """The ledger's methods."""

        def locked(*arguments):
            with self.pools.ledger() as ledger:
                return getattr(ledger, name)(*arguments)

        return locked

    def get(self, holder, key=METAL, groups=RED):
        """A port as a pod would get it, waiting for a fill if need be."""
        if not self.take(holder, key, groups):
            self.work()
        port = self.take(holder, key, groups)
        return port and self.pools.dress(port, groups, port.name)

    def fill(self, key):
        self.todo.fill.discard(key)
        try:
            self.pools.fill(key)
        except NeutronError:
            self.todo.fill.add(key)
            raise

    def recycle(self, port_id):
        self.todo.recycle.discard(port_id)
        again = True
        with suppress(NeutronError):
            again = self.pools.recycle(port_id)
        if again:
            self.todo.recycle.add(port_id)

    def work(self, rounds=30):
        for _ in range(rounds):
            for port_id in sorted(self.todo.recycle):
                self.recycle(port_id)
            for key in sorted(self.todo.fill):
                with suppress(NeutronError):
                    self.fill(key)

    def idle(self, key=METAL):
        entries = self.entries().values()
        return [each.port for each in entries if each.place is Shelf.IDLE and each.port.key == key]

    def _schedule(self, agenda):
        self.todo.wake |= agenda.wake
        self.todo.fill |= agenda.fill
        self.todo.recycle |= agenda.recycle
