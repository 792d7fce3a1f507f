"""OVN central, and its chassis joined by Geneve."""

from sandbox.chassis import Chassis, Identity
from sandbox.errors import SandboxError
from sandbox.fabric import Fabric
from sandbox.ovsdb import Database, OvsdbServer, RaftCluster
from sandbox.processes import Workspace
from sandbox.programs import Argument
from sandbox.services import Service, accepts

HOST = Identity(0).host
_MOST_CHASSIS = 200


def northd(workspace: Workspace, nb: Database, sb: Database) -> Service:
    control = workspace.path / "northd.ctl"
    command: list[Argument] = [
        workspace.ovn.bin / "ovn-northd",
        f"--ovnnb-db={nb.unix}",
        f"--ovnsb-db={sb.unix}",
        f"--unixctl={control}",
    ]
    return Service(workspace, "northd", command, lambda: accepts(control))


class Ovn:
    """The first `gateways` chassis are gateways. `namespace` and `ovs` are the first one's."""

    def __init__(
        self, workspace: Workspace, clustered: bool = False, chassis: int = 1, gateways: int = 1
    ) -> None:
        if not 1 <= gateways <= chassis <= _MOST_CHASSIS:
            raise SandboxError(f"use 1 to {_MOST_CHASSIS} chassis, and 1 to that many gateways")
        self.version = workspace.ovn.version
        self.nb: Database = (RaftCluster if clustered else OvsdbServer)(workspace, "nb", "ovn-nb")
        self.sb = OvsdbServer(workspace, "sb", "ovn-sb")
        self.northd = northd(workspace, self.nb, self.sb)
        self.fabric = Fabric()
        self.chassis = [
            Chassis(workspace, self.fabric, self.sb, n, n < gateways) for n in range(chassis)
        ]
        self.namespace, self.ovs = self.chassis[0].namespace, self.chassis[0].ovs
        self.kernel_chassis: list[Identity] = []
        """Those that have joined for a while: see `sandbox.kernel_chassis`."""

    @property
    def services(self) -> list[Service]:
        nb = self.nb.members if isinstance(self.nb, RaftCluster) else [self.nb]
        return [*nb, self.sb, self.northd, *(s for each in self.chassis for s in each.services)]

    def start(self) -> None:
        for central in self.nb, self.sb, self.northd:
            central.start()
        for each in self.chassis:
            each.neighbours = [other for other in self.chassis if other is not each]
            each.install()
            each.power_on()

    def close(self) -> None:
        for each in self.chassis:
            each.close()
        self.fabric.close()

    def sync(self) -> None:
        """`--wait=hv` would wait for ever for a chassis that is down."""
        before = self.nb.ctl("--wait=sb", "get", "NB_Global", ".", "nb_cfg", "--", "sync")
        waits = [
            word
            for each in [*(c for c in self.chassis if c.answering), *self.kernel_chassis]
            for word in ("--", "wait-until", "Chassis_Private", each.name, f"nb_cfg>{before}")
        ]
        if waits:
            self.sb.ctl(*waits)

    def forget_connections(self) -> None:
        for each in self.chassis:
            each.appctl("dpctl/flush-conntrack")
