"""Brings one load balancer up to date, whatever the cause. `model/lifecycle.py` names the steps.

Nothing here waits for Neutron or Octavia. Such a call goes through `Calls`, which may raise
`Waiting`. The reconcile then starts over when the answer is there, so each step can be repeated.
"""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from oslo_log import log

from ovn_lb_provider.agent.checkers import Checkers
from ovn_lb_provider.agent.handover import Handover
from ovn_lb_provider.agent.localnets import Localnets
from ovn_lb_provider.agent.octavia_sync import OctaviaSync
from ovn_lb_provider.agent.probe_ports import ProbePorts
from ovn_lb_provider.agent.progress import Progress, Requests
from ovn_lb_provider.agent.proxy_ports import ProxyPorts
from ovn_lb_provider.agent.report import Observed, Report
from ovn_lb_provider.agent.slow_calls import Calls, Lane, NotYet, Waiting
from ovn_lb_provider.agent.subnet_routes import SubnetRoutesCache
from ovn_lb_provider.agent.vip_cleanup import release_vip_ports
from ovn_lb_provider.errors import (
    ApiError,
    OtherProvider,
    ProviderError,
    Rejected,
    RevisionConflict,
    Unavailable,
)
from ovn_lb_provider.helper import status, syntax
from ovn_lb_provider.helper.diff import can_share_transaction, diff
from ovn_lb_provider.helper.operations import Operation
from ovn_lb_provider.helper.plan import Plan, gives_up_probed_members, plan
from ovn_lb_provider.helper.served_pools import served_pools
from ovn_lb_provider.helper.status_batches import size_of
from ovn_lb_provider.helper.topology import PROXY_PORTS, RECORD, ROWS, STORED
from ovn_lb_provider.model.lifecycle import Event, State
from ovn_lb_provider.model.objects import LoadBalancer, Ref
from ovn_lb_provider.model.policy import Policy
from ovn_lb_provider.model.record import Origin, Record
from ovn_lb_provider.openstack.vip_ports import VipPorts
from ovn_lb_provider.ovsdb import pool_pointers, records
from ovn_lb_provider.ovsdb.database import Database
from ovn_lb_provider.ovsdb.index import Index
from ovn_lb_provider.ovsdb.records import Stored

LOG = log.getLogger(__name__)


class _Planned(NamedTuple):
    plan: Plan
    operations: list[Operation]
    error: ProviderError | None = None
    """Why the plan lacks something from Neutron."""
    failed: Collection[Ref] = ()
    """What the request cannot deliver for that reason."""


