"""Creates, reads and deletes pool ports, whether bound to a host or subports of a trunk."""

import random
from collections.abc import Collection
from dataclasses import replace

import tenacity

from ovn_lb_provider.errors import ApiError
from ovn_lb_provider.k8s.ports.errors import FillError, ignoring_not_found, refusal
from ovn_lb_provider.k8s.ports.model import Groups, PoolKey, PoolPort, Trunk
from ovn_lb_provider.k8s.ports.store import PortStore

_VLAN_IDS = frozenset(range(1, 4095))
_RETRY_TAKEN_VLANS = tenacity.Retrying(
    retry=tenacity.retry_if_exception(lambda error: refusal(error) == "DuplicateSubPort"),
    stop=tenacity.stop_after_attempt(3),
    reraise=True,
)


class Provisioner:
    def __init__(self, store: PortStore) -> None:
        self._store = store

    def create(self, key: PoolKey, groups: Groups, count: int) -> list[PoolPort]:
        # VLAN ids come first, so that no port is created for a full or deleted trunk.
        vlans = self._free_vlans(key.trunk_id, count) if key.trunk_id else []
        made = self._store.create_ports(key, groups, count)
        ports = [replace(port, key=key) for port in made]
        if fault := next((port.fault for port in made if port.fault), ""):
            raise FillError(f"a new port is of no use, as {fault}", ports)
        try:
            for port in made:
                if not port.key.node:
                    self._store.tag(port.id, key)
            return self._attach(key.trunk_id, ports, vlans) if key.trunk_id else ports
        except (ApiError, FillError) as error:
            raise FillError(str(error), ports) from error

    def read(self, known: PoolPort) -> PoolPort | None:
        """Read a port again. Return None if it is gone."""
        if not (port := self._store.port(known.id)):
            return None
        trunk_id, vlans = known.key.trunk_id, {}
        with ignoring_not_found():
            vlans = self._store.vlans(trunk_id) if trunk_id else {}
        return _with_trunk(port, trunk_id, vlans.get(port.id), parent_active=False)

    def list_all(self) -> tuple[list[PoolPort], Collection[Trunk]]:
        """Return all of this cluster's ports, and the trunks that they are on."""
        ports = self._store.ports()
        trunks = self._store.trunks([port.id for port in ports if not port.key.host])
        places = {
            port_id: (trunk.id, vlan, trunk.active)
            for trunk, vlans in trunks.items()
            for port_id, vlan in vlans.items()
        }
        ports = [_with_trunk(port, *places.get(port.id, ("", None, False))) for port in ports]
        return ports, trunks

    def delete(self, port: PoolPort) -> None:
        if port.vlan:
            self._store.remove_subport(port.key.trunk_id, port.id)
        try:
            self._store.delete_port(port.id)
        except ApiError as error:
            if refusal(error) != "PortInUseAsSubPort":
                raise
            # The answer to attaching it was lost, or somebody has moved it.
            for trunk in self._store.trunks([port.id]):
                self._store.remove_subport(trunk.id, port.id)
            self._store.delete_port(port.id)

    def _free_vlans(self, trunk_id: str, count: int) -> list[int]:
        free = _VLAN_IDS.difference(self._store.vlans(trunk_id).values())
        if len(free) < count:
            raise FillError(f"the trunk {trunk_id} has {len(free)} VLAN ids left")
        # At random: others pick from this trunk too, and a node may be slow to let go of an id.
        return random.sample(sorted(free), count)

    def _attach(self, trunk_id: str, ports: list[PoolPort], vlans: list[int]) -> list[PoolPort]:
        for attempt in _RETRY_TAKEN_VLANS.copy():
            with attempt:
                if attempt.retry_state.attempt_number > 1:
                    vlans = self._free_vlans(trunk_id, len(ports))
                by_port = {port.id: vlan for port, vlan in zip(ports, vlans, strict=True)}
                self._store.add_subports(trunk_id, by_port)
        return [replace(port, vlan=by_port[port.id]) for port in ports]


def _with_trunk(port: PoolPort, trunk_id: str, vlan: int | None, parent_active: bool) -> PoolPort:
    """Add a port's trunk and VLAN, and a fault if it is unattached, down or untagged."""
    fault = ""
    if vlan is not None:
        port = replace(port, key=replace(port.key, host="", trunk_id=trunk_id), vlan=vlan)
        # DOWN is a fault only if the trunk is up. Otherwise a new subport would be no better.
        if parent_active and not port.active:
            fault = "it is DOWN on a trunk that is up"
    elif not port.key.host:
        fault = "it is on no trunk and no host"
    if not (port.key.node and port.key.driver):
        fault = "it lacks its pool's tags"
    return replace(port, fault=port.fault or fault)
