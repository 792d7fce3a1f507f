"""What checkers and proxy instances share: a Neutron port that is bound to a node."""

import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import lru_cache
from typing import ClassVar
from weakref import WeakValueDictionary

from oslo_log import log

from ovn_lb_provider.errors import Unavailable
from ovn_lb_provider.helper.placement import of_service_project
from ovn_lb_provider.helper.topology import CHECKERS_OWNER, HOST, Lookup, NodePort, Topology
from ovn_lb_provider.model import names
from ovn_lb_provider.openstack.neutron import Neutron
from ovn_lb_provider.ovsdb import nodes
from ovn_lb_provider.ovsdb.database import Database
from ovn_lb_provider.ovsdb.index import Index

LOG = log.getLogger(__name__)

_APPEAR_SECONDS = 5

Shown = dict[str, NodePort]


@dataclass
class NodePorts:
    """Each change returns once the index shows it. A `key` is what the ports are for."""

    role: ClassVar[names.Role]
    lookup: ClassVar[Lookup[NodePort]]
    description: ClassVar[str]
    admits_tcp: ClassVar[bool]

    _neutron: Neutron
    _nb: Database
    _index: Index
    _mutex: threading.Lock = field(default_factory=threading.Lock)
    _making_group: threading.Lock = field(default_factory=threading.Lock)
    _locks: WeakValueDictionary[str, threading.Lock] = field(default_factory=WeakValueDictionary)

    def __post_init__(self) -> None:
        self._physnets = lru_cache(maxsize=16384)(self._neutron.physical_networks)

    def _create(
        self,
        key: str,
        network_id: str,
        subnets: Collection[str],
        label: str,
        node: str,
        **fields: str,
    ) -> None:
        with self._making_group:
            group_id = self._neutron.provide_group(self.role.group, self.admits_tcp)
        port = self._neutron.create_port(
            network_id,
            None,
            fixed_ips=[{"subnet_id": each} for each in subnets],
            name=self.role.port(key),
            description=self.description,
            device_owner=self.role.owner,
            port_security_enabled=True,
            security_groups=[group_id],
            **self._binding(label, node),
            **fields,
        )
        self._name_node(key, port.id, label, node)

    def _move(self, port: NodePort, node: str) -> None:
        self._neutron.update_port(port.id, **self._binding(port.label, node))
        self._name_node(port.key, port.id, port.label, node)

    def _binding(self, label: str, node: str) -> dict[str, str]:
        """The node is named later. Neutron leaves a port DOWN that is up before it is bound."""
        with self._index.view() as topology:
            if (host := topology.first(HOST, node)) is None:
                raise Unavailable(f"The chassis {node} has just gone")
        return {"device_id": names.node_device(label, ""), "binding:host_id": host.name}

    def _name_node(self, key: str, port_id: str, label: str, node: str) -> None:
        self._neutron.update_port(port_id, device_id=names.node_device(label, node))
        wanted = port_id, label, node
        self._require(
            key, lambda shown: wanted in {(p.id, p.label, p.node) for p in shown.values()}
        )
        LOG.info("The port %s (%s) is now %s/%s", port_id, self.role.port(key), label, node)

    def _delete(self, port: NodePort) -> None:
        self._neutron.delete_port(port.id)
        self._require(port.key, lambda shown: port.id not in shown)
        LOG.info("Deleted the port %s (%s)", port.id, self.role.port(port.key))

    def _adopt_strays(self, key: str) -> None:
        """Wait for the ports of an attempt whose answer was lost. Delete those that OVN lacks."""
        owner_id = self._neutron.project_id
        if not self._index.wait_for(lambda now: now.first(CHECKERS_OWNER) == owner_id, 0):
            self._nb.commit(nodes.set_checkers_owner(owner_id))
        strays = {p.id for p in self._neutron.ports(name=self.role.port(key), project_id=owner_id)}
        if not self._shows(key, lambda shown: strays <= shown.keys()) and self._nb.live:
            with self._index.view() as topology:
                strays -= self._shown(key, topology).keys()
            for port_id in strays:
                self._neutron.delete_port(port_id)

    def _require(self, key: str, condition: Callable[[Shown], bool]) -> None:
        if not self._shows(key, condition):
            raise Unavailable(f"OVN does not show what Neutron did to {self.role.port(key)}")

    def _shows(self, key: str, condition: Callable[[Shown], bool]) -> bool:
        return self._index.wait_for(lambda now: condition(self._shown(key, now)), _APPEAR_SECONDS)

    def _shown(self, key: str, topology: Topology) -> Shown:
        return {each.id: each for each in of_service_project(self.lookup, key, topology)}

    def _lock(self, key: str) -> threading.Lock:
        with self._mutex:
            return self._locks.setdefault(key, threading.Lock())
