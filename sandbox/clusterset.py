"""A hub and its members on real control planes, joined as docs/multicluster.md says."""

import base64
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from typing_extensions import Self

from ovn_lb_provider.k8s import NAME
from ovn_lb_provider.k8s.multicluster import admission, api
from ovn_lb_provider.k8s.runtime.kube import ENDPOINT_SLICE, SERVICE, Json, Kind
from ovn_lb_provider.k8s.services.objects import SERVICE_NAME
from sandbox.kube import Cluster, Kubernetes
from sandbox.kube_controller import KubeController
from sandbox.relay import Relay
from sandbox.settings import Options
from sandbox.waiting import wait_for

_SECRET = Kind("v1", "Secret", "secrets")
LEADERSHIP = {"lease_duration": 120}
"""Long enough that a busy machine does not lose it."""


class Member:
    """A cluster with its controller, which reaches the hub through `relay`."""

    def __init__(self, cluster: Cluster, hub: Cluster, relay: Relay) -> None:
        self.cluster, self.kube, self.name = cluster, cluster.admin, cluster.name
        self.relay, self._hub = relay, hub
        self.home = api.member_namespace(self.name)
        self.controller = KubeController(cluster)

    def join(self, **options: object) -> None:
        """Have the hub admit it, and configure its controller for the next start."""
        self._hub.apply(admission.admit(self.name))
        data = wait_for(
            lambda: (self._hub.admin.get(_SECRET, f"{self.home}/{NAME}") or {}).get("data"),
            f"the token of {self.name}",
        )
        self.hub_kubeconfig = self._hub.write_kubeconfig(
            self.name,
            base64.b64decode(data["token"]).decode(),
            url=f"https://127.0.0.1:{self.relay.port}",
        )
        usual = {"role": "member", "cluster_id": self.name, "hub_kubeconfig": self.hub_kubeconfig}
        self.controller.configure(multicluster=usual | options, kubernetes=LEADERSHIP)

    def add_service(self, key: str, **spec: object) -> None:
        """With one port, 80, and no selector, unless `spec` says otherwise."""
        body = {"metadata": _metadata(key), "spec": {"ports": [{"port": 80}], **spec}}
        self.kube.create(SERVICE, body)

    def export(self, key: str) -> None:
        self.kube.create(api.SERVICE_EXPORT, {"metadata": _metadata(key)})

    def weigh(self, key: str, weight: object) -> None:
        annotations = {api.WEIGHT: None if weight is None else str(weight)}
        self.kube.patch(api.SERVICE_EXPORT, key, {"metadata": {"annotations": annotations}})

    def set_slice(
        self, key: str, addresses: Sequence[str], ports: Sequence[Json] = (), suffix: str = ""
    ) -> Json:
        """A slice of the Service `key`, named as it is but for `suffix`."""
        name = _metadata(key)["name"]
        body = {
            "apiVersion": ENDPOINT_SLICE.api_version,
            "kind": ENDPOINT_SLICE.name,
            "metadata": {"name": name + suffix, "labels": {SERVICE_NAME: name}},
            "addressType": "IPv6" if any(":" in each for each in addresses) else "IPv4",
            "ports": [*ports] or [{"port": 80}],
            "endpoints": [{"addresses": [each]} for each in addresses],
        }
        return self.kube.patch(ENDPOINT_SLICE, key + suffix, body, how="apply")

    def ips(self, key: str) -> list[str]:
        """Those of its ServiceImport."""
        return [*(self.kube.get(api.SERVICE_IMPORT, key) or {}).get("spec", {}).get("ips", ())]

    def condition(self, key: str, kind: str) -> Json:
        """One of its ServiceExport's, or nothing."""
        status = (self.kube.get(api.SERVICE_EXPORT, key) or {}).get("status", {})
        return next((each for each in status.get("conditions", ()) if each["type"] == kind), {})


class ClusterSet:
    """Use as a context manager. The members run at once, and the hub's controller on `run_hub`."""

    def __init__(self, *names: str, **member_options: object) -> None:
        self._names, self._member_options = names, member_options

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            kubernetes = cleanup.enter_context(Kubernetes("hub", *self._names))
            for cluster in kubernetes.clusters.values():
                cluster.install("--part=multicluster")
            self.hub = kubernetes["hub"]
            self.members = [
                Member(kubernetes[name], self.hub, cleanup.enter_context(Relay(self.hub.port)))
                for name in self._names
            ]
            self.controller = KubeController(self.hub)
            for member in self.members:
                member.join(**self._member_options)
                member.controller.launch()
            for member in self.members:
                member.controller.wait()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._cleanup.close()

    def run_hub(self, env: Mapping[str, str] | None = None, options: Options | None = None) -> None:
        """In place of any earlier one. `env` has the cloud's credentials."""
        self.controller.stop()
        section = {"role": "hub", **(options or {})}
        self.controller = KubeController(self.hub, env, multicluster=section, kubernetes=LEADERSHIP)
        self.controller.start()


def _metadata(key: str) -> Json:
    return dict(zip(("namespace", "name"), key.split("/"), strict=True))
