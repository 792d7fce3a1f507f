"""Accepts an API call: validates the changed model, and makes it durable in the record.

This runs inside Octavia's database transaction. Whatever raises here is rolled back there.
"""

import time
from collections.abc import Callable, Collection
from dataclasses import replace
from secrets import token_hex

from oslo_context import context
from oslo_log import log

from ovn_lb_provider.compat.octavia_lib import MAY_OMIT_PERSISTENCE
from ovn_lb_provider.config import Settings
from ovn_lb_provider.errors import ProviderError, Refused, Rejected, Unavailable
from ovn_lb_provider.model import validate
from ovn_lb_provider.model.lifecycle import TRANSITIONS, Event, State
from ovn_lb_provider.model.locate import locate
from ovn_lb_provider.model.objects import Kind, LoadBalancer, Ref, Vip, parent_id
from ovn_lb_provider.model.rebuild import with_own_choices
from ovn_lb_provider.model.record import Origin, Record, Request
from ovn_lb_provider.model.wording import describe, describe_change, describe_tree
from ovn_lb_provider.openstack.driver_agent import DriverAgentClient
from ovn_lb_provider.openstack.neutron import Neutron
from ovn_lb_provider.openstack.vip_ports import VipPorts, VipRequest
from ovn_lb_provider.ovsdb import records
from ovn_lb_provider.ovsdb.records import Stored
from ovn_lb_provider.ovsdb.store import Abilities, RecordStore

LOG = log.getLogger(__name__)

Change = Callable[[LoadBalancer], LoadBalancer]


