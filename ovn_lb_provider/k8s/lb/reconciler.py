"""Takes one step in bringing one owner's load balancer to the wanted state.

A reconcile makes one write to Octavia and asks to be requeued, so no worker waits for the cloud.
All state is in the cloud.
"""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from ipaddress import ip_address

from ovn_lb_provider.errors import ApiError
from ovn_lb_provider.k8s.lb import bodies, capabilities, diff, refusals
from ovn_lb_provider.k8s.lb.cache import ReconcileCache
from ovn_lb_provider.k8s.lb.diff import Stage
from ovn_lb_provider.k8s.lb.errors import Problem, as_problem
from ovn_lb_provider.k8s.lb.floating_ips import FloatingIps
from ovn_lb_provider.k8s.lb.members import Batching
from ovn_lb_provider.k8s.lb.model import Address, LoadBalancer
from ovn_lb_provider.k8s.lb.observed import (
    ADOPTED_TAG,
    ObservedChildren,
    ObservedLoadBalancer,
)
from ovn_lb_provider.k8s.lb.ownership import Owner
from ovn_lb_provider.k8s.lb.placement import Placement, as_built, place
from ovn_lb_provider.k8s.lb.progress import Progress
from ovn_lb_provider.k8s.lb.refusals import Feature, Refusal, features_in
from ovn_lb_provider.k8s.lb.security_groups import SecurityGroups
from ovn_lb_provider.k8s.lb.sharing import (
    SharedLoadBalancers,
    in_error,
    keeping_a_foothold,
    without_clashes,
)
from ovn_lb_provider.k8s.lb.subnets import SubnetResolver
from ovn_lb_provider.k8s.lb.writer import Writer
from ovn_lb_provider.openstack import Json
from ovn_lb_provider.openstack.neutron import Neutron
from ovn_lb_provider.openstack.octavia import Octavia

_QUIET_SECONDS = 30
"""After so long without a change, Octavia may be kept busy with deleting members."""
_NO_RANGE = "None is of an IP family that is served."
_TRANSIENT = (0, 401, 409, 429, 502, 503, 504)
"""The HTTP statuses after which the same request may succeed. 0 is no answer."""


def check_provider(octavia: Octavia, name: str) -> None:
    names = [each["name"] for each in octavia.list("providers")]
    if name not in names:
        message = f"Octavia has no provider {name!r}, only {', '.join(names)}."
        raise Problem("UnknownProvider", message)


