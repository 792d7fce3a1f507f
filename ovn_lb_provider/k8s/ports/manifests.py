"""The port pools' resources, and the rights of their controller and their operators."""

from ovn_lb_provider.k8s import NAME
from ovn_lb_provider.k8s.cni.manifests import daemon_set
from ovn_lb_provider.k8s.ports.commands import MOST_IDLE
from ovn_lb_provider.k8s.ports.podport import POD_PORT
from ovn_lb_provider.k8s.ports.upkeep import ACTIONS, QUERY, REQUEST
from ovn_lb_provider.k8s.runtime import kube
from ovn_lb_provider.k8s.runtime.kube import Json, Kind
from ovn_lb_provider.k8s.runtime.manifests import resource

RULES = (
    kube.POD.rule("get", "list", "watch"),
    kube.NODE.rule("list", "watch"),
    kube.NAMESPACE.rule("list", "watch"),
    POD_PORT.rule("get", "list", "watch", "create", "patch", "delete"),
    *(kind.rule("list", "watch", "delete") for kind in ACTIONS),
    *(kind.rule("patch", subresource="status") for kind in ACTIONS),
)

_TEXT, _NUMBER = {"type": "string"}, {"type": "integer"}


def manifests(image: str) -> list[Json]:
    return [
        _pod_ports(),
        *map(_requests, ACTIONS),
        _role(f"{NAME}-pools-viewer", QUERY),
        _role(f"{NAME}-pools-operator", QUERY, REQUEST),
        *daemon_set(image),
    ]


def _pod_ports() -> Json:
    status = _object(
        portID=_TEXT,
        mac=_TEXT,
        mtu=_NUMBER,
        addresses=_array(_TEXT),
        routes=_array(_object(destination=_TEXT, gateway=_TEXT)),
        vlanID=_NUMBER,
        parentMAC=_TEXT,
    )
    schema = _object(
        spec=_object(podUID=_TEXT, nodeName=_TEXT) | {"required": ["podUID", "nodeName"]},
        status=status | {"required": ["portID", "mac", "mtu", "addresses"]},
    )
    columns = [
        {"name": "Port", "jsonPath": ".status.portID", **_TEXT},
        {"name": "Address", "jsonPath": ".status.addresses[0]", **_TEXT},
        {"name": "VLAN", "jsonPath": ".status.vlanID", **_NUMBER},
        {"name": "Node", "jsonPath": ".spec.nodeName", **_TEXT},
        {"name": "Age", "jsonPath": ".metadata.creationTimestamp", "type": "date"},
    ]
    # The status is no subresource, so that one write hands a pod its port.
    schema["required"] = ["spec", "status"]
    return _definition(POD_PORT, "Namespaced", schema, additionalPrinterColumns=columns)


def _requests(kind: Kind) -> Json:
    spec = _object(action=_TEXT | {"enum": [*ACTIONS[kind]]}, nodes=_array(_TEXT), networkID=_TEXT)
    spec["required"] = ["action"]
    if kind is REQUEST:
        count = _NUMBER | {"minimum": 1, "maximum": MOST_IDLE}
        spec["properties"] |= {"namespace": _TEXT, "count": count, "securityGroupID": _TEXT}
        rule = "self.action != 'drop-group' || has(self.securityGroupID)"
        spec["x-kubernetes-validations"] = [{"rule": rule, "message": "it needs securityGroupID"}]
    pool = _object(
        **dict.fromkeys(("node", "driver", "projectID", "networkID", "trunkID", "failure"), _TEXT),
        **dict.fromkeys(("idle", "held", "recycling", "waiting"), _NUMBER),
        subnetIDs=_array(_TEXT),
    )
    port = _object(
        **dict.fromkeys(("node", "portID", "state", "pod"), _TEXT),
        **dict.fromkeys(("addresses", "securityGroupIDs"), _array(_TEXT)),
        vlanID=_NUMBER,
    )
    status = _object(pools=_array(pool), ports=_array(port), problems=_array(_TEXT))
    schema = _object(spec=spec, status=status) | {"required": ["spec"]}
    return _definition(kind, "Cluster", schema, subresources={"status": {}})


def _role(name: str, *kinds: Kind) -> Json:
    rules = [kind.rule("create", "get", "delete") for kind in kinds]
    return resource("rbac.authorization.k8s.io/v1", "ClusterRole", name, rules=rules)


def _definition(kind: Kind, scope: str, schema: Json, **more: object) -> Json:
    version = {
        "name": kind.api_version.rpartition("/")[2],
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": schema},
        **more,
    }
    names = {"kind": kind.name, "plural": kind.plural, "singular": kind.name.lower()}
    spec = {"group": kind.group, "scope": scope, "names": names, "versions": [version]}
    name = f"{kind.plural}.{kind.group}"
    return resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, spec=spec)


def _object(**properties: object) -> Json:
    return {"type": "object", "properties": properties}


def _array(items: object) -> Json:
    return {"type": "array", "items": items}
