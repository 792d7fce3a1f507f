"""Writes to Kubernetes that are skipped if they change nothing, and fail if the cache is stale."""

from collections.abc import Mapping

from ovn_lb_provider.k8s.multicluster.api import MEMBER_LEASE, Reason
from ovn_lb_provider.k8s.runtime.errors import NotFound
from ovn_lb_provider.k8s.runtime.kube import LEASE, Json, Kind, Kube, condition, key_of


def is_up_to_date(found: Json | None, wanted: Json) -> bool:
    """Whether `found` matches `wanted`. Extra labels are allowed, and empty equals absent."""
    if found is None:
        return False
    labels = wanted["metadata"].get("labels", {}).items()
    return labels <= found["metadata"].get("labels", {}).items() and all(
        (found.get(field) or None) == (value or None)
        for field, value in wanted.items()
        if field != "metadata"
    )


def put(kube: Kube, kind: Kind, wanted: Json, found: Json | None, always: bool = False) -> Json:
    """Create or update an object, and return it. Raise `Conflict` if `found` was out of date."""
    if found is None:
        return kube.create(kind, wanted)
    if is_up_to_date(found, wanted) and not always:
        return found
    old, new = found["metadata"], wanted["metadata"]
    merged = {each: old.get(each, {}) | new.get(each, {}) for each in ("labels", "annotations")}
    return kube.replace(kind, found | wanted | {"metadata": old | new | merged})


def remove(kube: Kube, kind: Kind, found: Json | None) -> None:
    if found and "deletionTimestamp" not in found["metadata"]:
        kube.delete(kind, key_of(found), found["metadata"]["uid"])


def set_status(
    kube: Kube, kind: Kind, obj: Json, wanted: Mapping[str, tuple[bool, Reason]], **fields: object
) -> None:
    """Set these conditions and status fields. Conditions of other types stay as they are."""
    old, observed = obj.get("status", {}), {"observedGeneration": obj["metadata"]["generation"]}
    conditions = {each["type"]: each for each in old.get("conditions", ())}
    for name, (status, reason) in wanted.items():
        conditions[name] = condition(name, status, *reason, conditions.get(name, {})) | observed
    new = old | fields | {"conditions": [*conditions.values()]}
    if not is_up_to_date({"metadata": {}, **old}, {"metadata": {}, **new}):
        kube.replace(kind, obj | {"status": new}, "status")


def patch_lease(kube: Kube, namespace: str, patch: Json) -> None:
    """Patch a member's Lease, and create it if need be. The member or the hub may be first."""
    key = f"{namespace}/{MEMBER_LEASE}"
    try:
        kube.patch(LEASE, key, patch)
    except NotFound:
        # Unlike a POST, an apply names what it creates, so RBAC can limit it to this Lease.
        kube.patch(LEASE, key, LEASE.type_meta | {"metadata": {"name": MEMBER_LEASE}}, how="apply")
        kube.patch(LEASE, key, patch)
