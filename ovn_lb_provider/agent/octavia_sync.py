"""Checks a record against Octavia's database, which is the authority. The record is a copy.

The driver writes the record before Octavia commits, and that commit can fail unannounced. So a
request is confirmed only once Octavia shows its load balancer as PENDING. In every other case the
record is rebuilt from what Octavia has.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from octavia_lib.common import constants
from oslo_log import log

from ovn_lb_provider.agent.slow_calls import Calls, Lane, NotYet
from ovn_lb_provider.errors import Unavailable
from ovn_lb_provider.model import convert
from ovn_lb_provider.model.lifecycle import Event, State
from ovn_lb_provider.model.locate import locate
from ovn_lb_provider.model.objects import LoadBalancer
from ovn_lb_provider.model.rebuild import rebuild_from_octavia, with_own_choices
from ovn_lb_provider.model.record import Record, Status
from ovn_lb_provider.openstack.driver_agent import DriverAgentClient
from ovn_lb_provider.openstack.neutron import Neutron
from ovn_lb_provider.openstack.octavia import Octavia

LOG = log.getLogger(__name__)

T = TypeVar("T")

_GRACE_WITHOUT_API = 0.5
_DELETE_GRACE_WITHOUT_API = 300
"""Only the API shows whether a deletion was committed, so that is how long one waits for it."""
_LONGEST_SKIP_SECONDS = 30


@dataclass
class OctaviaSync:
    _octavia: Octavia
    _driver_agent: DriverAgentClient
    _neutron: Neutron
    _calls: Calls
    _grace: float
    _skip_api_until: float | None = None

    def confirm(self, record: Record, request_key: object, age: float) -> Record | None:
        """Return the record to serve for a request that is `age` seconds old, or raise `NotYet`.

        `request_key` tells this request from the load balancer's others.
        """
        lb_id, reserved = record.lb.id, record.state is State.RESERVED
        ask = partial(self._calls.result, lb_id)
        pending = not reserved and ask(
            Lane.STATUS, "status", request_key, partial(self._is_pending, lb_id)
        )
        if pending and record.request and not record.request.needs_resync:
            return record.after(Event.CONFIRM)
        grace = min(self._grace, _GRACE_WITHOUT_API) if pending is None else self._grace
        if not pending and age < grace:
            raise NotYet(grace - age if reserved else min(max(0.05, age / 2), 1))
        resolve = partial(self._rebuild_after_call, record, bool(pending), age)
        rebuilt = ask(Lane.REBUILD, "confirm", record, resolve)
        if rebuilt and rebuilt.deleting and not record.deleting and age < self._grace:
            # Giving up on a load balancer cannot be undone, so it never takes the short grace.
            raise NotYet(1)
        if rebuilt and rebuilt.carries_out(record):
            return rebuilt.with_origin(record.origin)
        return rebuilt

    def rebuild(self, lb_id: str, previous: Record | None, age: float = 0) -> Record | None:
        """Return the record that agrees with Octavia, or None for an orphan."""
        try:
            statuses = self._ask_api(lambda: self._octavia.statuses(lb_id))
        except Unavailable:
            request = previous and previous.request
            deletes = previous and request and (previous.deleting or request.deleted)
            if deletes and age < _DELETE_GRACE_WITHOUT_API:
                raise NotYet(1) from None
            statuses = None
        before = previous.lb if previous else None
        if (lb := self._read(lb_id, before if statuses is not None else None)) is None:
            if previous and previous.state is not State.REPORTED:
                LOG.info("Octavia never committed, or has deleted, load balancer %s", lb_id)
                return previous.after(Event.ABANDON)
            return None
        if lb.has_security_groups:
            LOG.warning("The VIP security groups of load balancer %s filter nothing", lb_id)
        located = locate(with_own_choices(lb, before), before, self._neutron)
        # Empty statuses for a load balancer that exists mean that it was committed in between.
        return rebuild_from_octavia(previous, located, statuses or None)

    def knows(self, lb_id: str) -> bool:
        return self._driver_agent.load_balancer(lb_id) is not None

    def _read(self, lb_id: str, before: LoadBalancer | None) -> LoadBalancer | None:
        """Read a load balancer that has secrets by the API. The socket fails if one is deleted."""
        if not (before and before.has_secrets):
            return self._driver_agent.load_balancer(lb_id)
        if (found := self._octavia.show("loadbalancers", lb_id)) is None:
            return None
        if (tree := self._octavia.tree(found)) is None:
            raise NotYet(1)
        return replace(convert.load_balancer(tree), vips=before.vips, flavor=before.flavor)

    def _is_pending(self, lb_id: str) -> bool | None:
        """Return None if the API cannot be asked."""
        try:
            status = self._ask_api(lambda: self._octavia.status(lb_id))
        except Unavailable:
            return None
        return bool(status and status.pending)

    def _rebuild_after_call(self, record: Record, committed: bool, age: float) -> Record | None:
        if not committed:
            # This write waits for the row lock of an API call that is still open.
            current = record.reported.get(record.lb.id, constants.OFFLINE)
            self._driver_agent.send({record.lb.ref: Status(operating=current)})
        return self.rebuild(record.lb.id, record, age)

    def _ask_api(self, question: Callable[[], T]) -> T:
        """Ask the REST API, unless it was just slow to fail. The sockets can do without it."""
        began = time.monotonic()
        if self._skip_api_until and began < self._skip_api_until:
            raise Unavailable("Octavia's API failed a moment ago")
        try:
            answer = question()
        except Unavailable as error:
            if self._skip_api_until is None:
                LOG.warning("%s. Using the driver agent's sockets alone, which is slower.", error)
            now = time.monotonic()
            self._skip_api_until = now + min(5 * (now - began), _LONGEST_SKIP_SECONDS)
            raise
        self._skip_api_until = None
        return answer
