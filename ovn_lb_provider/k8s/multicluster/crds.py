"""The custom resources. The hub's schemas are strict, because members write what the hub reads."""

from collections.abc import Sequence

from ovn_lb_provider.k8s.multicluster import api
from ovn_lb_provider.k8s.runtime.kube import Json, Kind
from ovn_lb_provider.k8s.runtime.manifests import resource


def _record(*required: str, **fields: Json) -> Json:
    return {"type": "object", "properties": fields} | (
        {"required": [*required]} if required else {}
    )


def _list(items: Json, most: int | None = None, key: str | None = None) -> Json:
    keyed = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]} if key else {}
    return {"type": "array", "items": items, **keyed} | ({"maxItems": most} if most else {})


def _one_of(*words: str) -> Json:
    return _TEXT | {"enum": [*words]}


def _between(least: int, most: int) -> Json:
    return {"type": "integer", "minimum": least, "maximum": most}


_MOST_PORTS = 100
_LABEL = "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_TEXT: Json = {"type": "string"}
_FLAG: Json = {"type": "boolean"}
_TIME = _TEXT | {"format": "date-time"}
_MAP = {"type": "object", "additionalProperties": _TEXT}
_HUB_NAME = _TEXT | {"pattern": rf"^{_LABEL}\.{_LABEL}$"}
_TYPE = _one_of("ClusterSetIP", "Headless")
_FAMILY = _one_of("IPv4", "IPv6")
_AFFINITY = _between(1, 86400)
_PORT_FIELDS: Json = {
    "name": _TEXT | {"pattern": f"^({_LABEL})?$"},
    "protocol": _one_of("TCP", "UDP", "SCTP"),
    "port": _between(1, 65535),
    "appProtocol": _TEXT | {"maxLength": 317},
}
_PORTS = _list(_record("name", "protocol", "port", **_PORT_FIELDS))
_CONDITIONS = _list(
    _record(
        *("type", "status", "reason", "message", "lastTransitionTime"),
        type=_TEXT,
        status=_one_of("True", "False", "Unknown"),
        reason=_TEXT,
        message=_TEXT,
        lastTransitionTime=_TIME,
        observedGeneration={"type": "integer"},
    ),
    key="type",
)
_VERDICT = _record("reason", "message", reason=_TEXT, message=_TEXT)


def definitions() -> list[Json]:
    return [
        _service_export(),
        _service_import(),
        _exported_service(),
        _slice_export(),
        _set_service(),
    ]


def is_standard(obj: Json) -> bool:
    """Whether it defines a resource of the multi-cluster API, which another may have installed."""
    return bool(obj.get("spec", {}).get("group") == api.MCS_GROUP)


def _service_export() -> Json:
    schema = _record(
        spec=_record(exportedLabels=_MAP, exportedAnnotations=_MAP),
        status=_record(conditions=_CONDITIONS),
    )
    columns = {
        each: f'.status.conditions[?(@.type=="{each}")].status'
        for each in ("Valid", "Ready", "Conflict")
    }
    return _standard(api.SERVICE_EXPORT, schema, columns, ["svcex", "svcexport"])


def _service_import() -> Json:
    spec = _record(
        *("type", "ports"),
        type=_TYPE,
        ports=_list(_record("port", **_PORT_FIELDS)),
        ips=_list(_TEXT, 2),
        ipFamilies=_list(_FAMILY, 2),
        sessionAffinity=_TEXT,
        sessionAffinityConfig=_record(clientIP=_record(timeoutSeconds=_AFFINITY)),
        internalTrafficPolicy=_TEXT,
        trafficDistribution=_TEXT,
    )
    status = _record(
        clusters=_list(_record("cluster", cluster=_TEXT), key="cluster"),
        conditions=_CONDITIONS,
        endpointSliceObjects=_one_of("Present", "Absent"),
    )
    columns = {"Type": ".spec.type", "IP": ".spec.ips"}
    schema = _record(spec=spec, status=status)
    return _standard(api.SERVICE_IMPORT, schema, columns, ["svcim", "svcimport"])


