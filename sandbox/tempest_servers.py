"""Machines for tempest's traffic tests: the servers that they would boot, and their client."""

import itertools
import platform
import threading
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple
from xmlrpc.server import SimpleXMLRPCServer

from typing_extensions import Self

from sandbox import debian, programs
from sandbox.cloud import Cloud
from sandbox.machines import Machine
from sandbox.networks import Net
from sandbox.relay import Relay
from sandbox.tenant import Tenant


class _Server(NamedTuple):
    machine: Machine
    cleanup: ExitStack


class Servers:
    """Use as a context manager. Tempest runs on `client`, and there calls the methods at `url`."""

    def __init__(self, cloud: Cloud, tempest_venv: Path) -> None:
        self._cloud, self._program = cloud, _test_server(tempest_venv)
        self._chassis = itertools.cycle(range(len(cloud.chassis)))
        self._servers: dict[str, _Server] = {}
        self._cleanup = ExitStack()
        self.client = cloud.outsider()

    def __enter__(self) -> Self:
        with self.client.namespace.entered():
            relays = [Relay(port, port=port) for port in self._cloud.api_ports.values()]
            rpc = SimpleXMLRPCServer(("127.0.0.1", 0), logRequests=False, allow_none=True)
        for each in relays:
            self._cleanup.enter_context(each)
        self._cleanup.enter_context(rpc)
        for method in self.boot, self.serve, self.halt:
            rpc.register_function(method)  # type: ignore[arg-type]
        threading.Thread(target=rpc.serve_forever, daemon=True).start()
        self._cleanup.callback(rpc.shutdown)
        self.url = f"http://127.0.0.1:{rpc.server_address[1]}"
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._cleanup.close()

    def boot(self, name: str, network_id: str, group_id: str) -> tuple[str, dict[str, str]]:
        """Return the new machine's floating IP, and its fixed ones by tempest's keys."""
        cleanup, neutron = ExitStack(), self._cloud.admin.network
        admin = cleanup.enter_context(Tenant(self._cloud, self._cloud.admin))
        net = Net(neutron.get_network(network_id), list(neutron.subnets(network_id=network_id)))
        owner = {"project_id": net.network.project_id}
        port, chassis = admin.port(net, **owner), next(self._chassis)
        machine = admin.machine(net, name, port=port, security_groups=[group_id], chassis=chassis)
        address = admin.floating_ip(port.id, **owner).floating_ip_address
        self._servers[address] = _Server(machine, cleanup)
        return address, {f"ipv{6 if ':' in e else 4}_address": e for e in machine.addresses}

    def serve(self, address: str, number: int, files: Mapping[str, str]) -> None:
        """Answer `number` on the ports 80, 443 and 9443, and the next one on port 81."""
        server, workspace = self._servers[address], self._cloud.workspace
        tls = ["-https_port=443", "-https_client_auth_port=9443"]
        for option, text in files.items():
            (path := workspace.path / f"{address}-{option}.pem").write_text(text)
            tls.append(f"-{option}={path}")
        for options in ["-port=80", f"-id={number}", *tls], ["-port=81", f"-id={number + 1}"]:
            with server.machine.namespace.entered():
                process = workspace.spawn("test-server", [self._program, *options])
            server.cleanup.callback(process.kill)

    def halt(self, address: str) -> None:
        self._servers.pop(address).cleanup.close()


def _test_server(tempest_venv: Path) -> Path:
    """Build the plugin's own server with Debian's Go, which is unpacked and not installed."""
    program, root = tempest_venv / "bin/test_server", tempest_venv / "go"
    if not program.exists():
        with debian.suite(platform.freedesktop_os_release()["VERSION_CODENAME"]) as suite:
            suite.unpack(root, "golang-go")
        (source,) = tempest_venv.glob("lib/*/*/octavia_tempest_plugin/contrib/*/test_server.go")
        variables = "CGO_ENABLED=0", f"GOCACHE={root / 'cache'}", f"GOROOT={root / 'usr/lib/go'}"
        programs.run("env", *variables, root / "usr/bin/go", "build", "-o", program, source)
    return program
