"""Makes, moves and deletes the Neutron ports that nodes probe from. See `helper/placement.py`."""

from collections.abc import Collection

from ovn_lb_provider.agent.node_ports import NodePorts
from ovn_lb_provider.helper.placement import Move, address_of, checker_ports, moves
from ovn_lb_provider.helper.topology import CHECKER_PORTS, NODE_CHECKS, PORT
from ovn_lb_provider.model import names


class Checkers(NodePorts):
    role, lookup, admits_tcp = names.CHECKER, CHECKER_PORTS, False
    description = "Health checks come from here. It is deleted with the last one."

    def place(self, subnet_id: str) -> None:
        """Give each project that needs them its checkers in the subnet, and delete all others."""
        with self._lock(subnet_id):
            self._collect(subnet_id)
            with self._index.view() as topology:
                checks = topology.first(NODE_CHECKS, subnet_id)
            # Neutron is asked nothing about a subnet whose checkers are in place.
            if checks and self._moves(subnet_id, ()):
                physnets = self._physnets(checks.network_id, subnet_id)
                if self._moves(subnet_id, physnets):
                    self._adopt_strays(subnet_id)
                for project_id, port, node in self._moves(subnet_id, physnets):
                    if port and node:
                        self._move(port, node)
                    elif port:
                        self._delete(port)
                    elif node:
                        self._create(subnet_id, checks.network_id, [subnet_id], project_id, node)

    def collect(self, subnet_id: str) -> None:
        """Delete the subnet's checkers that have nothing to check, or can no longer do it."""
        with self._lock(subnet_id):
            self._collect(subnet_id)

    def _moves(self, subnet_id: str, physnets: Collection[str]) -> list[Move]:
        with self._index.view() as topology:
            return list(moves(subnet_id, physnets, topology))

    def _collect(self, subnet_id: str) -> None:
        with self._index.view() as topology:
            needing = {each.project_id: each for each in topology.find(NODE_CHECKS, subnet_id)}
            ports = checker_ports(subnet_id, topology)
            # Once its port security is turned off, OVN no longer shows a port's MAC.
            found = (each for port in ports for each in topology.find(PORT, port.id))
            unsecured = {each.id for each in found if "unknown" in each.published}
        for port in ports:
            checks = needing.get(port.label)
            if port.id in unsecured or not (checks and address_of(port, checks.pools)):
                self._delete(port)
