"""A real kube-proxy on a machine, which makes that a node for node ports."""

import json
from contextlib import ExitStack

from typing_extensions import Self

from sandbox import programs
from sandbox.kube import Cluster
from sandbox.machines import Machine
from sandbox.pages import get_page
from sandbox.relay import Relay
from sandbox.services import NamespacedService

_HEALTH_PORT = 10256
# With these at 0, it sets nothing that its namespaces do not cover.
_CONFIGURATION = {
    "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
    "kind": "KubeProxyConfiguration",
    "mode": "nftables",
    "nftables": {"minSyncPeriod": "100ms"},
    "conntrack": {
        "maxPerCore": 0,
        "min": 0,
        "tcpCloseWaitTimeout": "0s",
        "tcpEstablishedTimeout": "0s",
    },
    "oomScoreAdj": 0,
    "healthzBindAddress": f"127.0.0.1:{_HEALTH_PORT}",
}
_SHIELD = 'mount -n -o remount,bind,ro /sys && echo 1 >/proc/sys/net/ipv4/ip_forward && exec "$@"'


class KubeProxy:
    """Use as a context manager. The cluster must have a Node `node` with the machine's address."""

    def __init__(self, cluster: Cluster, node: str, machine: Machine) -> None:
        self._cluster, self._node, self._namespace = cluster, node, machine.namespace

    def __enter__(self) -> Self:
        workspace, name = self._cluster.workspace, f"kube-proxy-{self._node}"
        with ExitStack() as cleanup:
            with self._namespace.entered():
                relay = Relay(self._cluster.port)
            cleanup.enter_context(relay)
            kubeconfig = self._cluster.admin_kubeconfig(f"https://127.0.0.1:{relay.port}")
            connection = {"clientConnection": {"kubeconfig": str(kubeconfig)}}
            (file := workspace.path / f"{name}.json").write_text(
                json.dumps(_CONFIGURATION | connection)
            )
            command = [
                *("unshare", "--mount", "--propagation=private", "sh", "-c", _SHIELD, "sh"),
                *("kube-proxy", f"--config={file}", f"--hostname-override={self._node}"),
            ]
            env = {"PATH": programs.search_path()}
            service = NamespacedService(
                workspace, name, command, self._namespace, self._is_ready, env
            )
            cleanup.callback(self._namespace.run, "nft", "flush ruleset")
            cleanup.callback(service.kill)
            service.start()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._cleanup.close()

    def _is_ready(self) -> bool:
        with self._namespace.entered():
            return bool(get_page(_HEALTH_PORT, "/livez"))
