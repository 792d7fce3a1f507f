"""The tour that `tools/demo` gives. Every figure that it prints is counted from packets."""

import argparse
import shlex
import signal
import ssl
import sys
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any

from sandbox import demo_multicluster, programs
from sandbox.applications import WebServer
from sandbox.cloud import Cloud
from sandbox.demo_kube import KubeTour
from sandbox.errors import SandboxError
from sandbox.kube import PROGRAMS, Kubernetes
from sandbox.machines import Machine
from sandbox.narration import heading, say, show_answers
from sandbox.pki import bundle, make_pki, sign
from sandbox.tenant import Tenant
from sandbox.waiting import wait_for
from sandbox.web import Browser, EchoServer

_MONITOR = {"type": "TCP", "delay": 1, "timeout": 1, "max_retries": 1, "max_retries_down": 2}
_CHASSIS_OF = {"a": 1, "b": 2, "c": 0, "client": 0}
"""Chassis 0 is the gateway."""


class Tour:
    def __init__(self, tenant: Tenant) -> None:
        self.tenant, self.cloud = tenant, tenant.cloud
        self.octavia = tenant.connection.load_balancer
        heading("Building a network, a router, three servers and a client")
        self.net = tenant.network("10.0.0.0/24", name="private")
        tenant.router(self.net, name="router", gateway=True)
        self.servers = {name: self._server(name, f"10.0.0.1{n}") for n, name in enumerate("abc", 1)}
        self.client = self._machine("client", "10.0.0.50")

        heading("Creating a load balancer with openstacksdk")
        self.lb = tenant.load_balancer(
            name="demo",
            vip_subnet_id=self.net.v4.id,
            listeners=[self._listener("web", 80, "abc"), self._listener("admin", 81, "a")],
        )
        self.pools = {pool.name: pool for pool in self.octavia.pools(loadbalancer_id=self.lb.id)}
        say(f"{self.lb.provisioning_status}, with the VIP {self.lb.vip_address}")
        say("Port 80 leads to the pool 'web' (a, b, c), and port 81 to the pool 'admin' (a)")

    def show_spread(self) -> None:
        heading("Sending traffic, which reaches a and b through Geneve tunnels")
        self._await_health(dict.fromkeys("abc", "ONLINE"))
        self._send(80, "abc")

    def show_health(self) -> None:
        heading("Stopping the web server on b")
        self.servers["b"].stop_serving(80)
        self._await_health({"a": "ONLINE", "b": "ERROR", "c": "ONLINE"})
        self._send(80, "ac")
        heading("Starting it again")
        self.servers["b"].serve(80)
        self._await_health(dict.fromkeys("abc", "ONLINE"))
        self._send(80, "abc")

    def show_http_check(self) -> None:
        heading("Checking /healthz on port 8080, from two chassis that run ovn-lb-node")
        web, servers = self.pools["web"], self.servers.values()
        with ExitStack() as stack:
            apps = {s.name: stack.enter_context(WebServer(s.namespace, 8080)) for s in servers}
            self._monitor(web, 8080, type="HTTP", url_path="/healthz")
            self._await_health(dict.fromkeys("abc", "ONLINE"))
            say("c now answers 503 there. Its ports stay open, so OVN alone would not notice.")
            apps["c"].status = 503
            self._await_health({"a": "ONLINE", "b": "ONLINE", "c": "ERROR"})
            self._send(80, "ab")
            say("Back to OVN's own check")
            self._monitor(web, None)
        self._await_health(dict.fromkeys("abc", "ONLINE"))

    def show_https(self) -> None:
        heading("Terminating HTTPS on those nodes, with a rule that sends /api to c")
        pki = make_pki(self.cloud.workspace, "shop")
        pools = [
            {
                "name": name,
                "protocol": "HTTP",
                "lb_algorithm": "ROUND_ROBIN",
                "members": [{"address": self.servers[s].v4, "protocol_port": 8000} for s in names],
            }
            for name, names in [("pages", "ab"), ("api", "c")]
        ]
        rule = {"type": "PATH", "compare_type": "STARTS_WITH", "value": "/api"}
        listener = {
            "protocol": "TERMINATED_HTTPS",
            "protocol_port": 443,
            "default_tls_container_ref": self.tenant.secret(bundle(*sign(pki, "shop.example"))),
            "default_pool": pools[0],
            "l7policies": [
                {"action": "REDIRECT_TO_POOL", "redirect_pool": pools[1], "rules": [rule]}
            ],
        }
        shop = self.tenant.load_balancer(vip_subnet_id=self.net.v4.id, listeners=[listener])
        tls = ssl.create_default_context(cafile=pki.ca_cert)
        self.cloud.sync()
        with ExitStack() as stack:
            for server in self.servers.values():
                stack.enter_context(EchoServer(server, 8000))
            browser = stack.enter_context(
                Browser(self.client, shop.vip_address, 443, tls, "127.0.0.1")
            )
            for path, expected in ("/", {"a", "b"}), ("/api", {"c"}):
                seen = Counter(browser.get(path).member for _ in range(20))
                listed = ", ".join(f"{name} {seen[name]}" for name in sorted(seen, key=str))
                say(f"20 requests for {path}: {listed}")
                if set(seen) != expected:
                    raise SandboxError(f"the wrong members answered for {path}")
        self.octavia.delete_load_balancer(shop, cascade=True)
        self.tenant.settle_deleted(shop)

    def _monitor(self, pool: Any, port: int | None, **fields: object) -> None:
        """Give a pool another monitor, which probes that port of each member."""
        self.octavia.delete_health_monitor(self.octavia.get_pool(pool.id).health_monitor_id)
        for member in list(self.octavia.members(pool)):
            self.tenant.settle(self.lb)
            self.octavia.update_member(member.id, pool, monitor_port=port)
        self.tenant.settle(self.lb)
        self.octavia.create_health_monitor(pool_id=pool.id, **_MONITOR | fields)
        self.tenant.settle(self.lb)

    def show_dead_chassis(self) -> None:
        chassis = self.cloud.chassis[_CHASSIS_OF["b"]]
        heading(f"Powering off {chassis.name}, which hosts b")
        say("OVN probes b only from that chassis, so its own verdict stays 'online'.")
        say("The provider has to notice that the chassis is silent.")
        began = time.monotonic()
        chassis.power_off()
        self._await_health({"a": "ONLINE", "b": "ERROR", "c": "ONLINE"})
        say(f"That took {time.monotonic() - began:.0f} s")
        self._send(80, "ac")
        heading("Powering it on again")
        began = time.monotonic()
        chassis.power_on()
        self._await_health(dict.fromkeys("abc", "ONLINE"))
        say(f"That took {time.monotonic() - began:.0f} s")
        self._send(80, "abc")

    def show_shared_member(self) -> None:
        heading("Removing a from 'web' must not cut it off in 'admin'")
        say("OVN sends nothing to a monitored address that is missing from ip_port_mappings,")
        say("and both pools need the one entry for 10.0.0.11.")
        (member,) = self.octavia.members(self.pools["web"], name="a")
        with self.client.traffic(self.lb.vip_address, 81) as seen:
            self.octavia.delete_member(member, self.pools["web"])
            self.tenant.settle(self.lb)
            self.cloud.sync()
        say(f"During the change, {seen[None]} of {seen.total()} requests to 'admin' failed")
        mapped = self.cloud.nb.ctl("get", "Load_Balancer", self.lb.id, "ip_port_mappings")
        say(
            "Still mapped: "
            + ", ".join(s.v4 for s in self.servers.values() if f'"{s.v4}"' in mapped)
        )
        if seen[None]:
            raise SandboxError("requests failed during the change")
        self._send(80, "bc")
        self._send(81, "a")

    def stay_up(self, kube: KubeTour | None) -> None:
        heading("The cloud stays up until Ctrl-C. In another root shell:")
        settings = self.cloud.workspace.path / "openrc"
        variables = self.cloud.environment("demo")
        if kube:
            variables["KUBECONFIG"] = str(kube.cluster.kubeconfig)
        settings.write_text("".join(f"export {k}={shlex.quote(v)}\n" for k, v in variables.items()))
        say(f". {settings}")
        say("openstack loadbalancer status show demo")
        say("openstack loadbalancer member create --address 10.0.0.11 --protocol-port 80 web")
        say(f"nsenter --net={self.client.namespace_path} curl -s {self.lb.vip_address}")
        say(f"ovn-lb --config-file {self.cloud.octavia_conf} show demo")
        say("ovn-nbctl list Load_Balancer")
        if kube:
            say("kubectl describe service web")
        say("OS_USERNAME=admin OS_PROJECT_NAME=admin openstack loadbalancer failover demo")
        signal.pause()

    def clean_up(self) -> None:
        heading("Deleting the load balancer")
        self.octavia.delete_load_balancer(self.lb, cascade=True)
        self.tenant.settle_deleted(self.lb)
        # The provider's own record goes last, once Octavia has heard of the deletion.
        with suppress(TimeoutError):
            wait_for(lambda: not self._rows(), "the record to go")
        rows = self._rows()
        ports = [
            port for port in self.cloud.admin.network.ports() if port.name.startswith("ovn-lb")
        ]
        say(f"Left behind: {len(rows)} rows in OVN, {len(ports)} ports in Neutron")
        if rows or ports:
            raise SandboxError("the deletion left something behind")

    def _rows(self) -> list[str]:
        return self.cloud.nb.ctl("--bare", "--columns=_uuid", "list", "Load_Balancer").split()

    def _machine(self, name: str, address: str) -> Machine:
        machine = self.tenant.machine(self.net, name, address, chassis=_CHASSIS_OF[name])
        say(f"{name} is {address}, on {self.cloud.chassis[_CHASSIS_OF[name]].name}")
        return machine

    def _server(self, name: str, address: str) -> Machine:
        server = self._machine(name, address)
        server.serve(80)
        server.serve(81)
        return server

    def _listener(self, name: str, port: int, servers: str) -> dict[str, Any]:
        members = [
            {"name": each, "address": self.servers[each].v4, "protocol_port": port}
            for each in servers
        ]
        pool = {"name": name, "protocol": "TCP", "lb_algorithm": "SOURCE_IP_PORT"}
        pool_tree = {**pool, "members": members, "healthmonitor": _MONITOR}
        return {"name": name, "protocol": "TCP", "protocol_port": port, "default_pool": pool_tree}

    def _await_health(self, wanted: Mapping[str, str]) -> None:
        overall = "ONLINE" if set(wanted.values()) == {"ONLINE"} else "DEGRADED"

        def reached() -> bool:
            members = {m.name: m.operating_status for m in self.octavia.members(self.pools["web"])}
            return members == wanted and self.tenant.settle(self.lb).operating_status == overall

        wait_for(reached, f"the members to be {wanted}", timeout=60)
        listed = ", ".join(f"{name} {status}" for name, status in wanted.items())
        say(f"Octavia shows: {listed}; load balancer {overall}")

    def _send(self, port: int, expected: str) -> None:
        self.cloud.sync()
        show_answers(self.client, self.lb.vip_address, port, expected)


