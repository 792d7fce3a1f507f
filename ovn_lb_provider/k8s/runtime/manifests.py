"""The objects that deploy the controller."""

from collections.abc import Iterable, Sequence

import yaml

from ovn_lb_provider.k8s import NAME, NAMESPACE
from ovn_lb_provider.k8s.runtime import kube
from ovn_lb_provider.k8s.runtime.config import HEALTH_PORT
from ovn_lb_provider.k8s.runtime.kube import Json
from ovn_lb_provider.k8s.runtime.part import Part

_RBAC = "rbac.authorization.k8s.io"
_FOLDER = f"/etc/{NAME}"
_COMMON_RULES = (
    kube.EVENT.rule("create", "patch"),
    kube.NAMESPACE.rule("get", names=("kube-system",)),
)
NAMESPACE_VARIABLE = "OVN_LB_KUBE_NAMESPACE"
"""The default of `[kubernetes] namespace`, by which a pod tells the controller its own."""
_TOLERATED = (
    "node-role.kubernetes.io/control-plane",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "CriticalAddonsOnly",
)
_TOLERATED_BEFORE_PODS = "node.kubernetes.io/not-ready", "node.kubernetes.io/network-unavailable"


def manifests(parts: Sequence[Part], image: str) -> list[Json]:
    """Return the objects to apply. The operator's Secret is left out, so applying keeps it.

    No object depends on which other parts are chosen, so applying one part changes no other.
    """
    namespace = resource("v1", "Namespace", NAMESPACE)
    namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] = "privileged"
    objects = [namespace]
    for part in parts:
        objects += [*rights(part), *part.manifests(image), _budget(part), _deployment(part, image)]
    return objects


def rights(part: Part) -> list[Json]:
    account, own = part.workload, f"{NAME}-{part.name}"
    # RBAC cannot limit a create to a name.
    leases = kube.LEASE.rule("create"), kube.LEASE.rule("get", "update", names=(NAME, own))
    # A release has given the rights of `services` as two roles, and their names have to stay.
    roles = {account: _COMMON_RULES, own: [*part.rules, *_COMMON_RULES * (account == own)]}
    return [
        resource("v1", "ServiceAccount", account, NAMESPACE),
        *grant(account, leases, account, namespace=NAMESPACE),
        *(each for name, rules in roles.items() for each in grant(name, rules, account)),
    ]


def render(objects: Iterable[Json]) -> str:
    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: object) -> bool:
            return True

    return yaml.dump_all(objects, Dumper=Dumper, sort_keys=False)


def resource(api_version: str, kind: str, name: str, namespace: str = "", **body: object) -> Json:
    scope = {"namespace": namespace} if namespace else {}
    metadata = {"name": name, **scope, "labels": {"app.kubernetes.io/part-of": NAME}}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def grant(
    name: str,
    rules: Sequence[Json],
    account: str,
    account_namespace: str = NAMESPACE,
    namespace: str = "",
) -> list[Json]:
    """Return a role and its binding to a service account, in `namespace` or else cluster-wide."""
    role = "Role" if namespace else "ClusterRole"
    return [
        resource(f"{_RBAC}/v1", role, name, namespace, rules=[*rules]),
        resource(
            f"{_RBAC}/v1",
            f"{role}Binding",
            name,
            namespace,
            roleRef={"apiGroup": _RBAC, "kind": role, "name": name},
            subjects=[{"kind": "ServiceAccount", "name": account, "namespace": account_namespace}],
        ),
    ]


def _budget(part: Part) -> Json:
    spec = {
        "maxUnavailable": 1,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
        "selector": {"matchLabels": {"app.kubernetes.io/name": part.workload}},
    }
    return resource("policy/v1", "PodDisruptionBudget", part.workload, NAMESPACE, spec=spec)


def _deployment(part: Part, image: str) -> Json:
    labels, file = {"app.kubernetes.io/name": part.workload}, f"{_FOLDER}/{NAME}.conf"
    own_namespace = {"fieldRef": {"fieldPath": "metadata.namespace"}}
    container = {
        "name": "controller",
        "image": image,
        "command": [NAME, "controller", "--config-file", file, "--part", part.name],
        "env": [
            {"name": "OS_CLIENT_CONFIG_FILE", "value": f"{_FOLDER}/clouds.yaml"},
            {"name": NAMESPACE_VARIABLE, "valueFrom": own_namespace},
        ],
        "ports": [{"name": "health", "containerPort": HEALTH_PORT}],
        "startupProbe": _probe("/healthz") | {"failureThreshold": 18},
        "livenessProbe": _probe("/healthz"),
        "readinessProbe": _probe("/readyz"),
        "resources": {"requests": {"cpu": "100m", "memory": "200Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
        "volumeMounts": [
            {"name": "config", "mountPath": _FOLDER, "readOnly": True},
            # Certificates that a kubeconfig embeds are handed to OpenSSL as files.
            {"name": "tmp", "mountPath": "/tmp"},
        ],
    }
    spread = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": labels},
    }
    tolerated = *_TOLERATED, *_TOLERATED_BEFORE_PODS * part.host_network
    pod = {
        "serviceAccountName": part.workload,
        "priorityClassName": "system-cluster-critical",
        "hostNetwork": part.host_network,
        # The node's resolver: the cluster's may be behind a Service that waits for this pod.
        "dnsPolicy": "Default",
        "tolerations": [
            {"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in tolerated
        ],
        "topologySpreadConstraints": [spread],
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 65532,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
        "volumes": [
            {"name": "config", "secret": {"secretName": NAME}},
            {"name": "tmp", "emptyDir": {"medium": "Memory"}},
        ],
    }
    # Under this name, a release ran the port pools. Its last pod would keep the Lease from the new
    # pools, and so keep its own successors from getting a port.
    at_once = "100%" if part.workload == NAME else 1
    spec = {
        "replicas": 2,
        "strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": at_once}},
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    return resource("apps/v1", "Deployment", part.workload, NAMESPACE, spec=spec)


def _probe(path: str) -> Json:
    return {"httpGet": {"path": path, "port": "health"}, "timeoutSeconds": 5}
