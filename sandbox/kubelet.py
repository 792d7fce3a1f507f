"""A real node: kubelet, containerd and runc, in namespaces that keep them off the machine."""

import copy
import json
import shlex
import shutil
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from typing_extensions import Self

from ovn_lb_provider.k8s import NAMESPACE, cni
from ovn_lb_provider.k8s.runtime.kube import NODE, POD, Json
from sandbox import programs
from sandbox.kube import Cluster, printed_manifests
from sandbox.kubelet_image import IMAGE, image_archive
from sandbox.namespaces import Namespace
from sandbox.ovsdb import OvsdbServer
from sandbox.relay import Relay
from sandbox.services import NamespacedService

_REPOSITORY = Path(__file__).resolve().parent.parent
_UNSHARE = (
    *("unshare", "--mount", "--propagation=private", "--pid", "--uts", "--ipc"),
    *("--fork", "--kill-child", "--mount-proc"),
)
_CONTAINERD = """\
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
sandbox_image = "{image}"
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{folder}/plugins"
conf_dir = "{folder}/configurations"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{ BinaryName = "{folder}/runc" }}
"""
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "protectKernelDefaults": True,
    "makeIPTablesUtilChains": False,
    "enableServer": False,
    "healthzPort": 0,
    "failSwapOn": False,
    "oomScoreAdj": 0,
    "localStorageCapacityIsolation": False,
    "volumePluginDir": "/run/volume-plugins",
    "evictionHard": {"memory.available": "1Mi"},
    "imageGCHighThresholdPercent": 100,
    "resolvConf": "",
    "nodeStatusUpdateFrequency": "1s",
}
_SERVE = "trap exit TERM; busybox hostname >/index.html; busybox httpd -f -p 80 -h / & wait"


class Kubelet:
    """Use as a context manager. The node lives in `namespace`, which must have `address`.

    Pods get their network from `ovn-lb-cni` and the Open vSwitch `ovs`. The plugin is installed
    by the pod of its own DaemonSet, with the machine's Python mounted in place of an image.
    `images` are archives of further ones.
    """

    def __init__(
        self,
        cluster: Cluster,
        name: str,
        namespace: Namespace,
        address: str,
        ovs: OvsdbServer,
        images: Sequence[Path] = (),
    ) -> None:
        self.name, self._images = name, images
        self._cluster, self._namespace, self._address, self._ovs = cluster, namespace, address, ovs
        self._folder = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=cluster.workspace.path))
        self._installer = f"{NAMESPACE}/{cni.NAME}-{name}"

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            self._namespace.ip("link set lo up")
            with self._namespace.entered():
                relay = Relay(self._cluster.port)
            cleanup.enter_context(relay)
            self._write_files()
            self.service = self._service(relay.port)
            cleanup.callback(self._cluster.admin.delete, NODE, self.name)
            cleanup.callback(self._cluster.admin.delete, POD, self._installer, grace=0)
            cleanup.callback(self.service.kill)
            self._cluster.admin.create(POD, self._installer_pod(relay.port))
            self.service.start()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._cleanup.close()

    def server_spec(self) -> Json:
        """The spec of a pod on this node that answers its own name to HTTP on port 80."""
        container = {"name": "server", "image": IMAGE, "command": ["sh", "-c", _SERVE]}
        return {"nodeName": self.name, "dnsPolicy": "Default", "containers": [container]}

    def _write_files(self) -> None:
        folder = self._folder
        for name in "plugins", "configurations", "account":
            (folder / name).mkdir()
        shutil.copy(programs.find_packaged("usr/lib/cni/loopback"), folder / "plugins")
        runc = shlex.quote(str(programs.find("runc")))
        (folder / "runc").write_text(f'#!/bin/sh\nexec {runc} --rootless=true "$@"\n')
        (folder / "runc").chmod(0o755)
        (folder / "image.tar").write_bytes(image_archive())
        for number, archive in enumerate(self._images):
            (folder / f"image-{number}.tar").symlink_to(archive)
        (folder / "containerd.toml").write_text(_CONTAINERD.format(image=IMAGE, folder=folder))
        (folder / "kubelet.json").write_text(json.dumps(_KUBELET))
        # What a cluster's admission plugin would have mounted.
        account = self._cluster.account_kubeconfig(NAMESPACE, cni.NAME)
        (folder / "account/token").write_text(_token(account))
        (folder / "account/namespace").write_text(NAMESPACE)
        shutil.copy(self._cluster.pki.ca_cert, folder / "account/ca.crt")

    def _service(self, api_port: int) -> NamespacedService:
        cluster = self._cluster
        url = f"https://127.0.0.1:{api_port}"
        kubeconfig = cluster.write_kubeconfig("kubelet", _token(cluster.kubeconfig), url=url)
        command: list[programs.Argument] = [
            *(*_UNSHARE, "env", f"PATH={programs.search_path()}"),
            *(Path(__file__).with_suffix(".sh"), self._folder),
            *(f"--config={self._folder / 'kubelet.json'}", f"--kubeconfig={kubeconfig}"),
            *(f"--hostname-override={self.name}", f"--node-ip={self._address}"),
        ]
        name = f"kubelet-{self.name}"
        return NamespacedService(cluster.workspace, name, command, self._namespace, self._is_ready)

    def _is_ready(self) -> bool:
        conditions = (self._cluster.admin.get(NODE, self.name) or {}).get("status", {})
        return any(
            (each["type"], each["status"]) == ("Ready", "True")
            for each in conditions.get("conditions", ())
        )

    def _installer_pod(self, api_port: int) -> Json:
        (daemon_set,) = (each for each in printed_manifests() if each["kind"] == "DaemonSet")
        spec = copy.deepcopy(daemon_set["spec"]["template"]["spec"])
        del spec["nodeSelector"]
        (container,) = spec["containers"]
        socket = Path(self._ovs.unix.removeprefix("unix:"))
        moved = {name: self._folder / name for name in ("plugins", "configurations")}
        for volume in spec["volumes"]:
            if path := (moved | {"openvswitch": socket.parent}).get(volume["name"]):
                volume["hostPath"]["path"] = str(path)

        folders = {"/usr", sys.base_prefix, sys.prefix, str(_REPOSITORY)}
        mounts = {path: path for path in sorted(folders)}
        mounts["/var/run/secrets/kubernetes.io/serviceaccount"] = str(self._folder / "account")
        for number, (inside, outside) in enumerate(mounts.items()):
            name = f"machine-{number}"
            spec["volumes"].append({"name": name, "hostPath": {"path": outside}})
            container["volumeMounts"].append({"name": name, "mountPath": inside, "readOnly": True})
        variables = {
            "PATH": f"{sys.prefix}/bin",
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(api_port),
        }
        container["env"] = [{"name": name, "value": value} for name, value in variables.items()]
        container["image"] = IMAGE
        container["command"].append(f"--ovsdb-socket=/run/openvswitch/{socket.name}")
        namespace, name = self._installer.split("/")
        metadata = {"namespace": namespace, "name": name}
        return {"metadata": metadata, "spec": spec | {"nodeName": self.name}}


def _token(kubeconfig: Path) -> str:
    return str(json.loads(kubeconfig.read_text())["users"][0]["user"]["token"])
