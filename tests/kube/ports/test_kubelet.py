"""End to end, with packets: a real kubelet, the plugin's DaemonSet pod, and a Service."""

from pathlib import Path

import pytest

from ovn_lb_provider.k8s import GROUP
from ovn_lb_provider.k8s.runtime import kube
from sandbox.kubelet import Kubelet
from sandbox.ovn import HOST
from sandbox.switch import Switch
from sandbox.waiting import wait_for
from tests.kube.ports.site import await_sizes

GUARDED = (
    *("vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops"),
    *("kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes"),
)
FOLDERS = ("/var/lib/kubelet", "/var/lib/containerd", "/var/log/pods", "/opt/cni", "/etc/cni")


@pytest.fixture(autouse=True)
def _the_machine_is_untouched():
    def state():
        sysctls = [Path("/proc/sys", name).read_text() for name in GUARDED]
        cgroups = [
            *Path("/sys/fs/cgroup").glob("**/k8s.io"),
            *Path("/sys/fs/cgroup").glob("**/kubepods*"),
        ]
        return sysctls, cgroups, [folder for folder in FOLDERS if Path(folder).exists()]

    before = state()
    yield
    assert state() == before


@pytest.fixture(scope="module")
def client(site):
    site.tenant.router(site.net)
    return site.tenant.machine(site.net, "client")


def address(site, pod):
    """Once its kubelet says that it runs."""

    def running():
        status = site.kube.get(kube.POD, pod)["status"]
        return status["phase"] == "Running" and status.get("podIP")

    found = wait_for(running, f"{pod} to run", 90)
    assert site.status(pod)["addresses"] == [f"{found}/24"]
    return found


def await_answer(client, at, pod):
    wait_for(lambda: client.ask(at, 80) == pod.partition("/")[2], f"{pod} to answer")


def reuse_a_port(site, controller, node, client, pod):
    """With the pool otherwise empty, the next pod answers at the old one's address."""
    old, before = address(site, pod), site.ports(node.name).keys()
    await_answer(client, old, pod)
    held = controller.metric("pool_ports", node=node.name, state="held")
    site.kube.delete(kube.POD, pod)
    await_sizes(controller, node.name, held=held - 1, idle=1)
    successor = site.pod(node.name, spec=node.server_spec())
    assert address(site, successor) == old
    await_answer(client, old, successor)
    assert site.ports(node.name).keys() == before


def test_a_service_reaches_pods_on_pooled_ports(site, client):
    ovn = site.cloud.ovn
    ovn.namespace.ip("address replace 192.0.2.1/32 dev lo")
    services = {"subnet_id": site.net.v4.id, "members": "pods", "manage_security_groups": True}
    options = {"security_groups": site.tenant.open_group, "pool_min": 0}
    with (
        site.controller(driver="neutron", sections={"services": services}, **options) as controller,
        Kubelet(site.cluster, HOST, ovn.namespace, "192.0.2.1", ovn.ovs) as node,
    ):
        site.answer("populate", HOST)
        pods = [site.pod(HOST, spec=node.server_spec(), labels={"app": "web"}) for _ in range(2)]
        spec = {
            "type": "LoadBalancer",
            "loadBalancerClass": f"{GROUP}/ovn",
            "selector": {"app": "web"},
            "ports": [{"port": 80}],
        }
        metadata = {"namespace": "default", "name": "web"}
        site.kube.create(kube.SERVICE, {"metadata": metadata, "spec": spec})
        for pod in pods:
            await_answer(client, address(site, pod), pod)
        assert controller.metric("pool_hits_total") == 2

        def ingress():
            return site.kube.get(kube.SERVICE, "default/web")["status"]["loadBalancer"].get(
                "ingress"
            )

        vip, names = wait_for(ingress, "an address")[0]["ip"], {p.partition("/")[2] for p in pods}
        wait_for(lambda: set(client.survey(vip, 80, count=16)) == names, "both pods to answer")
        assert [len(port.security_group_ids) for port in site.ports().values()] == [2, 2]

        reuse_a_port(site, controller, node, client, pods[0])
        survivor = {pods[1].partition("/")[2]}
        wait_for(lambda: set(client.survey(vip, 80, count=16)) == survivor, "one pod to answer")
        site.kube.delete(kube.SERVICE, "default/web")
        wait_for(lambda: not site.kube.get(kube.SERVICE, "default/web"), "the Service to go")


@pytest.mark.long
def test_subports_carry_tagged_frames_through_a_bridge_on_the_node(site, client):
    site.forget_pods()
    _, machine, _ = site.vm()
    options = {"security_groups": site.tenant.open_group, "pool_min": 0, "pool_batch": 1}
    with (
        Switch(machine.namespace, "br-trunk") as switch,
        site.controller("demo", driver="nested", **options) as controller,
        Kubelet(site.cluster, "vm", machine.namespace, machine.v4, switch.db) as node,
    ):
        switch.db.ctl("add-port", "br-trunk", "eth0")
        pod = site.pod("vm", spec=node.server_spec())
        at = address(site, pod)
        await_answer(client, at, pod)

        vlan = site.status(pod)["vlanID"]
        veth = switch.db.ctl("--bare", "--columns=name", "find", "Port", f"tag={vlan}")
        switch.db.ctl("set", "Port", veth, f"tag={vlan % 4094 + 1}")
        wait_for(lambda: not client.ask(at, 80), "frames with another tag to be dropped")
        switch.db.ctl("set", "Port", veth, f"tag={vlan}")
        reuse_a_port(site, controller, node, client, pod)
