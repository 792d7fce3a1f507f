"""With packets: what source ranges cost ovn-controller, and how soon a backup member serves."""

import resource
import time
from collections.abc import Mapping
from ipaddress import IPv4Address, IPv6Address
from random import Random
from statistics import median

from benchmarks import report
from ovn_lb_provider.model.policy import Policy
from sandbox.cloud import Cloud
from sandbox.machines import Machine
from sandbox.networks import Net
from sandbox.tenant import Tenant
from sandbox.waiting import wait_for

_MEMORY_CAP = 1 << 30
_MONITOR = {"type": "TCP", "delay": 1, "timeout": 1, "max_retries": 1, "max_retries_down": 1}


def _listener(*members: Mapping[str, object], **pool: object) -> dict[str, object]:
    pool |= {
        "name": "pool",
        "protocol": "TCP",
        "lb_algorithm": "SOURCE_IP_PORT",
        "members": members,
    }
    return {"protocol": "TCP", "protocol_port": 80, "default_pool": pool}


def _ranges(tenant: Tenant, net: Net, server: Machine, client: Machine) -> None:
    """Scattered single addresses are the worst case: their complement is the longest."""
    cloud, random, most = tenant.cloud, Random(1), Policy().max_ranges
    controller = cloud.service("controller")
    resource.prlimit(controller.pid, resource.RLIMIT_DATA, (_MEMORY_CAP, _MEMORY_CAP))
    members = [{"address": each, "protocol_port": 80} for each in server.addresses]
    lb = tenant.load_balancer(
        vip_subnet_id=net.v4.id,
        additional_vips=[{"subnet_id": net.v6.id}],
        listeners=[_listener(*members)],
    )
    tenant.floating_ip(lb.vip_port_id)
    lists = {
        "None": [],
        f"{most} IPv4 hosts": [
            f"{IPv4Address(random.getrandbits(32))}/32" for _ in range(most - 1)
        ],
        f"{most} IPv6 hosts": [
            f"{IPv6Address(random.getrandbits(128))}/128" for _ in range(most - 1)
        ],
    }
    rows = []
    for name, ranges in lists.items():
        allowed = ranges and [*ranges, f"{client.v4}/32"]
        tenant.connection.load_balancer.update_listener(
            lb.listeners[0]["id"], allowed_cidrs=allowed
        )
        tenant.settle(lb)
        began = time.monotonic()
        cloud.sync()
        seconds = time.monotonic() - began
        wait_for(lambda: client.ask(lb.vip_address, 80), "an allowed client to be served")
        flows = cloud.chassis[0].ofctl("dump-aggregate")
        rows.append([name, flows.rpartition("=")[2], controller.peak_megabytes, seconds])
    headings = ["Ranges", "OpenFlow flows", "ovn-controller's peak MB", "Seconds after ACTIVE"]
    report.table("Source ranges, with ovn-controller capped at 1 GB", headings, rows)
    tenant.connection.load_balancer.delete_load_balancer(lb, cascade=True)
    tenant.settle_deleted(lb)


def _backups(tenant: Tenant, net: Net, primary: Machine, client: Machine) -> None:
    backup = tenant.machine(net, "backup")
    backup.serve(80)
    members = [
        {"address": e.v4, "protocol_port": 80, "backup": e is backup} for e in (primary, backup)
    ]
    listener = _listener(*members, healthmonitor=_MONITOR)
    vip = tenant.load_balancer(vip_subnet_id=net.v4.id, listeners=[listener]).vip_address
    find = "--bare", "--columns=_uuid", "find", "Service_Monitor", f"ip={primary.v4}"
    monitor = wait_for(lambda: tenant.cloud.sb.ctl(*find), "OVN to probe")

    def switch(verdict: str, to: Machine) -> float:
        tenant.cloud.sb.ctl("wait-until", "Service_Monitor", monitor, f"status={verdict}")
        began = time.monotonic()
        wait_for(lambda: client.ask(vip, 80, timeout=0.02) == f"{to.name}:80", "traffic", 30, 0.01)
        return time.monotonic() - began

    switch("online", primary)
    away, back = [], []
    for _ in range(10):
        primary.stop_serving(80)
        away.append(switch("offline", backup))
        primary.serve(80)
        back.append(switch("online", primary))
    rows = [[name, median(each), max(each)] for name, each in [("To it", away), ("Back", back)]]
    report.table(
        "Seconds from OVN's verdict until traffic switches", ["Backup", "Median", "Most"], rows
    )


def main() -> None:
    with Cloud(progress=print) as cloud:
        tenant = Tenant(cloud, cloud.user)
        net = tenant.network("10.0.0.0/24", "fd00::/64")
        tenant.router(net, gateway=True)
        server, client = tenant.machine(net, "server"), tenant.machine(net, "client")
        server.serve(80)
        _ranges(tenant, net, server, client)
        _backups(tenant, net, server, client)
