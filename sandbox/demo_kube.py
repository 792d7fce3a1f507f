"""The Kubernetes part of the tour: a Service in front of the same three servers."""

import json
from collections.abc import Mapping

from ovn_lb_provider.k8s.runtime.kube import EVENT, POD, SERVICE
from ovn_lb_provider.k8s.services.objects import CLASS
from sandbox.errors import SandboxError
from sandbox.kube import Cluster
from sandbox.kube_controller import KubeController
from sandbox.kube_workloads import add_node, add_pod
from sandbox.machines import Machine
from sandbox.narration import heading, say, show_answers
from sandbox.networks import Net
from sandbox.tenant import Tenant
from sandbox.waiting import wait_for

_SPEC = {
    "type": "LoadBalancer",
    "loadBalancerClass": CLASS,
    "selector": {"app": "web"},
    "ports": [{"port": 80}],
}
_SERVICE = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": _SPEC}
_KEY = "default/web"


class KubeTour:
    def __init__(
        self, tenant: Tenant, net: Net, servers: Mapping[str, Machine], cluster: Cluster
    ) -> None:
        self.cloud, self.cluster = tenant.cloud, cluster
        self.octavia, self.neutron = tenant.connection.load_balancer, tenant.connection.network
        self.client = self.cloud.outsider()
        cluster.install("--part=services")
        services = {
            "subnet_id": net.v4.id,
            "floating_network_id": self.cloud.public.id,
            "members": "pods",
        }
        self.controller = KubeController(cluster, self.cloud.environment("demo"), services=services)
        self.controller.start()
        say("ovn-lb-kube runs under its own RBAC, as an ordinary member of the project")
        add_node(cluster.admin, "node", [])
        for name, server in servers.items():
            add_pod(cluster.admin, f"default/{name}", "web", "node", server.addresses)
        say(f"There is no kubelet: the servers stand in for the pods {', '.join(servers)}")

    def show_service(self) -> None:
        heading("kubectl apply of a Service of type LoadBalancer")
        self.cluster.kubectl("apply", "-f-", stdin=json.dumps(_SERVICE))
        self.address = wait_for(self._address, "the Service's address", timeout=120)
        self._await_weights({"a": 1, "b": 1, "c": 1})
        for line in self.cluster.kubectl("get", "service", "web").splitlines():
            say(line)
        for event in self.cluster.admin.list(EVENT, "default", fields="involvedObject.name=web"):
            say(f"Event: {event['message']}")
        say(f"Writes to Octavia so far: {self._writes()}")
        show_answers(self.client, self.address, 80, "abc")

    def show_draining(self) -> None:
        heading("Deleting the pod a, which drains")
        with self.client.traffic(self.address, 80, timeout=3) as seen:
            self.cluster.admin.delete(POD, "default/a")
            self._await_weights({"a": 0, "b": 1, "c": 1})
        say(f"During the change, {seen[None]} of {seen.total()} requests failed")
        say(f"Writes to Octavia so far: {self._writes()}")
        if seen[None]:
            raise SandboxError("requests failed during the change")
        show_answers(self.client, self.address, 80, "bc")

    def clean_up(self) -> None:
        heading("kubectl delete of the Service")
        self.cluster.kubectl("delete", "service", "web", "--timeout=120s")
        lbs, ips = list(self.octavia.load_balancers(name=_KEY)), list(self.neutron.ips())
        say(f"Left behind: {len(lbs)} load balancers, {len(ips)} floating IPs")
        if lbs or ips:
            raise SandboxError("the deletion left something behind")

    def _address(self) -> str | None:
        service = self.cluster.admin.request("GET", SERVICE.path("default", "web"))
        return next(
            (each["ip"] for each in service["status"]["loadBalancer"].get("ingress", ())), None
        )

    def _await_weights(self, wanted: Mapping[str, int]) -> None:
        def applied() -> bool:
            (lb,) = self.octavia.load_balancers(name=_KEY)
            members = self.octavia.members(lb.pools[0]["id"])
            weights = {m.name: m.weight for m in members if m.provisioning_status == "ACTIVE"}
            return weights == {f"default/{name}:80": weight for name, weight in wanted.items()}

        wait_for(applied, f"the weights {wanted}")
        self.cloud.sync()

    def _writes(self) -> int:
        def count(method: str) -> float:
            return self.controller.metric(
                "openstack_requests_total", service="load-balancer", method=method
            )

        return int(sum(map(count, ("POST", "PUT", "DELETE"))))
