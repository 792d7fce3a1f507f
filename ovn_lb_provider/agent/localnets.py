"""Which network each `localnet` port is on. Having one is what makes a network flat or a VLAN.

Neutron names a switch's type only in late releases, and never if the network has several segments.
The port's row does not name its switch, and a switch's `ports` column is too big to monitor. A port
never moves, so the server is asked once for each.
"""

import threading
from collections.abc import Collection, Hashable
from uuid import UUID

from ovn_lb_provider.helper import operations as ops
from ovn_lb_provider.helper.topology import ALL_LOCALNETS, LOCALNETS_OF
from ovn_lb_provider.ovsdb.database import Database
from ovn_lb_provider.ovsdb.facts import neutron_id
from ovn_lb_provider.ovsdb.index import Facts, Index


class Localnets:
    """Keeps the answers in the index, so that a change wakes whoever planned with them."""

    def __init__(self, nb: Database, index: Index) -> None:
        self._nb = nb
        self._index = index
        self._mutex = threading.Lock()
        self._placed: Collection[UUID] = ()

    def catch_up(self) -> None:
        """Ask about any new port. Call this before each plan."""
        with self._mutex:
            with self._index.view() as topology:
                ports = topology.find(ALL_LOCALNETS)
            if ports == self._placed:
                return
            gone, new = set(self._placed) - set(ports), set(ports) - set(self._placed)
            facts: dict[Hashable, Facts] = {(LOCALNETS_OF, port): {} for port in gone}
            for port, network_id in self._networks_of(list(new)).items():
                facts[LOCALNETS_OF, port] = {(LOCALNETS_OF, network_id): port}
            self._index.update(facts)
            self._placed = ports

    def _networks_of(self, ports: list[UUID]) -> dict[UUID, str]:
        questions = [
            ops.select("Logical_Switch", ops.including("ports", each), "name") for each in ports
        ]
        answers = self._nb.query(questions) if questions else []
        return {
            port: neutron_id(switch["name"])
            for port, answer in zip(ports, answers, strict=True)
            for switch in answer["rows"]
        }
