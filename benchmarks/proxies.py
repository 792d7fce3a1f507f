"""Proxies: their speed beside HAProxy set up by hand, what faults lose, and their size."""

import os
import re
import signal
import ssl
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from http.client import HTTPException
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks import report
from sandbox import programs
from sandbox.cloud import Cloud
from sandbox.machines import Machine
from sandbox.nodes import Node
from sandbox.pki import bundle, make_pki, sign
from sandbox.tenant import Tenant
from sandbox.waiting import wait_for
from sandbox.web import Browser, load

_ROUNDS, _ROUND_SECONDS = 15, 2
_CHANGES, _FAULTS, _CROWD = 100, 3, (50, 100, 200)
_DEFAULTS = """global
    nbthread 1
defaults
    mode http
    timeout connect 5s
    timeout client 50s
    timeout server 50s
listen web
    bind :80
"""
_MILLISECONDS = {"us": 0.001, "ms": 1, "s": 1000}


def _listener(protocol: str, port: int, members: list[Machine], **fields: str) -> dict[str, Any]:
    """A proxy's members serve port 80. Under TCP, they serve the listener's port."""
    inner, to = ("TCP", port) if protocol == "TCP" else ("HTTP", 80)
    pool = {"name": str(port), "protocol": inner, "lb_algorithm": "ROUND_ROBIN"}
    tree = pool | {"members": [{"address": each.v4, "protocol_port": to} for each in members]}
    return {"protocol": protocol, "protocol_port": port, "default_pool": tree, **fields}


class _Site:
    """A client, two members on the same chassis, and a load balancer with HTTP and TLS."""

    def __init__(self, cloud: Cloud) -> None:
        self.cloud, self.tenant = cloud, Tenant(cloud, cloud.user)
        self.net = self.tenant.network("10.0.0.0/22")
        self.tenant.router(self.net)
        self.client, *self.members = (self.tenant.machine(self.net, e) for e in ("c", "a", "b"))
        for each in self.members:
            self.haproxy(each, "http-request return content-type text/plain string hello")
        pki = make_pki(cloud.workspace, "shop")
        self.tls = ssl.create_default_context(cafile=pki.ca_cert)
        self.tls.check_hostname = False
        self.files = sign(pki, "shop")
        self.refs = [self.tenant.secret(bundle(*each)) for each in (self.files, sign(pki, "new"))]
        secure = {"default_tls_container_ref": self.refs[0]}
        self.lb = self.tenant.load_balancer(
            vip_subnet_id=self.net.v4.id,
            listeners=[
                _listener("HTTP", 80, self.members),
                _listener("TERMINATED_HTTPS", 443, self.members, **secure),
            ],
        )

    def haproxy(self, machine: Machine, *lines: str) -> None:
        path = self.cloud.workspace.path / f"{machine.name}.cfg"
        path.write_text(_DEFAULTS + "".join(f"    {each}\n" for each in lines))
        with machine.namespace.entered():
            self.cloud.workspace.spawn(machine.name, ["haproxy", "-db", "-f", path])

    def create(self, number: int = 0) -> Any:
        listeners = [_listener("HTTP", 80, self.members)]
        octavia = self.tenant.connection.load_balancer
        return octavia.create_load_balancer(vip_subnet_id=self.net.v4.id, listeners=listeners)

    def serves(self, address: str, timeout: float = 1) -> bool:
        with (
            suppress(OSError, HTTPException),
            Browser(self.client, address, 80, timeout=timeout) as b,
        ):
            return b.get().status == 200
        return False

    def hosts(self) -> list[int]:
        """Wait until two instances serve and no other is left, and return their chassis."""

        def settled() -> list[int]:
            ports = list(self.cloud.admin.network.ports(name=f"ovn-lb-proxy-{self.lb.id}"))
            vips = self.cloud.nb.ctl(
                "--columns=vips", "find", "Load_Balancer", f"name={self.lb.id}"
            )
            if len(ports) != 2 or any(
                f"{p.fixed_ips[0]['ip_address']}:" not in vips for p in ports
            ):
                return []
            hosts = [each.host for each in self.cloud.chassis]
            return sorted(hosts.index(each.binding_host_id) for each in ports)

        found = wait_for(settled, "two instances", 120, 0.5)
        self.cloud.sync()
        return found


