"""Tags cloud objects with their owner, and finds them again. Nothing else records ownership."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from ovn_lb_provider.openstack import Json
from ovn_lb_provider.openstack.neutron import Neutron
from ovn_lb_provider.openstack.octavia import Octavia

RecordEvent = Callable[[str, str, str], object]
"""Records an Event, given its type, reason and message."""

_OWNER = "ovn-lb-owner="
_EXTENSIONS = {"floatingips": "router", "security-groups": "security-group"}
"""The Neutron collections that can hold an owner's objects, and the extension that each needs."""


@dataclass(frozen=True)
class Scope:
    """Identifies everything that one part of one cluster's controller owns."""

    cluster_uid: str
    part: str

    @property
    def tags(self) -> list[str]:
        return [f"ovn-lb-cluster={self.cluster_uid}", f"ovn-lb-part={self.part}"]

    def owner_of(self, obj: Json) -> str | None:
        described = (obj.get("description") or "").split()
        return self.owner_in(obj.get("tags") or ()) or self.owner_in(described)

    def owner_in(self, marks: Collection[str]) -> str | None:
        owners = (mark.removeprefix(_OWNER) for mark in marks if mark.startswith(_OWNER))
        return next(owners, None) if set(self.tags) <= set(marks) else None


def has_owner(tags: Collection[str]) -> bool:
    """Whether any cluster's controller has tagged the object as its own."""
    return any(each.startswith(_OWNER) for each in tags)


@dataclass(frozen=True)
class Owner:
    """What a load balancer is for: a Service, or a multi-cluster Service."""

    scope: Scope
    uid: str
    report: RecordEvent

    @property
    def tags(self) -> list[str]:
        return [*self.scope.tags, _OWNER + self.uid]

    def owns(self, child: Json, as_guest: bool) -> bool:
        """Whether a listener or a pool is this owner's. A host has all that are no guest's."""
        return (self.scope.owner_of(child) or (None if as_guest else self.uid)) == self.uid

    @property
    def description(self) -> str:
        """The tags as a description. Neutron takes that on create, but tags only afterwards."""
        return " ".join(self.tags)

    def info(self, reason: str, message: str) -> None:
        self.report("Normal", reason, message)

    def warn(self, reason: str, message: str) -> None:
        self.report("Warning", reason, message)


def find_owners(octavia: Octavia, neutron: Neutron, scope: Scope) -> set[str]:
    """Return the UID of every owner that has something in the cloud."""
    found = []
    for collection in "loadbalancers", "listeners", "pools":
        found += list_in_project(octavia, collection, tags=",".join(scope.tags))
    for collection in neutron_collections(neutron):
        found += list_in_project(neutron, collection)
    return {uid for each in found if (uid := scope.owner_of(each))}


def owned_in_octavia(octavia: Octavia, owner: Owner, kind: str = "loadbalancers") -> list[Json]:
    """Return the owner's objects, oldest first."""
    return sorted(list_in_project(octavia, kind, tags=",".join(owner.tags)), key=_age)


def owned_in_neutron(neutron: Neutron, collection: str, owner: Owner) -> list[Json]:
    """Return the owner's objects, oldest first, including any that a crash left untagged."""
    found = {
        each["id"]: each
        for mark in ({"description": owner.description}, {"tags": ",".join(owner.tags)})
        if collection in neutron_collections(neutron)
        for each in list_in_project(neutron, collection, **mark)
        if owner.scope.owner_of(each) == owner.uid
    }
    return sorted(found.values(), key=_age)


def neutron_collections(neutron: Neutron) -> list[str]:
    """Return those of `floatingips` and `security-groups` that this cloud has."""
    return [name for name, extension in _EXTENSIONS.items() if extension in neutron.extensions]


def list_in_project(client: Octavia | Neutron, collection: str, **query: Any) -> list[Json]:
    """List only our project's objects. An administrator would also see the others'."""
    return client.list(collection, project_id=client.project_id or None, **query)


def _age(obj: Json) -> tuple[str, str]:
    return obj["created_at"], obj["id"]
