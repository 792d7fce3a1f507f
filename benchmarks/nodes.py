"""Nodes: how soon traffic follows a probe, what 5,000 checks cost, and what 50 nodes do."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from os.path import getsize
from statistics import median
from typing import Any
from uuid import UUID

from benchmarks import databases, report
from benchmarks.databases import Central
from benchmarks.workers.stand_ins import Provider, subnet
from benchmarks.world import (
    CIDR,
    MACHINES_PER_SITE,
    PER_SITE,
    PROJECT,
    Site,
    crowd_machines,
)
from ovn_lb_provider.config import NodeApiSettings
from ovn_lb_provider.helper import operations as ops
from ovn_lb_provider.helper import syntax
from ovn_lb_provider.helper.placement import choose
from ovn_lb_provider.model import convert, names
from ovn_lb_provider.model.checks import Node
from ovn_lb_provider.model.objects import Monitor
from ovn_lb_provider.model.record import Record
from ovn_lb_provider.ovsdb import nodes, records
from ovn_lb_provider.ovsdb.endpoint import Tls
from sandbox import programs
from sandbox.applications import WebServer
from sandbox.cloud import Cloud
from sandbox.pki import make_pki, sign
from sandbox.tenant import Tenant
from sandbox.waiting import wait_for

_WATCH_SECONDS = 60
_MACHINES, _PORTS = 10, 500
_NODES, _LOAD_BALANCERS = 50, 5000
_RESULTS = "passed", "failed", "discarded"
_WORKER = sys.executable, "-m", "benchmarks.workers.nodes"
_ENVIRONMENT = {"PYTHONPATH": str(programs.CACHE.parent)}


def _listener(port: int, members: list[dict[str, Any]], delay: int) -> dict[str, Any]:
    """One failed probe takes a member out, so that no false result can go unnoticed."""
    counts = {"max_retries": 1, "max_retries_down": 1}
    monitor = {"type": "HTTP", "delay": delay, "timeout": min(delay, 3), **counts}
    pool = {"name": str(port), "protocol": "TCP", "lb_algorithm": "SOURCE_IP_PORT"}
    tree = pool | {"members": members, "healthmonitor": monitor}
    return {"protocol": "TCP", "protocol_port": port, "default_pool": tree}


def _steering() -> None:
    with Cloud(progress=print, chassis=2, nodes=True) as cloud:
        tenant = Tenant(cloud, cloud.user)
        tenant.router(net := tenant.network("10.0.0.0/24"))
        primary, backup, client = (tenant.machine(net, each) for each in ("one", "two", "client"))
        members: list[dict[str, Any]] = [
            {"address": primary.v4, "protocol_port": 80, "monitor_port": 8080},
            {"address": backup.v4, "protocol_port": 80, "backup": True},
        ]
        for each in primary, backup:
            each.serve(80)
        with WebServer(primary.namespace, 8080) as web:
            listeners = [_listener(80, members, 1)]
            vip = tenant.load_balancer(vip_subnet_id=net.v4.id, listeners=listeners).vip_address
            wait_for(lambda: len({each.client for each in web.seen}) == 2, "both checkers")

            def switch(status: int, to: str, checkers: int) -> float:
                """The deciding probe is the first of the last checker whose word is needed."""
                web.seen.clear()
                web.status = status
                wait_for(lambda: len({e.client for e in web.seen}) >= checkers, "probes", 30, 0.002)
                began = time.monotonic()
                wait_for(lambda: client.ask(vip, 80, timeout=0.02) == to, "traffic", 30, 0.01)
                taken = time.monotonic() - began
                wait_for(lambda: len(web.seen) > 3, "both checkers to have voted")
                return taken

            seconds: dict[str, list[float]] = {"Fails": [], "Passes": []}
            for _ in range(20):
                seconds["Fails"].append(switch(500, "two:80", 2))
                seconds["Passes"].append(switch(200, "one:80", 1))
    report.table(
        "Seconds from the deciding probe until traffic follows",
        ["The member", "Median", "Most"],
        [[k, median(v), max(v)] for k, v in seconds.items()],
    )


def _one_node() -> None:
    with Cloud(progress=print, nodes=True) as cloud:
        tenant, (node,) = Tenant(cloud, cloud.user), cloud.nodes
        tenant.router(net := tenant.network("10.0.0.0/24"))
        machines = [tenant.machine(net, f"m{n}") for n in range(_MACHINES)]
        paths = [each.namespace_path for each in machines]
        cloud.workspace.spawn("members", [*_WORKER, "serve", str(_PORTS), *paths], _ENVIRONMENT)
        wait_for(lambda: machines[0].ask(machines[-1].v4, _PORTS), "the members")
        for each in machines:
            members = [{"address": each.v4, "protocol_port": n + 1} for n in range(_PORTS)]
            listeners = [_listener(80, members, 5)]
            tenant.load_balancer(vip_subnet_id=net.v4.id, listeners=listeners)

        def online() -> int:
            records = cloud.nb.ctl("--bare", "--columns=external_ids", "list", "Load_Balancer")
            return records.count(" ONLINE")

        wait_for(lambda: online() == _MACHINES * _PORTS, "every verdict", 300, interval=5)
        time.sleep(30)  # Octavia is still taking the statuses.
        results = [partial(node.metric, "probes_total", result=each) for each in _RESULTS]
        rates = _rates([*results, lambda: node.cpu_seconds], 2 * _WATCH_SECONDS)
        false = cloud.log("driver-agent").read_text().count("went down")
        report.table(
            f"One node, probing {_MACHINES * _PORTS:,} members by HTTP every 5 s",
            [*(f"{each} a second" for each in _RESULTS), "Cores", "Peak MB", "False verdicts"],
            [[*rates, node.peak_megabytes, false]],
        )


def _rates(counters: list[Callable[[], float]], seconds: float) -> list[float]:
    before, began = [each() for each in counters], time.monotonic()
    time.sleep(seconds)
    seconds = time.monotonic() - began
    return [(each() - first) / seconds for each, first in zip(counters, before, strict=True)]


def _site(site: Site) -> list[ops.Operation]:
    """A site whose load balancers have HTTP monitors."""
    operations = databases.site_rows(site, PER_SITE, MACHINES_PER_SITE)
    for n in range(PER_SITE):
        lb = convert.load_balancer(site.load_balancer(n, crowd_machines(n)))
        lb = lb.with_children(replace(each, subnet=subnet(site)) for each in lb.members.values())
        lb = lb.with_children(
            replace(each, type="HTTP") for each in lb.children.values() if isinstance(each, Monitor)
        )
        operations += records.write(lb.id, None, Record(lb))[0]
    return operations


def _checkers(site: Site, known: dict[str, Node]) -> list[ops.Operation]:
    """The ports that the agent would have had Neutron make."""
    switch, operations = f"neutron-{site.id('network')}", []
    for n, node in enumerate(choose(site.id("subnet"), [], known, known)):
        ids = {
            "neutron:cidrs": f"{CIDR[3 + n]}/{CIDR.prefixlen}",
            "neutron:device_id": names.node_device(PROJECT, node),
            "neutron:device_owner": names.CHECKER.owner,
            "neutron:network_name": switch,
            "neutron:port_name": names.CHECKER.port(site.id("subnet")),
            "neutron:project_id": "service",
        }
        uuid = UUID(name := site.id("checker", n))
        port = {"addresses": f"fa:16:3e:00:00:0{n} {CIDR[3 + n]}", "up": True}
        add = {"mutations": [*ops.set_changes("ports", set(), {uuid})]}
        operations += [
            ops.insert("Logical_Switch_Port", uuid, name=name, external_ids=ids, **port),
            {"op": "mutate", "table": "Logical_Switch", "where": [["name", "==", switch]]} | add,
        ]
    return operations


@contextmanager
def checked_crowd(node_count: int, size: int) -> Iterator[tuple[Central, Provider]]:
    """Yield once simulated nodes have found the members of `size` load balancers ONLINE."""
    known = {name: Node(name, True) for name in (f"chassis{n}" for n in range(node_count))}
    with databases.central(with_northd=False) as central:
        marks = {syntax.CHECKERS_OWNER: "service"}
        central.write_nb([ops.insert("NB_Global", None, external_ids=marks)])
        central.write_nb(nodes.note(Node(name, False) for name in known))
        central.write_sb(databases.chassis_rows([*known]))
        sites = [Site(n) for n in range(size // PER_SITE)]
        for site in sites:
            central.write_nb(_site(site))
        pki, port = make_pki(central.workspace, "nodes"), central.workspace.reserve_port()
        files = [f"{key},{cert}" for key, cert in (sign(pki, name) for name in known)]
        command = [*_WORKER, "simulate", str(port), str(pki.ca_cert), *files]
        tls = Tls(*map(str, [pki.server_key, pki.server_cert, pki.ca_cert]))
        api = NodeApiSettings("127.0.0.1", port, tls)
        with Provider(central.nb.unix, central.sb.unix, node_api=api) as provider:
            provider.idle()
            central.write_nb([each for site in sites for each in _checkers(site, known)])
            provider.idle()
            provider.agent.nodes.subnets.wait_until_idle(60)
            central.workspace.spawn("nodes", command, _ENVIRONMENT)
            statuses = provider.octavia.operating
            members = [
                site.id("member", n, each)
                for site in sites
                for n in range(PER_SITE)
                for each in crowd_machines(n)
            ]
            online = dict.fromkeys(members, "ONLINE").items()
            wait_for(lambda: statuses.items() >= online, "verdicts", 30 + size / 10, 1)
            provider.idle()
            provider.agent.nodes.subnets.wait_until_idle(60)
            yield central, provider


def _quiet_crowd() -> None:
    with checked_crowd(_NODES, _LOAD_BALANCERS) as (central, _):
        written = [partial(getsize, each.file) for each in (central.nb, central.sb)]
        cpu, *writes = _rates([time.process_time, *written], _WATCH_SECONDS)
    report.table(
        f"{_NODES} simulated nodes and {_LOAD_BALANCERS:,} load balancers, with nothing changing",
        ["Agent, % of a core", "Bytes a second to northbound", "To southbound"],
        [[100 * cpu, *writes]],
    )


def main() -> None:
    _steering()
    _one_node()
    _quiet_crowd()
