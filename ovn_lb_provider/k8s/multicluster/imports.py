"""Builds the ServiceImport for a ClusterSetService, and a headless one's slices. No I/O."""

import hashlib
from collections.abc import Iterable

from ovn_lb_provider.k8s import GROUP
from ovn_lb_provider.k8s.multicluster import api
from ovn_lb_provider.k8s.runtime.kube import Json, key_of

MANAGED_BY = "app.kubernetes.io/managed-by"
IMPORT_NAME = "multicluster.kubernetes.io/service-name"
SOURCE_CLUSTER = "multicluster.kubernetes.io/source-cluster"


def is_ours(obj: Json) -> bool:
    return bool(obj["metadata"].get("labels", {}).get(MANAGED_BY) == GROUP)


def service_import(key: str, merged: Json) -> Json:
    namespace, name = key.split("/")
    spec = {field: merged[field] for field in ("type", "ports")}
    spec |= {field: merged[field] for field in ("ips", "ipFamilies") if merged[field]}
    spec["sessionAffinity"] = "None"
    if seconds := merged.get("affinitySeconds"):
        spec["sessionAffinity"] = "ClientIP"
        spec["sessionAffinityConfig"] = {"clientIP": {"timeoutSeconds": seconds}}
    metadata = {"namespace": namespace, "name": name, "labels": {MANAGED_BY: GROUP}}
    return {"metadata": metadata, "spec": spec}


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
