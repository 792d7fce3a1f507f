"""OVN central, and one chassis on the userspace datapath in a namespace of its own."""

import itertools
from collections.abc import Callable, Sequence

from sandbox import programs
from sandbox.namespaces import Namespace
from sandbox.ovsdb import Database, OvsdbServer, RaftCluster
from sandbox.processes import Process, Workspace
from sandbox.programs import Argument
from sandbox.services import Service, accepts

HOST = "node1"
PHYSICAL_NETWORK = "public"

# Otherwise the kernel would send neighbour discovery from the switch's end of every cable.
_CHASSIS_SYSCTLS = {"ipv6/conf/default/disable_ipv6": 1}

_CHASSIS_SETTINGS = {
    "system-id": "chassis1",
    "hostname": HOST,
    "ovn-encap-type": "geneve",
    "ovn-encap-ip": "127.0.0.1",
    "ovn-bridge-datapath-type": "netdev",
    "ovn-cms-options": "enable-chassis-as-gw",
    "ovn-bridge-mappings": f"{PHYSICAL_NETWORK}:br-ex",
}


class Ovn:
    def __init__(self, workspace: Workspace, clustered: bool = False) -> None:
        self.nb: Database = (RaftCluster if clustered else OvsdbServer)(workspace, "nb", "ovn-nb")
        self.sb = OvsdbServer(workspace, "sb", "ovn-sb")
        self.ovs = OvsdbServer(workspace, "db", "vswitch")
        self.namespace = Namespace(_CHASSIS_SYSCTLS)
        self._cables = itertools.count(1)
        self._control = workspace.path / "vswitchd.ctl"

        northd_control = workspace.path / "northd.ctl"
        northd: list[Argument] = [
            "ovn-northd",
            f"--ovnnb-db={self.nb.unix}",
            f"--ovnsb-db={self.sb.unix}",
            f"--unixctl={northd_control}",
        ]
        self._daemons = [
            Service(workspace, "northd", northd, lambda: accepts(northd_control)),
            NamespacedService(
                workspace,
                "vswitchd",
                ["ovs-vswitchd", self.ovs.unix, "--disable-system", f"--unixctl={self._control}"],
                self.namespace,
                lambda: accepts(workspace.path / "br-int.mgmt"),
            ),
            NamespacedService(
                workspace,
                "controller",
                ["ovn-controller", self.ovs.unix],
                self.namespace,
                lambda: self.sb.ctl("--bare", "--columns=name", "list", "Chassis_Private"),
            ),
        ]

    @property
    def services(self) -> list[Service]:
        nb = self.nb.members if isinstance(self.nb, RaftCluster) else [self.nb]
        return [*nb, self.sb, self.ovs, *self._daemons]

    def start(self) -> None:
        for database in self.nb, self.sb, self.ovs:
            database.start()
        settings = {**_CHASSIS_SETTINGS, "ovn-remote": self.sb.unix}
        self.ovs.ctl(
            *("--no-wait", "--", "init"),
            *("--", "set", "Open_vSwitch", "."),
            *(f'external_ids:{key}="{value}"' for key, value in settings.items()),
            *("--", "add-br", "br-ex", "--", "set", "Bridge", "br-ex", "datapath_type=netdev"),
            *("--", "add-br", "br-int", "--", "set", "Bridge", "br-int", "datapath_type=netdev"),
            *("fail_mode=secure", "other_config:disable-in-band=true"),
        )
        for daemon in self._daemons:
            daemon.start()

    def close(self) -> None:
        self.namespace.close()

    def sync(self) -> None:
        self.nb.ctl("--wait=hv", "sync")

    def forget_connections(self) -> None:
        programs.run("ovs-appctl", f"--target={self._control}", "dpctl/flush-conntrack")

    def plug(self, guest: Namespace, port_id: str | None) -> str:
        """Give `guest` an eth0, as a logical port or else on br-ex. Return the cable's name."""
        cable = f"veth{next(self._cables)}"
        self.namespace.ip(
            f"link add {cable} type veth peer name eth0 netns {guest.path}", f"link set {cable} up"
        )
        # The userspace datapath forwards packets as they are, without completing checksums.
        guest.run("ethtool", "--offload", "eth0", "tx", "off")
        if port_id is None:
            self.ovs.ctl("add-port", "br-ex", cable)
        else:
            binding = ("set", "Interface", cable, f"external_ids:iface-id={port_id}")
            self.ovs.ctl("add-port", "br-int", cable, "--", *binding)
        return cable

    def unplug(self, cable: str) -> None:
        self.ovs.ctl("del-port", cable)
        self.namespace.ip(f"link delete {cable}")


class NamespacedService(Service):
    def __init__(
        self,
        workspace: Workspace,
        name: str,
        command: Sequence[Argument],
        namespace: Namespace,
        ready: Callable[[], object],
    ) -> None:
        super().__init__(workspace, name, command, ready)
        self._namespace = namespace

    def _spawn(self) -> Process:
        with self._namespace.entered():
            return super()._spawn()