class RequestHandler:
    def __init__(
        self, settings: Settings, neutron: Neutron, driver_agent: DriverAgentClient
    ) -> None:
        self.field_validator = settings.field_validator
        self.vip_ports = VipPorts(neutron)
        self._policy = settings.policy
        self._store = RecordStore(settings.nb, settings.api_timeout)
        self._neutron = neutron
        self._driver_agent = driver_agent

    def reserve(self, request: VipRequest) -> list[Vip]:
        """Make the VIP ports. If no `create` follows, the agent finds the record and cleans up."""
        record = Record.reservation(request.lb_id)
        reserved = _stamped(record, describe_tree("create", record.lb))
        self._store.change(request.lb_id, lambda stored, cloud: reserved)
        try:
            return self.vip_ports.provide(request, self._policy)
        except Unavailable:
            # A port may yet appear, so leave the cleaning up until later.
            raise
        except ProviderError:
            self.abandon(request.lb_id)
            raise

    def create(self, lb: LoadBalancer) -> None:
        def edit(stored: Stored | None, cloud: Abilities) -> Record:
            record = records.decode(lb.id, stored) if stored else None
            if record is None or record.deleting:
                raise Rejected("Making the VIP ports took too long. Try again.")
            checked = self._validate_and_locate(LoadBalancer(lb.id), lb, cloud)
            for listener in checked.listeners.values():
                self.field_validator.check_no_ops(checked, listener.id, vars(listener.options))
            # Octavia leaves a listener's SNI certificates out of a one-call create.
            needs_resync = lb.has_secrets or (MAY_OMIT_PERSISTENCE and bool(lb.pools))
            accepted = Record.reservation(lb.id).accept(checked, checked.refs, needs_resync)
            return _stamped(accepted, describe_tree("create", checked))

        self._store.change(lb.id, edit)

    def abandon(self, lb_id: str) -> None:
        """Undo `reserve` at once. What fails here, the agent does later."""
        try:
            self.vip_ports.release(LoadBalancer(lb_id))
            self._store.change(lb_id, lambda stored, cloud: None)
        except ProviderError as error:
            LOG.warning("Load balancer %s is left for the agent to clean up: %s", lb_id, error)

    def change(
        self,
        lb_id: str,
        subjects: Collection[Ref],
        change: Change,
        needs_resync: bool | Callable[[LoadBalancer], bool] = False,
        action: str = "",
    ) -> None:
        """Accept a call about `subjects`. With `needs_resync`, the agent compares with Octavia.

        `action` names the call in the log, where the change itself would not.
        """

        def edit(stored: Stored | None, cloud: Abilities) -> Record:
            record = self._record(lb_id, stored)
            if Event.CHANGE not in TRANSITIONS[record.state]:
                raise Refused("The load balancer is half deleted. Delete it again.")
            changed = change(record.lb)
            if not _parents_known(changed):
                record = self._from_octavia(lb_id, record)
                changed = change(record.lb)
            checked = self._validate_and_locate(record.lb, changed, cloud)
            doubtful = needs_resync(checked) if callable(needs_resync) else needs_resync
            accepted = record.accept(checked, subjects, doubtful)
            return _stamped(accepted, action or describe_change(record.lb, checked, subjects))

        self._store.change(lb_id, edit)

    def fail_over(self, lb_id: str) -> None:
        action = f"fail over {describe(Ref(Kind.LOAD_BALANCER, lb_id))}"
        self.change(lb_id, [], with_new_instances, needs_resync=True, action=action)

    def change_pool(self, pool_id: str, subjects: Collection[Ref], change: Change) -> None:
        self.change_below(Ref(Kind.POOL, pool_id), subjects, change)

    def change_below(self, parent: Ref, subjects: Collection[Ref], change: Change) -> None:
        """Accept a call that names only a pool, a listener or an L7 policy."""
        try:
            lb_id = self._store.owner_of(parent.id)
        except KeyError:
            lb_id = self._driver_agent.owner_of(parent) or ""
        if not lb_id:
            raise Rejected(f"The {describe(parent)} belongs to no load balancer.")
        self.change(lb_id, [parent, *subjects], change)

    def delete(self, lb: LoadBalancer) -> None:
        """Accept a deletion. That needs neither Neutron nor an intact record."""

        def edit(stored: Stored | None, cloud: Abilities) -> Record:
            record = records.intact(lb.id, stored) or Record(lb)
            unknown = [each for each in lb.children.values() if each.id not in record.lb.children]
            accepted = replace(record, lb=record.lb.with_children(unknown)).accept_deletion()
            return _stamped(accepted, describe_tree("delete", accepted.lb))

        self._store.change(lb.id, edit)

    def _validate_and_locate(
        self, before: LoadBalancer, after: LoadBalancer, cloud: Abilities
    ) -> LoadBalancer:
        if any(each.max_proxies for each in cloud.nodes):
            after = validate.with_proxy_marks(before, after, self._policy)
        validate.check_change(before, after, cloud.ovn, self._policy, cloud.nodes)
        located = locate(after, before, self._neutron)
        validate.check_locations(before, located)
        return located

    def _record(self, lb_id: str, stored: Stored | None) -> Record:
        record = records.intact(lb_id, stored)
        return record if record and record.lb.vips else self._from_octavia(lb_id, None)

    def _from_octavia(self, lb_id: str, previous: Record | None) -> Record:
        """Read the state before this call, which Octavia has not committed yet."""
        lb = self._driver_agent.load_balancer(lb_id)
        if lb is None:
            raise Rejected(f"Octavia does not know the load balancer {lb_id}.")
        before = previous.lb if previous else None
        located = locate(with_own_choices(lb, before), before, self._neutron)
        # As if a request were unfinished: the agent then also finishes whatever else is pending.
        return Record(located, State.ACCEPTED, Request())


def with_new_instances(lb: LoadBalancer) -> LoadBalancer:
    return replace(lb, failover=token_hex(4)) if lb.proxied_listeners else lb


def _stamped(record: Record, action: str) -> Record:
    """Note the call that this thread serves. Octavia passes a driver no context, but sets one."""
    current = context.get_current()
    return record.with_origin(Origin(action, time.time(), current.request_id if current else None))


def _parents_known(lb: LoadBalancer) -> bool:
    pool_ids = {getattr(child, "pool_id", None) for child in lb.children.values()}
    return (pool_ids | set(map(parent_id, lb.children.values()))) - {None} <= lb.children.keys()
