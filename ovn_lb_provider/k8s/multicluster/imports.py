"""Builds the ServiceImport for a ClusterSetService, and a headless one's slices. No I/O."""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress

from ovn_lb_provider import strict_json
from ovn_lb_provider.k8s import GROUP
from ovn_lb_provider.k8s.multicluster import api
from ovn_lb_provider.k8s.runtime.kube import Json, key_of

MANAGED_BY = "app.kubernetes.io/managed-by"
IMPORT_NAME = "multicluster.kubernetes.io/service-name"
SOURCE_CLUSTER = "multicluster.kubernetes.io/source-cluster"
_EXPORTED = f"{GROUP}/exported"
"""Lists the keys that came from the export, so that others' labels and annotations stay."""


def is_ours(obj: Json) -> bool:
    return bool(obj["metadata"].get("labels", {}).get(MANAGED_BY) == GROUP)


def service_import(key: str, merged: Json, with_metadata: bool = True) -> Json:
    namespace, name = key.split("/")
    spec = {field: merged[field] for field in ("type", "ports")}
    spec |= {field: merged[field] for field in ("ips", "ipFamilies") if merged[field]}
    spec["sessionAffinity"] = "None"
    if seconds := merged.get("affinitySeconds"):
        spec["sessionAffinity"] = "ClientIP"
        spec["sessionAffinityConfig"] = {"clientIP": {"timeoutSeconds": seconds}}
    spec["internalTrafficPolicy"] = merged.get("internalTrafficPolicy", "Cluster")
    if distribution := merged.get("trafficDistribution"):
        spec["trafficDistribution"] = distribution
    exported = merged if with_metadata else {}
    labels, annotations = (
        exported.get("exportedLabels", {}),
        exported.get("exportedAnnotations", {}),
    )
    metadata: Json = {"namespace": namespace, "name": name, "labels": labels | {MANAGED_BY: GROUP}}
    if labels or annotations:
        listed = json.dumps({"labels": sorted(labels), "annotations": sorted(annotations)})
        metadata["annotations"] = annotations | {_EXPORTED: listed}
    return {"metadata": metadata, "spec": spec}


def without_former_metadata(found: Json, wanted: Json) -> Json:
    """Return an import less the labels and annotations that were exported, and are no longer."""
    metadata, listed = dict(found["metadata"]), {}
    with suppress(KeyError, TypeError, ValueError):
        listed = {
            k: [*v]
            for k, v in strict_json.decode_object(metadata["annotations"][_EXPORTED]).items()
        }
    for field in "labels", "annotations":
        gone = [*listed.get(field, ()), _EXPORTED]
        kept = wanted["metadata"].get(field, {})
        if field in metadata:
            metadata[field] = {
                k: v for k, v in metadata[field].items() if k in kept or k not in gone
            }
    return found | {"metadata": metadata}


def slices(owner: Json, merged: Json, exported: Iterable[Json]) -> list[Json]:
    """Build the EndpointSlices of the ServiceImport `owner`, from the clusters that serve."""
    clusters = {
        each["namespace"]: each["cluster"] for each in merged["clusters"] if each["serving"]
    }
    return [
        _slice(owner["metadata"], clusters[each["metadata"]["namespace"]], each)
        for each in (exported if merged["type"] == "Headless" else ())
        if each["metadata"]["namespace"] in clusters and api.is_linked(each)
    ]


def _slice(owner: Json, cluster: str, exported: Json) -> Json:
    spec = exported["spec"]
    # A slice's addressType cannot be changed, so it is part of the name.
    digest = hashlib.sha256(f"{key_of(exported)}/{spec['addressType']}".encode()).hexdigest()
    # Without kubernetes.io/service-name, kube-proxy ignores it and it is never exported again.
    labels = {
        IMPORT_NAME: owner["name"],
        SOURCE_CLUSTER: cluster,
        MANAGED_BY: GROUP,
        "endpointslice.kubernetes.io/managed-by": GROUP,
    }
    reference = api.SERVICE_IMPORT.type_meta | {"name": owner["name"], "uid": owner["uid"]}
    return {
        "metadata": {
            "namespace": owner["namespace"],
            "name": f"{owner['name']}-{cluster}-{digest[:12]}",
            "labels": labels,
            "ownerReferences": [reference],
        },
        "addressType": spec["addressType"],
        "ports": spec["ports"],
        "endpoints": [
            {field: value for field, value in each.items() if field != "targetRef"}
            for each in spec["endpoints"]
        ],
    }
