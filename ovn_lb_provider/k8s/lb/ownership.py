"""The marks by which cloud objects are found again. Nothing else records them."""

from collections.abc import Callable
from dataclasses import dataclass

from ovn_lb_provider.k8s.runtime.kube import Json

RecordEvent = Callable[[str, str, str], object]
"""Takes an Event's type, reason and message."""

_OWNER = "ovn-lb-owner="


@dataclass(frozen=True)
class Scope:
    """All that one part of one cluster's controller owns."""

    cluster_uid: str
    part: str

    @property
    def tags(self) -> list[str]:
        return [f"ovn-lb-cluster={self.cluster_uid}", f"ovn-lb-part={self.part}"]

    def owner_of(self, obj: Json) -> str | None:
        for marks in obj.get("tags") or (), (obj.get("description") or "").split():
            if set(self.tags) <= set(marks):
                owners = (mark.removeprefix(_OWNER) for mark in marks if mark.startswith(_OWNER))
                return next(owners, None)
        return None


@dataclass(frozen=True)
class Owner:
    scope: Scope
    uid: str
    report: RecordEvent

    @property
    def tags(self) -> list[str]:
        return [*self.scope.tags, _OWNER + self.uid]

    @property
    def description(self) -> str:
        """Neutron tags an object only in a second call. This marks it from the first."""
        return " ".join(self.tags)

    def info(self, reason: str, message: str) -> None:
        self.report("Normal", reason, message)

    def warn(self, reason: str, message: str) -> None:
        self.report("Warning", reason, message)
