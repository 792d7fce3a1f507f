"""The one function that brings a load balancer up to date, whatever the cause."""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from octavia_lib.common import constants
from oslo_log import log

from ovn_lb_provider.agent.localnets import Localnets
from ovn_lb_provider.agent.octavia_sync import OctaviaSync
from ovn_lb_provider.agent.probe_ports import ProbePorts
from ovn_lb_provider.agent.subnet_routes import SubnetRoutesCache
from ovn_lb_provider.errors import OtherProvider, ProviderError, RevisionConflict
from ovn_lb_provider.helper import status, syntax
from ovn_lb_provider.helper.diff import diff
from ovn_lb_provider.helper.health import Health
from ovn_lb_provider.helper.operations import Operation
from ovn_lb_provider.helper.plan import Plan, plan
from ovn_lb_provider.helper.served_pools import served_pools
from ovn_lb_provider.helper.topology import RECORD, ROWS, STORED, VIP_PORTS, VIP_USERS, Topology
from ovn_lb_provider.model.objects import LoadBalancer, Ref, Subnet
from ovn_lb_provider.model.policy import Policy
from ovn_lb_provider.model.record import Origin, Record, Status
from ovn_lb_provider.openstack.vip_ports import VipPorts
from ovn_lb_provider.ovsdb import records
from ovn_lb_provider.ovsdb.index import Index
from ovn_lb_provider.ovsdb.records import Stored
from ovn_lb_provider.ovsdb.replica import Replica

LOG = log.getLogger(__name__)


class Served(NamedTuple):
    """What a pass found."""

    record: Record
    """With the statuses that Octavia held before."""
    operating: Mapping[Ref, str]
    health: Health


@dataclass(frozen=True)
class Report:
    """What is left of a pass: to tell Octavia, and then to note in the record that it was told."""

    lb_id: str
    statuses: Mapping[Ref, Status]
    acknowledge: Callable[[], None] = lambda: None
    unfinished: Exception | None = None
    """Why to try again, although Octavia has its answer."""
    changed: bool = False
    """Whether anything but the record was written."""
    expires: float | None = None
    """The Unix time at which to plan again, even if nothing changes."""
    origin: Origin | None = None
    """The API call that ends when Octavia has taken the statuses."""
    served: Served | None = None

    @property
    def failed(self) -> bool:
        return any(each.provisioning == constants.ERROR for each in self.statuses.values())


class _Seen(NamedTuple):
    revision: str | None
    at: float