@dataclass
class Reconciler:
    """One thread at a time may work on a load balancer."""

    _index: Index
    _nb: Database
    _calls: Calls
    _octavia_sync: OctaviaSync
    _probe_ports: ProbePorts
    _checkers: Checkers
    _proxy_ports: ProxyPorts
    _subnet_routes: SubnetRoutesCache
    _localnets: Localnets
    _handover: Handover
    _vip_ports: VipPorts
    _policy: Policy
    _requests: Requests
    _to_resync: set[str] = field(default_factory=set)
    _last_served: dict[str, Stored] = field(default_factory=dict)

    def resync(self, lb_id: str) -> None:
        """Have the next reconcile compare the record with Octavia."""
        self._to_resync.add(lb_id)

    def has_request(self, lb_id: str) -> bool:
        return records.REQUEST in (self._stored(lb_id) or ())

    def note_records(self, lb_ids: Iterable[str], after_a_break: bool = False) -> set[str]:
        """Return those that have a request. The others' models count as the last served.

        After a break, another agent may have served any part of a request.
        """
        requested = {}
        with self._index.view() as topology:
            for lb_id in lb_ids:
                stored = topology.first(RECORD, lb_id)
                if stored and records.REQUEST not in stored:
                    self._last_served[lb_id] = stored
                    continue
                if stored:
                    requested[lb_id] = stored
                if after_a_break or not stored:
                    self._last_served.pop(lb_id, None)
        if after_a_break:
            self._handover.begin(requested)
        return set(requested)

    def reconcile(
        self, lb_id: str, health_changed: bool = False, may_defer: bool = False
    ) -> Report:
        """Raise `NotYet` if it has to wait. With `health_changed`, OVN follows health even then.

        With `may_defer`, operations that nobody waits for come back in the report, uncommitted.
        """
        health_first = health_changed and lb_id in self._last_served
        with self._calls.reconciling(lb_id):
            try:
                with self._minding_breaks(lb_id):
                    return self._reconcile(lb_id, health_first, may_defer and not health_changed)
            except OtherProvider as error:
                return self._disown(lb_id, error)
            except (NotYet, Unavailable, ApiError) as error:
                # An outage can be long, and health may have changed while no agent was active.
                if health_first or not isinstance(error, NotYet):
                    self.follow_health(lb_id)
                raise

    def follow_health(self, lb_id: str) -> None:
        """Update the rows from the model that was last served, while all else has to wait."""
        record, stored = records.intact(lb_id, self._last_served.get(lb_id)), self._stored(lb_id)
        if record and stored and not record.deleting:
            with self._probe_ports.holding(_monitored_subnets(record.lb)):
                wanted, operations, *_ = self._plan(record)
                if operations and not (record.request and self._gives_up_members(wanted)):
                    self._nb.commit([records.guard(lb_id, stored), *operations])

    def discard(self, lb_id: str) -> None:
        """Remove all that belongs to a load balancer which Octavia does not have."""
        record = Record(LoadBalancer(lb_id), State.CLEANING_UP)
        stored = self._commit(record, self._stored(lb_id), always=True)
        # An agent has seen the record too, and may finish first.
        with suppress(RevisionConflict):
            self._tear_down(record, stored).acknowledge()

    @contextmanager
    def _minding_breaks(self, lb_id: str) -> Iterator[None]:
        """A reconcile that a break has overtaken does not know what was served last."""
        term = self._calls.term
        try:
            yield
        finally:
            if self._calls.term != term:
                self._last_served.pop(lb_id, None)
                self.note_records([lb_id])

    def _reconcile(self, lb_id: str, health_first: bool, may_defer: bool) -> Report:
        with self._index.view() as topology:
            stored = topology.first(RECORD, lb_id)
            in_ovn = any(topology.find(each, lb_id) for each in STORED)
            had_rows = bool(topology.find(ROWS, lb_id))
        record = as_read = records.intact(lb_id, stored)
        progress = self._requests.note(lb_id, stored, record)
        age = progress.age
        if record and record.request:
            was_rebuilt = record.request.needs_resync
            record = self._octavia_sync.confirm(record, progress.key, age)
            if was_rebuilt:
                self._to_resync.discard(lb_id)
        elif lb_id in self._to_resync or (record is None and in_ovn):
            record = self._rebuild(lb_id, record, stored, in_ovn)
        if record is None:
            self._forget(lb_id)
            return Report(lb_id, {})
        # A record that was rebuilt, and a confirmed deletion, must outlast what may fail below.
        if stored is None or as_read is None or record.deleting or record.lb is not as_read.lb:
            stored = self._commit(record, stored)
        if as_read and as_read.origin and not record.origin:
            text = "%s is dropped: Octavia has rolled it back, or has its status already"
            LOG.info(text, as_read.origin)
        if record.request and not (record.request.creates or record.deleting):
            # After a break, health has to follow the confirmed model while this waits for Neutron.
            self._last_served.setdefault(lb_id, stored)

        try:
            if record.deleting:
                report = self._tear_down(record, stored)
            else:
                report = self._serve(record, stored, progress, health_first, may_defer)
        except (NotYet, RevisionConflict):
            raise
        except Exception as error:
            if record.request is None or not progress.is_hopeless(error):
                raise
            report = self._fail(record, stored, error)
        report = replace(report, project_id=record.lb.project_id)
        if record.request is None:
            return report
        made_first_rows = report.changed and not had_rows
        if not record.deleting and (delay := self._handover.delay(record, made_first_rows)):
            raise NotYet(delay)
        size = size_of(record.lb.refs | record.request.deleted)
        unknown = Origin(f"change load balancer {lb_id}", time.time() - age)
        return replace(report, size=size, origin=record.origin or unknown)

    def _rebuild(
        self, lb_id: str, previous: Record | None, stored: Stored | None, in_ovn: bool
    ) -> Record | None:
        """Compare with Octavia. An intact record is served as it is until the answer comes."""
        call = partial(self._octavia_sync.rebuild, lb_id, previous)
        try:
            record = self._calls.result(lb_id, Lane.AUDIT, "resync", stored, call)
        except Waiting:
            if previous is None:
                raise
            return previous
        self._to_resync.discard(lb_id)
        if record is None and in_ovn:
            LOG.warning("OVN has rows for load balancer %s, which Octavia does not know", lb_id)
        elif record and previous is None:
            LOG.info("Load balancer %s had no record, and gets one from Octavia", lb_id)
        return record

    def _serve(
        self,
        record: Record,
        stored: Stored,
        progress: Progress,
        health_first: bool,
        may_defer: bool,
    ) -> Report:
        """Make OVN's rows agree with the model, in one transaction."""
        lb = record.lb
        with self._probe_ports.holding(_monitored_subnets(lb)):
            planned = self._plan_with_neutron(record, progress, health_first)
            wanted, operations, error, failed = planned
            if record.request and not wanted.instances.settled:
                error = self._wait_for_proxies(record, stored, wanted, operations, progress)
                failed = status.not_proxied(record)
            elif record.request:
                # A failover that cannot finish goes on by itself, and locks nothing for good.
                if record.request.locked == {lb.ref} and not wanted.instances.replaced:
                    self._wait_for_proxies(record, stored, wanted, operations, progress)
                failed = [*failed, *status.refused(lb, wanted)]
            operating = status.operating_statuses(lb, wanted)
            changes = status.status_changes(record, operating, failed)
            report = Report(
                lb.id,
                changes,
                unfinished=error,
                changed=bool(operations),
                expires=min(wanted.health.new_until.values(), default=None),
                observed=Observed(record, operating, wanted.health),
            )
            ports_before = self._sources_in_ovn(lb.id)
            ports = _sources_named(row.external_ids for row in wanted.rows)
            # What Octavia holds is unknown from now until it has answered.
            still_valid = {ref.id: each for ref, each in operating.items() if ref not in changes}
            if changes or still_valid != record.reported or not records.revision(stored):
                record = replace(record, reported=still_valid)
                stored = self._commit(record, stored, operations, always=bool(changes))
            elif operations:
                operations.insert(0, records.guard(lb.id, stored))
                if may_defer and ports == ports_before and can_share_transaction(operations):
                    report = replace(report, deferred=operations)
                else:
                    self._nb.commit(operations)
        self._last_served[lb.id] = stored
        self._delete_ports(lb.id, ports_before.keys() - ports.keys())

        if lb.ref in changes:
            _log_shortfalls(wanted)
        if not changes:
            return report
        after_delivery = {ref.id: each for ref, each in operating.items()}
        applied = replace(record.after(Event.APPLY), reported=after_delivery)
        return replace(report, acknowledge=partial(self._acknowledge, applied, stored))

    def _wait_for_proxies(
        self,
        record: Record,
        stored: Stored,
        wanted: Plan,
        operations: list[Operation],
        progress: Progress,
    ) -> ProviderError:
        """Give the nodes their work, and raise `Waiting`. Return why it will not be served."""
        if wanted.instances.error:
            return Rejected(f"HAProxy refuses the change: {wanted.instances.error}")
        if progress.seconds_left <= 0:
            return Unavailable("No proxy came to serve the change. See: ovn-lb doctor")
        if operations:
            self._nb.commit([records.guard(record.lb.id, stored), *operations])
        self._last_served[record.lb.id] = stored
        raise Waiting(progress.seconds_left)

    def _plan_with_neutron(
        self, record: Record, progress: Progress, health_first: bool
    ) -> _Planned:
        """Plan, and if that lacks routes or probe ports, get them from Neutron and plan again."""
        lb_id, request, planned = record.lb.id, record.request, self._plan(record)
        if networks := planned.plan.unknown_networks:
            learn = partial(self._subnet_routes.learn, networks)
            error = self._ask_neutron(lb_id, "routes", networks, learn, wait=bool(request))
            if error and request and request.creates:
                raise error
            planned = self._plan(record)._replace(error=error)
        if not (lacking := planned.plan.probes.lacking):
            return planned
        # A plan without the ports drops checks, which only a change of health is worth.
        wait = bool(request) or not health_first
        provide = partial(self._probe_ports.provide, lacking)
        error = self._ask_neutron(lb_id, "probe ports", lacking, provide, wait)
        planned = self._plan(record)._replace(error=error or planned.error)
        if not error and wait and planned.plan.probes.lacking:
            raise RevisionConflict("a port came or went while planning")
        failed = status.without_probes(record, planned.plan.probes) if error else []
        if error and failed and not progress.is_hopeless(error):
            raise error
        return planned._replace(failed=failed)

    def _tear_down(self, record: Record, stored: Stored) -> Report:
        """Remove the rows, and then the ports. The record goes once Octavia has been told."""
        lb = record.lb
        self._forget(lb.id)
        with self._index.view() as topology:
            operations = diff(Plan(lb.id), topology)
        released = self._sources_in_ovn(lb.id)
        self._nb.commit([records.guard(lb.id, stored), *operations])
        self._delete_ports(lb.id, released)
        with self._index.view() as topology:
            if lb.proxied_listeners or topology.find(PROXY_PORTS, lb.id):
                remove = partial(self._proxy_ports.place, lb.id)
                self._calls.result(lb.id, Lane.NEUTRON, "proxy ports", None, remove)
        release = partial(release_vip_ports, lb, self._vip_ports, self._index)
        self._calls.result(lb.id, Lane.NEUTRON, "VIP ports", lb.vips, release)
        # With no request, this may be the end of a delete that Octavia was told had failed.
        knows = partial(self._octavia_sync.knows, lb.id)
        awaited = record.request or self._calls.result(lb.id, Lane.AUDIT, "knows", None, knows)
        statuses = status.deleted_statuses(record) if awaited else {}
        acknowledge = partial(self._acknowledge, record.after(Event.APPLY), stored)
        return Report(lb.id, statuses, acknowledge, size_of(statuses))

    def _fail(self, record: Record, stored: Stored, error: Exception) -> Report:
        """End a request in ERROR, so that its owner can delete it. The work is still retried."""
        stored = self._commit(record, stored, always=True)
        failed = replace(record.after(Event.FAIL), reported={})
        acknowledge = partial(self._acknowledge, failed, stored)
        return Report(record.lb.id, status.failure(record), acknowledge, unfinished=error)

    def _disown(self, lb_id: str, cause: OtherProvider) -> Report:
        """Remove what we made for another provider's load balancer. Its ports are not ours."""
        self._forget(lb_id)
        with self._index.view() as topology:
            stored, operations = topology.first(RECORD, lb_id), diff(Plan(lb_id), topology)
        if stored is not None:
            released = self._sources_in_ovn(lb_id)
            self._nb.commit(records.write(lb_id, stored, None)[0] + operations)
            self._requests.forget(lb_id)
            self._delete_ports(lb_id, released)
            LOG.warning("%s Its record and rows have been removed.", cause)
        self._to_resync.discard(lb_id)
        return Report(lb_id, {}, changed=stored is not None)

    def _plan(self, record: Record) -> _Planned:
        """Plan and diff from one view, on which the load balancer depends from now on."""
        self._localnets.catch_up()
        with self._index.view(reader=record.lb.id) as topology:
            wanted = plan(record.lb, topology, self._policy, record.reported)
            return _Planned(wanted, diff(wanted, topology))

    def _commit(
        self,
        record: Record,
        stored: Stored | None,
        operations: Collection[Operation] = (),
        always: bool = False,
    ) -> Stored:
        """Write the record and the operations in one transaction, guarded by the revision.

        With `always`, the guard runs even alone: what follows must not act on an old record.
        """
        writes, new = records.write(record.lb.id, stored, record)
        if operations or always or new != stored:
            self._nb.commit([*writes, *pool_pointers.write(record.lb, self._index), *operations])
        if operations:
            LOG.debug("Load balancer %s: committed %d operations", record.lb.id, len(operations))
        return new

    def _acknowledge(self, record: Record, stored: Stored) -> None:
        """Note that Octavia has taken the statuses."""
        reported = record.after(Event.REPORT)
        kept = None if reported.state is State.GONE else reported
        writes, new = records.write(record.lb.id, stored, kept)
        if new != stored:
            self._nb.commit(writes)

    def _ask_neutron(
        self, lb_id: str, step: str, basis: object, call: Callable[[], None], wait: bool
    ) -> ProviderError | None:
        """Return the call's error. Without `wait`, go on while the call is under way."""
        try:
            self._calls.result(lb_id, Lane.NEUTRON, step, basis, call)
        except Waiting:
            if wait:
                raise
        except ProviderError as error:
            return error
        return None

    def _delete_ports(self, lb_id: str, released: Iterable[str]) -> None:
        """Delete unused probe ports and checkers now: the user may next delete their subnet."""
        subnet_ids = set(released)
        if progress := self._requests.get(lb_id):
            progress.released = subnet_ids = progress.released | subnet_ids

        def collect() -> None:
            for subnet_id in subnet_ids:
                try:
                    self._probe_ports.collect(subnet_id)
                    self._checkers.collect(subnet_id)
                except ProviderError as error:
                    LOG.warning("Our ports in subnet %s stay for now: %s", subnet_id, error)

        if subnet_ids:
            self._ask_neutron(lb_id, "collect", subnet_ids, collect, wait=bool(progress))

    def _gives_up_members(self, wanted: Plan) -> bool:
        with self._index.view() as topology:
            return gives_up_probed_members(wanted, topology)

    def _sources_in_ovn(self, lb_id: str) -> dict[str, str]:
        with self._index.view() as topology:
            return _sources_named(row.maps["external_ids"] for row in topology.find(ROWS, lb_id))

    def _stored(self, lb_id: str) -> Stored | None:
        with self._index.view() as topology:
            return topology.first(RECORD, lb_id)

    def _forget(self, lb_id: str) -> None:
        self._index.forget(lb_id)
        self._last_served.pop(lb_id, None)


