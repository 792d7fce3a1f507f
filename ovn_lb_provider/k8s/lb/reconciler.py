"""Takes one step in bringing one owner's load balancer to the wanted state.

A reconcile makes one write to Octavia and asks to be requeued, so no worker waits for the cloud.
All state is in the cloud.
"""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from ovn_lb_provider.errors import ApiError
from ovn_lb_provider.k8s.lb import bodies, capabilities, diff, refusals
from ovn_lb_provider.k8s.lb.addresses import client_addresses, vip_port_ids
from ovn_lb_provider.k8s.lb.cache import ReconcileCache
from ovn_lb_provider.k8s.lb.closing import close, leaves_open, unenforceable
from ovn_lb_provider.k8s.lb.creation import check_provider, create_at, recover_from_error
from ovn_lb_provider.k8s.lb.diff import Stage
from ovn_lb_provider.k8s.lb.errors import Problem, as_problem
from ovn_lb_provider.k8s.lb.floating_ips import FloatingIps
from ovn_lb_provider.k8s.lb.members import Batching
from ovn_lb_provider.k8s.lb.model import Address, LoadBalancer
from ovn_lb_provider.k8s.lb.observed import ObservedChildren, ObservedLoadBalancer
from ovn_lb_provider.k8s.lb.ownership import Owner
from ovn_lb_provider.k8s.lb.placement import Placement, as_built, place
from ovn_lb_provider.k8s.lb.progress import Progress
from ovn_lb_provider.k8s.lb.refusals import Feature, Refusal, features_in
from ovn_lb_provider.k8s.lb.security_groups import SecurityGroups
from ovn_lb_provider.k8s.lb.sharing import (
    SharedLoadBalancers,
    keeping_a_foothold,
    without_clashes,
)
from ovn_lb_provider.k8s.lb.subnets import SubnetResolver
from ovn_lb_provider.k8s.lb.writer import Writer
from ovn_lb_provider.openstack.neutron import Neutron
from ovn_lb_provider.openstack.octavia import Octavia

_QUIET_SECONDS = 30
"""After so long without a change, Octavia may be kept busy with deleting members."""
_SLOW_SECONDS = 10
"""A move counts as stuck once its new load balancer has been PENDING for so long."""
_FORMER_POLL_SECONDS, _FORMER_WATCH_SECONDS = 3, 120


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
            return self._wait(wanted, placed, current)
        outline = self._writer.outline(current) if current else ObservedChildren()
        children = self._writer.children(outline)
        lb, skipped = self._adapt(wanted, current, children)
        self._cache.skipped = [*placed.skipped, *skipped]
        if current:
            self._cache.vips = tuple(vip.address for vip in current.vips)
        if why := unenforceable(lb, self._writer):
            return close(self._writer, lb, placed, why)
        if current and current.status == "ERROR":
            return recover_from_error(
                self._writer, current, placed.is_fixed or bool(children.others)
            )
        if lb.ranges_in_group and (exposed := self._security_groups.unprotected(lb)):
            why = "The member {} {}.".format(*min(exposed.items(), key=str))
            lb = _without_members(lb, exposed)
            if not any(each.members for each in lb.listeners):
                return close(self._writer, replace(lb, ranges_in_group=False), placed, why)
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
        # The owner is about to go. What a starting Neutron hides now would be left behind.
        self._neutron.has_started()
        self._floating.release(keep_floating, still_used=vip_port_ids(owned))
        self._security_groups.prune(None)
        return Progress(addresses=())

    def _wait(
        self, wanted: LoadBalancer, placed: Placement, busy: ObservedLoadBalancer
    ) -> Progress:
        waiting, since = self._writer.wait(busy), self._cache.waiting_since
        if not placed.others or time.monotonic() - (since or 0) <= _SLOW_SECONDS:
            return waiting
        if not wanted.ranges_in_group:
            self._admit(wanted)
        meanwhile = self._serve_meanwhile(wanted, placed)
        self._cache.waiting_since = since  # A write to another one must not hide that it is stuck.
        if meanwhile is None or meanwhile.addresses == ():
            return meanwhile or waiting
        return replace(waiting, problem=waiting.problem or meanwhile.problem)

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
            return create_at(
                self._writer, lb, body, (*self._cache.vips, *former) if is_alone else ()
            )
        except ApiError as error:
            if self._do_without(error, lb, {*features_in(body)}):
                return Progress(requeue_after=0)
            if lb.listener_ranges and (error.status == 501 or (old and error.status)):
                return close(self._writer, lb, placed, str(error))
            raise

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
                if leaves_open(write, error):
                    return close(self._writer, lb, placed, str(error))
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
                progress,
                id=current.id,
                addresses=client_addresses(self._writer, self._floating, lb, placed),
            )
            if leaving := self._leave(placed.others):
                return replace(leaving, id=current.id, addresses=progress.addresses)
            if self._writer.is_guest(current):
                self._floating.release(lb.keep_floating, still_used=vip_port_ids(placed.others))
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
                if why := unenforceable(lb, self._writer):
                    return close(self._writer, lb, Placement([former]), why)
                # A group that enforces the ranges is on the members of the new place only.
                stages = {Stage.RESTRICT, *[Stage.MEMBERS] * (not lb.ranges_in_group)}
                writes = diff.diff(lb, former, children, self._owner.tags, Batching(additive=False))
                for write in (each for each in writes if each.stage in stages):
                    try:
                        return self._writer.send(write)
                    except ApiError as error:
                        if leaves_open(write, error):
                            return close(self._writer, lb, Placement([former]), str(error))
        # It may need a further write, which is not to wait for the back-off.
        is_updating = any(each.status == "PENDING_UPDATE" for each in placed.others)
        is_recent = time.monotonic() - self._cache.changed_at < _FORMER_WATCH_SECONDS
        return Progress(requeue_after=_FORMER_POLL_SECONDS) if is_updating and is_recent else None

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
