"""One Neutron port in each monitored subnet reserves the address that OVN probes from.

All load balancers share it. Each serving row names the ports that it uses, so whether one is
still needed is derived, like everything else.
"""

import threading
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from weakref import WeakValueDictionary

from oslo_log import log

from ovn_lb_provider.errors import ProviderError, Unavailable
from ovn_lb_provider.helper.probes import is_in_use, probe_ports
from ovn_lb_provider.helper.topology import (
    ACTIVE,
    IS_BEING_DELETED,
    PROBE_PORTS,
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
        self._mutex = threading.Condition()
        self._plans: Counter[str] = Counter()
        """By subnet, how many plans are under way that may pick its port."""
        self._creating: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()

    @contextmanager
    def holding(self, subnet_ids: Collection[str]) -> Iterator[None]:
        """Keep these subnets' ports from being collected between a plan and its commit.

        This never waits for Neutron, nor for another holder.
        """
        held = Counter(subnet_ids)
        with self._mutex:
            self._plans += held
        try:
            yield
        finally:
            with self._mutex:
                self._plans -= held
                self._mutex.notify_all()

    def provide(self, subnets: Iterable[Subnet]) -> None:
        """Make each subnet's port, and wait until the index shows it. A failure stops no other."""
        failure = None
        for subnet in subnets:
            with self._mutex:
                creating = self._creating.setdefault(subnet.id, threading.Lock())
            try:
                with creating:
                    self._provide(subnet)
            except ProviderError as error:
                failure = error
        if failure:
            raise failure

    def _provide(self, subnet: Subnet) -> None:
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
        with self._index.view() as topology:
            staying = [port for port in ports if not topology.first(IS_BEING_DELETED, port.id)]
        return [port.id for port in staying if subnet.id in dict(port.addresses)]

    def unused(self, subnet_id: str) -> list[str]:
        with self._index.view() as topology:
            ports = topology.find(PROBE_PORTS, subnet_id)
            return [port.id for port in ports if not is_in_use(port, subnet_id, topology)]

    def collect(self, subnet_id: str) -> None:
        """Delete the subnet's probe ports that no row uses."""
        if not self.unused(subnet_id):
            return
        with self._mutex:
            self._mutex.wait_for(lambda: subnet_id not in self._plans)
            unused = self.unused(subnet_id)
            source = object()
            marks = [(IS_BEING_DELETED, port_id) for port_id in unused]
            self._index.update({source: dict.fromkeys(marks, True)})
        try:
            for port_id in unused:
                self._neutron.delete_port(port_id)
            # Just after it starts, Neutron can deny having a port that it has.
            if not self._index.wait_for(
                lambda now: not any(each.id in unused for each in now.find(PROBE_PORTS, subnet_id)),
                _APPEAR_SECONDS,
            ):
                raise Unavailable(f"OVN still has the deleted probe port of subnet {subnet_id}")
        finally:
            self._index.update({source: {}})
        for port_id in unused:
            LOG.info("Deleted the unused probe port %s in subnet %s", port_id, subnet_id)
