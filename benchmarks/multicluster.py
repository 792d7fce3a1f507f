"""With packets: the time from a slice's change in a member cluster to traffic at the new pod."""

import time
from statistics import median

from benchmarks import report
from sandbox.cloud import Cloud
from sandbox.clusterset import ClusterSet
from sandbox.kube_controller import KubeController
from sandbox.tenant import Tenant
from sandbox.waiting import wait_for

_KEY = "default/web"
_CHANGES = 20


def _mean(controller: KubeController, name: str, since: tuple[float, float]) -> float:
    total, count = _totals(controller, name)
    return (total - since[0]) / (count - since[1])


def _totals(controller: KubeController, name: str) -> tuple[float, float]:
    prefix = f"multicluster_{name}_seconds"
    return controller.metric(f"{prefix}_sum"), controller.metric(f"{prefix}_count")


def _measure(tenant: Tenant, clusters: ClusterSet) -> None:
    net = tenant.network("10.0.0.0/24")
    tenant.router(net)
    client, *pods = (tenant.machine(net, name) for name in ("client", "a", "b"))
    for pod in pods:
        pod.serve(80)
    clusters.run_hub(tenant.cloud.environment("demo"), {"subnet_id": net.v4.id})
    (member,), hub = clusters.members, clusters.controller
    member.add_service(_KEY)
    member.export(_KEY)
    (vip,) = wait_for(lambda: member.ips(_KEY), "the VIP", timeout=120)

    def change(turn: int) -> float:
        """The pool's one pod is replaced, so the first answer from it is the change's arrival."""
        pod, settled = pods[turn % 2], _totals(hub, "balance")
        began = time.monotonic()
        member.set_slice(_KEY, [pod.v4])
        wait_for(lambda: client.ask(vip, 80, timeout=0.2) == f"{pod.name}:80", pod.name, 60, 0.01)
        took = time.monotonic() - began
        wait_for(lambda: _totals(hub, "balance") != settled, "the load balancer to settle")
        return took

    # Each pod is reached once first, so that no address has yet to be resolved.
    change(0)
    change(1)
    exported, balanced = _totals(member.controller, "export"), _totals(hub, "balance")
    times = [change(turn) for turn in range(_CHANGES)]
    report.table(
        f"Seconds from a slice's change, over {_CHANGES} changes",
        ["To", "Seconds"],
        [
            ("The hub, mean", _mean(member.controller, "export", exported)),
            ("The new pod's first answer, median", median(times)),
            ("The new pod's first answer, worst", max(times)),
            ("The hub's seeing the load balancer ACTIVE, mean", _mean(hub, "balance", balanced)),
        ],
    )


def main() -> None:
    with Cloud() as cloud, ClusterSet("east") as clusters:
        _measure(Tenant(cloud, cloud.user), clusters)
