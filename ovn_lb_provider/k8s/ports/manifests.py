"""The port pools' CRDs, and the RBAC for their controller and for operators."""

from ovn_lb_provider.k8s import NAME
from ovn_lb_provider.k8s.ports.command_controller import ACTIONS, QUERY, REQUEST
from ovn_lb_provider.k8s.ports.commands import MAX_IDLE
from ovn_lb_provider.k8s.ports.podport import POD_PORT
from ovn_lb_provider.k8s.runtime import kube
from ovn_lb_provider.k8s.runtime.kube import Json, Kind
from ovn_lb_provider.k8s.runtime.manifests import resource
from ovn_lb_provider.k8s.runtime.schema import (
    NUMBER,
    TEXT,
    array,
    between,
    definition,
    one_of,
    record,
)

RULES = (
    kube.POD.rule("get", "list", "watch"),
    kube.NETWORK_POLICY.rule("list", "watch"),
    kube.NODE.rule("list", "watch"),
    kube.NAMESPACE.rule("list", "watch"),
    POD_PORT.rule("get", "list", "watch", "create", "patch", "delete"),
    *(kind.rule("list", "watch", "delete") for kind in ACTIONS),
    *(kind.rule("patch", subresource="status") for kind in ACTIONS),
)


def manifests() -> list[Json]:
    return [
        _pod_ports(),
        *map(_requests, ACTIONS),
        _role(f"{NAME}-pools-viewer", QUERY),
        _role(f"{NAME}-pools-operator", QUERY, REQUEST),
    ]


def _pod_ports() -> Json:
    status = record(
        *("portID", "mac", "mtu", "addresses"),
        portID=TEXT,
        mac=TEXT,
        mtu=NUMBER,
        addresses=array(TEXT),
        routes=array(record(destination=TEXT, gateway=TEXT)),
        vlanID=NUMBER,
        parentMAC=TEXT,
    )
    spec = record("podUID", "nodeName", podUID=TEXT, nodeName=TEXT)
    columns = {
        "Port": ".status.portID",
        "Address": ".status.addresses[0]",
        "VLAN": ".status.vlanID",
        "Node": ".spec.nodeName",
    }
    # The status is not a subresource, so that one write hands a pod its port.
    return definition(POD_PORT, record("spec", "status", spec=spec, status=status), columns)


def _requests(kind: Kind) -> Json:
    spec = record("action", action=one_of(*ACTIONS[kind]), nodes=array(TEXT), networkID=TEXT)
    if kind is REQUEST:
        count = between(1, MAX_IDLE)
        spec["properties"] |= {"namespace": TEXT, "count": count, "securityGroupID": TEXT}
        rule = "self.action != 'drop-group' || has(self.securityGroupID)"
        spec["x-kubernetes-validations"] = [{"rule": rule, "message": "it needs securityGroupID"}]
    pool = record(
        **dict.fromkeys(("node", "driver", "projectID", "networkID", "trunkID", "failure"), TEXT),
        **dict.fromkeys(("idle", "held", "recycling", "waiting"), NUMBER),
        subnetIDs=array(TEXT),
    )
    port = record(
        **dict.fromkeys(("node", "portID", "state", "pod"), TEXT),
        **dict.fromkeys(("addresses", "securityGroupIDs"), array(TEXT)),
        vlanID=NUMBER,
    )
    status = record(pools=array(pool), ports=array(port), problems=array(TEXT))
    return definition(kind, record("spec", spec=spec, status=status), scope="Cluster", status=True)


def _role(name: str, *kinds: Kind) -> Json:
    rules = [kind.rule("create", "get", "delete") for kind in kinds]
    return resource("rbac.authorization.k8s.io/v1", "ClusterRole", name, rules=rules)
