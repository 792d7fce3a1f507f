"""The custom resources. The hub's schemas are strict, because members write what the hub reads."""

from collections.abc import Sequence

from ovn_lb_provider.k8s.multicluster import api
from ovn_lb_provider.k8s.runtime.kube import Json, Kind
from ovn_lb_provider.k8s.runtime.schema import (
    FLAG,
    NUMBER,
    TEXT,
    array,
    between,
    definition,
    one_of,
    record,
)

_MAX_PORTS = 100
_LABEL = "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_TIME = TEXT | {"format": "date-time"}
_MAP = {"type": "object", "additionalProperties": TEXT}
_HUB_NAME = TEXT | {"pattern": rf"^{_LABEL}\.{_LABEL}$"}
_TYPE = one_of("ClusterSetIP", "Headless")
_FAMILY = one_of("IPv4", "IPv6")
_AFFINITY = between(1, 86400)
_PORT_FIELDS: Json = {
    "name": TEXT | {"pattern": f"^({_LABEL})?$"},
    "protocol": one_of("TCP", "UDP", "SCTP"),
    "port": between(1, 65535),
    "appProtocol": TEXT | {"maxLength": 317},
}
_PORTS = array(record("name", "protocol", "port", **_PORT_FIELDS))
_CONDITIONS = array(
    record(
        *("type", "status", "reason", "message", "lastTransitionTime"),
        type=TEXT,
        status=one_of("True", "False", "Unknown"),
        reason=TEXT,
        message=TEXT,
        lastTransitionTime=_TIME,
        observedGeneration=NUMBER,
    ),
    key="type",
)
_PASSED_ON: Json = {
    "internalTrafficPolicy": one_of("Cluster", "Local"),
    "trafficDistribution": TEXT | {"maxLength": 317},
    "exportedLabels": _MAP,
    "exportedAnnotations": _MAP,
}
_REASON = record("reason", "message", reason=TEXT, message=TEXT)


def definitions() -> list[Json]:
    return [
        _service_export(),
        _service_import(),
        _exported_service(),
        _slice_export(),
        _set_service(),
    ]


def is_standard(obj: Json) -> bool:
    """Whether this is a CRD of the Multi-Cluster Services API, which a cluster may already have."""
    return bool(obj.get("spec", {}).get("group") == api.MCS_GROUP)


def _service_export() -> Json:
    schema = record(
        spec=record(exportedLabels=_MAP, exportedAnnotations=_MAP),
        status=record(conditions=_CONDITIONS),
    )
    columns = {
        each: f'.status.conditions[?(@.type=="{each}")].status'
        for each in ("Valid", "Ready", "Conflict")
    }
    return _standard(api.SERVICE_EXPORT, schema, columns, ["svcex", "svcexport"])


def _service_import() -> Json:
    spec = record(
        *("type", "ports"),
        type=_TYPE,
        ports=array(record("port", **_PORT_FIELDS)),
        ips=array(TEXT, 2),
        ipFamilies=array(_FAMILY, 2),
        sessionAffinity=TEXT,
        sessionAffinityConfig=record(clientIP=record(timeoutSeconds=_AFFINITY)),
        internalTrafficPolicy=TEXT,
        trafficDistribution=TEXT,
    )
    status = record(
        clusters=array(record("cluster", cluster=TEXT), key="cluster"),
        conditions=_CONDITIONS,
        endpointSliceObjects=one_of("Present", "Absent"),
    )
    columns = {"Type": ".spec.type", "IP": ".spec.ips"}
    schema = record(spec=spec, status=status)
    return _standard(api.SERVICE_IMPORT, schema, columns, ["svcim", "svcimport"])


def _exported_service() -> Json:
    spec = record(
        *("type", "ports", "ipFamilies", "exportedAt"),
        type=_TYPE,
        ports=_PORTS | {"maxItems": _MAX_PORTS},
        ipFamilies=array(_FAMILY, 2),
        affinitySeconds=_AFFINITY,
        weight=between(0, api.MAX_WEIGHT),
        exportedAt=_TIME,
        **_PASSED_ON,
    )
    schema = record("spec", metadata=record(name=_HUB_NAME), spec=spec)
    return definition(api.EXPORTED_SERVICE, schema, {"Type": ".spec.type"})


def _slice_export() -> Json:
    endpoint = record(
        *("addresses", "conditions"),
        addresses=array(TEXT | {"maxLength": 45}, 100),
        conditions=record(ready=FLAG, serving=FLAG, terminating=FLAG),
        hostname=TEXT | {"pattern": f"^{_LABEL}$"},
        zone=TEXT,
        targetRef=record(name=TEXT),
    )
    fixed = [{"rule": "self == oldSelf", "message": "the link to a slice cannot be changed"}]
    spec = record(
        *("service", "sliceUID", "addressType", "ports", "endpoints"),
        service=_HUB_NAME,
        sliceName=TEXT,
        sliceUID=TEXT | {"maxLength": 128, "x-kubernetes-validations": fixed},
        addressType=_FAMILY,
        ports=_PORTS,
        endpoints=array(endpoint, 1000),
    )
    columns = {"Service": ".spec.service", "Slice": ".spec.sliceName"}
    return definition(api.SLICE_EXPORT, record("spec", spec=spec), columns)


def _set_service() -> Json:
    cluster = record(
        *("cluster", "namespace", "serving", "state"),
        cluster=TEXT,
        namespace=TEXT,
        serving=FLAG,
        state=_REASON,
    )
    spec = record(
        *("type", "ports", "ipFamilies", "ips", "clusters", "state", "conflict"),
        type=_TYPE,
        ports=_PORTS,
        ipFamilies=array(_FAMILY, 2),
        ips=array(TEXT | {"anyOf": [{"format": "ipv4"}, {"format": "ipv6"}]}, 2),
        affinitySeconds=_AFFINITY,
        loadBalancerID=TEXT,
        clusters=array(cluster),
        state=_REASON,
        conflict=_REASON,
        **_PASSED_ON,
    )
    schema = record("spec", metadata=record(name=_HUB_NAME), spec=spec)
    columns = {"Type": ".spec.type", "IP": ".spec.ips", "State": ".spec.state.reason"}
    return definition(api.SET_SERVICE, schema, columns, scope="Cluster")


def _standard(kind: Kind, schema: Json, columns: Json, short_names: Sequence[str]) -> Json:
    """Build a CRD with upstream's names and versions, so that upstream's can replace it."""
    crd = definition(kind, schema, columns, status=True)
    # The API server asks this of the groups that Kubernetes owns. Upstream's has a URL here.
    crd["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved, a stand-in"}
    crd["spec"]["names"] |= {"shortNames": [*short_names], "categories": ["multicluster"]}
    stored = crd["spec"]["versions"][0]
    crd["spec"]["versions"] = [stored, stored | {"name": "v1alpha1", "storage": False}]
    return crd
