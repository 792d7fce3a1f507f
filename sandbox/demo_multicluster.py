"""The tour of `tools/demo --multicluster`: one VIP in front of the pods of two clusters."""

import functools
from collections.abc import Mapping

from ovn_lb_provider.k8s.multicluster import api
from sandbox.clusterset import ClusterSet
from sandbox.errors import SandboxError
from sandbox.kube_workloads import add_node, add_pod
from sandbox.narration import heading, say, show_answers
from sandbox.tenant import Tenant
from sandbox.waiting import wait_for

_KEY = "default/web"
_PODS = {"east": "a", "west": "bc"}
_TERM = 8


def run(tenant: Tenant) -> None:
    heading("Starting three real Kubernetes control planes: hub, east and west")
    with ClusterSet(*_PODS, member_lease_duration=_TERM) as clusters:
        tour = _Tour(tenant, clusters)
        tour.show_export()
        tour.show_weights()
        tour.show_lapse()
        tour.clean_up()


class _Tour:
    def __init__(self, tenant: Tenant, clusters: ClusterSet) -> None:
        self.cloud, self.octavia = tenant.cloud, tenant.connection.load_balancer
        self.east, self.west = self.members = clusters.members
        net = tenant.network("10.0.0.0/24")
        tenant.router(net)
        self.client = tenant.machine(net, "client")
        clusters.run_hub(self.cloud.environment("demo"), {"subnet_id": net.v4.id})
        say(
            "Only the hub has OpenStack credentials. There is no kubelet: servers stand in for pods"
        )
        for member in self.members:
            add_node(member.kube, "node", [])
            member.add_service(_KEY, selector={"app": "web"})
            for name in _PODS[member.name]:
                server = tenant.machine(net, name)
                server.serve(80)
                add_pod(member.kube, f"default/{name}", "web", "node", server.addresses)
                say(f"{member.name} has the pod {name}, at {server.v4}")

    def show_export(self) -> None:
        heading("Creating a ServiceExport for the Service web in both clusters")
        for member in self.members:
            member.export(_KEY)
        (self.vip,) = wait_for(lambda: self.east.ips(_KEY), "the VIP", timeout=120)
        self._show({"a": 1, "b": 1, "c": 1})
        for line in self.east.cluster.kubectl("get", "serviceexports,serviceimports").splitlines():
            say(line)

    def show_weights(self) -> None:
        heading(f"Giving east three times west's share, with {api.WEIGHT}=3")
        self.east.weigh(_KEY, 3)
        self._show({"a": 6, "b": 1, "c": 1})
        heading("Draining east, with the weight 0")
        self.east.weigh(_KEY, 0)
        self._show({"a": 0, "b": 1, "c": 1})
        self.east.weigh(_KEY, None)

    def show_lapse(self) -> None:
        heading(f"Cutting west off from the hub, until its Lease of {_TERM} s lapses")
        self.west.relay.cut()
        self._show({"a": 1})
        heading("Letting it back")
        self.west.relay.mend()
        self._show({"a": 1, "b": 1, "c": 1})

    def clean_up(self) -> None:
        heading("Deleting both ServiceExports")
        for member in self.members:
            member.kube.delete(api.SERVICE_EXPORT, _KEY)
        wait_for(lambda: not any(each.ips(_KEY) for each in self.members), "the imports to go", 60)
        left = len([*self.octavia.load_balancers()])
        say(f"Left behind: {left} load balancers")
        if left:
            raise SandboxError("the deletion left something behind")

    def _show(self, weights: Mapping[str, int]) -> None:
        wait_for(functools.partial(self._applied, weights), f"the weights {weights}", timeout=60)
        self.cloud.sync()
        show_answers(self.client, self.vip, 80, "".join(pod for pod in weights if weights[pod]))

    def _applied(self, weights: Mapping[str, int]) -> bool:
        (pool,) = self.octavia.pools()
        found = {
            each.name.rpartition("/")[2]: (each.weight, each.provisioning_status)
            for each in self.octavia.members(pool)
        }
        return found == {f"{pod}:80": (weight, "ACTIVE") for pod, weight in weights.items()}
