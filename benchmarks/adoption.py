"""Adopts Services under requests, from objects like cloud-provider-openstack's. It is not run."""

import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

from benchmarks import report
from ovn_lb_provider.k8s import NAME
from ovn_lb_provider.k8s.runtime.kube import SERVICE, Kube
from ovn_lb_provider.k8s.services import cpo
from ovn_lb_provider.k8s.services.objects import Service
from sandbox.cloud import Cloud
from sandbox.kube import Kubernetes
from sandbox.kube_controller import KubeController
from sandbox.kube_proxy import KubeProxy
from sandbox.kube_workloads import add_node, add_pod
from sandbox.machines import Machine
from sandbox.networks import Net
from sandbox.settings import VENV
from sandbox.tenant import Tenant
from sandbox.waiting import wait_for

_SERVICES = 100


def _serve(kube: Kube, tenant: Tenant, net: Net, node: Machine, number: int) -> str:
    """Make a Service, and its load balancer and floating IP. Return that address."""
    key, metadata = f"default/web-{number}", {"namespace": "default", "name": f"web-{number}"}
    spec = {"type": "LoadBalancer", "selector": {"app": "web"}, "ports": [{"port": 80}]}
    made = kube.create(
        SERVICE, {"metadata": metadata | {"finalizers": [cpo.FINALIZER]}, "spec": spec}
    )
    name, port = cpo.name("kubernetes", key), made["spec"]["ports"][0]["nodePort"]
    members = [{"name": "node", "address": node.v4, "protocol_port": port, "subnet_id": net.v4.id}]
    pool = {"name": name, "protocol": "TCP", "lb_algorithm": "SOURCE_IP_PORT", "members": members}
    listener = {"protocol": "TCP", "protocol_port": 80, "tags": [name], "default_pool": pool}
    lb = tenant.load_balancer(name=name, tags=[name], vip_subnet_id=net.v4.id, listeners=[listener])
    text = f"{cpo.FLOATING_IP_DESCRIPTION} {key} from cluster kubernetes"
    address = str(tenant.floating_ip(lb.vip_port_id, description=text).floating_ip_address)
    kube.patch(SERVICE, key, {"metadata": {"annotations": {cpo.ID_ANNOTATION: lb.id}}})
    kube.patch(SERVICE, key, {"status": {"loadBalancer": {"ingress": [{"ip": address}]}}}, "status")
    return address


def main() -> None:
    with Cloud(progress=print) as cloud, Kubernetes() as kubernetes:
        cluster, tenant, client = kubernetes["main"], Tenant(cloud, cloud.user), cloud.outsider()
        cluster.install()
        tenant.router(net := tenant.network("10.0.0.0/24"), gateway=True)
        kube, node = cluster.admin, tenant.machine(net, "node")
        node.serve(80)
        add_node(kube, "node", node.addresses)
        add_pod(kube, "default/web", "web", "node", node.addresses)
        with ThreadPoolExecutor(3) as pool:
            addresses = [*pool.map(lambda n: _serve(kube, tenant, net, node, n), range(_SERVICES))]
        controller = KubeController(
            cluster, cloud.environment("demo"), services={"subnet_id": net.v4.id}
        )
        seen, done = Counter[str | None](), threading.Event()

        def keep_asking() -> None:
            for address in cycle(addresses):
                seen[client.ask(address, 80, timeout=3)] += 1
                if done.wait(0.01):
                    return

        def adopt(*options: str) -> float:
            files = f"--config-file={controller.config_file}", f"--kubeconfig={cluster.kubeconfig}"
            command, began = [str(VENV / "bin" / NAME), "adopt", *files, *options], time.monotonic()
            subprocess.run(
                command, env=cloud.environment("demo"), check=True, stdout=subprocess.DEVNULL
            )
            return time.monotonic() - began

        def are_served() -> bool:
            found = (Service.parse(each) for each in kube.list(SERVICE, "default"))
            return {str(each.published[0]) for each in found if each.ready} == {*addresses}

        with KubeProxy(cluster, "node", node), controller, ThreadPoolExecutor(1) as pool:
            wait_for(lambda: all(client.ask(each, 80) for each in addresses), "every Service", 120)
            previewed, began = adopt(), time.monotonic()
            pool.submit(keep_asking)
            try:
                applied = adopt("--apply")
                wait_for(are_served, "every Service to be ready", 600, 0.5)
            finally:
                done.set()
            row = [previewed, applied, time.monotonic() - began, seen.total(), seen[None]]
    headings = ["Preview", "With --apply", "Until all are Ready", "Requests", "Failed"]
    report.table(f"Adopting {_SERVICES} Services, in seconds", headings, [row])
