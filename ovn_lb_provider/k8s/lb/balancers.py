"""The load balancers of one part of the controller. This is the way in to the package."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from openstack.connection import Connection

from ovn_lb_provider.k8s.lb import abilities, firewall, floating
from ovn_lb_provider.k8s.lb.converge import Memory, Pass, Progress
from ovn_lb_provider.k8s.lb.errors import Problem
from ovn_lb_provider.k8s.lb.model import Address, LoadBalancer
from ovn_lb_provider.k8s.lb.neutron import Neutron
from ovn_lb_provider.k8s.lb.octavia import Octavia
from ovn_lb_provider.k8s.lb.ownership import Owner, Report, Scope


@dataclass
class _Known:
    audit: int
    wanted: LoadBalancer | None = None
    skipped: Sequence[str] = ()
    settled: Progress | None = None
    """The result of the last pass, if it found all as wanted."""
    reached: bool = False
    """The present wish was met once, so any further write undoes somebody else's."""
    memory: Memory = field(default_factory=Memory)


class Balancers:
    """Each owner has one, and is named by a UID of 47 characters at most.

    Calls for one owner must not overlap. A `Problem` is returned in the `Progress`, not raised.
    """

    def __init__(self, connection: Connection, cluster_uid: str, part: str) -> None:
        self.octavia, self.neutron = Octavia(connection), Neutron(connection)
        self._scope = Scope(cluster_uid, part)
        self._known: dict[str, _Known] = {}
        self._audit = 0

    def ensure(
        self, uid: str, wanted: LoadBalancer, report: Report, former: Collection[Address] = ()
    ) -> Progress:
        """Take one step. If nothing has changed since all was well, the cloud is not asked.

        If the load balancer has to be made anew, it gets its `former` addresses where it can.
        """
        owner = Owner(self._scope, uid, report)
        wanted, skipped = abilities.adapt(wanted, self.octavia.version)
        known = self._known.setdefault(uid, _Known(self._audit))
        for message in skipped:
            if message not in known.skipped:
                owner.warn("Unsupported", message)
        known.skipped = skipped
        if wanted != known.wanted:
            known.wanted, known.settled, known.reached = wanted, None, False
            known.memory = replace(known.memory, written=set(), members={}, opened=False)
        if known.audit != self._audit:
            known.audit = self._audit
            known.memory = replace(known.memory, members={}, opened=False, front=None)
        elif known.settled:
            return known.settled

        if known.reached:
            owner = Owner(self._scope, uid, _as_drift(report))
        known.settled = None
        try:
            progress = self._pass(owner, known).ensure(wanted, former)
        except Problem as problem:
            progress = Progress(problem=problem)
        if progress.again is None:
            known.memory.members = {}
            if not progress.problem:
                known.settled, known.reached = progress, True
                known.memory = Memory(front=known.memory.front, vips=known.memory.vips)
        return progress

    def release(self, uid: str, report: Report, keep_floating: bool | None = None) -> Progress:
        """Take one step towards having nothing. `keep_floating` overrides the last wish."""
        known = self._known.get(uid)
        if known is None or known.wanted:
            known = self._known[uid] = _Known(self._audit)
        try:
            progress = self._pass(Owner(self._scope, uid, report), known).release(keep_floating)
        except Problem as problem:
            return Progress(problem=problem)
        if progress.again is None and not progress.problem:
            del self._known[uid]
        return progress

    def audit(self) -> set[str]:
        """Make each owner's next pass read the cloud. Returns all who own something there."""
        self._audit += 1
        self.neutron.forget()
        return self.octavia.owners(self._scope).union(
            *(self.neutron.owners(kind.COLLECTION, self._scope) for kind in (floating, firewall))
        )

    def _pass(self, owner: Owner, known: _Known) -> Pass:
        return Pass(self.octavia, self.neutron, owner, known.memory)


def _as_drift(report: Report) -> Report:
    def drifted(kind: str, reason: str, message: str) -> None:
        if kind == "Normal":
            kind, reason, message = "Warning", "Drifted", f"The cloud was changed. {message}"
        report(kind, reason, message)

    return drifted
