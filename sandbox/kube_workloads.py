"""Nodes and pods with no kubelet: their status is written as one would, with a machine's addresses.

The controller manager then makes real EndpointSlices of them.
"""

from collections.abc import Mapping, Sequence

from ovn_lb_provider.k8s.runtime.kube import NODE, POD, Kube


def add_node(
    kube: Kube, name: str, addresses: Sequence[str], labels: Mapping[str, str] | None = None
) -> None:
    status = {
        "addresses": [{"type": "InternalIP", "address": each} for each in addresses],
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    kube.create(NODE, {"metadata": {"name": name, "labels": labels}, "status": status})


def add_pod(kube: Kube, key: str, app: str, node: str, addresses: Sequence[str]) -> None:
    """A ready pod with the label `app`. Once deleted it is terminating, until `grace=0`."""
    namespace, name = key.split("/")
    metadata = {"namespace": namespace, "name": name, "labels": {"app": app}}
    spec = {"nodeName": node, "containers": [{"name": app, "image": "none"}]}
    kube.create(POD, {"metadata": metadata, "spec": spec})
    status = {
        "phase": "Running",
        "podIP": addresses[0],
        "podIPs": [{"ip": each} for each in addresses],
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    kube.patch(POD, key, {"status": status}, "status")