def _exported_service() -> Json:
    spec = _record(
        *("type", "ports", "ipFamilies", "exportedAt"),
        type=_TYPE,
        ports=_PORTS | {"maxItems": _MOST_PORTS},
        ipFamilies=_list(_FAMILY, 2),
        affinitySeconds=_AFFINITY,
        weight=_between(0, api.MOST_WEIGHT),
        exportedAt=_TIME,
    )
    schema = _record("spec", metadata=_record(name=_HUB_NAME), spec=spec)
    return _definition(api.EXPORTED_SERVICE, schema, {"Type": ".spec.type"})


def _slice_export() -> Json:
    endpoint = _record(
        *("addresses", "conditions"),
        addresses=_list(_TEXT | {"maxLength": 45}, 100),
        conditions=_record(ready=_FLAG, serving=_FLAG, terminating=_FLAG),
        hostname=_TEXT | {"pattern": f"^{_LABEL}$"},
        zone=_TEXT,
        targetRef=_record(name=_TEXT),
    )
    fixed = [{"rule": "self == oldSelf", "message": "the link to a slice cannot be changed"}]
    spec = _record(
        *("service", "sliceUID", "addressType", "ports", "endpoints"),
        service=_HUB_NAME,
        sliceName=_TEXT,
        sliceUID=_TEXT | {"maxLength": 128, "x-kubernetes-validations": fixed},
        addressType=_FAMILY,
        ports=_PORTS,
        endpoints=_list(endpoint, 1000),
    )
    columns = {"Service": ".spec.service", "Slice": ".spec.sliceName"}
    return _definition(api.SLICE_EXPORT, _record("spec", spec=spec), columns)


def _set_service() -> Json:
    cluster = _record(
        *("cluster", "namespace", "serving", "state"),
        cluster=_TEXT,
        namespace=_TEXT,
        serving=_FLAG,
        state=_VERDICT,
    )
    spec = _record(
        *("type", "ports", "ipFamilies", "ips", "clusters", "state", "conflict"),
        type=_TYPE,
        ports=_PORTS,
        ipFamilies=_list(_FAMILY, 2),
        ips=_list(_TEXT | {"anyOf": [{"format": "ipv4"}, {"format": "ipv6"}]}, 2),
        affinitySeconds=_AFFINITY,
        loadBalancerID=_TEXT,
        clusters=_list(cluster),
        state=_VERDICT,
        conflict=_VERDICT,
    )
    schema = _record("spec", metadata=_record(name=_HUB_NAME), spec=spec)
    columns = {"Type": ".spec.type", "IP": ".spec.ips", "State": ".spec.state.reason"}
    return _definition(api.SET_SERVICE, schema, columns, scope="Cluster")


def _standard(kind: Kind, schema: Json, columns: Json, short_names: Sequence[str]) -> Json:
    """Names and versions are upstream's, so that its definition can be applied over this one."""
    crd = _definition(kind, schema, columns)
    # The API server asks this of the groups that Kubernetes owns. Upstream's has a URL here.
    crd["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved, a stand-in"}
    crd["spec"]["names"] |= {"shortNames": [*short_names], "categories": ["multicluster"]}
    stored = crd["spec"]["versions"][0] | {"subresources": {"status": {}}}
    crd["spec"]["versions"] = [stored, stored | {"name": "v1alpha1", "storage": False}]
    return crd


def _definition(kind: Kind, schema: Json, columns: Json, scope: str = "Namespaced") -> Json:
    shown = [{"name": name, "jsonPath": path, **_TEXT} for name, path in columns.items()]
    age = {"name": "Age", "jsonPath": ".metadata.creationTimestamp", "type": "date"}
    version = {
        "name": kind.api_version.removeprefix(f"{kind.group}/"),
        "served": True,
        "storage": True,
        "additionalPrinterColumns": [*shown, age],
        "schema": {"openAPIV3Schema": schema},
    }
    return resource(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        f"{kind.plural}.{kind.group}",
        spec={
            "group": kind.group,
            "scope": scope,
            "names": {"kind": kind.name, "plural": kind.plural},
            "versions": [version],
        },
    )