def _speed(site: _Site) -> None:
    """The baseline is two machines on the instances' chassis, behind a TCP listener in OVN."""
    pem = site.cloud.workspace.path / "shop.pem"
    pem.write_text("".join(each.read_text() for each in site.files))
    by_hand = [site.tenant.machine(site.net, f"hand{n}", chassis=n) for n in site.hosts()]
    for each in by_hand:
        servers = (f"server {m.name} {m.v4}:80" for m in site.members)
        site.haproxy(each, f"bind :443 ssl crt {pem}", "balance roundrobin", *servers)
    listeners = [_listener("TCP", port, by_hand) for port in (80, 443)]
    baseline = site.tenant.load_balancer(vip_subnet_id=site.net.v4.id, listeners=listeners)
    wait_for(lambda: site.serves(baseline.vip_address), "the baseline")
    kinds = {
        "HTTP, kept alive": ["http"],
        "TLS, kept alive": ["https"],
        "TLS, a connection for each request": ["https", "--header=Connection: close"],
    }
    rows = []
    for kind, (scheme, *options) in kinds.items():
        urls = [f"{scheme}://{each.vip_address}/" for each in (site.lb, baseline)]
        rounds = [[_wrk(site.client, url, *options) for url in urls] for _ in range(_ROUNDS)]
        figures = (median(each[who][n] for each in rounds) for n in range(3) for who in (0, 1))
        rows.append([kind, *figures])
    names = "Requests a second", "Median ms", "99% ms"
    headings = [f"{name}, {who}" for name in names for who in ("ours", "by hand")]
    report.table(f"32 connections, the median of {_ROUNDS} rounds", ["Load", *headings], rows)


def _wrk(client: Machine, url: str, *options: str) -> list[float]:
    said = client.run("wrk", "-t1", "-c32", f"-d{_ROUND_SECONDS}", "--latency", *options, url)
    assert "Non-2xx" not in said, said
    latencies = re.findall(r"(?:50|99)% +([\d.]+)(\w+)", said)
    rate = float(re.findall(r"Requests/sec: +(\S+)", said)[0])
    return [rate, *(float(number) * _MILLISECONDS[unit] for number, unit in latencies)]


def _first_answer(site: _Site) -> None:
    seconds = []
    for _ in range(10):
        lb, began = site.create(), time.monotonic()
        wait_for(partial(site.serves, lb.vip_address, 0.1), "an answer", 60, 0.01)
        seconds.append(time.monotonic() - began)
        site.tenant.connection.load_balancer.delete_load_balancer(
            site.tenant.settle(lb), cascade=True
        )
        site.tenant.settle_deleted(lb)
    title = "Seconds from the API's answer until a new load balancer serves"
    report.table(title, ["Median", "Most"], [[median(seconds), max(seconds)]])


def _changes(site: _Site) -> Iterator[object]:
    """Each step makes one change."""
    octavia = site.tenant.connection.load_balancer
    (secure,) = octavia.listeners(load_balancer_id=site.lb.id, protocol_port=443)
    yield (policy := octavia.create_l7_policy(listener_id=secure.id, action="REJECT"))
    for ref in cycle(reversed(site.refs)):
        pool_id, match = secure.default_pool_id, {"type": "PATH", "compare_type": "EQUAL_TO"}
        gone = next(octavia.members(pool_id))
        octavia.delete_member(gone, pool_id)
        yield gone
        yield octavia.create_member(pool_id, address=gone.address, protocol_port=80)
        yield (rule := octavia.create_l7_rule(policy, value="/admin", **match))
        yield octavia.update_listener(secure.id, default_tls_container_ref=ref)
        octavia.delete_l7_rule(rule, policy)
        yield rule


