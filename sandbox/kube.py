"""Real Kubernetes control planes on loopback, with no nodes. They need neither root nor a cloud."""

import functools
import json
import secrets
import ssl
import sys
import urllib.request
from collections.abc import Collection, Iterable
from contextlib import ExitStack, closing
from pathlib import Path

import yaml
from typing_extensions import Self

from ovn_lb_provider.k8s import NAME, NAMESPACE
from ovn_lb_provider.k8s.parts import PARTS
from ovn_lb_provider.k8s.runtime.kube import Json, Kind, Kube, key_of
from ovn_lb_provider.k8s.runtime.manifests import resource
from sandbox import programs
from sandbox.errors import SandboxError
from sandbox.pki import make_pki
from sandbox.processes import Workspace
from sandbox.services import Service, accepts
from sandbox.waiting import wait_for

PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl")
CHART = Path(__file__).resolve().parent.parent / "charts" / NAME

_ACCOUNT = Kind("v1", "ServiceAccount", "serviceaccounts")
_CONTROLLERS = (
    *("endpointslice", "endpointslice-mirroring", "garbage-collector", "namespace"),
    *("serviceaccount", "serviceaccount-token", "deployment", "replicaset"),
)


class Kubernetes:
    """Use as a context manager. `Kubernetes("hub", "one")["hub"]` is a `Cluster`.

    With `tokens`, each pod gets its service account's token, and cannot be made before that.
    """

    def __init__(self, *names: str, tokens: bool = False) -> None:
        self._names, self._tokens = names or ("main",), tokens
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            self.workspace = cleanup.enter_context(Workspace())
            port, peer_port = self.workspace.reserve_port(), self.workspace.reserve_port()
            url, peer = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{peer_port}"
            command = [
                *("etcd", "--data-dir=etcd", "--unsafe-no-fsync", "--log-level=warn"),
                *(f"--listen-client-urls={url}", f"--advertise-client-urls={url}"),
                *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
                f"--initial-cluster=default={peer}",
                *("--heartbeat-interval=20", "--election-timeout=200"),
                "--experimental-watch-progress-notify-interval=2s",
            ]
            self.etcd = Service(self.workspace, "etcd", command, lambda: accepts(port))
            self.etcd.start()
            self.clusters = {
                name: cleanup.enter_context(
                    closing(Cluster(self.workspace, name, index, url, self._tokens))
                )
                for index, name in enumerate(self._names)
            }
            for cluster in self.clusters.values():
                cluster.api.launch()
            for cluster in self.clusters.values():
                cluster.api.wait()
                cluster.controller_manager.launch()
            for cluster in self.clusters.values():
                cluster.controller_manager.wait()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._cleanup.close()

    def __getitem__(self, name: str) -> "Cluster":
        return self.clusters[name]


