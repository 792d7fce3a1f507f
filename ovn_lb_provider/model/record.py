"""What is stored for a load balancer: its model, and what Octavia has yet to be told."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from typing_extensions import Self

from ovn_lb_provider.model.lifecycle import DELETE_IS_COMMITTED, TRANSITIONS, Event, State
from ovn_lb_provider.model.objects import (
    Kind,
    L7Policy,
    L7Rule,
    LoadBalancer,
    Member,
    Monitor,
    Pool,
    Ref,
)


class Status(NamedTuple):
    """An object's statuses, in Octavia's words. In a message, None leaves one as it is."""

    provisioning: str | None = None
    operating: str | None = None

    @property
    def pending(self) -> bool:
        return (self.provisioning or "").startswith("PENDING_")


@dataclass(frozen=True)
class Origin:
    """The API call behind a request. It tells one request from the next, and is logged."""

    action: str
    """Such as "create member 7f3a (10.0.0.5:80) in pool 51d0 of load balancer 9c1e"."""
    accepted_at: float
    """The Unix time on the API's host."""
    request_id: str | None = None
    """What the caller got in the header `x-openstack-request-id`."""

    def __str__(self) -> str:
        name = f"Request {self.request_id}" if self.request_id else "A request"
        return f"{name} to {self.action}"


@dataclass(frozen=True)
class Request:
    """An accepted API call whose status Octavia has not taken yet."""

    locked: frozenset[Ref] = frozenset()
    """Objects that wait for ACTIVE."""
    deleted: frozenset[Ref] = frozenset()
    """Objects that wait for DELETED."""
    needs_resync: bool = False
    """The model may differ from Octavia's, and must be compared before it is served."""
    creates: bool = False
    """It creates the load balancer itself."""
    origin: Origin | None = None
    """None in a record that release 1.0 wrote, or that was rebuilt from Octavia."""


@dataclass(frozen=True)
class Record:
    lb: LoadBalancer
    state: State = State.REPORTED
    request: Request | None = None
    reported: Mapping[str, str] = field(default_factory=dict)
    """The operating statuses that Octavia is known to hold, by object id."""

    @classmethod
    def reservation(cls, lb_id: str) -> Self:
        """Return the record that precedes any port, so that a create that dies is cleaned up."""
        return cls(LoadBalancer(lb_id), State.RESERVED, Request())

    @property
    def deleting(self) -> bool:
        return self.state is State.DELETE_ACCEPTED or self.state in DELETE_IS_COMMITTED

    @property
    def origin(self) -> Origin | None:
        return self.request.origin if self.request else None

    def after(self, event: Event) -> Self:
        """Return the record in its next state. REPORT and ABANDON end the request."""
        request = None if event in (Event.REPORT, Event.ABANDON) else self.request
        return replace(self, state=TRANSITIONS[self.state][event], request=request)

    def accept(self, lb: LoadBalancer, subjects: Iterable[Ref], needs_resync: bool = False) -> Self:
        """Return the record after an API call about `subjects` has changed the model to `lb`."""
        request = self._request_for(lb, subjects, needs_resync)
        return replace(self.after(Event.CHANGE), lb=lb, request=request)

    def accept_deletion(self) -> Self:
        return replace(self.after(Event.DELETE), request=self._request_for(self.lb, [], False))

    def with_origin(self, origin: Origin | None) -> Self:
        return replace(self, request=self.request and replace(self.request, origin=origin))

    def carries_out(self, accepted: "Record") -> bool:
        """Whether this record, rebuilt from Octavia, still has the request that `accepted` had."""
        if not (self.request and accepted.request) or self.deleting != accepted.deleting:
            return False
        return self.deleting or accepted.request.needs_resync or self.lb == accepted.lb

    def _request_for(
        self, lb: LoadBalancer, subjects: Iterable[Ref], needs_resync: bool
    ) -> Request:
        before, after, creates = self.lb.refs, lb.refs, self.state is State.RESERVED
        locked = {lb.ref, *_locked_with(self.lb, subjects), *_locked_with(lb, subjects)}
        # An unfinished request below this one may have been rolled back unannounced.
        earlier = None if creates else self.request
        return Request(
            locked=frozenset(locked | (earlier.locked if earlier else set())) & after,
            deleted=(before | locked | (earlier.deleted if earlier else set())) - after,
            needs_resync=needs_resync or earlier is not None,
            creates=creates,
        )


def _locked_with(lb: LoadBalancer, subjects: Iterable[Ref]) -> Iterator[Ref]:
    """Yield what Octavia locks: each subject, its pool or L7 policy, and their listeners."""
    pool_ids = set()
    for subject in subjects:
        yield subject
        match lb.children.get(subject.id):
            case Pool(id=pool_id) | Member(pool_id=pool_id) | Monitor(pool_id=pool_id):
                pool_ids.add(pool_id)
            case L7Policy(id=policy_id) | L7Rule(policy_id=policy_id):
                yield Ref(Kind.L7POLICY, policy_id)
                yield Ref(Kind.LISTENER, lb.l7policies[policy_id].listener_id)
    for pool_id in pool_ids:
        yield Ref(Kind.POOL, pool_id)
        yield from (listener.ref for listener in lb.listeners_of(pool_id))
