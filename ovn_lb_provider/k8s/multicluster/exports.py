"""Decides what a member exports to the hub, and its ServiceExports' conditions. No I/O."""

import enum
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from typing_extensions import Self

from ovn_lb_provider.k8s.multicluster import api
from ovn_lb_provider.k8s.multicluster.api import Reason
from ovn_lb_provider.k8s.runtime.kube import Json
from ovn_lb_provider.k8s.services.objects import SERVICE_NAME, Service

VALID = Reason("Valid", "The Service can be exported.")


@dataclass(frozen=True)
class LocalService:
    type: str
    created: str
    deleting: bool
    shape: Json
    """The fields of the ExportedService's spec that come from the Service."""

    @classmethod
    def parse(cls, obj: Json) -> Self:
        service, spec = Service.parse(obj), obj["spec"]
        headless = not service.cluster_ips
        shape: Json = {
            "type": "Headless" if headless else "ClusterSetIP",
            "ports": _ports(spec.get("ports")),
            "ipFamilies": spec.get("ipFamilies", []),
        }
        if service.affinity and not headless:
            shape["affinitySeconds"] = service.affinity
        shape |= _only(spec, "trafficDistribution")
        if spec.get("internalTrafficPolicy") == "Local":
            shape["internalTrafficPolicy"] = "Local"
        return cls(service.type, obj["metadata"]["creationTimestamp"], service.deleting, shape)


@dataclass(frozen=True)
class LocalSlice:
    deleting: bool
    spec: Json
    """The spec of its EndpointSliceExport."""

    @classmethod
    def parse(cls, obj: Json) -> Self:
        meta = obj["metadata"]
        spec = {
            "service": f"{meta['namespace']}.{meta.get('labels', {}).get(SERVICE_NAME, '')}",
            "sliceName": meta["name"],
            "sliceUID": meta["uid"],
            "addressType": obj["addressType"],
            "ports": _ports(obj.get("ports")),
            "endpoints": [_endpoint(each) for each in obj.get("endpoints") or ()],
        }
        return cls("deletionTimestamp" in meta, spec)


class ExportPlan(NamedTuple):
    validity: Reason
    spec: Json | None = None
    """The spec of the ExportedService, or None if nothing is to be exported."""


def plan_export(export: Json | None, service: LocalService | None, last: Json | None) -> ExportPlan:
    """Validate a ServiceExport, and build its spec for the hub. `last` is the hub's present one."""
    if export is None or "deletionTimestamp" in export["metadata"]:
        return ExportPlan(Reason("NoExport", "The ServiceExport is being deleted."))
    if service is None or service.deleting:
        return ExportPlan(Reason("NoService", "This namespace has no Service of this name."))
    if service.type == "ExternalName":
        return ExportPlan(Reason("InvalidServiceType", "An ExternalName Service has no endpoints."))

    # The export's age starts when both objects exist, since it served nothing before.
    since = max(export["metadata"]["creationTimestamp"], service.created)
    spec = service.shape | {"exportedAt": since}
    listed = _only(export.get("spec", {}), "exportedLabels", "exportedAnnotations")
    spec |= {field: values for field, values in listed.items() if values}
    text = export["metadata"].get("annotations", {}).get(api.WEIGHT)
    if text is None:
        return ExportPlan(VALID, spec)
    if re.fullmatch(r"\s*\d{1,9}\s*", text, re.ASCII) and int(text) <= api.MAX_WEIGHT:
        return ExportPlan(VALID, spec | {"weight": int(text)})
    message = f"{api.WEIGHT} must be a whole number from 0 to {api.MAX_WEIGHT}, not {text[:40]!r}."
    if last is None:
        return ExportPlan(Reason("InvalidWeight", message))
    # A typo must not take a serving cluster out, or put a drained one back.
    kept = Reason("InvalidWeight", f"{message} The export goes on with its former weight.")
    return ExportPlan(kept, spec | _only(last, "weight"))


class Action(enum.Enum):
    SKIP = enum.auto()
    EXPORT = enum.auto()
    UNEXPORT = enum.auto()
    COLLIDE = enum.auto()
    """The slice should be exported, but another slice's object has its name."""


def decide(local: LocalSlice | None, exported: bool, linked_uid: str | None) -> Action:
    """Decide what to do with one EndpointSliceExport.

    `local` is the slice that its name stands for, and `exported` says whether that slice's Service
    is exported. `linked_uid` is the slice UID in the hub's object, if there is one.
    """
    if local is None:
        return Action.SKIP if linked_uid is None else Action.UNEXPORT
    wanted = exported and not local.deleting and local.spec["addressType"] != "FQDN"
    if linked_uid not in (None, local.spec["sliceUID"]):
        return Action.COLLIDE if wanted else Action.SKIP
    if wanted:
        return Action.EXPORT
    return Action.SKIP if linked_uid is None else Action.UNEXPORT


def conditions(
    plan: ExportPlan, merged: Json | None, namespace: str, problem: Reason | None
) -> dict[str, tuple[bool, Reason]]:
    """Return a ServiceExport's conditions, from the hub's `merged` spec and our `namespace`."""
    entries = merged["clusters"] if merged else ()
    ours = next((each for each in entries if each["namespace"] == namespace), None)
    conflict = Reason("NoConflicts", "It has not been compared with other exports.")
    if plan.spec is None:
        state = Reason("Failed", plan.validity.message)
    elif merged and ours:
        state, conflict = Reason(**ours["state"]), Reason(**merged["conflict"])
    else:
        waiting = f"Waiting for the hub, whose namespace {namespace} needs a {api.CLUSTER_ID} label"
        state = Reason("Pending", f"{waiting} that no other has.")
    state = problem or state
    return {
        "Valid": (plan.validity == VALID, plan.validity),
        "Ready": (state.reason == "Exported", state),
        "Conflict": (conflict.reason != "NoConflicts", conflict),
    }


def _ports(ports: Iterable[Json] | None) -> list[Json]:
    return [
        {"name": "", **_only(each, "name", "protocol", "port", "appProtocol")}
        for each in ports or ()
        if 0 < (each.get("port") or 0) < 65536
    ]


def _endpoint(endpoint: Json) -> Json:
    """Copy an endpoint without its node and topology hints, which mean nothing elsewhere."""
    kept = {"conditions": {}, **_only(endpoint, "addresses", "conditions", "hostname", "zone")}
    target = _only(endpoint.get("targetRef", {}), "name")
    return kept | ({"targetRef": target} if target else {})


def _only(obj: Json, *fields: str) -> Json:
    return {field: obj[field] for field in fields if obj.get(field) is not None}