def _planned_work(site: _Site) -> None:
    cloud = site.cloud

    def change() -> None:
        for _ in islice(_changes(site), _CHANGES):
            site.tenant.settle(site.lb)

    def drain() -> None:
        index = site.hosts()[-1]
        command = cloud.octavia_venv / "bin/ovn-lb", f"--config-file={cloud.octavia_conf}", "node"
        programs.run(*command, "drain", cloud.chassis[index].name)
        wait_for(lambda: not cloud.nodes[index].proxies(), "its proxy to end", 60)
        programs.run(*command, "undrain", cloud.chassis[index].name)

    def restart() -> None:
        for node in cloud.nodes:
            node.stop()
            node.start()
            wait_for(partial(node.get, "/readyz"), "the node's work")
        site.hosts()

    rows = []
    work = {f"{_CHANGES} changes": change, "A node is drained": drain, "Each restarts": restart}
    for name, do in work.items():
        with load(site.client, site.lb.vip_address, 443, site.tls) as seen:
            do()
        rows.append([name, seen.total(), seen.total() - seen[200]])
    report.table("Four clients that keep TLS connections alive", ["", "Requests", "Failed"], rows)


@contextmanager
def _outage(site: _Site, seconds: list[float]) -> Iterator[None]:
    """After the block, connect 20 times a second until none has failed for 5 s."""
    began = last_failure = time.monotonic()
    yield

    def attempt() -> None:
        nonlocal last_failure
        started = time.monotonic()
        if not site.serves(site.lb.vip_address, 0.9):
            last_failure = max(last_failure, started)

    with ThreadPoolExecutor(50) as pool:
        while time.monotonic() < min(last_failure + 5, began + 60):
            pool.submit(attempt)
            time.sleep(0.05)
    seconds.append(last_failure - began)


def _faults(site: _Site) -> None:
    def send(number: int, index: int) -> None:
        (master,) = site.cloud.nodes[index].proxies()
        os.killpg(master, number)

    faults: dict[str, Callable[[int], None]] = {
        "A proxy is killed": partial(send, signal.SIGKILL),
        "A proxy freezes": partial(send, signal.SIGSTOP),
        "A node's chassis loses power": lambda index: site.cloud.chassis[index].power_off(),
    }
    rows = []
    for name, fault in faults.items():
        seconds: list[float] = []
        for _ in range(_FAULTS):
            # The client and the members are on the first chassis.
            index = site.hosts()[-1]
            with _outage(site, seconds):
                fault(index)
            if not site.cloud.nodes[index].running:
                site.cloud.chassis[index].power_on()
        rows.append([name, median(seconds), max(seconds)])
    report.table("Seconds until every new connection succeeds", ["", "Median", "Most"], rows)


def _crowd() -> None:
    with Cloud(progress=print, nodes=True, api_workers=2) as cloud:
        site, (node,) = _Site(cloud), cloud.nodes
        rows, base = [], _usage(node)[0]
        for count in _CROWD:
            with ThreadPoolExecutor(3) as pool:
                more = range(count - len(node.proxies()))
                made = list(pool.map(lambda n: site.tenant.settle(site.create(n)), more))
            assert site.serves(made[-1].vip_address, 5)
            time.sleep(10)
            before, began = _usage(node)[1], time.monotonic()
            time.sleep(20)
            megabytes, cpu = _usage(node)
            share = 100 * (cpu - before) / (time.monotonic() - began)
            rows.append([count, megabytes, (megabytes - base) / (count - 1), share])
    headings = ["Load balancers", "MB in all", "MB for each further one", "% of a core"]
    report.table("Idle load balancers on one node, with ovn-lb-node itself", headings, rows)


def _usage(node: Node) -> tuple[float, float]:
    """Return the proportional set size and the CPU seconds of a node and all of its HAProxies."""
    masters = node.proxies()
    children = (Path(f"/proc/{each}/task/{each}/children").read_text() for each in masters)
    pids = [node.pid, *masters, *(int(each) for text in children for each in text.split())]
    summaries = (Path(f"/proc/{each}/smaps_rollup").read_text() for each in pids)
    kilobytes = sum(int(re.findall(r"\nPss: +(\d+)", each)[0]) for each in summaries)
    return kilobytes / 1024, sum(time.clock_gettime(~each << 3 | 2) for each in pids)


def main() -> None:
    with Cloud(progress=print, chassis=3, nodes=True) as cloud:
        site = _Site(cloud)
        for part in _speed, _first_answer, _planned_work, _faults:
            part(site)
    _crowd()
