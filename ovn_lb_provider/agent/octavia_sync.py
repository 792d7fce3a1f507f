"""Decides which record to serve. Octavia's database is the authority, and the record a copy.

The driver writes the record before Octavia commits, and that commit can fail unannounced. So a
request is served only once Octavia shows its load balancer as PENDING. In every other case the
record is rebuilt from what Octavia has.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from octavia_lib.common import constants
from oslo_log import log

from ovn_lb_provider.errors import Unavailable
from ovn_lb_provider.model.locate import locate
from ovn_lb_provider.model.rebuild import rebuild_from_octavia
from ovn_lb_provider.model.record import Record, Status
from ovn_lb_provider.openstack.driver_agent import DriverAgentClient
from ovn_lb_provider.openstack.neutron import Neutron
from ovn_lb_provider.openstack.octavia import Octavia

LOG = log.getLogger(__name__)

T = TypeVar("T")

_BLIND_GRACE_SECONDS = 0.5
_BLIND_DELETE_SECONDS = 300
"""Only the API shows whether a deletion was committed, so that is how long one waits for it."""
_LONGEST_REST_SECONDS = 30


class NotYet(Exception):
    """Octavia may still be committing. Ask again after `delay` seconds."""

    def __init__(self, delay: float) -> None:
        super().__init__(delay)
        self.delay = delay


class OctaviaSync:
    def __init__(
        self, octavia: Octavia, driver_agent: DriverAgentClient, neutron: Neutron, grace: float
    ) -> None:
        self._octavia = octavia
        self._driver_agent = driver_agent
        self._neutron = neutron
        self._grace = grace
        self._api_rests_until: float | None = None

    def confirm(self, record: Record, age: float) -> Record | None:
        """The record to serve for a request that has been waiting for `age` seconds."""
        grace, pending = self._grace, False
        if not record.reserved:
            try:
                status = self._ask(lambda: self._octavia.status(record.lb.id))
                pending = bool(status and status.pending)
            except Unavailable:
                grace = min(grace, _BLIND_GRACE_SECONDS)
        if pending and record.request and not record.request.needs_resync:
            return record.confirm_deletion() if record.deleting else record
        if not pending:
            if age < grace:
                raise NotYet(grace - age if record.reserved else min(max(0.05, age / 2), 1))
            # This write waits for the row lock of an API call that is still open.
            current = record.reported.get(record.lb.id, constants.OFFLINE)
            self._driver_agent.send({record.lb.ref: Status(operating=current)})
        rebuilt = self.rebuild(record.lb.id, record, age)
        if rebuilt and rebuilt.deleting and not record.deleting and age < self._grace:
            # Giving up on a load balancer cannot be undone, so it never takes the short grace.
            raise NotYet(1)
        return rebuilt

    def rebuild(self, lb_id: str, previous: Record | None, age: float = 0) -> Record | None:
        """The record that agrees with Octavia. None for an orphan, which is left as it is."""
        try:
            statuses = self._ask(lambda: self._octavia.statuses(lb_id))
        except Unavailable:
            request = previous and previous.request
            deletes = previous and request and (previous.deleting or request.deleted)
            if deletes and age < _BLIND_DELETE_SECONDS:
                raise NotYet(1) from None
            statuses = None
        lb = self._driver_agent.load_balancer(lb_id)
        if lb is None:
            if previous and (previous.request or previous.deleting):
                LOG.info("Octavia never committed, or has deleted, load balancer %s", lb_id)
                return replace(previous, request=None, deleting=True)
            return None
        if lb.has_security_groups:
            LOG.warning("The VIP security groups of load balancer %s filter nothing", lb_id)
        located = locate(lb, previous.lb if previous else None, self._neutron)
        # Empty statuses for a load balancer that exists mean that it was committed in between.
        return rebuild_from_octavia(previous, located, statuses or None)

    def knows(self, lb_id: str) -> bool:
        return self._driver_agent.load_balancer(lb_id) is not None

    def _ask(self, question: Callable[[], T]) -> T:
        """Ask the REST API, unless it was just slow to fail: requests must not queue for it."""
        began = time.monotonic()
        if self._api_rests_until and began < self._api_rests_until:
            raise Unavailable("Octavia's API failed a moment ago")
        try:
            answer = question()
        except Unavailable as error:
            if self._api_rests_until is None:
                LOG.warning("%s. Using the driver agent's sockets alone, which is slower.", error)
            now = time.monotonic()
            self._api_rests_until = now + min(5 * (now - began), _LONGEST_REST_SECONDS)
            raise
        self._api_rests_until = None
        return answer
