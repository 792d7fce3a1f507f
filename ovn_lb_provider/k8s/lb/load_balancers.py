"""The entry to this package: ensures, releases and audits the load balancers of one part."""

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from ovn_lb_provider.errors import ApiError, Rejected
from ovn_lb_provider.k8s.lb import capabilities
from ovn_lb_provider.k8s.lb.cache import ReconcileCache
from ovn_lb_provider.k8s.lb.errors import Locked, Problem, as_problem
from ovn_lb_provider.k8s.lb.model import Address, LoadBalancer
from ovn_lb_provider.k8s.lb.ownership import Owner, RecordEvent, Scope, find_owners
from ovn_lb_provider.k8s.lb.progress import Progress
from ovn_lb_provider.k8s.lb.reconciler import Reconciler
from ovn_lb_provider.k8s.lb.snapshot import CloudSnapshot
from ovn_lb_provider.k8s.lb.subnets import SubnetResolver
from ovn_lb_provider.k8s.lb.writer import after_lock
from ovn_lb_provider.openstack.neutron import Neutron
from ovn_lb_provider.openstack.octavia import Octavia


@dataclass
class _OwnerState:
    audit: int
    wanted: LoadBalancer | None = None
    skipped: Sequence[str] = ()
    settled: Progress | None = None
    """The result of the last reconcile, if that found everything as wanted."""
    reached: bool = False
    """Whether the cloud has matched `wanted` before. If so, any further write repairs drift."""
    cache: ReconcileCache = field(default_factory=ReconcileCache)


class LoadBalancerManager:
    """Keeps one load balancer for each owner, which is named by a UID of up to 47 characters.

    Calls for one owner must not overlap. `ensure` and `release` return failures in the `Progress`.
    """

    def __init__(self, octavia: Octavia, neutron: Neutron, cluster_uid: str, part: str) -> None:
        if octavia.version < capabilities.TAGS:
            raise Rejected("Octavia's API is {}.{}, and tags need 2.5".format(*octavia.version))
        self._octavia, self._neutron, self.subnets = octavia, neutron, SubnetResolver(neutron)
        self._scope = Scope(cluster_uid, part)
        self._states: dict[str, _OwnerState] = {}
        """Has each owner that may have something in the cloud."""
        self._audit = 0
        self._snapshot: tuple[CloudSnapshot, set[str]] | None = None
        self._outdated: set[str] = set()
        self._cannot_check: dict[str, str] = {}
        self._reconciled: set[str] = set()
        """The owners reconciled since the last snapshot began. For them it is out of date."""

    def ensure(
        self, uid: str, wanted: LoadBalancer, report: RecordEvent, former: Collection[Address] = ()
    ) -> Progress:
        """Take one step towards `wanted`. With no change or audit since success, send nothing.

        A load balancer that has to be created again gets its `former` addresses where it can.
        """
        owner = Owner(self._scope, uid, report)
        state = self._states.setdefault(uid, _OwnerState(self._audit))
        if state.wanted and wanted != state.wanted:
            state.cache.changed_at = time.monotonic()
        if wanted != state.wanted or uid in self._outdated:
            state.wanted, state.settled, state.reached = wanted, None, False
            state.cache = state.cache.for_a_change()
        if uid in self._outdated:
            self._outdated.discard(uid)
            self._reconciled.add(uid)
            state.cache = replace(state.cache, joined=None, addresses=None)
        if state.audit != self._audit:
            state.audit = self._audit
            state.cache = state.cache.for_an_audit()
        elif state.settled:
            return state.settled

        if state.reached:
            owner = Owner(self._scope, uid, _as_drift(report))
        state.settled = None
        progress = self._check_snapshot(uid, wanted, state) or self._step(
            owner, state.cache, lambda live: live.ensure(wanted, former)
        )
        for message in state.cache.skipped:
            if message not in state.skipped:
                owner.warn("Unsupported", message)
        state.skipped = state.cache.skipped
        if progress.requeue_after is None:
            state.cache.members = {}
            if not progress.problem:
                state.settled, state.reached = progress, True
                state.cache = state.cache.for_a_change()
                state.cache.waiting_since = None
        return progress

    def outdate(self, uid: str) -> None:
        """Have the owner's next reconcile ask the cloud, though it wants the same as before."""
        self._outdated.add(uid)

    def release(self, uid: str, report: RecordEvent, keep_floating: bool | None = None) -> Progress:
        """Take one step in deleting the owner's objects. `keep_floating` overrides the IP's tag."""
        state = self._states.get(uid)
        if state is None or state.wanted:
            state = self._states[uid] = _OwnerState(self._audit)
            self._outdated.discard(uid)
        owner = Owner(self._scope, uid, report)
        progress = self._step(owner, state.cache, lambda live: live.release(keep_floating))
        if progress.finished:
            del self._states[uid]
        return progress

    def may_own(self, uid: str) -> bool:
        """Whether a reconcile or an audit suggests that it has cloud objects. Sends no request."""
        return uid in self._states

    def audit(self, select: Callable[[set[str]], set[str]] = set) -> set[str]:
        """Take a snapshot, and make each owner's next reconcile compare with the cloud.

        Return the owners that have cloud objects and pass `select`. `may_own` then knows them.
        """
        self._snapshot, self._reconciled = None, set()
        snapshot = CloudSnapshot(self._octavia, self._neutron)
        self._snapshot = snapshot, self._reconciled
        # Cleared only after the snapshot has succeeded, so that the cache survives an outage.
        self.subnets.clear()
        self._cannot_check.clear()
        self._audit += 1
        owners = select(find_owners(snapshot.octavia, snapshot.neutron, self._scope))
        for uid in owners:
            self._states.setdefault(uid, _OwnerState(self._audit))
        return owners

    def _check_snapshot(self, uid: str, lb: LoadBalancer, state: _OwnerState) -> Progress | None:
        """Reconcile against the snapshot, once. Return None unless there is nothing to do."""
        snapshot, reconciled = self._snapshot or (None, set())
        if snapshot and uid not in reconciled:
            reconciled.add(uid)
            owner, cache = Owner(self._scope, uid, lambda *event: None), ReconcileCache()
            dry_run = self._reconciler(snapshot.octavia, snapshot.neutron, owner, cache)
            with suppress(Problem, ApiError):
                if (progress := dry_run.ensure(lb, ())).finished:
                    state.cache = cache
                    return progress
        return None

    def _step(
        self, owner: Owner, cache: ReconcileCache, step: Callable[[Reconciler], Progress]
    ) -> Progress:
        try:
            progress = step(self._reconciler(self._octavia, self._neutron, owner, cache))
        except Locked as error:
            return after_lock(error, cache)
        except (Problem, ApiError) as error:
            progress = Progress(problem=as_problem(error))
        finally:
            self._reconciled.add(owner.uid)
        if progress.requeue_after is None:
            cache.locked_since = None
        return progress

    def _reconciler(
        self, octavia: Octavia, neutron: Neutron, owner: Owner, cache: ReconcileCache
    ) -> Reconciler:
        return Reconciler(octavia, neutron, self.subnets, owner, cache, self._cannot_check)


def _as_drift(report: RecordEvent) -> RecordEvent:
    """Turn the Normal Events of writes into `Drifted` Warnings."""

    def drifted(kind: str, reason: str, message: str) -> None:
        if kind == "Normal":
            kind, reason, message = "Warning", "Drifted", f"The cloud was changed. {message}"
        report(kind, reason, message)

    return drifted
