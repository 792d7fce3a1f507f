"""Takes one step in bringing one owner's load balancer to the wanted state.

Octavia locks a load balancer during each write. So a reconcile makes one write and asks to be
requeued, and no worker waits for the cloud. All state is in the cloud: `ReconcileCache` only saves
reads and paces retries, and may be lost at any time.
"""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from ovn_lb_provider.errors import ApiError
from ovn_lb_provider.k8s.lb import bodies, capabilities, diff
from ovn_lb_provider.k8s.lb.diff import Stage, Write
from ovn_lb_provider.k8s.lb.errors import Problem, as_problem
from ovn_lb_provider.k8s.lb.floating_ips import FloatingIps
from ovn_lb_provider.k8s.lb.model import Address, LoadBalancer
from ovn_lb_provider.k8s.lb.observed import ObservedChildren, ObservedLoadBalancer, ObservedVip
from ovn_lb_provider.k8s.lb.ownership import Owner, owned_in_octavia
from ovn_lb_provider.k8s.lb.security_groups import SecurityGroups
from ovn_lb_provider.k8s.lb.subnets import SubnetResolver
from ovn_lb_provider.k8s.runtime.kube import Json
from ovn_lb_provider.openstack.neutron import Neutron
from ovn_lb_provider.openstack.octavia import Octavia

_MIN_POLL, _MAX_POLL = 0.2, 5
_PENDING_TIMEOUT = 600
"""Seconds after which a load balancer that is still PENDING_* is a problem."""
_REASONS = {"POST": "Created", "PUT": "Updated", "DELETE": "Deleted"}
_TRANSIENT = (0, 409, 429, 502, 503, 504)
"""The HTTP statuses after which the same request may succeed. 0 is no answer."""


@dataclass(frozen=True)
class Progress:
    """The result of one reconcile."""

    id: str | None = None
    addresses: tuple[Address, ...] | None = None
    """The addresses to publish. None leaves the published ones as they are."""
    requeue_after: float | None = None
    problem: Problem | None = None
    """Without `requeue_after`, the caller retries with back-off."""

    @property
    def finished(self) -> bool:
        return self.requeue_after is None and not self.problem


@dataclass
class ReconcileCache:
    waiting_since: float | None = None
    written: set[str] = field(default_factory=set)
    """The writes made since `wanted` changed. One that is needed again did not take effect."""
    members: dict[str, Sequence[Json]] = field(default_factory=dict)
    members_admitted: bool = False
    addresses: tuple[object, tuple[Address, ...]] | None = None
    """The inputs of `_client_addresses`, and its result for them."""
    vips: tuple[Address, ...] = ()
    """The last VIPs seen. Behind a floating IP or a host name, nothing else records them."""


def check_provider(octavia: Octavia, name: str) -> None:
    names = [each["name"] for each in octavia.list("providers")]
    if name not in names:
        message = f"Octavia has no provider {name!r}, only {', '.join(names)}."
        raise Problem("UnknownProvider", message)


