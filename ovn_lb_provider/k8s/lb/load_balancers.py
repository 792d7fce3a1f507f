"""The load balancers of one part of the controller. This is the way in to the package."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from openstack.connection import Connection

from ovn_lb_provider.k8s.lb import capabilities
from ovn_lb_provider.k8s.lb.errors import Problem
from ovn_lb_provider.k8s.lb.model import Address, LoadBalancer
from ovn_lb_provider.k8s.lb.octavia import Octavia
from ovn_lb_provider.k8s.lb.ownership import Owner, RecordEvent, Scope
from ovn_lb_provider.k8s.lb.reconciler import Progress, ReconcileCache, Reconciler
from ovn_lb_provider.k8s.lb.subnets import Neutron


@dataclass
class _OwnerState:
    audit: int
    wanted: LoadBalancer | None = None
    skipped: Sequence[str] = ()
    settled: Progress | None = None
    """The result of the last pass, if it found all as wanted."""
    reached: bool = False
    """The present wish was met once, so any further write undoes somebody else's."""
    cache: ReconcileCache = field(default_factory=ReconcileCache)


class _Surveyed(NamedTuple):
    octavia: Octavia
    neutron: Neutron
    outdated: set[str]


class LoadBalancerManager:
    """Each owner has one, and is named by a UID of 47 characters at most.

    Calls for one owner must not overlap. A `Problem` is returned in the `Progress`, not raised.
    """

    def __init__(self, connection: Connection, cluster_uid: str, part: str) -> None:
        self.octavia, self.neutron = Octavia(connection), Neutron(connection)
        self._scope = Scope(cluster_uid, part)
        self._states: dict[str, _OwnerState] = {}
        """Of each owner that may have something in the cloud."""
        self._audit = 0
        self._survey: _Surveyed | None = None
        self._touched: set[str] = set()
        """The owners that have had a pass since the last survey began."""

    def ensure(
        self, uid: str, wanted: LoadBalancer, report: RecordEvent, former: Collection[Address] = ()
    ) -> Progress:
        """Take one step. If nothing has changed since all was well, the cloud is not asked.

        If the load balancer has to be made anew, it gets its `former` addresses where it can.
        """
        owner = Owner(self._scope, uid, report)
        wanted, skipped = capabilities.adapt(wanted, self.octavia.version)
        known = self._states.setdefault(uid, _OwnerState(self._audit))
        for message in skipped:
            if message not in known.skipped:
                owner.warn("Unsupported", message)
        known.skipped = skipped
        if wanted != known.wanted:
            known.wanted, known.settled, known.reached = wanted, None, False
            known.cache = replace(known.cache, written=set(), members={}, members_admitted=False)
        if known.audit != self._audit:
            known.audit = self._audit
            known.cache = replace(known.cache, members={}, members_admitted=False, addresses=None)
        elif known.settled:
            return known.settled

        if known.reached:
            owner = Owner(self._scope, uid, _as_drift(report))
        known.settled = None
        progress = self._confirm(uid, wanted, known) or self._step(
            owner, known, lambda live: live.ensure(wanted, former)
        )
        if progress.requeue_after is None:
            known.cache.members = {}
            if not progress.problem:
                known.settled, known.reached = progress, True
                known.cache = ReconcileCache(addresses=known.cache.addresses, vips=known.cache.vips)
        return progress

    def release(self, uid: str, report: RecordEvent, keep_floating: bool | None = None) -> Progress:
        """Take one step towards having nothing. `keep_floating` overrides the last wish."""
        known = self._states.get(uid)
        if known is None or known.wanted:
            known = self._states[uid] = _OwnerState(self._audit)
        owner = Owner(self._scope, uid, report)
        progress = self._step(owner, known, lambda live: live.release(keep_floating))
        if progress.finished:
            del self._states[uid]
        return progress

    def may_own(self, uid: str) -> bool:
        """Whether a pass or an audit gives reason to think so. The cloud is not asked."""
        return uid in self._states

    def audit(self, vet: Callable[[set[str]], set[str]] = set) -> set[str]:
        """Have each owner's next pass compare with the cloud.

        Returns, and remembers for `may_own`, those who own something and whom `vet` lets through.
        """
        self._survey, self._touched = None, set()
        survey = _Surveyed(self.octavia.surveyed(), self.neutron.surveyed(), self._touched)
        self._survey = survey
        self._audit += 1
        owners = vet(survey.octavia.owners(self._scope) | survey.neutron.owners(self._scope))
        for uid in owners:
            self._states.setdefault(uid, _OwnerState(self._audit))
        return owners

    def _confirm(self, uid: str, wanted: LoadBalancer, known: _OwnerState) -> Progress | None:
        """A pass on the last survey. It counts only if it finds nothing to do, and only once."""
        survey, cache = self._survey, ReconcileCache()
        if survey and uid not in survey.outdated:
            survey.outdated.add(uid)
            owner = Owner(self._scope, uid, lambda *event: None)
            with suppress(Problem):
                progress = Reconciler(survey.octavia, survey.neutron, owner, cache).ensure(
                    wanted, ()
                )
                if progress.finished:
                    known.cache = cache
                    return progress
        return None

    def _step(
        self, owner: Owner, known: _OwnerState, step: Callable[[Reconciler], Progress]
    ) -> Progress:
        try:
            return step(Reconciler(self.octavia, self.neutron, owner, known.cache))
        except Problem as problem:
            return Progress(problem=problem)
        finally:
            self._touched.add(owner.uid)


def _as_drift(report: RecordEvent) -> RecordEvent:
    def drifted(kind: str, reason: str, message: str) -> None:
        if kind == "Normal":
            kind, reason, message = "Warning", "Drifted", f"The cloud was changed. {message}"
        report(kind, reason, message)

    return drifted
