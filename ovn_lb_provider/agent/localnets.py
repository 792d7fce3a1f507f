"""The `localnet` ports of a switch. Only its `ports` column tells, and that is not monitored."""

import threading
from collections.abc import Iterable
from uuid import UUID

from ovn_lb_provider.helper import operations as ops
from ovn_lb_provider.helper.front_ends import is_physical
from ovn_lb_provider.helper.topology import IS_LOCALNET, LOCALNETS_OF, SWITCH
from ovn_lb_provider.ovsdb.index import Index
from ovn_lb_provider.ovsdb.replica import Replica


class LocalnetCache:
    """Keeps them in the index, so that a change wakes whoever planned with them."""

    def __init__(self, nb: Replica, index: Index) -> None:
        self._nb = nb
        self._index = index
        self._looking = threading.Lock()
        """So that an earlier answer never replaces a later one, or escapes a refresh."""

    def learn(self, network_ids: Iterable[str]) -> None:
        for network_id in network_ids:
            key = LOCALNETS_OF, network_id
            with self._looking:
                with self._index.view() as topology:
                    switch = topology.first(SWITCH, network_id)
                self._index.update({key: {key: self._localnets(switch.uuid)} if switch else {}})

    def refresh(self) -> None:
        """For when a `localnet` port has come or gone. Its row does not name its network."""
        with self._looking:
            known = self._index.scan(LOCALNETS_OF)
        self.learn(str(network_id) for (network_id,) in known)

    def learn_all(self) -> None:
        """For a command, which plans without looking anything up."""
        network_ids = [str(network_id) for (network_id,) in self._index.scan(SWITCH)]
        with self._index.view() as topology:
            physical = [each for each in network_ids if is_physical(each, topology)]
        self.learn(physical)

    def _localnets(self, switch: UUID) -> frozenset[UUID]:
        (found,) = self._nb.commit([ops.select("Logical_Switch", switch, "ports")])
        ports = [port for row in found["rows"] for port in ops.references(row["ports"])]
        with self._index.view() as topology:
            return frozenset(port for port in ports if topology.first(IS_LOCALNET, port))
