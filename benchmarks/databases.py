"""Real OVSDB servers, filled with what Neutron would have written for the sites."""

import json
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from ipaddress import IPv4Address
from pathlib import Path
from statistics import median
from typing import Any
from uuid import UUID

from benchmarks.world import CIDR, PROBE_ADDRESS, PROJECT, Site, ident
from ovn_lb_provider.helper import operations as ops
from ovn_lb_provider.model import names
from ovn_lb_provider.ovsdb import rpc
from ovn_lb_provider.ovsdb.endpoint import Endpoint
from sandbox import ovn, programs
from sandbox.ovsdb import OvsdbServer
from sandbox.processes import Workspace
from sandbox.services import Service
from sandbox.waiting import wait_for

CHANGES = 3
_MAC = "fa:16:3e:00:00:01"
_IDLE_SHARE = 0.02
_FIRST_TUNNEL = IPv4Address("198.18.0.1")


@dataclass(frozen=True)
class Central:
    """OVN's two databases, and northd."""

    workspace: Workspace
    nb: OvsdbServer
    sb: OvsdbServer
    northd: Service

    def write_nb(self, operations: Sequence[ops.Operation]) -> None:
        transact(endpoint(self.nb), operations)

    def write_sb(self, operations: Sequence[ops.Operation]) -> None:
        transact(endpoint(self.sb), operations)

    def sync(self) -> None:
        """Wait until northd has caught up."""
        wait = f"--db={self.nb.unix}", "--timeout=900", "--wait=sb"
        self.workspace.ovn.run("ovn-nbctl", *wait, "sync")

    def wait_until_idle(self) -> None:
        """Wait until all three have rested for a second. Unlike `sync`, this causes no work."""

        def used() -> float:
            return sum(each.cpu_seconds for each in (self.northd, self.nb, self.sb))

        def rested() -> bool:
            before = used()
            time.sleep(1)
            return used() - before < _IDLE_SHARE

        wait_for(rested, "OVN to rest", 900)

    def northd_seconds(self, commands: Iterable[Sequence[str]]) -> float:
        """Return the median of northd's CPU seconds for each command of ovn-nbctl."""
        spent = []
        self.wait_until_idle()
        for command in commands:
            before = self.northd.cpu_seconds
            self.nb.ctl(*command)
            self.wait_until_idle()
            spent.append(self.northd.cpu_seconds - before)
        return median(spent)

    def northd_seconds_for_a_port(self, site: Site) -> float:
        switch, names = f"neutron-{site.id('network')}", [f"new{n}" for n in range(CHANGES)]
        seconds = self.northd_seconds(
            ["lsp-add", switch, name, "--", "lsp-set-addresses", name, f"{_MAC} {CIDR[-2 - n]}"]
            for n, name in enumerate(names)
        )
        self.nb.ctl(*(word for name in names for word in ("--", "lsp-del", name)))
        return seconds


@contextmanager
def central(with_northd: bool = True) -> Iterator[Central]:
    with Workspace() as workspace:
        nb, sb = OvsdbServer(workspace, "nb", "ovn-nb"), OvsdbServer(workspace, "sb", "ovn-sb")
        made = Central(workspace, nb, sb, ovn.northd(workspace, nb, sb))
        nb.start()
        sb.start()
        if with_northd:
            made.northd.start()
            nb.ctl("wait-until", "NB_Global", ".", "options:northd_internal_version!=none")
        yield made


@contextmanager
def servers() -> Iterator[tuple[OvsdbServer, OvsdbServer]]:
    with central(with_northd=False) as made:
        yield made.nb, made.sb


def endpoint(server: OvsdbServer) -> Endpoint:
    return Endpoint(server.database, (server.tcp,))


def transact(where: Endpoint, operations: Sequence[ops.Operation]) -> list[dict[str, Any]]:
    return rpc.transact(where, 300, operations)


