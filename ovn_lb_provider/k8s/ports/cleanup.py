"""Compares the inventory with Neutron. Only what two clean-ups in a row find is deleted. No I/O."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from ovn_lb_provider.k8s.ports.inventory import SPARE, Entry, PortInventory, PortState
from ovn_lb_provider.k8s.ports.model import PodId, PoolPort


class Cleanup:
    """Remembers the orphans and the faulty ports that the last clean-up found."""

    def __init__(self) -> None:
        self._orphans: set[str] = set()
        self._faulty: set[str] = set()

    def check_ports(
        self, inventory: PortInventory, before: Mapping[str, Entry], listed: Iterable[PoolPort]
    ) -> None:
        """Update the inventory from the ports that Neutron `listed`.

        `before` is the inventory from before that request. A port whose entry has changed since is
        skipped, because the list may be out of date for it.
        """
        found = {port.id: port for port in listed}
        for port_id, entry in before.items():
            if inventory.entry(port_id) is not entry:
                continue
            if isinstance(entry.place, PodId):
                self._check_held(inventory, entry.place, entry.port, found.get(port_id))
            elif entry.place in SPARE:
                _check_spare(inventory, entry, found.get(port_id))
        self._faulty = {port.id for port in found.values() if port.fault}

        orphans = {each for each in found.keys() - before.keys() if not inventory.entry(each)}
        # A port that is being created looks like an orphan, and may not have its node's tag yet.
        busy = {node for key in inventory.filling() for node in (key.node, "")}
        for port_id in orphans & self._orphans:
            if found[port_id].key.node not in busy:
                inventory.withdraw(found[port_id], PortState.TO_DELETE)
        self._orphans = orphans

    def _check_held(
        self, inventory: PortInventory, pod_id: PodId, had: PoolPort, port: PoolPort | None
    ) -> None:
        if port is None:
            inventory.forget(had.id)
        else:
            fault = port.fault if port.id in self._faulty else ""
            if (port.groups, fault) == (had.groups, had.fault):
                return
            # Groups that are unknown stay so: an update may still be on its way.
            groups = None if had.groups is None else port.groups
            inventory.update_held(replace(had, groups=groups, fault=fault))
        inventory.wake(pod_id)


def _check_spare(inventory: PortInventory, entry: Entry, port: PoolPort | None) -> None:
    suspect = entry.place is PortState.SUSPECT
    if port is None:
        inventory.forget(entry.port.id)
    elif port.fault:
        inventory.withdraw(port, PortState.TO_DELETE if suspect else PortState.SUSPECT)
    # A new subport becomes active by itself.
    elif suspect or port.plugged or replace(port, active=entry.port.active) != entry.port:
        inventory.withdraw(port, PortState.RETURNED)
