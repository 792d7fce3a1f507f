"""The resources, labels and names on which members and the hub agree."""

from typing import NamedTuple

from ovn_lb_provider.k8s import GROUP, NAME
from ovn_lb_provider.k8s.runtime.kube import Json, Kind

MCS_GROUP = "multicluster.x-k8s.io"
SERVICE_EXPORT = Kind(f"{MCS_GROUP}/v1beta1", "ServiceExport", "serviceexports")
SERVICE_IMPORT = Kind(f"{MCS_GROUP}/v1beta1", "ServiceImport", "serviceimports")

EXPORTED_SERVICE = Kind(f"{GROUP}/v1", "ExportedService", "exportedservices")
SLICE_EXPORT = Kind(f"{GROUP}/v1", "EndpointSliceExport", "endpointsliceexports")
SET_SERVICE = Kind(f"{GROUP}/v1", "ClusterSetService", "clustersetservices")
MEMBER_LEASE = f"{NAME}-member"

CLUSTER_ID = f"{GROUP}/cluster-id"
"""The label on a member's namespace that identifies it. A member cannot write that label."""
HEADLESS = f"{GROUP}/headless"
"""The label on the slices that other members import, so that they need not watch the rest."""
WEIGHT = f"{GROUP}/weight"
CHANGED_AT = f"{GROUP}/changed-at"
LAPSED = f"{GROUP}/lapsed"

MAX_WEIGHT = 1000
CLUSTER_ID_PATTERN = r"^[a-z0-9]([-a-z0-9]{0,46}[a-z0-9])?$"
"""A DNS label that leaves room for the namespace's prefix."""


PASSED_ON = {
    "internalTrafficPolicy": "InternalTrafficPolicyConflict",
    "trafficDistribution": "TrafficDistributionConflict",
    "exportedLabels": "LabelsConflict",
    "exportedAnnotations": "AnnotationsConflict",
}
"""The fields that an import takes from the oldest export, each with the reason for a conflict."""


class Reason(NamedTuple):
    """A condition's reason and message."""

    reason: str
    message: str


def member_namespace(cluster_id: str) -> str:
    return f"ovn-lb-member-{cluster_id}"


def hub_name(service_key: str) -> str:
    """Turn `namespace/name` into `namespace.name`. Neither part has a dot, so it is unique."""
    return service_key.replace("/", ".")


def service_key(name: str) -> str:
    """Reverse `hub_name`. Only the first dot counts: a ServiceExport's name may have more."""
    return name.replace(".", "/", 1)


def slice_export_name(cluster_id: str, slice_uid: str) -> str:
    return f"{cluster_id}-{slice_uid}"


def is_linked(slice_export: Json) -> bool:
    """Whether an EndpointSliceExport's name ends in its slice's UID. If not, it is not served."""
    return bool(slice_export["metadata"]["name"].endswith(f"-{slice_export['spec']['sliceUID']}"))