class Cluster:
    """An API server with RBAC, and a controller manager. `admin` may do anything."""

    def __init__(
        self, workspace: Workspace, name: str, index: int, etcd: str, pod_tokens: bool = False
    ) -> None:
        self.workspace, self.name = workspace, name
        self.pki = pki = make_pki(workspace, name)
        self.port = workspace.reserve_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.service_cidrs = f"10.{96 + index}.0.0/16", f"fd00:{96 + index}::/108"
        self._token = secrets.token_hex(16)
        tokens = workspace.path / f"{name}.tokens"
        tokens.write_text(f"{self._token},admin,admin,system:masters\n")
        self.kubeconfig = self.admin_kubeconfig()
        self.admin = Kube.connect(str(self.kubeconfig))
        api = [
            *("kube-apiserver", f"--etcd-servers={etcd}", f"--etcd-prefix=/{name}"),
            *("--bind-address=127.0.0.1", f"--secure-port={self.port}", "--permit-address-sharing"),
            *("--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
            *(f"--tls-cert-file={pki.server_cert}", f"--tls-private-key-file={pki.server_key}"),
            *(f"--client-ca-file={pki.ca_cert}", f"--token-auth-file={tokens}"),
            *("--authorization-mode=RBAC", f"--service-account-issuer={self.url}"),
            f"--service-account-key-file={pki.client_cert}",
            f"--service-account-signing-key-file={pki.client_key}",
            f"--service-cluster-ip-range={','.join(self.service_cidrs)}",
            *["--disable-admission-plugins=ServiceAccount"] * (not pod_tokens),
            "--allow-privileged",
            *("--profiling=false", "--enable-priority-and-fairness=false"),
        ]
        controllers = *_CONTROLLERS, *["root-ca-certificate-publisher"] * pod_tokens
        manager = [
            *("kube-controller-manager", f"--kubeconfig={self.kubeconfig}", "--secure-port=0"),
            *("--leader-elect=false", "--kube-api-qps=500", "--kube-api-burst=1000"),
            f"--service-account-private-key-file={pki.client_key}",
            f"--root-ca-file={pki.ca_cert}",
            f"--flex-volume-plugin-dir={workspace.path / 'volume-plugins'}",
            "--controllers=" + ",".join(f"{each}-controller" for each in controllers),
        ]
        self.api = Service(workspace, f"{name}-apiserver", api, self._answers)
        self.controller_manager = Service(
            workspace,
            f"{name}-controller-manager",
            manager,
            lambda: self.admin.get(_ACCOUNT, "default/default"),
        )

    def close(self) -> None:
        self.admin.close()

    def install(self, *arguments: str) -> None:
        """Apply what `ovn-lb-kube manifests` prints, less the workloads: no node could run them."""
        self.apply(
            each for each in printed_manifests(*arguments) if each["apiVersion"] != "apps/v1"
        )

    def apply(self, objects: Iterable[Json]) -> None:
        """Server-side apply. Returns once any CRDs among them are served."""
        for obj in objects:
            kind = self.kind(obj["apiVersion"], obj["kind"])
            self.admin.patch(kind, key_of(obj), obj, how="apply")
            if kind.name == "CustomResourceDefinition":
                wait_for(functools.partial(self._established, kind, key_of(obj)), key_of(obj))

    def kind(self, api_version: str, name: str) -> Kind:
        served = self.admin.request(
            "GET", f"{'apis' if '/' in api_version else 'api'}/{api_version}"
        )
        for each in served["resources"]:
            if each["kind"] == name and "/" not in each["name"]:
                return Kind(api_version, name, each["name"])
        raise SandboxError(f"{api_version} has no kind {name}")

    def admin_kubeconfig(self, url: str | None = None) -> Path:
        """`url` is another way to the API server, such as a relay."""
        return self.write_kubeconfig("admin", self._token, url=url)

    def account_kubeconfig(self, namespace: str, account: str, url: str | None = None) -> Path:
        """A kubeconfig with the rights of a service account, and no others."""
        request = {"spec": {"expirationSeconds": 86400}}
        issued = self.admin.request("POST", _ACCOUNT.path(namespace, account, "token"), request)
        return self.write_kubeconfig(account, issued["status"]["token"], namespace, url)

    def controller_kubeconfig(self, parts: Collection[str], url: str | None = None) -> Path:
        """A kubeconfig with the rights that the manifests give these parts, and no others."""
        accounts = sorted(each.workload for each in PARTS if each.name in parts) or [NAME]
        if len(accounts) > 1:
            joint = {"kind": "ServiceAccount", "name": ".".join(accounts), "namespace": NAMESPACE}
            objects = [resource("v1", "ServiceAccount", joint["name"], NAMESPACE)]
            for each in printed_manifests():
                if each.get("subjects") and each["subjects"][0]["name"] in accounts:
                    metadata = each["metadata"] | {
                        "name": f"{each['metadata']['name']}.{joint['name']}"
                    }
                    objects.append(each | {"metadata": metadata, "subjects": [joint]})
            self.apply(objects)
        return self.account_kubeconfig(NAMESPACE, ".".join(accounts), url)

    def write_kubeconfig(
        self, user: str, token: str, namespace: str = "default", url: str | None = None
    ) -> Path:
        server = {"server": url or self.url, "certificate-authority": str(self.pki.ca_cert)}
        context = {"cluster": self.name, "user": user, "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": self.name,
            "clusters": [{"name": self.name, "cluster": server}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": self.name, "context": context}],
        }
        path = self.workspace.path / f"{self.name}-{user}-{secrets.token_hex(3)}.kubeconfig"
        path.write_text(json.dumps(config))
        return path

    def kubectl(self, *arguments: str, stdin: str = "") -> str:
        own = f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.workspace.path / 'kubectl'}"
        return programs.run("kubectl", *own, *arguments, stdin=stdin)

    def helm(self, *arguments: str) -> str:
        home = f"HOME={self.workspace.path}"
        return programs.run(
            "env", home, programs.find("helm"), f"--kubeconfig={self.kubeconfig}", *arguments
        )

    def _established(self, kind: Kind, key: str) -> bool:
        conditions = (self.admin.get(kind, key) or {}).get("status", {}).get("conditions") or ()
        return any(c["type"] == "Established" and c["status"] == "True" for c in conditions)

    def _answers(self) -> bool:
        tls = urllib.request.HTTPSHandler(
            context=ssl.create_default_context(cafile=self.pki.ca_cert)
        )
        opener = urllib.request.build_opener(tls, urllib.request.ProxyHandler({}))
        try:
            opener.open(f"{self.url}/readyz", timeout=2).close()
        except OSError:
            return False
        return True


@functools.cache
def printed_manifests(*arguments: str) -> tuple[Json, ...]:
    command = "-m", "ovn_lb_provider.k8s", "manifests", *arguments
    return tuple(yaml.safe_load_all(programs.run(sys.executable, *command)))