class Reconciler:
    def __init__(
        self,
        octavia: Octavia,
        neutron: Neutron,
        subnets: SubnetResolver,
        owner: Owner,
        cache: ReconcileCache,
    ) -> None:
        self._octavia, self._owner, self._cache = octavia, owner, cache
        self._floating = FloatingIps(neutron, subnets, owner)
        self._security_groups = SecurityGroups(neutron, owner)
        self._problems: list[Problem] = []

    def ensure(self, lb: LoadBalancer, former: Collection[Address]) -> Progress:
        """Create or update it. A replacement is built first, unless it needs the old address."""
        found = self._find()
        if lb.source_ranges is not None:
            if not lb.source_ranges:
                return self._disable_open(lb, found, "None is of an IP family that is served.")
            if self._octavia.version < capabilities.SOURCE_RANGES:
                return self._disable_open(lb, found, "Octavia's API has them from version 2.12.")
        current = next((each for each in found if each.can_become(lb)), None)
        if current:
            self._cache.vips = tuple(vip.address for vip in current.vips)
        if current and current.busy:
            return self._wait(current)
        if current and current.status == "ERROR":
            return self._recover_from_error(current)
        if lb.manage_security_group and not self._cache.members_admitted:
            with self._collecting_problems():
                self._security_groups.allow(lb)
                self._cache.members_admitted = True
        progress = self._update(lb, current, found) if current else self._create(lb, found, former)
        return replace(progress, problem=progress.problem or next(iter(self._problems), None))

    def release(self, keep_floating: bool | None) -> Progress:
        if found := self._find():
            return self._remove(found)
        self._floating.release(keep_floating)
        self._security_groups.prune(None)
        return Progress(addresses=())

    def _create(
        self, lb: LoadBalancer, old: list[ObservedLoadBalancer], former: Collection[Address]
    ) -> Progress:
        # Waiting for one that is being deleted lets the new one have its address.
        if in_the_way := [o for o in old if o.conflicts_with(lb) or o.status == "PENDING_DELETE"]:
            check_provider(self._octavia, lb.provider)
            return self._remove(in_the_way)
        try:
            self._post_at(lb, () if old or lb.port_id else (*self._cache.vips, *former))
        except ApiError as error:
            if lb.source_ranges and error.status and (old or error.status == 501):
                return self._disable_open(lb, old, str(error))
            raise
        return self._after_write("the load balancer")

    def _post_at(self, lb: LoadBalancer, former: Collection[Address]) -> None:
        """Create the load balancer at its former addresses, or at any if those are taken."""
        last = {vip: next((a for a in former if a in vip.subnet.cidr), None) for vip in lb.vips}
        vips = tuple(replace(vip, address=vip.address or last[vip]) for vip in lb.vips)
        if vips != lb.vips:
            try:
                return self._post(replace(lb, vips=vips))
            except ApiError as error:
                if error.status != 409:
                    raise
        return self._post(lb)

    def _update(
        self, lb: LoadBalancer, current: ObservedLoadBalancer, found: list[ObservedLoadBalancer]
    ) -> Progress:
        self._cache.waiting_since = None
        children = self._read_children(current)
        writes = diff.diff(lb, current, children, self._owner.tags)
        progress = Progress()
        # Repeated writes go last, so that one which never takes effect blocks no other.
        for write in sorted(writes, key=lambda each: each.subject in self._cache.written):
            try:
                self._send(write)
                progress = self._after_write(write.subject)
                break
            except ApiError as error:
                if not error.status:
                    raise
                unenforced = write.stage is Stage.RESTRICT and lb.source_ranges
                if unenforced and error.status not in _TRANSIENT:
                    return self._disable_open(lb, found, str(error))
                self._problems.append(as_problem(error))

        others = [each for each in found if each is not current]
        restricting = any(write.stage is Stage.RESTRICT for write in writes)
        if restricting or not current.enabled or (writes and others):
            return progress
        progress = replace(progress, id=None if others else current.id)
        with self._collecting_problems():
            progress = replace(progress, addresses=self._client_addresses(lb, current, found))
            if others:
                return replace(self._remove(others), id=current.id, addresses=progress.addresses)
        if not (writes or others):
            with self._collecting_problems():
                self._security_groups.prune(lb)
        return progress

    def _find(self) -> list[ObservedLoadBalancer]:
        return [*map(ObservedLoadBalancer.parse, owned_in_octavia(self._octavia, self._owner))]

    def _read_children(self, lb: ObservedLoadBalancer) -> ObservedChildren:
        """Read the listeners, pools and monitors, and the members that are not cached."""
        pools, members, monitors = self._octavia.pools(lb.id), {}, {}
        for pool in pools:
            cached = self._cache.members.get(pool["id"], ())
            same = {each["id"] for each in cached} == {each["id"] for each in pool["members"]}
            members[pool["id"]] = cached if same else self._octavia.members(pool)
            # Not `Octavia.monitor`: a snapshot can answer only a list request.
            monitor_id = pool.get("healthmonitor_id")
            if monitor_id and (monitor := self._octavia.get("healthmonitors", monitor_id)):
                monitors[pool["id"]] = monitor
        self._cache.members = dict(members)
        return ObservedChildren(self._octavia.listeners(lb.id), pools, members, monitors)

    def _post(self, lb: LoadBalancer) -> None:
        body = {"loadbalancer": bodies.load_balancer(lb, self._owner.tags)}
        made = self._octavia.call("POST", "loadbalancers", body)["loadbalancer"]
        self._owner.info("Created", f"Created load balancer {made['id']} on {lb.provider}.")

    def _send(self, write: Write) -> None:
        if write.stage is Stage.MEMBERS:
            self._cache.members.pop(write.path.split("/")[1], None)
        self._octavia.call(write.method, write.path, write.body)
        self._owner.info(_REASONS[write.method], f"{_REASONS[write.method]} {write.subject}.")

    def _client_addresses(
        self, lb: LoadBalancer, current: ObservedLoadBalancer, found: list[ObservedLoadBalancer]
    ) -> tuple[Address, ...]:
        """Ensure the floating IP, and return the address that clients use for each IP family."""
        inputs = current.id, lb.floating, lb.keep_floating
        if not self._cache.addresses or self._cache.addresses[0] != inputs:
            self._cache.addresses = None
            vips: dict[int, ObservedVip] = {vip.address.version: vip for vip in current.vips}
            ports = {vip.port_id for each in found for vip in each.vips}
            target = vips.get(4, current.vips[0])
            floating = self._floating.ensure(lb, target, ports)
            served = (vips[vip.family] for vip in lb.vips)
            addresses = tuple((vip is target and floating) or vip.address for vip in served)
            self._cache.addresses = inputs, addresses
        return self._cache.addresses[1]

    def _recover_from_error(self, broken: ObservedLoadBalancer) -> Progress:
        """Try a failover, which keeps the VIP. If it is refused or did not help, delete it.

        By default only an administrator may ask for a failover.
        """
        self._owner.warn("LoadBalancerError", f"Load balancer {broken.id} is in ERROR.")
        attempt = f"a failover of {broken.id}"
        if attempt not in self._cache.written:
            try:
                self._octavia.call("PUT", f"loadbalancers/{broken.id}/failover")
                self._owner.info("Updated", f"Failed load balancer {broken.id} over.")
                return self._after_write(attempt)
            except ApiError as error:
                if error.status in _TRANSIENT:
                    raise
        return self._remove([broken])

    def _disable_open(
        self, lb: LoadBalancer, found: list[ObservedLoadBalancer], why: str
    ) -> Progress:
        """Disable each load balancer that would admit clients outside the source ranges."""
        serving = False
        for each in found:
            if not each.enabled or each.status == "PENDING_DELETE":
                continue
            if all(diff.has_ranges(one, lb) for one in self._octavia.listeners(each.id)):
                serving = True
            elif each.status != "ACTIVE":
                # One in ERROR takes no update, but may still pass traffic.
                return self._wait(each) if each.busy else self._remove([each])
            else:
                self._send(diff.set_admin_state(each, on=False))
        problem = Problem("SourceRangesNotEnforced", f"Cannot apply the source ranges. {why}")
        return Progress(addresses=None if serving else (), problem=problem)

    def _remove(self, unwanted: list[ObservedLoadBalancer]) -> Progress:
        for each in unwanted:
            if not each.busy:
                self._octavia.call("DELETE", f"loadbalancers/{each.id}", params={"cascade": "true"})
                self._owner.info("Deleted", f"Deleted load balancer {each.id}.")
                return self._after_write(f"the deletion of {each.id}")
        return self._wait(unwanted[0])

    def _after_write(self, subject: str) -> Progress:
        self._cache.waiting_since = time.monotonic()
        if subject in self._cache.written:
            return Progress(problem=Problem("NotApplied", f"Had to ask again for {subject}."))
        self._cache.written.add(subject)
        return Progress(requeue_after=_MIN_POLL)

    def _wait(self, busy: ObservedLoadBalancer) -> Progress:
        self._cache.waiting_since = self._cache.waiting_since or time.monotonic()
        waited = time.monotonic() - self._cache.waiting_since
        if waited > _PENDING_TIMEOUT:
            text = f"Load balancer {busy.id} is stuck in {busy.status}. Ask the cloud's operator."
            return Progress(problem=Problem("LoadBalancerStuck", text))
        return Progress(requeue_after=min(max(waited / 4, _MIN_POLL), _MAX_POLL))

    @contextmanager
    def _collecting_problems(self) -> Iterator[None]:
        try:
            yield
        except (Problem, ApiError) as error:
            self._problems.append(as_problem(error))
