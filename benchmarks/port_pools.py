"""From pod scheduled to port assigned: a warm pool against a port per request.

The clock runs from the request that binds a pod to its node until a watch delivers the pod's
`podports` object. Requests are counted in Neutron's own log. Fails if a goal is missed.
"""

import sys
import time
from statistics import median
from typing import NamedTuple

from benchmarks import report
from ovn_lb_provider.k8s import NAME
from ovn_lb_provider.k8s.ports.podport import POD_PORT
from ovn_lb_provider.k8s.runtime.kube import NODE, POD, Kube
from sandbox import programs
from sandbox.cloud import Cloud
from sandbox.kube import Kubernetes
from sandbox.kube_controller import KubeController
from sandbox.ovn import HOST
from sandbox.settings import VENV
from sandbox.tenant import Tenant

PODS = 30
POOL_MIN = 5
IDLE_SECONDS = 10
LEAST_SPEED_UP = 10


class Run(NamedTuple):
    seconds: list[float]
    requests: int
    idle_requests: int


def time_to_port(kube: Kube, name: str) -> float:
    metadata = {"namespace": "default", "name": name}
    kube.create(POD, {"metadata": metadata, "spec": {"containers": [{"name": "c", "image": "i"}]}})
    version, _ = next(kube.pages(POD_PORT))
    binding = {
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": metadata,
        "target": {"name": HOST},
    }
    began = time.perf_counter()
    kube.request("POST", POD.path("default", name, "binding"), binding)
    for change, obj in kube.watch(POD_PORT, version, 60):
        if change == "ADDED" and obj["metadata"]["name"] == name:
            return time.perf_counter() - began
    raise TimeoutError(f"the pod {name} got no port")


def measure(cloud: Cloud, subnet_id: str, driver: str) -> Run:
    def requests() -> int:
        return cloud.log("neutron").read_text().count("\nREQ ")

    with Kubernetes() as kubernetes:
        cluster = kubernetes["main"]
        cluster.install()
        cluster.admin.create(NODE, {"metadata": {"name": HOST}})
        options = {"driver": driver, "subnet_id": subnet_id, "pool_min": POOL_MIN}
        with KubeController(cluster, cloud.environment(), ports=options):
            # Untimed, so that neither driver pays for first connections.
            time_to_port(cluster.admin, "first")
            if driver != "noop":
                count, kubeconfig = (
                    f"--count={PODS + POOL_MIN}",
                    f"--kubeconfig={cluster.kubeconfig}",
                )
                programs.run(VENV / "bin" / NAME, "pools", "populate", count, kubeconfig)
            time.sleep(1)
            start = requests()
            seconds = [time_to_port(cluster.admin, f"pod-{number}") for number in range(PODS)]
            # Neutron logs a request after it has answered.
            time.sleep(1)
            end = requests()
            time.sleep(IDLE_SECONDS)
            return Run(seconds, end - start, requests() - end)


def main() -> None:
    with Cloud() as cloud:
        subnet_id = Tenant(cloud, cloud.user).network("10.1.0.0/24").v4.id
        warm, noop = (measure(cloud, subnet_id, driver) for driver in ("neutron", "noop"))

    report.table(
        f"Milliseconds for {PODS} pods, one after another",
        ["Driver", "Median", "Slowest", "Neutron requests", "And when idle"],
        [
            [name, 1000 * median(run.seconds), 1000 * max(run.seconds), *run[1:]]
            for name, run in [("Warm pool", warm), ("noop", noop)]
        ],
    )
    speed_up = median(noop.seconds) / median(warm.seconds)
    print(f"\nA warm pool is {speed_up:.0f} times as fast; the goal is {LEAST_SPEED_UP}.")
    if speed_up < LEAST_SPEED_UP or warm.requests or warm.idle_requests:
        sys.exit("The warm pool missed a goal.")
