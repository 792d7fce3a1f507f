"""Makes, moves and deletes the Neutron ports that nodes probe from. See `helper/placement.py`."""

import threading
from collections.abc import Callable, Collection
from functools import lru_cache, partial
from weakref import WeakValueDictionary

from oslo_log import log

from ovn_lb_provider.errors import Unavailable
from ovn_lb_provider.helper.placement import Move, address_of, checker_ports, moves
from ovn_lb_provider.helper.topology import CHECKERS_OWNER, HOST, NODE_CHECKS, Topology
from ovn_lb_provider.model import names
from ovn_lb_provider.openstack.neutron import Neutron
from ovn_lb_provider.ovsdb import nodes
from ovn_lb_provider.ovsdb.database import Database
from ovn_lb_provider.ovsdb.index import Index

LOG = log.getLogger(__name__)

_APPEAR_SECONDS = 5


class Checkers:
    def __init__(self, neutron: Neutron, nb: Database, index: Index) -> None:
        self._neutron, self._nb, self._index = neutron, nb, index
        self._mutex, self._making_group = threading.Lock(), threading.Lock()
        self._locks: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        self._physnets = lru_cache(maxsize=16384)(neutron.physical_networks)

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
                for move in self._moves(subnet_id, physnets):
                    self._carry_out(checks.network_id, subnet_id, move)

    def collect(self, subnet_id: str) -> None:
        """Delete the subnet's checkers that have nothing to check, or no address for it."""
        with self._lock(subnet_id):
            self._collect(subnet_id)

    def _moves(self, subnet_id: str, physnets: Collection[str]) -> list[Move]:
        with self._index.view() as topology:
            return list(moves(subnet_id, physnets, topology))

    def _collect(self, subnet_id: str) -> None:
        with self._index.view() as topology:
            needing = {each.project_id: each for each in topology.find(NODE_CHECKS, subnet_id)}
            ports = checker_ports(subnet_id, topology)
        for port in ports:
            checks = needing.get(port.project_id)
            if not (checks and address_of(port, checks.pools)):
                self._delete(subnet_id, port.id)

    def _carry_out(self, network_id: str, subnet_id: str, move: Move) -> None:
        if move.node is None:
            assert move.port
            self._delete(subnet_id, move.port.id)
            return
        with self._index.view() as topology:
            if (host := topology.first(HOST, move.node)) is None:
                raise Unavailable(f"The chassis {move.node} has just gone")
        # The node is named last. Neutron leaves a port DOWN that comes up before it is bound.
        device = partial(names.checker_device, move.project_id)
        binding = {"device_id": device(""), "binding:host_id": host.name}
        if move.port:
            self._neutron.update_port(port_id := move.port.id, **binding)
        else:
            port_id = self._neutron.create_port(
                network_id,
                subnet_id,
                name=names.checker_port(subnet_id),
                description="Health checks come from here. It is deleted with the last one.",
                device_owner=names.CHECKER_OWNER,
                port_security_enabled=True,
                security_groups=[self._security_group()],
                **binding,
            ).id
        self._neutron.update_port(port_id, device_id=device(move.node))
        self._require(subnet_id, lambda shown: shown.get(port_id) == move.node)
        LOG.info("Put the checker %s of subnet %s on node %s", port_id, subnet_id, move.node)

    def _delete(self, subnet_id: str, port_id: str) -> None:
        self._neutron.delete_port(port_id)
        self._require(subnet_id, lambda shown: port_id not in shown)
        LOG.info("Deleted the checker %s of subnet %s", port_id, subnet_id)

    def _adopt_strays(self, subnet_id: str) -> None:
        """Wait for the ports of an attempt whose answer was lost. Delete those that OVN lacks."""
        owner_id = self._neutron.project_id
        if not self._index.wait_for(lambda now: now.first(CHECKERS_OWNER) == owner_id, 0):
            self._nb.commit(nodes.set_checkers_owner(owner_id))
        ports = self._neutron.ports(name=names.checker_port(subnet_id), project_id=owner_id)
        strays = {port.id for port in ports}
        if not self._shows(subnet_id, lambda shown: strays <= shown.keys()) and self._nb.live:
            with self._index.view() as topology:
                strays -= {each.id for each in checker_ports(subnet_id, topology)}
            for port_id in strays:
                self._neutron.delete_port(port_id)

    def _security_group(self) -> str:
        with self._making_group:
            return self._neutron.provide_egress_group(names.CHECKER_GROUP)

    def _require(self, subnet_id: str, condition: Callable[[dict[str, str]], bool]) -> None:
        if not self._shows(subnet_id, condition):
            raise Unavailable(f"OVN does not show what Neutron did to a checker of {subnet_id}")

    def _shows(self, subnet_id: str, condition: Callable[[dict[str, str]], bool]) -> bool:
        """Wait for a condition on the checkers' nodes, by port id."""

        def holds(topology: Topology) -> bool:
            return condition({each.id: each.node for each in checker_ports(subnet_id, topology)})

        return self._index.wait_for(holds, _APPEAR_SECONDS)

    def _lock(self, subnet_id: str) -> threading.Lock:
        with self._mutex:
            return self._locks.setdefault(subnet_id, threading.Lock())