class Reconciler:
    def __init__(
        self,
        index: Index,
        nb: Replica,
        octavia_sync: OctaviaSync,
        probe_ports: ProbePorts,
        subnet_routes: SubnetRoutesCache,
        localnets: Localnets,
        vip_ports: VipPorts,
        policy: Policy,
        request_timeout: float,
    ) -> None:
        self._index = index
        self._nb = nb
        self._octavia_sync = octavia_sync
        self._probe_ports = probe_ports
        self._subnet_routes = subnet_routes
        self._localnets = localnets
        self._vip_ports = vip_ports
        self._policy = policy
        self._request_timeout = request_timeout
        self._requests: dict[str, _Seen] = {}
        self._doubted: set[str] = set()

    def doubt(self, lb_id: str) -> None:
        """Have the next pass compare the record with Octavia."""
        self._doubted.add(lb_id)

    def reconcile(self, lb_id: str) -> Report:
        try:
            return self._reconcile(lb_id)
        except OtherProvider as error:
            return self._disown(lb_id, error)

    def _reconcile(self, lb_id: str) -> Report:
        with self._index.view() as topology:
            stored = topology.first(RECORD, lb_id)
            in_ovn = any(topology.find(each, lb_id) for each in STORED)
        record = read = records.intact(lb_id, stored)
        age = self._age_of_request(lb_id, stored, record)
        if record and record.request:
            record = self._confirm(record, age)
        elif lb_id in self._doubted or (record is None and in_ovn):
            record = self._octavia_sync.rebuild(lb_id, record)
            if record is None and in_ovn:
                LOG.warning("OVN has rows for load balancer %s, which Octavia does not know", lb_id)
            elif stored is None and record:
                LOG.info("Load balancer %s had no record, and gets one from Octavia", lb_id)
        if record and record != read:
            stored = self._commit(record, stored, [], always=False)
        self._doubted.discard(lb_id)
        if read and read.origin and not (record and record.origin):
            text = "%s is dropped: Octavia has rolled it back, or has its status already"
            LOG.info(text, read.origin)

        if record is None or stored is None:
            self._index.forget(lb_id)
            return Report(lb_id, {})
        report = self._apply(record, stored, age)
        if record.request is None:
            return report
        unknown = Origin(f"change load balancer {lb_id}", time.time() - age)
        return replace(report, origin=record.origin or unknown)

    def _confirm(self, record: Record, age: float) -> Record | None:
        """A record that is rebuilt from Octavia keeps the origin of a request that it still has."""
        confirmed = self._octavia_sync.confirm(record, age)
        if confirmed and confirmed.carries_out(record):
            return confirmed.with_origin(record.origin)
        return confirmed

    def discard(self, lb_id: str) -> None:
        """Remove all that belongs to a load balancer which Octavia does not have."""
        with self._index.view() as topology:
            stored = topology.first(RECORD, lb_id)
        record = Record(LoadBalancer(lb_id), deleting=True)
        stored = self._commit(record, stored, [], always=True)
        # An agent has seen the record too, and may finish first.
        with suppress(RevisionConflict):
            self._tear_down(record, stored).acknowledge()

    def _disown(self, lb_id: str, cause: OtherProvider) -> Report:
        """Remove what we made for it, if anything. Its ports and statuses are not ours."""
        self._index.forget(lb_id)
        with self._index.view() as topology:
            stored, operations = topology.first(RECORD, lb_id), diff(Plan(lb_id), topology)
        if stored is not None:
            released = self._probed_subnets(lb_id)
            self._nb.commit(records.write(lb_id, stored, None)[0] + operations)
            LOG.warning("%s Its record and rows have been removed.", cause)
            self._collect(released)
        self._doubted.discard(lb_id)
        return Report(lb_id, {}, changed=stored is not None)

    def _apply(self, record: Record, stored: Stored, age: float) -> Report:
        try:
            if record.deleting:
                return self._tear_down(record, stored)
            return self._serve(record, stored, age)
        except Exception as error:
            if (
                isinstance(error, RevisionConflict)
                or record.request is None
                or age < self._request_timeout
            ):
                raise
            # Unlock it, so that its owner can delete it. The work is tried again all the same.
            stored = self._commit(record, stored, [], always=True)
            unlocked = replace(record, request=None, reported={})
            acknowledge = partial(self._acknowledge, record.lb.id, stored, unlocked)
            return Report(record.lb.id, status.failure(record), acknowledge, error)

    def _serve(self, record: Record, stored: Stored, age: float) -> Report:
        lb = record.lb
        monitored = (member for each in served_pools(lb) if each.monitor for member in each.members)
        with self._probe_ports.holding({each.subnet.id for each in monitored if each.subnet}):
            wanted, operations, operating = self._plan(record)
            error = unrouted = None
            if wanted.unknown_networks:
                unrouted = self._learn_routes(wanted.unknown_networks)
                if unrouted and record.request and record.request.creates:
                    raise unrouted
                wanted, operations, operating = self._plan(record)
            if lacking := wanted.probes.lacking:
                error = self._provide_probe_ports(lacking)
                needed = status.without_probes(record, wanted.probes)
                if error and needed and age < self._request_timeout:
                    raise error
                wanted, operations, operating = self._plan(record)
                if not wanted.probes.lacking <= lacking:
                    raise RevisionConflict("a member's port appeared while planning")
            served = Served(record, operating, wanted.health)
            failed = status.without_probes(record, wanted.probes) if error else []
            status_changes = status.status_changes(record, operating, failed)
            # What Octavia holds is unknown from now until it has answered.
            known = {ref.id: each for ref, each in operating.items() if ref not in status_changes}
            released = self._probed_subnets(lb.id)
            if (
                operations
                or status_changes
                or known != record.reported
                or not records.revision(stored)
            ):
                record = replace(record, reported=known)
                stored = self._commit(record, stored, operations, bool(status_changes))
        self._collect(released - {subnet.id for subnet in wanted.probes.subnets})

        if lb.ref in status_changes:
            _log_shortfalls(wanted)
        expires = min(wanted.health.new_until.values(), default=None)
        report = Report(
            lb.id,
            status_changes,
            unfinished=error or unrouted,
            changed=bool(operations),
            expires=expires,
            served=served,
        )
        if not status_changes:
            return report
        told = {ref.id: each for ref, each in operating.items()}
        finished = replace(record, request=None, reported=told)
        return replace(report, acknowledge=partial(self._acknowledge, lb.id, stored, finished))

    def _plan(self, record: Record) -> tuple[Plan, list[Operation], dict[Ref, str]]:
        """From one view, on which the load balancer depends from now on."""
        self._localnets.catch_up()
        with self._index.view(reader=record.lb.id) as topology:
            wanted = plan(record.lb, topology, self._policy, record.reported)
            operating = status.operating_statuses(record.lb, wanted)
            return wanted, diff(wanted, topology), operating

    def _tear_down(self, record: Record, stored: Stored) -> Report:
        lb = record.lb
        self._index.forget(lb.id)
        with self._index.view() as topology:
            operations = diff(Plan(lb.id), topology)
        released = self._probed_subnets(lb.id)
        stored = self._commit(record, stored, operations, always=True)
        self._collect(released)
        self._release_vip_ports(lb)
        # With no request, this may be the end of a delete that Octavia was told had failed.
        awaited = record.request or self._octavia_sync.knows(lb.id)
        acknowledge = partial(self._acknowledge, lb.id, stored, None)
        return Report(lb.id, status.deleted_statuses(record) if awaited else {}, acknowledge)

    def _release_vip_ports(self, lb: LoadBalancer) -> None:
        """Except one that a user has given to another load balancer."""

        def named(topology: Topology) -> set[str]:
            return {port.id for port in topology.find(VIP_PORTS, lb.id)}

        with self._index.view() as topology:
            ours = named(topology) | {vip.port_id for vip in lb.vips}
            spared = {each for each in ours if set(topology.find(VIP_USERS, each)) - {lb.id}}
        # For a moment after it starts, Neutron can list nothing at all. OVN shows what is left.
        for _ in range(3):
            self._vip_ports.release(lb, spared)
            if self._index.wait_for(lambda now: named(now) <= spared, 1):
                return

    def _commit(
        self, record: Record, stored: Stored | None, operations: list[Operation], always: bool
    ) -> Stored:
        """One transaction, guarded by the record's revision.

        With `always`, the guard runs even alone: what follows must not act on an old record.
        """
        writes, new = records.write(record.lb.id, stored, record)
        if operations or always or new != stored:
            self._nb.commit(writes + operations)
        if operations:
            LOG.debug("Load balancer %s: committed %d operations", record.lb.id, len(operations))
        return new

    def _acknowledge(self, lb_id: str, stored: Stored, record: Record | None) -> None:
        writes, new = records.write(lb_id, stored, record)
        if new != stored:
            self._nb.commit(writes)

    def _provide_probe_ports(self, subnets: Iterable[Subnet]) -> ProviderError | None:
        failure = None
        for subnet in subnets:
            try:
                self._probe_ports.provide(subnet)
            except ProviderError as error:
                failure = error
        return failure

    def _learn_routes(self, network_ids: Iterable[str]) -> ProviderError | None:
        try:
            self._subnet_routes.learn(network_ids)
        except ProviderError as error:
            return error
        return None

    def _probed_subnets(self, lb_id: str) -> set[str]:
        with self._index.view() as topology:
            marks = [row.maps["external_ids"] for row in topology.find(ROWS, lb_id)]
        return {subnet_id for ids in marks for subnet_id in syntax.suffixed(ids, syntax.PROBE_PORT)}

    def _collect(self, subnet_ids: Iterable[str]) -> None:
        """Before the status goes out, because a user may delete the subnet right after it."""
        for subnet_id in subnet_ids:
            try:
                self._probe_ports.collect(subnet_id)
            except ProviderError as error:
                LOG.warning("The probe port of subnet %s stays for now: %s", subnet_id, error)

    def _age_of_request(self, lb_id: str, stored: Stored | None, record: Record | None) -> float:
        seen, now = self._requests.pop(lb_id, None), time.monotonic()
        if record is None or record.request is None:
            return 0
        if seen is None or seen.revision != records.revision(stored):
            seen = _Seen(records.revision(stored), now)
        self._requests[lb_id] = seen
        return now - seen.at


def _log_shortfalls(wanted: Plan) -> None:
    for vip in wanted.lost_vips:
        text = "Load balancer %s does not serve %s: no port of its project holds that address"
        LOG.warning(text, wanted.lb_id, vip.address)
    for router_id in wanted.multihomed_routers:
        text = "Load balancer %s may lose replies to the outside: router %s has several gateways"
        LOG.warning(text, wanted.lb_id, router_id)
    if wanted.lacks_switch:
        LOG.warning("Load balancer %s has its VIP on a network with no switch in OVN", wanted.lb_id)
