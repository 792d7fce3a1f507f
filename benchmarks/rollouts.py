"""Rolling updates of many pods and of many nodes, under requests, on the real cloud.

Each pod or node is an address of one machine, behind a route. Once it has ended, the machine no
longer has the address, so a request that is still sent there fails.
"""

import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from ipaddress import IPv4Network
from socket import create_server

from benchmarks import report
from ovn_lb_provider.k8s.runtime.kube import ENDPOINT_SLICE, NODE, SERVICE, Kube
from ovn_lb_provider.k8s.services.objects import CLASS, MOVING, SERVICE_NAME, Service
from ovn_lb_provider.openstack.octavia import Octavia
from sandbox.cloud import Cloud
from sandbox.kube import Kubernetes
from sandbox.kube_controller import KubeController
from sandbox.kube_workloads import add_node
from sandbox.tenant import Tenant
from sandbox.waiting import wait_for
from sandbox.wire import Server

_ROUTED = IPv4Network("10.8.0.0/16")
_POD_PORT, _PORTS = 30000, range(30001, 30006)
_STEP_SECONDS, _GRACE_SECONDS = 10, 20

Show = Callable[[Sequence[str], Sequence[str]], None]
"""Tells Kubernetes which addresses serve, and which are ending."""


class _Site:
    def __init__(self, cloud: Cloud, kube: Kube) -> None:
        self.cloud, self.kube, tenant = cloud, kube, Tenant(cloud, cloud.user)
        self.net, far = tenant.network("10.0.0.0/24"), tenant.network("10.0.1.0/24")
        router, self.client = tenant.router(self.net, far), tenant.machine(self.net, "client")
        port = tenant.port(far, allowed_address_pairs=[{"ip_address": str(_ROUTED)}])
        self.host = tenant.machine(far, "host", port=port)
        route = {"destination": str(_ROUTED), "nexthop": self.host.v4}
        cloud.user.network.update_router(router, routes=[route])
        with self.host.namespace.entered():
            self._server = Server(
                [create_server(("", each)) for each in (_POD_PORT, *_PORTS)], "up", Counter()
            )

    def addresses(self, verb: str, these: Sequence[str]) -> None:
        self.host.namespace.ip(*(f"address {verb} {each}/32 dev lo" for each in these))

    def writes(self) -> int:
        return len(
            re.findall(r"REQ (?:PUT|POST|DELETE)", self.cloud.log("octavia-api").read_text())
        )

    def service(self, name: str, ports: Sequence[int], members: str) -> Service:
        listed = [{"name": f"p{each}", "port": each, "nodePort": each} for each in ports]
        metadata = {"namespace": "default", "name": name}
        annotations = {"annotations": {"ovn-lb.openstack.org/members": members}}
        spec = {"type": "LoadBalancer", "loadBalancerClass": CLASS, "ports": listed}
        self.kube.create(SERVICE, {"metadata": metadata | annotations, "spec": spec})

        def ready() -> Service | None:
            found = Service.parse(self.kube.get(SERVICE, f"default/{name}") or {})
            return found if found.ready else None

        return wait_for(ready, "the Service", 600)

    def holds(self, name: str, addresses: Sequence[str]) -> bool:
        """Whether exactly these members serve in every pool. The old ones are deleted later."""
        octavia = Octavia(self.cloud.user)
        (lb,) = octavia.list("loadbalancers", name=f"default/{name}")
        return lb["provisioning_status"] == "ACTIVE" and all(
            {each["address"] for each in octavia.members(pool) if each["weight"]} == {*addresses}
            for pool in octavia.pools(lb["id"])
        )


def _roll(
    site: _Site, members: str, count: int, batch: int, ports: Sequence[int], show: Show
) -> list[float]:
    """Each step, a batch becomes ready and as many begin to end. Those serve for the grace."""
    first = 256 if members == "pods" else 8192
    every = [str(_ROUTED[first + number]) for number in range(2 * count)]
    site.addresses("add", every)
    show(every[:count], [])
    service = site.service(members, ports, members)
    with ExitStack() as stack:
        site.cloud.sync()
        vip, writes, began = str(service.published[0]), site.writes(), time.monotonic()
        seen = [stack.enter_context(site.client.traffic(vip, each, timeout=3)) for each in ports]
        gone, behind = 0, _GRACE_SECONDS // _STEP_SECONDS * batch
        for step, ending in enumerate(range(batch, count + behind + 1, batch), 1):
            site.addresses("delete", every[gone : (gone := max(0, ending - behind))])
            ended = min(ending, count)
            show(every[ended : ended + count], every[gone:ended])
            time.sleep(max(0, began + step * _STEP_SECONDS - time.monotonic()))
        wait_for(lambda: site.holds(members, every[count:]), "the last write", 1800, 2)
        stack.close()
        total = sum(seen, Counter[str | None]())
        return [total.total(), total[None], site.writes() - writes, time.monotonic() - began]


def _pods(kube: Kube) -> Show:
    def show(serving: Sequence[str], ending: Sequence[str]) -> None:
        draining = {"ready": False, "serving": True, "terminating": True}
        body = ENDPOINT_SLICE.type_meta | {
            "metadata": {"name": "pods", "labels": {SERVICE_NAME: "pods"}},
            "addressType": "IPv4",
            "ports": [{"name": f"p{_POD_PORT}", "port": _POD_PORT}],
            "endpoints": [{"addresses": [each]} for each in serving]
            + [{"addresses": [each], "conditions": draining} for each in ending],
        }
        kube.patch(ENDPOINT_SLICE, "default/pods", body, how="apply")

    return show


def _nodes(kube: Kube) -> Show:
    known: set[str] = set()

    def show(serving: Sequence[str], ending: Sequence[str]) -> None:
        taint = {"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}
        for each in set(serving) - known:
            add_node(kube, each, [each])
        for each in ending:
            kube.patch(NODE, each, {"spec": {"taints": [taint]}})
        for each in known - {*serving, *ending}:
            kube.delete(NODE, each)
        known.clear()
        known.update(serving, ending)

    return show


def main() -> None:
    kinds = {
        "500 pods, 125 at a time": ("pods", 500, 125, [_POD_PORT], _pods),
        "150 nodes with five ports, 15 at a time": ("nodes", 150, 15, _PORTS, _nodes),
    }
    rows = []
    with Cloud(progress=print) as cloud, Kubernetes() as kubernetes:
        cluster = kubernetes["main"]
        cluster.install()
        site, env = _Site(cloud, cluster.admin), cloud.environment("demo")
        for name, (members, count, batch, ports, show) in kinds.items():
            with KubeController(cluster, env, services={"subnet_id": site.net.v4.id}):
                rows.append([name, *_roll(site, members, count, batch, ports, show(site.kube))])
            print(*rows[-1], flush=True)
            # So that deleting its old members does not run beside the next one.
            paused = {"metadata": {"annotations": {MOVING: "{}"}}}
            site.kube.patch(SERVICE, f"default/{members}", paused)
    headings = ["Replaced", "Requests", "Failed", "Writes to Octavia", "Seconds"]
    title = f"A batch every {_STEP_SECONDS} s. What ends serves for {_GRACE_SECONDS} s more."
    report.table(title, headings, rows)
