"""Real OVSDB servers, alone or clustered. They need neither root nor OpenStack."""

import json
from pathlib import Path

from sandbox.errors import SandboxError
from sandbox.pki import Pki
from sandbox.processes import Process, Workspace
from sandbox.programs import Argument
from sandbox.services import Service, accepts
from sandbox.waiting import wait_for

_CTL_OF_DATABASE = {
    "OVN_Northbound": ("ovn-nbctl", "--no-leader-only"),
    "OVN_Southbound": ("ovn-sbctl", "--no-leader-only"),
    "Open_vSwitch": ("ovs-vsctl",),
}


class OvsdbServer(Service):
    """One ovsdb-server, which keeps its addresses and its data across restarts.

    `schema` is "ovn-nb", "ovn-sb", "vswitch" or the path of a schema file.
    """

    def __init__(
        self, workspace: Workspace, name: str, schema: str | Path = "ovn-nb", pki: Pki | None = None
    ) -> None:
        self.pki = pki
        self._run = workspace.ovn.run
        self.schema = schema if isinstance(schema, Path) else workspace.ovn.schema(schema)
        self.database: str = json.loads(self.schema.read_text())["name"]
        self.file = workspace.path / f"{name}.db"
        self._socket = workspace.path / f"{name}.sock"
        self._control = workspace.path / f"{name}.ctl"
        self._tcp_port = workspace.reserve_port()
        self._ssl_port = workspace.reserve_port() if pki else None
        command: list[Argument] = [
            workspace.ovn.bin / "ovsdb-server",
            self.file,
            f"--unixctl={self._control}",
            f"--remote=punix:{self._socket}",
            f"--remote=ptcp:{self._tcp_port}:127.0.0.1",
        ]
        if pki:
            command += [
                f"--remote=pssl:{self._ssl_port}:127.0.0.1",
                f"--private-key={pki.server_key}",
                f"--certificate={pki.server_cert}",
                f"--ca-cert={pki.ca_cert}",
            ]
        super().__init__(
            workspace, name, command, lambda: accepts(self._socket) and accepts(self._tcp_port)
        )

    @property
    def unix(self) -> str:
        return f"unix:{self._socket}"

    @property
    def tcp(self) -> str:
        return f"tcp:127.0.0.1:{self._tcp_port}"

    @property
    def ssl(self) -> str:
        if self._ssl_port is None:
            raise SandboxError(f"{self.name} was made without a pki, so it does not serve TLS")
        return f"ssl:127.0.0.1:{self._ssl_port}"

    def _spawn(self) -> Process:
        if not self.file.exists():
            self._run("ovsdb-tool", "create", self.file, self.schema)
        return super()._spawn()

    def ctl(self, *arguments: str) -> str:
        """Run ovn-nbctl, ovn-sbctl or ovs-vsctl, whichever fits the schema, on this server."""
        program, *options = _CTL_OF_DATABASE[self.database]
        return self._run(program, f"--db={self.unix}", "--timeout=60", *options, *arguments)

    def appctl(self, *arguments: str) -> str:
        """Send the server a control command, such as "ovsdb-server/reconnect"."""
        return self._run("ovs-appctl", f"--target={self._control}", "--timeout=10", *arguments)


class RaftCluster:
    """Servers that replicate one database. Each member can be stopped and started alone."""

    def __init__(
        self,
        workspace: Workspace,
        name: str,
        schema: str | Path = "ovn-nb",
        pki: Pki | None = None,
        size: int = 3,
    ) -> None:
        self.name = name
        self._run = workspace.ovn.run
        self.members = [OvsdbServer(workspace, f"{name}{n}", schema, pki) for n in range(size)]
        addresses = [f"tcp:127.0.0.1:{workspace.reserve_port()}" for _ in self.members]
        first, *others = self.members
        self._run("ovsdb-tool", "create-cluster", first.file, first.schema, addresses[0])
        for member, address in zip(others, addresses[1:], strict=True):
            self._run(
                "ovsdb-tool", "join-cluster", member.file, member.database, address, addresses[0]
            )

    @property
    def remotes(self) -> list[str]:
        return [member.tcp for member in self.members]

    @property
    def tcp(self) -> str:
        return ",".join(self.remotes)

    @property
    def unix(self) -> str:
        return ",".join(member.unix for member in self.members)

    def start(self) -> None:
        """Start every member, and wait until all of them serve the database."""
        for member in self.members:
            member.start()
        for member in self.members:
            self._run(
                "ovsdb-client", "--timeout=60", "wait", member.unix, member.database, "connected"
            )

    def stop(self) -> None:
        for member in self.members:
            member.stop()

    def leader(self) -> OvsdbServer:
        """The leader among the members that are answering, once there is one."""
        return wait_for(
            lambda: next(filter(_leads, self.members), None), f"{self.name} to elect a leader"
        )

    def ctl(self, *arguments: str) -> str:
        return self.leader().ctl(*arguments)


Database = OvsdbServer | RaftCluster


def _leads(member: OvsdbServer) -> bool:
    if not member.running or member.paused:
        return False
    return "Role: leader" in member.appctl("cluster/status", member.database)
