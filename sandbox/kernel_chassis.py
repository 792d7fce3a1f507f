"""A chassis on the kernel datapath, in a guest, that joins a running cloud for a while."""

from contextlib import ExitStack, suppress
from pathlib import Path

from openstack import exceptions
from openstack.network.v2.agent import Agent
from openstack.network.v2.port import Port
from typing_extensions import Self

from sandbox.chassis import Identity
from sandbox.cloud import Cloud
from sandbox.errors import SandboxError
from sandbox.fabric import PROVIDER, UNDERLAY
from sandbox.guest import Guest
from sandbox.guest_machine import GuestMachine
from sandbox.namespaces import Namespace
from sandbox.networks import Net
from sandbox.waiting import wait_for

_TUNNELS, _PROVIDER_NETWORKS = "eth1", "eth2"
_DATABASE, _SOCKET = "/run/conf.db", "unix:/run/db.sock"
_LOGGING = "-vconsole:info", "-vsyslog:off"
# An emulated processor can be busy for longer than the probes allow.
_NO_PROBES = (
    "external_ids:ovn-remote-probe-interval=0",
    "external_ids:ovn-openflow-probe-interval=0",
)


class KernelChassis(Identity):
    """Use as a context manager. It runs the cloud's version of OVN, and is no gateway.

    `tenant.machine(..., chassis=kernel)` puts an ordinary machine on it, up to `cables` at a time.
    `kernel.machine(...)` makes one inside the guest, for SCTP.
    """

    def __init__(self, cloud: Cloud, cables: int = 8) -> None:
        self._cloud, self._ovn, self._release = cloud, cloud.ovn, cloud.workspace.ovn
        index = len(self._ovn.chassis)
        while Identity(index).name in (each.name for each in self._ovn.kernel_chassis):
            index += 1
        super().__init__(index)
        self._fabric = self._ovn.fabric.namespace
        self._folder = self._release.folder.resolve()
        others = (f"02:00:c6:12:{n + 1:02x}:{index + 1:02x}" for n in range(cables + 1))
        env = dict.fromkeys(["OVS_RUNDIR", "OVN_RUNDIR"], "/run")
        env["PATH"] = f"{self._folder / 'bin'}:/usr/sbin:/usr/bin"
        macs = [self.tunnel_mac, *others]
        self.guest = Guest(cloud.workspace, self._fabric, macs, [self._folder], env)
        self._free = [x for x in self.guest.taps if x not in (_TUNNELS, _PROVIDER_NETWORKS)]
        self._plugged: dict[str, Namespace] = {}

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            # Once the guest is gone: a running ovn-controller would write its rows again.
            cleanup.callback(self._deregister)
            cleanup.enter_context(self.guest)
            self._wire()
            self._start_services()
            self._join(cleanup)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._plugged.clear()
        self._cleanup.close()

    def vsctl(self, *arguments: str) -> str:
        return self.guest.run("ovs-vsctl", f"--db={_SOCKET}", "--timeout=60", *arguments)

    def plug(self, guest: Namespace, port_id: str | None) -> str:
        """Give `guest` an eth0 on a logical port. Returns the cable's name."""
        if not self._free:
            raise SandboxError(f"{self.name} has no cable left: give KernelChassis more `cables`")
        cable = self._free.pop(0)
        self._plugged[cable] = guest
        self._fabric.ip(f"link set {self.guest.taps[cable]} netns {guest.path} name eth0")
        self._bind(cable, port_id)
        return cable

    def unplug(self, cable: str) -> None:
        if machine := self._plugged.pop(cable, None):
            self.vsctl("del-port", cable)
            # A tap would go with the machine's namespace, and QEMU cannot make another.
            machine.ip(f"link set eth0 netns {self._fabric.path} name {self.guest.taps[cable]}")
            self._free.append(cable)

    def machine(self, net: Net, name: str, port: Port) -> GuestMachine:
        """Boot a machine inside the guest, and wait until OVN has its port up."""
        port = self._cloud.admin.network.update_port(
            port.id, binding_host_id=self.host, device_owner="compute:nova"
        )
        machine = GuestMachine(self.guest, name, port)
        cable = f"veth-{machine.netns}"
        self.guest.ip(f"link add {cable} up type veth peer name eth0 netns {machine.netns}")
        machine.ip(
            "link set lo up",
            f"link set eth0 address {port.mac_address} mtu {net.network.mtu} up",
            *(f"address add {net.interface(each)} dev eth0 nodad" for each in machine.addresses),
            *(f"route add default via {net.subnet_of(x).gateway_ip}" for x in machine.addresses),
        )
        self._bind(cable, port.id)
        self._ovn.nb.ctl("wait-until", "Logical_Switch_Port", port.id, "up=true")
        self._ovn.sync()
        return machine

    def _bind(self, cable: str, port_id: str | None) -> None:
        binding = "set", "Interface", cable, f"external_ids:iface-id={port_id}"
        self.vsctl("add-port", "br-int", cable, "--", *binding)

    def _wire(self) -> None:
        taps = self.guest.taps
        self._fabric.ip(
            f"link set {taps[_TUNNELS]} master {UNDERLAY} up",
            f"link set {taps[_PROVIDER_NETWORKS]} master {PROVIDER} up",
        )
        address = f"address add {self.tunnel_address}/24 dev {_TUNNELS}"
        self.guest.ip(address, *(f"link set {each} up" for each in taps))

    def _start_services(self) -> None:
        southbound = self.guest.forward(Path(self._ovn.sb.unix.removeprefix("unix:")))
        schema = self._release.schema("vswitch").resolve()
        self.guest.run("ovsdb-tool", "create", _DATABASE, schema)
        self.guest.start("ovsdb-server", _DATABASE, f"--remote=p{_SOCKET}", *_LOGGING)
        self.vsctl(
            *("--retry", "--no-wait", "--", "init", "--", "set", "Open_vSwitch", "."),
            *self.settings(f"tcp:127.0.0.1:{southbound}", gateway=False),
            *_NO_PROBES,
            *("--", "add-br", "br-int", "--", "set", "Bridge", "br-int"),
            *("fail_mode=secure", "other_config:disable-in-band=true"),
            *("--", "add-br", "br-ex", "--", "add-port", "br-ex", _PROVIDER_NETWORKS),
        )
        self.guest.start("ovs-vswitchd", _SOCKET, "--pidfile", *_LOGGING)
        self.vsctl("wait-until", "Interface", _PROVIDER_NETWORKS, "ofport>0")
        self.guest.start("ovn-controller", _SOCKET, "--pidfile", *_LOGGING)

    def _join(self, cleanup: ExitStack) -> None:
        for each in self._ovn.chassis:
            each.neighbours = [*each.neighbours, self]
            if each.answering:
                each.appctl("tnl/neigh/set", "br-phy", self.tunnel_address, self.tunnel_mac)
        self._ovn.sb.ctl("wait-until", "Chassis_Private", self.name)
        self._ovn.kernel_chassis.append(self)
        cleanup.callback(self._ovn.kernel_chassis.remove, self)
        self._ovn.sync()
        wait_for(lambda: any(x.is_alive for x in self._agents()), f"Neutron to see {self.host}")

    def _deregister(self) -> None:
        for each in self._ovn.chassis:
            each.neighbours = [other for other in each.neighbours if other is not self]
        # Neutron would otherwise go on listing the agent of a chassis that has no rows.
        for agent in self._agents():
            with suppress(exceptions.NotFoundException):
                self._cloud.admin.network.delete_agent(agent)
        self._ovn.sb.ctl("--if-exists", "chassis-del", self.name)
        self._ovn.sb.ctl("--if-exists", "destroy", "Chassis_Private", self.name)

    def _agents(self) -> list[Agent]:
        return list(self._cloud.admin.network.agents(host=self.host))
