"""A restart of the Kubernetes controller with thousands of Services, of which one has changed.

One Service is served for real, and then copied. Requests are counted in the servers' own logs.
"""

import re
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from ipaddress import IPv4Network

from benchmarks import report
from benchmarks.copies import Renaming, multiply
from ovn_lb_provider.k8s.runtime.kube import ENDPOINT_SLICE, SERVICE, Json, Kube
from ovn_lb_provider.k8s.services.objects import CLASS, ID_ANNOTATION, SERVICE_NAME, Service
from sandbox.cloud import Cloud
from sandbox.kube import Kubernetes
from sandbox.kube_controller import KubeController
from sandbox.tenant import Tenant
from sandbox.waiting import wait_for

SERVICES = 2000
_CIDR = IPv4Network("10.0.0.0/16")
_PODS = ["10.0.200.1", "10.0.200.2", "10.0.200.3"]


def _add_service(kube: Kube, name: str, **metadata: object) -> Json:
    common = {"namespace": "default", "name": name}
    endpoints = {
        "metadata": common | {"labels": {SERVICE_NAME: name}},
        "addressType": "IPv4",
        "ports": [{"port": 80}],
        "endpoints": [{"addresses": [each]} for each in _PODS],
    }
    kube.create(ENDPOINT_SLICE, endpoints)
    spec = {
        "type": "LoadBalancer",
        "loadBalancerClass": CLASS,
        "allocateLoadBalancerNodePorts": False,
        "ports": [{"port": 80}],
    }
    return kube.create(SERVICE, {"metadata": common | metadata, "spec": spec})


def _copy_service(kube: Kube, first: Json, number: int, renaming: Renaming) -> Renaming:
    """Returns what differs in the copy's rows."""
    original, vip = Service.parse(first), str(_CIDR[512 + number])
    made = _add_service(
        kube,
        f"web-{number}",
        finalizers=first["metadata"]["finalizers"],
        annotations={ID_ANNOTATION: renaming[original.annotations[ID_ANNOTATION]]},
    )
    made["status"] = {
        "loadBalancer": {"ingress": [original.ingress[0] | {"ip": vip}]},
        "conditions": [(original.condition or {}) | {"message": f"Serving on {vip}."}],
    }
    kube.replace(SERVICE, made, "status")
    return renaming | {
        str(original.published[0]): vip,
        f"ovn-lb-owner={original.ref.uid}": f"ovn-lb-owner={made['metadata']['uid']}",
    }


def _requests(cloud: Cloud) -> Counter[str]:
    """Such as `GET pools/<id>/members`."""
    logs = "".join(cloud.log(each).read_text() for each in ("octavia-api", "neutron"))
    found = re.findall(r"REQ (\w+) /v2[.0]*/(?:lbaas/)?([^?\s]+)", logs)
    return Counter(f"{verb} {re.sub('[-0-9a-f]{36}', '<id>', path)}" for verb, path in found)


def _restart(
    cloud: Cloud, kube: Kube, controller: KubeController, is_right: Callable[[], object]
) -> None:
    def versions() -> list[str]:
        return [each["metadata"]["resourceVersion"] for each in kube.list(SERVICE)]

    def reconciles(name: str) -> float:
        return controller.metric("reconciles_total", controller=name, result="done")

    before, requests, began = versions(), _requests(cloud), time.monotonic()
    with controller:
        wait_for(is_right, "the changed Service", 900)
        right = time.monotonic() - began
        wait_for(lambda: reconciles("services-audit"), "the snapshot", 900, 0.5)
        surveyed = time.monotonic() - began
        wait_for(lambda: reconciles("services") >= len(before), "every Service", 1800, 0.5)
        seconds, peak = time.monotonic() - began, controller.peak_megabytes
    requests = _requests(cloud) - requests
    writes = sum(count for name, count in requests.items() if not name.startswith("GET "))
    report.table(
        f"A restart with {SERVICES:,} Services, in seconds",
        [
            *("Changed one right", "Surveyed", "All compared"),
            "Peak MB",
            "Cloud writes",
            "Services written",
        ],
        [[right, surveyed, seconds, peak, writes, len(set(versions()) - set(before))]],
    )
    report.table("Its requests", ["Request", "Count"], requests.most_common())


def main() -> None:
    # The provider's audit would build the copies in OVN, which the controller never looks at.
    with Cloud(print, ovn_options={"audit_interval": 86400}) as cloud, Kubernetes() as kubernetes:
        cluster = kubernetes["main"]
        cluster.install()
        tenant = Tenant(cloud, cloud.user, range(10, 100))
        tenant.router(net := tenant.network(str(_CIDR)))
        client, pod = (tenant.machine(net, name) for name in ("client", "pod"))
        pod.serve(80)
        options = {"subnet_id": net.v4.id, "members": "pods", "health_monitors": True}
        controller = KubeController(cluster, cloud.environment("demo"), services=options)
        _add_service(cluster.admin, "web")

        def served() -> Json | None:
            found = cluster.admin.get(SERVICE, "default/web")
            return found if found and Service.parse(found).ready else None

        with controller:
            first = wait_for(served, "the first Service", 120)
        cluster.controller_manager.stop()
        print("Copying the Service")
        multiply(cloud, SERVICES, partial(_copy_service, cluster.admin, first))
        cluster.admin.patch(ENDPOINT_SLICE, "default/web", {"endpoints": [{"addresses": [pod.v4]}]})
        vip = str(Service.parse(first).published[0])
        _restart(cloud, cluster.admin, controller, lambda: client.ask(vip, 80, timeout=0.1))
