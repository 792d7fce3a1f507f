"""Writes that are made only if they change something, and only to the version that was compared."""

from collections.abc import Iterable, Mapping

from ovn_lb_provider.k8s.multicluster.api import MEMBER_LEASE, Verdict
from ovn_lb_provider.k8s.runtime.errors import NotFound
from ovn_lb_provider.k8s.runtime.kube import LEASE, Json, Kind, Kube, key_of, timestamp

_LONGEST_MESSAGE = 4000


def holds(found: Json | None, wanted: Json) -> bool:
    """Others may add labels. Empty and absent are the same, as they are to the API server."""
    if found is None:
        return False
    labels = wanted["metadata"].get("labels", {}).items()
    return labels <= found["metadata"].get("labels", {}).items() and all(
        (found.get(field) or None) == (value or None)
        for field, value in wanted.items()
        if field != "metadata"
    )


def put(kube: Kube, kind: Kind, wanted: Json, found: Json | None) -> Json:
    """Returns the object as it now is. Raises `Conflict` if `found` was out of date."""
    if found is None:
        return kube.create(kind, wanted)
    if holds(found, wanted):
        return found
    old, new = found["metadata"], wanted["metadata"]
    merged = {each: old.get(each, {}) | new.get(each, {}) for each in ("labels", "annotations")}
    return kube.replace(kind, found | wanted | {"metadata": old | new | merged})


def remove(kube: Kube, kind: Kind, found: Json | None) -> None:
    if found and "deletionTimestamp" not in found["metadata"]:
        kube.delete(kind, key_of(found), found["metadata"]["uid"])


def set_status(
    kube: Kube, kind: Kind, obj: Json, said: Mapping[str, tuple[bool, Verdict]], **fields: object
) -> None:
    """Conditions of other types stay as they are."""
    old = obj.get("status", {})
    conditions = _conditions(old.get("conditions", ()), said, obj["metadata"]["generation"])
    new = old | fields | {"conditions": conditions}
    if not holds({"metadata": {}, **old}, {"metadata": {}, **new}):
        kube.replace(kind, obj | {"status": new}, "status")


def patch_lease(kube: Kube, namespace: str, patch: Json) -> None:
    """The member and the hub each write their own fields, and either may be the first."""
    key = f"{namespace}/{MEMBER_LEASE}"
    try:
        kube.patch(LEASE, key, patch)
    except NotFound:
        # Unlike a POST, an apply names what it creates, so RBAC can hold it to this one Lease.
        blank = {"apiVersion": LEASE.api_version, "kind": LEASE.name}
        kube.patch(LEASE, key, blank | {"metadata": {"name": MEMBER_LEASE}}, how="apply")
        kube.patch(LEASE, key, patch)


def _conditions(
    old: Iterable[Json], said: Mapping[str, tuple[bool, Verdict]], generation: int
) -> list[Json]:
    conditions = {each["type"]: each for each in old}
    for name, (status, verdict) in said.items():
        before = conditions.get(name, {})
        unchanged = before.get("status") == str(status)
        conditions[name] = {
            "type": name,
            "status": str(status),
            "reason": verdict.reason,
            "message": verdict.message[:_LONGEST_MESSAGE],
            "lastTransitionTime": before["lastTransitionTime"] if unchanged else timestamp(),
            "observedGeneration": generation,
        }
    return [*conditions.values()]
