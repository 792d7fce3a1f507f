"""One Neutron port in each monitored subnet reserves the address that OVN probes from.

All load balancers share it. Each serving row names the ports that it uses, so whether one is
still needed is derived, like everything else.
"""

import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from weakref import WeakValueDictionary

from oslo_log import log

from ovn_lb_provider.errors import Unavailable
from ovn_lb_provider.helper.probes import probe_ports
from ovn_lb_provider.helper.topology import (
    ACTIVE,
    PROBE_PORTS,
    PROBE_USERS,
    SERVICE_PROJECT,
    Topology,
)
from ovn_lb_provider.model import names
from ovn_lb_provider.model.objects import Subnet
from ovn_lb_provider.openstack.neutron import Neutron
from ovn_lb_provider.ovsdb.index import Index

LOG = log.getLogger(__name__)

_APPEAR_SECONDS = 5


class ProbePorts:
    def __init__(self, neutron: Neutron, index: Index) -> None:
        self._neutron = neutron
        self._index = index
        self._locks: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        self._locks_lock = threading.Lock()

    @contextmanager
    def holding(self, subnet_ids: Iterable[str]) -> Iterator[None]:
        """Keep these subnets' ports from being made twice, or collected before a row uses them."""
        with self._locks_lock:
            locks = [self._locks.setdefault(each, threading.Lock()) for each in sorted(subnet_ids)]
        with ExitStack() as stack:
            for lock in locks:
                stack.enter_context(lock)
            yield

    def provide(self, subnet: Subnet) -> None:
        """Call this while `holding` the subnet. It returns once the index shows a port."""

        def shown(topology: Topology) -> bool:
            return any(port.source_in(subnet) for port in probe_ports(subnet, topology))

        project_id = self._neutron.project_id
        self._index.update({SERVICE_PROJECT: {(SERVICE_PROJECT,): project_id}})
        if self._index.wait_for(shown, 0):
            return
        name = names.probe_port(subnet.id)
        earlier: list[str] = []
        with self._index.view() as topology:
            advertised = [port.id for port in probe_ports(subnet, topology)]
        if advertised:
            # One that we inherited. Rows that are not adopted yet go on probing from its address.
            self._neutron.update_port(min(advertised), name=name, device_id=name, device_owner="")
            LOG.info("Took over the probe port %s in subnet %s", min(advertised), subnet.id)
        elif not (earlier := self._in_neutron(subnet, project_id)):
            # It stays in the service project, where it uses none of the tenant's quota.
            port = self._neutron.create_port(
                subnet.network_id,
                subnet.id,
                name=name,
                device_id=name,
                description="The source address of load balancer health checks. Goes by itself.",
            )
            LOG.info("Made the probe port %s in subnet %s", port.id, subnet.id)
        if self._index.wait_for(shown, _APPEAR_SECONDS):
            return
        # Neutron was cut off between its two databases. The next attempt makes another port.
        if self._index.wait_for(lambda now: now.first(ACTIVE), 0):
            for port_id in earlier:
                self._neutron.delete_port(port_id)
        raise Unavailable(f"The probe port {name} is in Neutron, but not usable in OVN")

    def _in_neutron(self, subnet: Subnet, project_id: str) -> list[str]:
        name = names.probe_port(subnet.id)
        ports = self._neutron.ports(
            name=name, network_id=subnet.network_id, device_id=name, project_id=project_id
        )
        return [port.id for port in ports if subnet.id in dict(port.addresses)]

    def unused(self, subnet_id: str) -> list[str]:
        with self._index.view() as topology:
            return [
                port.id
                for port in topology.find(PROBE_PORTS, subnet_id)
                if not any(topology.find(PROBE_USERS, subnet_id, each) for each in (port.id, None))
            ]

    def collect(self, subnet_id: str) -> None:
        """Delete the subnet's probe ports that no row uses."""
        with self.holding([subnet_id]):
            unused = self.unused(subnet_id)
            for port_id in unused:
                self._neutron.delete_port(port_id)
            # Until it has left the index, the next plan would pick the deleted port. And just after
            # it starts, Neutron can deny having a port that it has.
            if not self._index.wait_for(
                lambda now: not any(each.id in unused for each in now.find(PROBE_PORTS, subnet_id)),
                _APPEAR_SECONDS,
            ):
                raise Unavailable(f"OVN still has the deleted probe port of subnet {subnet_id}")
            for port_id in unused:
                LOG.info("Deleted the unused probe port %s in subnet %s", port_id, subnet_id)