class Reconciler:
    """`cannot_check` is shared by all owners: why each provider has refused a `NodeCheck`."""

    def __init__(
        self,
        octavia: Octavia,
        neutron: Neutron,
        subnets: SubnetResolver,
        owner: Owner,
        cache: ReconcileCache,
        cannot_check: dict[str, str],
    ) -> None:
        self._octavia, self._neutron, self._subnets = octavia, neutron, subnets
        self._owner, self._cache, self._cannot_check = owner, cache, cannot_check
        self._writer = Writer(octavia, owner, cache)
        self._floating = FloatingIps(neutron, subnets, owner)
        self._security_groups = SecurityGroups(neutron, subnets, owner)
        self._shared = SharedLoadBalancers(self._writer, self._floating)
        self._problems: list[Problem] = []

    def ensure(self, wanted: LoadBalancer, former: Collection[Address]) -> Progress:
        """Create or update it. A replacement is built first, unless it needs the old address."""
        placed = place(wanted, self._writer, self._shared)
        current = placed.current
        if placed.refusal:
            evicting = self._leave(placed.others)
            return replace(evicting or Progress(), addresses=(), problem=placed.refusal)
        if current and current.busy:
            return self._writer.wait(current)
        outline = self._writer.outline(current) if current else ObservedChildren()
        children = self._writer.children(outline)
        lb, skipped = self._adapt(wanted, current, children)
        self._cache.skipped = [*placed.skipped, *skipped]
        if current:
            self._cache.vips = tuple(vip.address for vip in current.vips)
        if lb.source_ranges is not None:
            if not lb.source_ranges:
                return self._close(lb, placed, _NO_RANGE)
            if self._octavia.version < capabilities.SOURCE_RANGES:
                return self._close(lb, placed, "Octavia's API has them from version 2.12.")
        if current and current.status == "ERROR":
            return self._recover_from_error(current, placed.is_fixed or bool(children.others))
        if lb.ranges_in_group and (exposed := self._security_groups.unprotected(lb)):
            why = "The member {} {}.".format(*min(exposed.items(), key=str))
            lb = _without_members(lb, exposed)
            if not any(each.members for each in lb.listeners):
                return self._close(replace(lb, ranges_in_group=False), placed, why)
            self._problems.append(Problem("SourceRangesNotEnforced", f"{why} It is left out."))
        self._admit(lb)
        try:
            progress = (
                self._update(lb, placed, children) if current else self._create(lb, placed, former)
            )
        except (Problem, ApiError) as error:
            progress = Progress(problem=as_problem(error))
        problem = progress.problem or next(iter(self._problems), None)
        if problem and progress.addresses is None and progress.requeue_after is None:
            progress = self._serve_meanwhile(wanted, placed) or progress
            if progress.addresses == ():
                problem = progress.problem
        return replace(progress, problem=problem, proxying=lb.proxying)

    def release(self, keep_floating: bool | None) -> Progress:
        owned = self._writer.owned()
        if leaving := self._leave([*owned, *self._shared.joined(owned)]):
            return leaving
        self._floating.release(keep_floating, still_used=_ports(owned))
        self._security_groups.prune(None)
        return Progress(addresses=())

    def _adapt(
        self, lb: LoadBalancer, found: ObservedLoadBalancer | None, children: ObservedChildren
    ) -> tuple[LoadBalancer, list[str]]:
        """Return what can be served, and a warning for each thing that cannot."""
        lb, skipped = as_built(lb, found, self._subnets) if found else (lb, [])
        refused = dict(self._cache.refusals)
        if why := self._cannot_check.get(lb.provider):
            refused[Feature.node_check] = Refusal(lb.node_check, why)
        lacking = {k: v for k, v in refused.items() if k not in children.features}
        lb, lost = refusals.without(lb, lacking)
        lb, unsupported = capabilities.adapt(lb, self._octavia.version)
        return lb, skipped + lost + unsupported

    def _admit(self, lb: LoadBalancer) -> None:
        if not lb.manage_security_group or self._cache.admitted == lb:
            return
        if lb.ranges_in_group:
            # Nothing else keeps clients out, so nothing goes on before this is done.
            try:
                self._security_groups.allow(lb)
            except ApiError:
                self._security_groups.narrow(lb)
                raise
            self._security_groups.prune(lb)
        else:
            with self._collecting_problems():
                self._security_groups.allow(lb)
        self._cache.admitted = None if self._problems else lb

    def _create(self, lb: LoadBalancer, placed: Placement, former: Collection[Address]) -> Progress:
        # Waiting for one that is being deleted lets the new one have its address.
        old = [each for each in placed.others if not self._writer.is_guest(each)]
        if in_the_way := [o for o in old if o.conflicts_with(lb) or o.status == "PENDING_DELETE"]:
            check_provider(self._octavia, lb.provider)
            return self._writer.delete_any(in_the_way)
        body = bodies.load_balancer(lb, self._owner.tags)
        try:
            is_alone = not (placed.others or lb.port_id)
            return self._post_at(lb, body, (*self._cache.vips, *former) if is_alone else ())
        except ApiError as error:
            if self._do_without(error, lb, {*features_in(body)}):
                return Progress(requeue_after=0)
            if lb.listener_ranges and (error.status == 501 or (old and error.status)):
                return self._close(lb, placed, str(error))
            raise

    def _post_at(self, lb: LoadBalancer, body: Json, former: Collection[Address]) -> Progress:
        """Create the load balancer at its former addresses, or at any if those are taken."""
        last = {vip: next((a for a in former if a in vip.subnet.cidr), None) for vip in lb.vips}
        vips = tuple(replace(vip, address=vip.address or last[vip]) for vip in lb.vips)
        try:
            progress = self._writer.create(body | bodies.vips(vips))
        except ApiError as error:
            if error.status != 409 or vips == lb.vips:
                raise
            return self._post_at(lb, body, ())
        # Of several refusals, only the last is sure to have been the cause.
        self._cache.refusals = dict([*self._cache.refusals.items()][-1:])
        return progress

    def _update(self, lb: LoadBalancer, placed: Placement, children: ObservedChildren) -> Progress:
        current, self._cache.waiting_since = placed.current, None
        assert current
        lb, clash = without_clashes(lb, current, children)
        self._problems += filter(None, [clash])
        quiet_in = self._cache.changed_at + _QUIET_SECONDS - time.monotonic()
        batching = Batching(self._octavia.version >= capabilities.ADDITIVE_BATCHES, quiet_in <= 0)
        writes = diff.diff(lb, current, children, self._owner.tags, batching)
        if self._writer.is_guest(current):
            writes = keeping_a_foothold(writes, children)
            if not current.enabled:
                self._problems.append(Problem("LoadBalancerDisabled", f"{current.id} is disabled."))
        else:
            writes[:0] = self._shared.as_host(lb, current, children)

        has_deletions = not (writes or batching.is_quiet) and _has_lingering_members(lb, children)
        progress = Progress(requeue_after=quiet_in if has_deletions else None)
        # Repeated writes go last, so that one which never takes effect blocks no other.
        for write in sorted(writes, key=lambda each: each.key in self._cache.written):
            try:
                progress = self._writer.send(write)
                break
            except ApiError as error:
                if error.status in (0, 401):
                    raise
                if self._do_without(error, lb, {*features_in(write.body)} - children.features):
                    return Progress(requeue_after=0)
                if write.stage is Stage.RESTRICT and error.status not in _TRANSIENT:
                    return self._close(lb, placed, str(error))
                self._problems.append(as_problem(error))

        restricting = any(write.stage is Stage.RESTRICT for write in writes)
        building = progress.requeue_after is not None and not _is_built(lb, children)
        if restricting or building or clash or not current.enabled or (writes and placed.others):
            return progress
        return self._publish(lb, placed, progress, is_done=not writes)

    def _publish(
        self, lb: LoadBalancer, placed: Placement, progress: Progress, is_done: bool
    ) -> Progress:
        """Add the addresses, and then give up what served before."""
        current = placed.current
        assert current
        progress, has_moved = replace(progress, id=None if placed.others else current.id), False
        with self._collecting_problems():
            progress = replace(
                progress, id=current.id, addresses=self._client_addresses(lb, placed)
            )
            if leaving := self._leave(placed.others):
                return replace(leaving, id=current.id, addresses=progress.addresses)
            if self._writer.is_guest(current):
                self._floating.release(lb.keep_floating, still_used=_ports(placed.others))
            has_moved = True
        if is_done and (has_moved or not placed.others):
            with self._collecting_problems():
                self._security_groups.prune(lb)
        return progress

    def _serve_meanwhile(self, wanted: LoadBalancer, placed: Placement) -> Progress | None:
        """While a move is stuck, the former place has the clients, so keep it up to date."""
        for former in (each for each in placed.others if each.status == "ACTIVE"):
            children = self._writer.children(self._writer.outline(former))
            with suppress(Problem):
                lb, _ = self._adapt(wanted, former, children)
                if lb.source_ranges == frozenset():
                    return self._close(lb, Placement([former]), _NO_RANGE)
                # A group that enforces the ranges is on the members of the new place only.
                stages = {Stage.RESTRICT, *[Stage.MEMBERS] * (not lb.ranges_in_group)}
                writes = diff.diff(lb, former, children, self._owner.tags, Batching(additive=False))
                for write in (each for each in writes if each.stage in stages):
                    try:
                        return self._writer.send(write)
                    except ApiError as error:
                        if write.stage is Stage.RESTRICT and error.status not in _TRANSIENT:
                            return self._close(lb, Placement([former]), str(error))
        return None

    def _do_without(self, error: ApiError, lb: LoadBalancer, new: set[Feature]) -> bool:
        """Note what the provider has refused. Return whether there is less to ask for now."""
        suspects = refusals.suspects(error, lb, new)
        for feature in suspects[:1]:
            self._cache.refusals[feature] = Refusal(getattr(lb, feature.name), str(error))
        if suspects[:1] == [Feature.node_check] and "monitor" in error.details.lower():
            self._cannot_check[lb.provider] = str(error)
        return bool(suspects)

    def _leave(self, others: Sequence[ObservedLoadBalancer]) -> Progress | None:
        """Take one step off these load balancers. Return None once that is done."""
        for each in sorted(others, key=lambda each: each.busy):
            if progress := self._shared.leave(each):
                return progress
        for uid in sorted(self._cache.departed):
            host = replace(self._owner, uid=uid)
            # It may have a new load balancer by now.
            if not self._writer.owned(host):
                FloatingIps(self._neutron, self._subnets, host).release(keep=None)
            self._cache.departed.discard(uid)
        return None

    def _client_addresses(self, lb: LoadBalancer, placed: Placement) -> tuple[Address, ...]:
        """Ensure the floating IP, and return the address that clients use for each IP family."""
        current = placed.current
        assert current
        is_guest, inputs = (
            self._writer.is_guest(current),
            (lb.floating, lb.keep_floating, lb.internal),
        )
        if (
            is_guest
            or not self._cache.addresses
            or self._cache.addresses[0] != (current.id, inputs)
        ):
            self._cache.addresses = None
            vips = current.by_family
            target, floating = vips.get(4, current.vips[0]), None
            if not is_guest:
                ports = _ports([e for e in placed.all if not self._writer.is_guest(e)])
                floating = self._floating.ensure(lb, target, ports, ADOPTED_TAG in current.tags)
            elif hosts := self._floating.attached_to(target):
                floating = ip_address(hosts["floating_ip_address"])
            served = (vips[vip.family] for vip in lb.vips)
            addresses = tuple((vip is target and floating) or vip.address for vip in served)
            self._cache.addresses = (current.id, inputs), addresses
        return self._cache.addresses[1]

    def _recover_from_error(self, broken: ObservedLoadBalancer, irreplaceable: bool) -> Progress:
        """Try a failover, which keeps the VIP. If it is refused or did not help, delete it.

        By default only an administrator may ask for a failover.
        """
        self._owner.warn("LoadBalancerError", f"Load balancer {broken.id} is in ERROR.")
        attempt = f"a failover of {broken.id}"
        if attempt not in self._cache.written and not self._writer.is_guest(broken):
            try:
                self._octavia.call("PUT", f"loadbalancers/{broken.id}/failover")
                self._owner.info("Updated", f"Failed load balancer {broken.id} over.")
                return self._writer.after_write(attempt)
            except ApiError as error:
                if error.status in _TRANSIENT:
                    raise
        if irreplaceable:
            raise in_error(broken)
        return self._writer.delete(broken)

    def _close(self, lb: LoadBalancer, placed: Placement, why: str) -> Progress:
        """Disable whatever would admit clients outside the source ranges."""
        serving = False
        for each in placed.all:
            if not each.enabled or each.status == "PENDING_DELETE":
                continue
            outline = self._writer.outline(each)
            shared = self._writer.is_guest(each) or outline.others
            enabled = [one for one in outline.listeners if one["admin_state_up"]]
            if not (too_open := [one for one in enabled if diff.is_too_open(one, lb)]):
                serving |= len(enabled) == len(outline.listeners) > 0
            elif each.status != "ACTIVE" and not shared:
                # One in ERROR takes no update, but may still pass traffic.
                return self._writer.delete(each)
            elif each.busy:
                return self._writer.wait(each)
            elif each.status == "ERROR":
                raise in_error(each)
            elif shared:
                write = diff.set_admin_state("listeners", too_open[0]["id"], on=False)
                return replace(self._writer.send(write), addresses=())
            else:
                self._writer.send(diff.set_admin_state("loadbalancers", each.id, on=False))
        problem = Problem("SourceRangesNotEnforced", f"Cannot apply the source ranges. {why}")
        return Progress(addresses=None if serving else (), problem=problem)

    @contextmanager
    def _collecting_problems(self) -> Iterator[None]:
        try:
            yield
        except (Problem, ApiError) as error:
            self._problems.append(as_problem(error))


def _has_lingering_members(lb: LoadBalancer, children: ObservedChildren) -> bool:
    return sum(map(len, children.members.values())) > sum(len(e.members) for e in lb.listeners)


def _is_built(lb: LoadBalancer, children: ObservedChildren) -> bool:
    """Whether each port leads somewhere, so that its address is worth publishing."""
    pools = {diff.port_of(each): each["default_pool_id"] for each in children.listeners}
    return all(
        children.members.get(pools.get((each.protocol, each.port), "")) or not each.members
        for each in lb.listeners
    )


def _without_members(lb: LoadBalancer, addresses: Collection[Address]) -> LoadBalancer:
    kept = (
        replace(each, members=frozenset(m for m in each.members if m.address not in addresses))
        for each in lb.listeners
    )
    return replace(lb, listeners=tuple(kept))


def _ports(lbs: Sequence[ObservedLoadBalancer]) -> set[str]:
    return {vip.port_id for each in lbs for vip in each.vips}
