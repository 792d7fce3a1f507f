"""`ovn-lb-node` on a chassis."""

import re
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from sandbox import pages, programs, reaper
from sandbox.chassis import Chassis
from sandbox.pki import Pki, sign
from sandbox.processes import Workspace
from sandbox.relay import Relay
from sandbox.services import NamespacedService
from sandbox.settings import VENV, write_ini

_METRICS_PORT = 9878
_UNIT = Path(__file__).parent.parent / "etc/systemd/ovn-lb-node.service"


class Node(NamespacedService):
    """Runs in the chassis's namespace, and reaches each agent's loopback port through a relay.

    Its service is `node`, and after the first `node-<index>`. It has started once it listens.
    """

    def __init__(
        self, workspace: Workspace, chassis: Chassis, pki: Pki, agent_ports: Sequence[int]
    ) -> None:
        name, self._resources = f"node{chassis.suffix}", ExitStack()
        chassis.namespace.ip("link set lo up")
        with chassis.namespace.entered():
            self.relays = [Relay(port) for port in agent_ports]
        for relay in self.relays:
            self._resources.enter_context(relay)
        # HAProxy's users have to reach this folder. What runs from it ends when it is removed.
        self._folder = self._resources.enter_context(Workspace()).path
        self._folder.chmod(0o711)
        self.state_dir = self._folder / "proxies"
        key, certificate = sign(pki, chassis.name)
        options = {
            "agents": ",".join(f"127.0.0.1:{relay.port}" for relay in self.relays),
            "private_key": key,
            "certificate": certificate,
            "ca_cert": pki.ca_cert,
            "ovsdb_socket": chassis.ovsdb_socket,
            "monitoring_port": _METRICS_PORT,
            "haproxy": shutil.copy(programs.find("haproxy"), self._folder),
            "state_dir": self.state_dir,
            # All nodes share this machine's users, and no two hold the same port.
            "first_uid": 1_000_000_000 + workspace.reserve_port() * 10_000,
        }
        self.config_file = workspace.path / f"{name}.conf"
        write_ini(self.config_file, {"node": options})
        program = str(VENV / "bin/ovn-lb-node"), f"--config-file={self.config_file}"
        command = ["setpriv", "--no-new-privs", f"--bounding-set={_capabilities()}", *program]
        super().__init__(workspace, name, command, chassis.namespace, lambda: self.get("/healthz"))

    def cut_off(self) -> None:
        """Keep it from every agent until `reconnect`. Its probes go on."""
        for relay in self.relays:
            relay.cut()

    def reconnect(self) -> None:
        for relay in self.relays:
            relay.mend()

    def get(self, path: str) -> str:
        """The text of a page of its monitoring port. Empty if that is down, or answers an error."""
        with self._namespace.entered():
            return pages.get_page(_METRICS_PORT, path)

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the samples of `ovn_lb_node_<name>` that have these labels."""
        return pages.metric(self.get("/metrics"), f"ovn_lb_node_{name}", labels)

    def proxies(self) -> set[int]:
        """The process group of each HAProxy, which is also the id of its master."""
        return reaper.groups_from(self._folder)

    def power_off(self) -> None:
        """Kill it and its proxies, and lose their files. After `kill` or `stop` they run on."""
        self.kill()
        reaper.kill_groups(self.proxies())
        shutil.rmtree(self.state_dir, ignore_errors=True)

    def close(self) -> None:
        self.stop()
        self._resources.close()


def _capabilities() -> str:
    """Those that the systemd unit leaves it, as setpriv takes them."""
    kept = re.findall(r"\bCAP_(\w+)", _UNIT.read_text())
    return ",".join(["-all", *(f"+{each.lower()}" for each in kept)])
