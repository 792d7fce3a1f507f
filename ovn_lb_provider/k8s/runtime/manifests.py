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
# RBAC cannot limit a create to a name.
_LEASE_RULES = (kube.LEASE.rule("create"), kube.LEASE.rule("get", "update", names=(NAME,)))


def manifests(parts: Sequence[Part], image: str) -> list[Json]:
    """Return the objects to apply. The operator's Secret is left out, so applying keeps it."""
    host_network = any(part.host_network for part in parts)
    namespace = resource("v1", "Namespace", NAMESPACE)
    level = "privileged" if host_network else "restricted"
    namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] = level
    objects = [
        namespace,
        resource("v1", "ServiceAccount", NAME, NAMESPACE),
        *grant(NAME, _LEASE_RULES, NAME, namespace=NAMESPACE),
        *grant(NAME, _COMMON_RULES, NAME),
    ]
    for part in parts:
        objects += [*part.manifests(image), *grant(f"{NAME}-{part.name}", part.rules, NAME)]
    return [*objects, _deployment(image, host_network)]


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


def _deployment(image: str, host_network: bool) -> Json:
    labels = {"app.kubernetes.io/name": NAME}
    container = {
        "name": "controller",
        "image": image,
        "command": [NAME, "controller", "--config-file", f"{_FOLDER}/{NAME}.conf"],
        "env": [{"name": "OS_CLIENT_CONFIG_FILE", "value": f"{_FOLDER}/clouds.yaml"}],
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
    tolerated = ["node-role.kubernetes.io/control-plane"]
    if host_network:
        tolerated += ["node.kubernetes.io/not-ready", "node.kubernetes.io/network-unavailable"]
    pod = {
        "serviceAccountName": NAME,
        "priorityClassName": "system-cluster-critical",
        "hostNetwork": host_network,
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
    spec = {
        "replicas": 2,
        "strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    return resource("apps/v1", "Deployment", NAME, NAMESPACE, spec=spec)


def _probe(path: str) -> Json:
    return {"httpGet": {"path": path, "port": "health"}, "timeoutSeconds": 5}
