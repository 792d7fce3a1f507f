"""A chassis on the userspace datapath, in a network namespace of its own."""

import itertools
from collections.abc import Sequence
from typing import Protocol

from sandbox.fabric import NO_IPV6, PROVIDER, UNDERLAY, Fabric, lay_cable
from sandbox.namespaces import Namespace
from sandbox.ovsdb import OvsdbServer
from sandbox.processes import Workspace
from sandbox.services import NamespacedService, Service, accepts

PHYSICAL_NETWORK = "public"


class Identity:
    """How the rest of the cloud knows chassis number `index`."""

    def __init__(self, index: int) -> None:
        self.name = f"chassis{index + 1}"
        self.host = f"node{index + 1}"
        self.tunnel_address = f"198.18.0.{index + 1}"
        self.tunnel_mac = f"02:00:c6:12:00:{index + 1:02x}"
        self.provider_mac = f"02:00:c6:14:00:{index + 1:02x}"

    def settings(self, southbound: str, gateway: bool) -> list[str]:
        """For `ovs-vsctl set Open_vSwitch .`"""
        settings = {
            "system-id": self.name,
            "hostname": self.host,
            "ovn-remote": southbound,
            "ovn-encap-type": "geneve",
            "ovn-encap-ip": self.tunnel_address,
            "ovn-bridge-mappings": f"{PHYSICAL_NETWORK}:br-ex",
            # A router sends from this MAC onto a VLAN, where its own would move between chassis.
            "ovn-chassis-mac-mappings": f"{PHYSICAL_NETWORK}:{self.provider_mac}",
            **({"ovn-cms-options": "enable-chassis-as-gw"} if gateway else {}),
        }
        return [f'external_ids:{key}="{value}"' for key, value in settings.items()]


class Guest(Protocol):
    def start(self) -> None: ...

    def power_off(self) -> None: ...


class Chassis(Identity):
    """Its services are `db`, `vswitchd` and `controller`: after the first, with `-<index>`."""

    def __init__(
        self, workspace: Workspace, fabric: Fabric, sb: OvsdbServer, index: int, gateway: bool
    ) -> None:
        super().__init__(index)
        self.gateway = gateway
        self.neighbours: Sequence[Identity] = ()
        self.namespace = Namespace(NO_IPV6)
        self._fabric, self._sb, self._release = fabric, sb, workspace.ovn
        self._cables = itertools.count(1)
        self._uplinks: list[str] = []
        self.guests: list[Guest] = []
        """Further services of this host, which lose power with it."""

        self.suffix = suffix = f"-{index}" if index else ""
        self._folder = workspace.path / self.name if index else workspace.path
        self._folder.mkdir(exist_ok=True)
        env = dict.fromkeys(["OVS_RUNDIR", "OVN_RUNDIR"], str(self._folder))
        self._control = self._folder / "vswitchd.ctl"
        self.ovs = OvsdbServer(workspace, f"db{suffix}", "vswitch")
        self.ovsdb_socket = self._folder / "db.sock"
        """Beside the bridges' sockets, as on a real host."""
        if index:
            self.ovsdb_socket.symlink_to(self.ovs.unix.removeprefix("unix:"))
        switch = self._release.bin / "ovs-vswitchd", self.ovs.unix, "--disable-system"
        self.vswitchd = NamespacedService(
            workspace,
            f"vswitchd{suffix}",
            [*switch, f"--unixctl={self._control}"],
            self.namespace,
            lambda: all(accepts(self._folder / f"{each}.mgmt") for each in ("br-int", "br-phy")),
            env,
        )
        self.controller = NamespacedService(
            workspace,
            f"controller{suffix}",
            [self._release.bin / "ovn-controller", self.ovs.unix],
            self.namespace,
            lambda: sb.ctl("--bare", "find", "Chassis_Private", f"name={self.name}"),
            env,
        )

    @property
    def services(self) -> list[Service]:
        return [self.ovs, self.vswitchd, self.controller]

    @property
    def answering(self) -> bool:
        """Whether it follows the southbound database."""
        return all(each.running and not each.paused for each in (self.vswitchd, self.controller))

    def install(self) -> None:
        """Wire and configure it. `power_on` comes next."""
        for bridge, interface in (UNDERLAY, "phy0"), (PROVIDER, "ext0"):
            self._uplinks.append(self._fabric.connect(bridge, self.namespace, interface))
            # Otherwise the kernel would answer for the tunnel's address here, with the wrong MAC.
            self.namespace.ip(f"link set {interface} arp off up")
        self.ovs.start()
        bridges = {
            "br-int": "fail_mode=secure other_config:disable-in-band=true",
            "br-ex": "-- add-port br-ex ext0",
            "br-phy": f'other_config:hwaddr="{self.tunnel_mac}" -- add-port br-phy phy0',
        }
        commands = " ".join(
            f"-- add-br {name} -- set Bridge {name} datapath_type=netdev {rest}"
            for name, rest in bridges.items()
        )
        self.ovs.ctl(
            *("--no-wait", "--", "init", "--", "set", "Open_vSwitch", "."),
            *self.settings(self._sb.unix, self.gateway),
            "external_ids:ovn-bridge-datapath-type=netdev",
            *commands.split(),
        )

    def power_on(self) -> None:
        """Its machines come back as they were."""
        self._fabric.namespace.ip(*(f"link set {each} up" for each in self._uplinks))
        self.vswitchd.start()
        # A userspace tunnel takes its route from the kernel, and that must lead to a bridge.
        address = f"address replace {self.tunnel_address}/24 dev br-phy"
        self.namespace.ip(address, "link set br-phy up")
        # Open vSwitch drops the packet that makes it ask for the MAC of a tunnel's other end.
        self.appctl("tnl/neigh/aging", "3600")
        for each in self.neighbours:
            self.appctl("tnl/neigh/set", "br-phy", each.tunnel_address, each.tunnel_mac)
        self.controller.start()
        for guest in self.guests:
            guest.start()

    def power_off(self) -> None:
        """Nothing says goodbye, so the databases look as they did."""
        for guest in self.guests:
            guest.power_off()
        for service in self.controller, self.vswitchd:
            service.kill()
        self._fabric.namespace.ip(*(f"link set {each} down" for each in self._uplinks))

    def close(self) -> None:
        self.namespace.close()

    def appctl(self, *arguments: str) -> str:
        target = f"--target={self._control}"
        return self._release.run("ovs-appctl", target, "--timeout=10", *arguments)

    def ofctl(self, command: str) -> str:
        """Run a command of ovs-ofctl, such as "dump-flows", on br-int."""
        bridge = f"unix:{self._folder}/br-int.mgmt"
        return self._release.run("ovs-ofctl", "-OOpenFlow15", command, bridge)

    def plug(self, guest: Namespace, port_id: str | None) -> str:
        """Give `guest` an eth0 on a logical port. Returns the cable's name."""
        cable = f"veth{next(self._cables)}"
        lay_cable(self.namespace, cable, guest, "eth0")
        binding = "set", "Interface", cable, f"external_ids:iface-id={port_id}"
        self.ovs.ctl("add-port", "br-int", cable, "--", *binding)
        return cable

    def unplug(self, cable: str) -> None:
        self.ovs.ctl(*([] if self.answering else ["--no-wait"]), "del-port", cable)
        self.namespace.ip(f"link delete {cable}")
