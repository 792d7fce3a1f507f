"""What is stored for a load balancer: its model, and what Octavia has yet to be told."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from typing_extensions import Self

from ovn_lb_provider.model.objects import Kind, LoadBalancer, Member, Monitor, Pool, Ref


class Status(NamedTuple):
    """An object's statuses, in Octavia's words. In a message, None leaves one as it is."""

    provisioning: str | None = None
    operating: str | None = None

    @property
    def pending(self) -> bool:
        return (self.provisioning or "").startswith("PENDING_")


@dataclass(frozen=True)
class Origin:
    """The API call behind a request. Only the log and the metrics use it."""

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
    """The first release stored none, and nor does a record that is made from Octavia's state."""


@dataclass(frozen=True)
class Record:
    lb: LoadBalancer
    request: Request | None = None
    deleting: bool = False
    reported: Mapping[str, str] = field(default_factory=dict)
    """The operating statuses that Octavia is known to hold, by object id."""

    @classmethod
    def reservation(cls, lb_id: str) -> Self:
        """Written before any port is made, so that a create that dies midway is cleaned up."""
        return cls(LoadBalancer(lb_id), Request())

    @property
    def reserved(self) -> bool:
        return not self.lb.vips

    @property
    def origin(self) -> Origin | None:
        return self.request.origin if self.request else None

    def accept(self, lb: LoadBalancer, subjects: Iterable[Ref], needs_resync: bool = False) -> Self:
        """The record after an API call about `subjects` has changed the model to `lb`."""
        before, after = self.lb.refs, lb.refs
        locked = {lb.ref, *_locked_with(self.lb, subjects), *_locked_with(lb, subjects)}
        # An unfinished request below this one may have been rolled back unannounced.
        earlier = self.request if self.request and not self.reserved else None
        request = Request(
            locked=frozenset(locked | (earlier.locked if earlier else set())) & after,
            deleted=(before | locked | (earlier.deleted if earlier else set())) - after,
            needs_resync=needs_resync or earlier is not None,
            creates=self.reserved,
        )
        return replace(self, lb=lb, request=request, deleting=False)

    def with_origin(self, origin: Origin | None) -> Self:
        return replace(self, request=self.request and replace(self.request, origin=origin))

    def carries_out(self, accepted: "Record") -> bool:
        """Whether this record, which agrees with Octavia, still has the request in `accepted`."""
        if not (self.request and accepted.request) or self.deleting != accepted.deleting:
            return False
        return self.deleting or accepted.request.needs_resync or self.lb == accepted.lb

    def accept_deletion(self) -> Self:
        accepted = replace(self.accept(self.lb, []), deleting=True)
        return accepted.confirm_deletion() if self.deletion_confirmed else accepted

    def confirm_deletion(self) -> Self:
        """Note that Octavia has committed the deletion, so that no later rollback undoes it."""
        if self.request is None:
            return self
        deleted = self.request.deleted | {self.lb.ref}
        return replace(self, request=replace(self.request, deleted=deleted))

    @property
    def deletion_confirmed(self) -> bool:
        return self.deleting and (self.request is None or self.lb.ref in self.request.deleted)


def _locked_with(lb: LoadBalancer, subjects: Iterable[Ref]) -> Iterator[Ref]:
    """Octavia locks an object, its pool, and every listener of that pool."""
    pool_ids = set()
    for subject in subjects:
        yield subject
        match lb.children.get(subject.id):
            case Pool(id=pool_id) | Member(pool_id=pool_id) | Monitor(pool_id=pool_id):
                pool_ids.add(pool_id)
    for pool_id in pool_ids:
        yield Ref(Kind.POOL, pool_id)
        yield from (listener.ref for listener in lb.listeners_of(pool_id))
