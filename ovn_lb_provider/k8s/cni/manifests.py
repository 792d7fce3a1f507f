"""The DaemonSet that installs the plugin, and its RBAC."""

from ovn_lb_provider.k8s import GROUP, NAMESPACE
from ovn_lb_provider.k8s.cni import NAME
from ovn_lb_provider.k8s.cni.install import BIN_DIR, CONF_DIR
from ovn_lb_provider.k8s.ports.podport import POD_PORT
from ovn_lb_provider.k8s.runtime.kube import Json
from ovn_lb_provider.k8s.runtime.manifests import grant, resource

NODE_LABEL = f"{GROUP}/cni"
"""Nodes opt in by this label, so that applying the manifests replaces no pod network."""

_FOLDERS = {
    "plugins": str(BIN_DIR),
    "configurations": str(CONF_DIR),
    "openvswitch": "/run/openvswitch",
    "netns": "/run/netns",
}


def daemon_set(image: str) -> list[Json]:
    labels = {"app.kubernetes.io/name": NAME}
    container = {
        "name": "install",
        "image": image,
        "command": [NAME, "install"],
        "resources": {"requests": {"cpu": "10m", "memory": "50Mi"}},
        # The plugin gets its privileges from the runtime that runs it. This writes two files.
        "securityContext": {
            "runAsUser": 0,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
            "seLinuxOptions": {"type": "spc_t"},
        },
        # The runtime mounts each pod's namespace after this container has started.
        "volumeMounts": [
            {"name": name, "mountPath": path, "mountPropagation": "HostToContainer"}
            for name, path in _FOLDERS.items()
        ],
    }
    pod = {
        "serviceAccountName": NAME,
        "priorityClassName": "system-node-critical",
        "nodeSelector": {NODE_LABEL: "true"},
        "tolerations": [{"operator": "Exists"}],
        "hostNetwork": True,
        # The script on the node names this process by its id.
        "hostPID": True,
        "dnsPolicy": "Default",
        "containers": [container],
        "volumes": [
            {"name": name, "hostPath": {"path": path, "type": "DirectoryOrCreate"}}
            for name, path in _FOLDERS.items()
        ],
    }
    spec = {
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    return [
        resource("v1", "ServiceAccount", NAME, NAMESPACE),
        *grant(NAME, [POD_PORT.rule("get")], NAME),
        resource("apps/v1", "DaemonSet", NAME, NAMESPACE, spec=spec),
    ]
