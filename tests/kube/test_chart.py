"""As an operator deploys it: the image, the chart, and the controller as a pod on a kubelet."""

import json
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from ovn_lb_provider.k8s import NAME
from ovn_lb_provider.k8s.runtime.kube import LEASE, POD, key_of
from sandbox import image
from sandbox.kube import CHART, Kubernetes
from sandbox.kubelet import Kubelet
from sandbox.ovn import HOST
from sandbox.relay import Relay
from sandbox.tenant import Tenant
from sandbox.waiting import wait_for
from tests.kube.services.world import Svc
from tests.scenario.api import POOL, eventually_answers

pytestmark = [pytest.mark.long, pytest.mark.timeout(1500)]


def test_the_chart_runs_the_image_which_serves_a_service(cloud):
    ovn = cloud.ovn
    with ExitStack() as stack:
        cluster = stack.enter_context(Kubernetes(tokens=True))["main"]
        archive = image.build(f"localhost/{NAME}:test", cluster.workspace.path)
        tenant = stack.enter_context(Tenant(cloud, cloud.new_project("chart"), POOL))
        tenant.router(net := tenant.network("10.0.0.0/24"))
        client, server = (tenant.machine(net, name) for name in ("client", "server"))
        server.serve(80)

        # The pod is on its node's network, where relays lead to the APIs on the host's loopback.
        ovn.namespace.ip("link set lo up", "address replace 192.0.2.1/32 dev lo")
        with ovn.namespace.entered():
            relays = [Relay(port, port=port) for port in (*cloud.api_ports.values(), cluster.port)]
        for each in relays:
            stack.enter_context(each)
        cluster.install("--part=ports")
        stack.enter_context(Kubelet(cluster, HOST, ovn.namespace, "192.0.2.1", ovn.ovs, [archive]))

        user = tenant.connection.current_user_id
        made = tenant.connection.identity.create_application_credential(user, name=NAME)
        auth = {"application_credential_id": made.id, "application_credential_secret": made.secret}
        auth["auth_url"] = cloud.environment()["OS_AUTH_URL"]
        clouds = {"clouds": {"mine": {"auth_type": "v3applicationcredential", "auth": auth}}}
        conf = f"[openstack]\ncloud = mine\n[services]\nsubnet_id = {net.v4.id}\nmembers = pods\n"
        api = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(cluster.port)}
        values = {"image": {"tag": "test"}, "replicas": 1, "hostNetwork": True}
        values["env"] = [{"name": name, "value": value} for name, value in api.items()]
        (file := cluster.workspace.path / "values.json").write_text(json.dumps(values))
        where = "--namespace=balancing", "--create-namespace"
        cluster.helm("install", NAME, str(CHART), *where, f"--values={file}")
        files = (
            f"--from-literal={NAME}.conf={conf}",
            f"--from-literal=clouds.yaml={json.dumps(clouds)}",
        )
        cluster.kubectl("-n", "balancing", "create", "secret", "generic", NAME, *files)

        (pod,) = wait_for(lambda: cluster.admin.list(POD, "balancing"), "the controller's pod")
        binding = {"metadata": {"name": pod["metadata"]["name"]}, "target": {"name": HOST}}
        cluster.admin.request("POST", POD.path(*key_of(pod).split("/"), "binding"), binding)
        cluster.kubectl(
            "-n", "balancing", "rollout", "status", f"deployment/{NAME}", "--timeout=3m"
        )
        assert cluster.admin.get(LEASE, f"balancing/{NAME}-services")["spec"]["holderIdentity"]

        web = Svc(
            cluster, SimpleNamespace(tenant=tenant, cloud=cloud), "default/web", selector=None
        )
        web.set_endpoints([server.v4])
        eventually_answers(client, web.ready(), {"server:80"})
        web.delete()
        assert web.belongings() == (0, 0, 0)
        cluster.helm("uninstall", NAME, "--namespace=balancing")
        wait_for(lambda: not cluster.admin.list(POD, "balancing"), "the pod to end", 60)