def _start_kubernetes(tour: Tour, cleanup: ExitStack) -> KubeTour | None:
    heading("Starting a real Kubernetes control plane")
    try:
        for program in PROGRAMS:
            programs.find(program)
    except SandboxError as error:
        say(f"Left out, because {error}")
        return None
    cluster = cleanup.enter_context(Kubernetes())["main"]
    return KubeTour(tour.tenant, tour.net, tour.servers, cluster)


def _run(tour: Tour, cleanup: ExitStack, keep: bool) -> None:
    tour.show_spread()
    tour.show_health()
    tour.show_http_check()
    tour.show_https()
    tour.show_dead_chassis()
    tour.show_shared_member()
    if kube := _start_kubernetes(tour, cleanup):
        kube.show_service()
        kube.show_draining()
    if keep:
        tour.stay_up(kube)
    if kube:
        kube.clean_up()
    tour.clean_up()


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/demo")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--keep", action="store_true", help="stay up after the tour")
    choice.add_argument("--multicluster", action="store_true", help="tour several clusters")
    arguments = parser.parse_args()
    try:
        heading("Starting a real OpenStack on this host")
        chassis = 1 if arguments.multicluster else max(_CHASSIS_OF.values()) + 1
        with (
            Cloud(progress=say, chassis=chassis, nodes=not arguments.multicluster) as cloud,
            ExitStack() as cleanup,
        ):
            # The tenant needs no closing: it goes with the cloud.
            tenant = Tenant(cloud, cloud.user)
            if arguments.multicluster:
                demo_multicluster.run(tenant)
            else:
                _run(Tour(tenant), cleanup, arguments.keep)
    except KeyboardInterrupt:
        heading("Stopped. The cloud is gone.")
        return 0 if arguments.keep else 130
    except (SandboxError, TimeoutError) as error:
        print(f"\nThe demo failed: {error}", file=sys.stderr)
        return 1
    heading("Done. The cloud is gone.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
