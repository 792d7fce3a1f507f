"""`ovn-lb-kube controller` as a process, with only the rights that its manifests give it."""

import itertools
from collections.abc import Mapping

from typing_extensions import Self

from ovn_lb_provider.k8s import NAME
from sandbox import pages
from sandbox.kube import Cluster
from sandbox.services import Service
from sandbox.settings import VENV, Options, write_ini

_numbers = itertools.count(1)


class KubeController(Service):
    """Needs `cluster.install()` first. As a context manager, it starts and stops.

    `env` has the cloud's credentials, such as `cloud.environment("demo")`. `part` is the flag of
    that name. The other keywords are sections of the configuration file. It has started once it is
    ready, leading or not.
    """

    def __init__(
        self,
        cluster: Cluster,
        env: Mapping[str, str] | None = None,
        part: str | None = None,
        **sections: Options,
    ) -> None:
        workspace = cluster.workspace
        name = f"{cluster.name}-{NAME}-{next(_numbers)}"
        self.port = workspace.reserve_port()
        self.config_file = workspace.path / f"{name}.conf"
        self._cluster, self._part = cluster, part
        self.configure(**sections)
        command = [str(VENV / "bin" / NAME), "controller", f"--config-file={self.config_file}"]
        command += [f"--part={part}"] * bool(part)
        super().__init__(workspace, name, command, lambda: self.get("/readyz")[0] == 200, env)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    def configure(self, **sections: Options) -> None:
        """Write the configuration anew, for the next start."""
        defaults: dict[str, Options] = {"health": {"address": "127.0.0.1", "port": self.port}}
        if parts := [self._part] if self._part else [*sections]:
            defaults["kubernetes"] = {"kubeconfig": self._cluster.controller_kubeconfig(parts)}
        write_ini(self.config_file, defaults, sections)

    def get(self, path: str) -> tuple[int, str]:
        """The status and text of a page of the health server. The status is 0 if it is down."""
        return pages.get(self.port, path)

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the samples of `ovn_lb_kube_<name>` that have these labels."""
        return pages.metric(self.get("/metrics")[1], f"ovn_lb_kube_{name}", labels)
