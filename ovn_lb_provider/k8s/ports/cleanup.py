"""Comparing the ledger with what Neutron has. Nothing is deleted on a first sighting. No I/O."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from ovn_lb_provider.k8s.ports.ledger import Entry, Ledger, Shelf
from ovn_lb_provider.k8s.ports.model import Holder, PoolKey, Port


class Cleanup:
    """Remembers what the last pass found fault with."""

    def __init__(self) -> None:
        self._strays: set[str] = set()
        self._faulty: set[str] = set()
        self._unused: set[PoolKey] = set()

    def check_ports(
        self, ledger: Ledger, before: Mapping[str, Entry], listed: Iterable[Port]
    ) -> None:
        """`before` is the ledger from before Neutron was asked for `listed`.

        The list says nothing reliable about a port whose entry has changed since.
        """
        found = {port.id: port for port in listed}
        for port_id, entry in before.items():
            if ledger.entry(port_id) is not entry:
                continue
            if isinstance(entry.place, Holder):
                self._check_held(ledger, entry.place, entry.port, found.get(port_id))
            elif entry.place in (Shelf.IDLE, Shelf.SUSPECT):
                _check_spare(ledger, entry, found.get(port_id))
        self._faulty = {port.id for port in found.values() if port.fault}

        strays = {each for each in found.keys() - before.keys() if not ledger.entry(each)}
        # A port that is being made looks like a stray, and may not have its node's tag yet.
        busy = {node for key in ledger.filling() for node in (key.node, "")}
        for port_id in strays & self._strays:
            if found[port_id].key.node not in busy:
                ledger.shelve(found[port_id], Shelf.CONDEMNED)
        self._strays = strays

    def retire_pools(self, ledger: Ledger, unused: set[PoolKey]) -> None:
        for key in unused & self._unused:
            ledger.close(key)
        self._unused = unused

    def _check_held(self, ledger: Ledger, holder: Holder, had: Port, port: Port | None) -> None:
        if port is None:
            ledger.forget(had.id)
        else:
            fault = port.fault if port.id in self._faulty else ""
            if (port.groups, fault) == (had.groups, had.fault):
                return
            # Groups that are unknown stay so: an update may still be on its way.
            groups = None if had.groups is None else port.groups
            ledger.amend(replace(had, groups=groups, fault=fault))
        ledger.alert(holder)


def _check_spare(ledger: Ledger, entry: Entry, port: Port | None) -> None:
    suspect = entry.place is Shelf.SUSPECT
    if port is None:
        ledger.forget(entry.port.id)
    elif port.fault:
        ledger.shelve(port, Shelf.CONDEMNED if suspect else Shelf.SUSPECT)
    # A new subport becomes active by itself.
    elif suspect or port.plugged or replace(port, active=entry.port.active) != entry.port:
        ledger.shelve(port, Shelf.RETURNED)
