"""The ledger's one owner. It asks Neutron for what the ledger needs, and never under its lock.

It starts no thread. Whoever gets the agenda calls `fill` and `recycle`, for one key at a time,
and calls again if they raise. Calls for one holder must not overlap either.
"""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

from ovn_lb_provider.k8s.ports.cleanup import Cleanup
from ovn_lb_provider.k8s.ports.errors import Exhausted, Missing, Refused
from ovn_lb_provider.k8s.ports.ledger import Agenda, Ledger, Shelf
from ovn_lb_provider.k8s.ports.model import Groups, Holder, Limits, PoolKey, Port, Trunk
from ovn_lb_provider.k8s.ports.neutron import IDLE_NAME, Neutron
from ovn_lb_provider.k8s.ports.supply import Supply, Unfinished

LOG = logging.getLogger(__name__)

_SHORTEST_POLL = 0.5


class Pools:
    def __init__(
        self,
        neutron: Neutron,
        limits: Limits,
        schedule: Callable[[Agenda], object],
        unplug_timeout: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._neutron, self._supply = neutron, Supply(neutron)
        self._schedule, self._unplug_timeout, self._clock = schedule, unplug_timeout, clock
        self._ledger, self._lock = Ledger(limits), threading.Lock()
        self._cleanup = Cleanup()
        self._plugged_since: dict[str, float] = {}

    @contextmanager
    def ledger(self) -> Iterator[Ledger]:
        """The ledger, locked. The work that the block makes necessary is then scheduled."""
        with self._lock:
            yield self._ledger
            agenda = self._ledger.agenda()
        self._schedule(agenda)

    def recover(self, holder_of: Callable[[Port], Holder | None]) -> None:
        """Rebuild the ledger from Neutron. It comes before all else, and may be retried."""
        ports, _ = self._supply.inventory()
        with self.ledger() as ledger:
            for port in ports:
                ledger.restore(port, holder_of(port))

    def dress(self, port: Port, groups: Groups, name: str) -> Port:
        """Give a held port these groups and this name, unless it has them."""
        if (port.groups, port.name) == (groups, name):
            return port
        with self.ledger() as ledger:
            ledger.amend(replace(port, groups=groups if port.groups == groups else None))
        try:
            if port.groups == groups:
                # Writing the groups too could undo what a Service is adding at this moment.
                self._neutron.rename_port(port.id, name)
            else:
                self._neutron.update_port(port.id, groups, name, keep_lent=True)
        except Refused as error:
            with self.ledger() as ledger:
                ledger.amend(port)
                if isinstance(error, Missing) and error.kind == "Port":
                    ledger.forget(port.id)
            raise
        port = replace(port, groups=groups, name=name)
        with self.ledger() as ledger:
            ledger.amend(port)
        return port

    def cut_off(self, holder: Holder) -> None:
        """For a pod that may still be running: make sure that nobody will share its port.

        A port on a host is left to `recycle`, which can see when it is unplugged.
        """
        with self.ledger() as ledger:
            port = ledger.port_of(holder)
        if port and not port.key.host:
            self._delete(port)

    def fill(self, key: PoolKey) -> None:
        with self.ledger() as ledger:
            order = ledger.begin_fill(key)
        if not order:
            return
        try:
            ports = self._supply.create(key, order.groups, order.size)
        except Exception as error:
            with self.ledger() as ledger:
                for port in error.ports if isinstance(error, Unfinished) else ():
                    ledger.shelve(port, Shelf.CONDEMNED)
                ledger.fill_failed(key, str(error), scarce=isinstance(error, Exhausted))
                if isinstance(error, Missing) and error.kind == "SecurityGroup":
                    ledger.distrust(key, order.groups)
            raise
        LOG.info("Made %d ports for the pool %s", len(ports), key)
        with self.ledger() as ledger:
            ledger.filled(key, ports)

    def recycle(self, port_id: str) -> float | None:
        """Delete a port or put it back to use. Returns the seconds to wait, if it is too early."""
        with self.ledger() as ledger:
            entry = ledger.entry(port_id)
        if entry and entry.place is Shelf.CONDEMNED:
            self._delete(entry.port)
        elif entry and entry.place is Shelf.RETURNED:
            return self._inspect(entry.port)
        return None

    def check_ports(self) -> Collection[Trunk]:
        """The first half of a clean-up. Returns the trunks that it saw."""
        with self.ledger() as ledger:
            before = ledger.entries()
        ports, trunks = self._supply.inventory()
        # A list is no snapshot, and a port that has lost its tags is not gone.
        for port_id in before.keys() - {port.id for port in ports}:
            entry = before[port_id]
            if isinstance(entry.place, Holder) and (port := self._supply.read(entry.port)):
                ports.append(port)
        with self.ledger() as ledger:
            self._cleanup.check_ports(ledger, before, ports)
        return trunks

    def retire_pools(self, unused: set[PoolKey]) -> None:
        """The second half: `unused` are the pools that no pod would be served from now."""
        with self.ledger() as ledger:
            self._cleanup.retire_pools(ledger, unused)

    def _inspect(self, known: Port) -> float | None:
        if not (port := self._supply.read(known)):
            self._forget(known)
            return None
        if port.plugged:
            now = self._clock()
            waited = now - self._plugged_since.setdefault(port.id, now)
            if waited < self._unplug_timeout:
                return min(max(waited, _SHORTEST_POLL), self._unplug_timeout - waited)
        self._plugged_since.pop(port.id, None)
        if objection := self._objection(port):
            LOG.warning("Giving up the port %s, as %s", port.id, objection)
            with self.ledger() as ledger:
                ledger.shelve(port, Shelf.CONDEMNED)
            return None

        with self.ledger() as ledger:
            groups = ledger.without_dropped(port.groups)
        clean = replace(port, groups=groups, name=IDLE_NAME, has_lent_groups=False)
        if port != clean:
            self._neutron.update_port(port.id, groups, IDLE_NAME, keep_lent=False)
        with self.ledger() as ledger:
            ledger.offer(clean)
        return None

    def _objection(self, port: Port) -> str:
        """Why no other pod may have a returned port, if there is a reason."""
        if port.fault or port.plugged:
            return port.fault or "it stays plugged"
        if port.has_address_pairs:
            return "it has allowed address pairs"
        return "it has a floating IP" if self._neutron.has_floating_ip(port.id) else ""

    def _delete(self, port: Port) -> None:
        self._supply.delete(port)
        LOG.info("Deleted the port %s of the node %s", port.id, port.key.node)
        self._forget(port)

    def _forget(self, port: Port) -> None:
        self._plugged_since.pop(port.id, None)
        with self.ledger() as ledger:
            ledger.forget(port.id)