def worker(
    module: str,
    *arguments: object,
    venv: Path | None = None,
    environment: Mapping[str, str] | None = None,
) -> Any:
    """Run a provider in a process of its own, and return what it prints last, as JSON."""
    python = venv / "bin/python" if venv else sys.executable
    command = [python, "-m", f"benchmarks.workers.{module}", *map(str, arguments)]
    output = subprocess.check_output(
        command, cwd=programs.CACHE.parent, env=programs.environment(environment)
    )
    return json.loads(output.splitlines()[-1])


def site_rows(site: Site, load_balancers: int, machines: int) -> list[ops.Operation]:
    switch, router = f"neutron-{site.id('network')}", f"neutron-{site.id('router')}"
    probe, peer = names.probe_port(site.id("subnet")), site.id("interface")

    def port(
        port_id: str, ip: IPv4Address, name: str, device: str, **more: object
    ) -> ops.Operation:
        ids = {
            "neutron:cidrs": f"{ip}/{CIDR.prefixlen}",
            "neutron:device_id": device,
            "neutron:device_owner": "" if name.startswith("ovn-lb-") else "compute:nova",
            "neutron:host_id": "compute-1",
            "neutron:network_name": switch,
            "neutron:port_name": name,
            "neutron:project_id": PROJECT,
            "neutron:revision_number": "4",
            "neutron:security_group_ids": site.id("group"),
            "neutron:vnic_type": "normal",
        }
        return ops.insert(
            "Logical_Switch_Port", UUID(port_id), name=port_id, external_ids=ids, **more
        )

    ports = [port(site.id("probe"), PROBE_ADDRESS, probe, probe)]
    for n in range(load_balancers):
        lb_id = site.id("lb", n)
        ports.append(port(site.id("vip", n), site.vip(n), names.vip_port(lb_id), f"lb-{lb_id}"))
    for n in range(machines):
        ip, name = site.machine(n), site.id("machine", n)
        ports.append(port(name, ip, "", site.id("server", n), addresses=f"{_MAC} {ip}", up=True))
    gateway = port(peer, CIDR[1], "", site.id("router"), type="router", addresses="router")
    gateway["row"]["options"] = ops.encode({"router-port": f"lrp-{peer}"})
    ports.append(gateway)
    link = UUID(site.id("link"))
    ends = {"neutron:network_name": switch, "neutron:router_name": site.id("router")}
    return [
        *ports,
        ops.insert("Logical_Switch", None, name=switch, ports={UUID(e["uuid"]) for e in ports}),
        ops.insert(
            "Logical_Router_Port",
            link,
            name=f"lrp-{peer}",
            mac=_MAC,
            networks=f"{CIDR[1]}/{CIDR.prefixlen}",
            external_ids=ends | {"neutron:subnet_ids": site.id("subnet")},
        ),
        ops.insert("Logical_Router", None, name=router, ports=link),
    ]


def monitor_of(site: Site, n: int, machine: int) -> dict[str, object]:
    """Return the columns that name a member's `Service_Monitor` row."""
    port_id, address = site.id("machine", machine), str(site.machine(machine))
    return {"logical_port": port_id, "ip": address, "port": 8000 + n}


def chassis_rows(chassis: Sequence[str]) -> list[ops.Operation]:
    """What each ovn-controller would have written about itself."""
    operations = []
    for n, name in enumerate(chassis):
        row, encap = UUID(ident(name)), ops.NewRow(f"encap{n}")
        operations += [
            ops.insert("Encap", encap, type="geneve", ip=str(_FIRST_TUNNEL + n), chassis_name=name),
            ops.insert("Chassis", row, name=name, hostname=name, encaps=encap),
            ops.insert("Chassis_Private", None, name=name, chassis=row),
        ]
    return operations


def binding(port_id: str, chassis: str) -> ops.Operation:
    """A chassis of `chassis_rows` claims a port."""
    where = [["logical_port", "==", port_id]]
    row = {"chassis": ops.encode(UUID(ident(chassis))), "up": True}
    return {"op": "update", "table": "Port_Binding", "where": where, "row": row}