def _monitored_subnets(lb: LoadBalancer) -> set[str]:
    members = (member for each in served_pools(lb) if each.monitor for member in each.members)
    return {member.subnet.id for member in members if member.subnet}


def _sources_named(external_ids: Iterable[Mapping[str, str]]) -> dict[str, str]:
    """Return the subnets that rows probe from, each with its probe port if OVN does the probing."""
    marks = {key: value for ids in external_ids for key, value in ids.items()}
    by_nodes = {key.partition("/")[0]: "" for key in syntax.suffixed(marks, syntax.CHECKS)}
    return by_nodes | syntax.suffixed(marks, syntax.PROBE_PORT)


def _log_shortfalls(wanted: Plan) -> None:
    for object_id, why in wanted.instances.refused.items():
        LOG.warning("HAProxy refuses %s of load balancer %s: %s", object_id, wanted.lb_id, why)
    for vip in wanted.lost_vips:
        text = "Load balancer %s does not serve %s: no port of its project holds that address"
        LOG.warning(text, wanted.lb_id, vip.address)
    for router_id in wanted.multihomed_routers:
        text = "Load balancer %s may lose replies to the outside: router %s has several gateways"
        LOG.warning(text, wanted.lb_id, router_id)
    if wanted.lacks_switch:
        LOG.warning("Load balancer %s has its VIP on a network with no switch in OVN", wanted.lb_id)
