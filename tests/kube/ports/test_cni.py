"""The plugin as a runtime runs it, on a real API server and real OVN. No OpenStack is needed."""

import itertools
import json
import os
import socket
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import pytest

from ovn_lb_provider.k8s import NAMESPACE
from ovn_lb_provider.k8s.ports.podport import POD_PORT
from sandbox.errors import SandboxError
from sandbox.namespaces import Namespace
from sandbox.ovn import Ovn
from sandbox.processes import Workspace
from sandbox.relay import Relay
from sandbox.settings import VENV
from sandbox.waiting import wait_for
from sandbox.wire import Conversation, Server

PLUGIN = VENV / "bin/ovn-lb-cni"
TRUNK_MAC = "02:00:00:00:ff:01"

_numbers = itertools.count(10)


class Node:
    """The chassis, as a container runtime sees it."""

    def __init__(self, cluster, ovn, kubeconfig, cleanup):
        self.kube, self.ovn, self.cleanup = cluster.admin, ovn, cleanup
        self.config = {
            "cniVersion": "1.0.0",
            "name": "test",
            "type": "ovn-lb-cni",
            "kubeconfig": str(kubeconfig),
            "ovsdbSocket": ovn.ovs.unix.removeprefix("unix:"),
            "timeout": 20,
        }

    def port(self):
        """The status of a `podports` object for a new logical port."""
        n = next(_numbers)
        mac, addresses = f"02:00:00:00:00:{n}", [f"10.5.0.{n}", f"fd05::{n}"]
        self.ovn.nb.ctl(
            *("lsp-add", "pods", f"port{n}", "--"),
            *("lsp-set-addresses", f"port{n}", " ".join([mac, *addresses])),
        )
        routes = {"0.0.0.0/0": "10.5.0.1", "::/0": "fd05::1", "10.9.0.0/16": "192.0.2.1"}
        return {
            "portID": f"port{n}",
            "mac": mac,
            "mtu": 1400,
            "addresses": [f"{addresses[0]}/24", f"{addresses[1]}/64"],
            "routes": [{"destination": to, "gateway": via} for to, via in routes.items()],
        }

    def links(self):
        return sorted(x["ifname"] for x in json.loads(self.ovn.namespace.run("ip", "-j", "link")))

    def footprint(self):
        return self.links(), self.ovn.ovs.ctl("list-ports", "br-int")


class Pod:
    def __init__(self, node, status=None):
        self.node, self.name = node, f"cni-{next(_numbers)}"
        self.namespace = node.cleanup.enter_context(closing(Namespace()))
        self.path = self.namespace.path
        if status:
            self.publish(status)

    def publish(self, status, uid=None):
        self.status = status
        self.node.kube.delete(POD_PORT, f"default/{self.name}")
        spec = {"podUID": uid or f"uid-{self.name}", "nodeName": "node"}
        metadata = {"namespace": "default", "name": self.name}
        self.node.kube.create(POD_PORT, {"metadata": metadata, "spec": spec, "status": status})

    def call(self, command, program=PLUGIN, **config):
        """The plugin's answer. It has a `code` if and only if the plugin failed."""
        arguments = (
            f"K8S_POD_NAMESPACE=default;K8S_POD_NAME={self.name};K8S_POD_UID=uid-{self.name}"
        )
        variables = {
            "PATH": os.defpath,
            "CNI_COMMAND": command,
            "CNI_CONTAINERID": self.name,
            "CNI_NETNS": self.path,
            "CNI_IFNAME": "eth0",
            "CNI_ARGS": f"IgnoreUnknown=1;{arguments}",
        }
        text = json.dumps(self.node.config | config)
        with self.node.ovn.namespace.entered():
            done = subprocess.run(
                program, input=text, env=variables, capture_output=True, text=True
            )
        answer = json.loads(done.stdout or "{}")
        assert (done.stderr, bool(done.returncode)) == ("", "code" in answer)
        return answer

    def add(self):
        result = self.call("ADD")
        assert "code" not in result, result
        return result

    def ip(self, *arguments):
        return json.loads(self.namespace.run("ip", "-j", *arguments))

    def serve(self):
        with self.namespace.entered():
            listener = socket.create_server(("::", 80), family=socket.AF_INET6, dualstack_ipv6=True)
        self.node.cleanup.callback(Server([listener], self.name, Counter()).close)

    def ask(self, address):
        with suppress(OSError):
            with self.namespace.entered():
                connected = socket.create_connection((address.partition("/")[0], 80), timeout=3)
            with Conversation(connected) as conversation:
                return conversation.ask()


@pytest.fixture(scope="module")
def node(cluster):
    with ExitStack() as cleanup:
        ovn = cleanup.enter_context(closing(Ovn(cleanup.enter_context(Workspace()))))
        ovn.start()
        ovn.nb.ctl("ls-add", "pods")
        ovn.namespace.ip(
            "link set lo up", f"link add trunk address {TRUNK_MAC} up type veth peer name wire"
        )
        with ovn.namespace.entered():
            relay = Relay(cluster.port)
        url = f"https://127.0.0.1:{cleanup.enter_context(relay).port}"
        yield Node(cluster, ovn, cluster.account_kubeconfig(NAMESPACE, "ovn-lb-cni", url), cleanup)


def test_add_wires_a_pod_and_del_leaves_nothing(node):
    client, server = Pod(node, node.port()), Pod(node, node.port())
    client.add()
    before = node.footprint()
    result = server.add()
    server.serve()
    v4, v6 = server.status["addresses"]
    assert [client.ask(v4), client.ask(v6)] == [server.name] * 2

    host_end, pod_end = result.pop("interfaces")
    assert host_end["name"] in node.links()
    assert pod_end == {"name": "eth0", "mac": server.status["mac"], "sandbox": server.path}
    assert result == {
        "cniVersion": "1.0.0",
        "ips": [
            {"address": v4, "gateway": "10.5.0.1", "interface": 1},
            {"address": v6, "gateway": "fd05::1", "interface": 1},
        ],
        "routes": [{"dst": r["destination"], "gw": r["gateway"]} for r in server.status["routes"]],
    }
    assert server.ip("link", "show", "eth0")[0]["mtu"] == 1400
    for to, via in ("8.0.0.1", "10.5.0.1"), ("2001:db8::1", "fd05::1"), ("10.9.0.1", "192.0.2.1"):
        assert server.ip("route", "get", to)[0]["gateway"] == via
    assert "addrgenmode none" in node.ovn.namespace.run(
        "ip", "-d", "link", "show", host_end["name"]
    )

    again = server.call("ADD")
    assert (again["code"], again["msg"]) == (100, "the pod already has eth0")
    assert client.ask(v4) == server.name
    assert [server.call("DEL", kubeconfig="/nowhere") for _ in range(2)] == [{}, {}]
    assert node.footprint() == before
    assert [link["ifname"] for link in server.ip("link")] == ["lo"]


@pytest.mark.long
def test_the_node_does_not_answer_a_pod_past_the_bridge(node):
    node.ovn.namespace.ip("address add 10.5.0.250/24 dev trunk")
    pod = Pod(node, node.port())
    try:
        pod.add()
        assert pod.ask("10.5.0.250") is None
        assert [
            each for each in pod.ip("neighbour", "show", "10.5.0.250") if "lladdr" in each
        ] == []
    finally:
        node.ovn.namespace.ip("address del 10.5.0.250/24 dev trunk")


@pytest.mark.parametrize("path", ["", "/run/netns/ovn-lb-gone", "/dev/null"])
def test_del_succeeds_when_the_namespace_is_gone(node, path):
    before = node.footprint()
    pod = Pod(node, node.port())
    pod.add()
    pod.namespace.close()
    pod.path = path
    assert pod.call("DEL") == {}
    assert node.footprint() == before


def test_add_waits_for_the_pods_own_object(node):
    pod, ours = Pod(node), node.port()
    pod.publish(node.port(), uid="the predecessor's")
    refused = pod.call("ADD", timeout=0.1)
    assert (refused["code"], "has no port yet" in refused["msg"]) == (11, True)
    with ThreadPoolExecutor() as threads:
        adding = threads.submit(pod.add)
        pod.publish(ours)
    assert adding.result()["interfaces"][1]["mac"] == ours["mac"]


def test_a_port_is_taken_from_a_pod_that_was_never_torn_down(node):
    port = node.port()
    old, new, client = Pod(node, port), Pod(node, port), Pod(node, node.port())
    for pod in old, client, new:
        pod.add()
        pod.serve()
    assert [link["ifname"] for link in old.ip("link")] == ["lo"]
    assert old.call("DEL") == {}
    assert client.ask(port["addresses"][0]) == new.name


def test_a_failed_add_leaves_nothing(node):
    before = node.footprint()
    pod = Pod(node, node.port() | {"portID": "unknown"})
    assert pod.call("ADD", timeout=1, cniVersion="0.4.0") == {
        "cniVersion": "0.4.0",
        "code": 11,
        "msg": "ovn-controller has not claimed the port unknown",
    }
    assert node.footprint() == before


@pytest.mark.long
def test_each_failure_is_an_error_object_that_names_its_cause(node, cluster):
    def failure(**config):
        answer = pod.call("ADD", **config)
        return f"{answer['code']} {answer['msg']}"

    pod = Pod(node, node.port())
    assert failure(ovsdbSocket="/nowhere").startswith("11 cannot reach Open vSwitch at /nowhere")
    assert failure(integrationBridge="br-none") == "11 Open vSwitch has no bridge br-none"
    assert failure(kubeconfig="/nowhere").startswith("7 kubeconfig: cannot use /nowhere")
    assert failure(kubeconfig=str(cluster.kubeconfig), timeout=0.1).startswith("11 cannot read")
    node.ovn.ovs.pause()
    try:
        assert "did not answer in time" in failure()
    finally:
        node.ovn.ovs.resume()
    pod.publish(node.port() | {"vlanID": 5, "parentMAC": "02:00:00:00:ff:02"})
    assert failure().startswith("100 no interface of the node has the trunk's address")
    pod.path = "/run/netns/ovn-lb-gone"
    assert failure() == "3 /run/netns/ovn-lb-gone is no network namespace"
    pod.path = node.ovn.namespace.path
    assert failure() == "4 CNI_NETNS is the node's own namespace"


def test_check_notices_damage(node):
    def check():
        answer = pod.call("CHECK", prevResult=result)
        return answer and (answer["code"], answer["msg"])

    pod = Pod(node, node.port())
    result, v6 = pod.add(), pod.status["addresses"][1]
    assert check() == {}
    host_end = result["interfaces"][0]["name"]
    node.ovn.ovs.ctl("del-port", host_end)
    assert check() == (101, f"{host_end} is on no bridge")
    pod.namespace.ip("route del 10.9.0.0/16", f"address del {v6} dev eth0")
    assert check() == (101, f"eth0 has lost {v6}, the route to 10.9.0.0/16")


def test_del_spares_an_interface_that_is_not_ours(node):
    pod = Pod(node)
    pod.namespace.ip("link add eth0 type veth peer name other")
    assert pod.call("DEL") == {}
    assert pod.ip("link", "show", "eth0")


def kernel_has_vlans():
    with closing(Namespace()) as scratch, suppress(SandboxError):
        scratch.ip("link add a type veth peer name b", "link add link a name c type vlan id 5")
        return True
    return False


def test_a_subport_is_a_vlan_link(node):
    pod = Pod(node, node.port() | {"vlanID": 7, "parentMAC": TRUNK_MAC})
    result = pod.call("ADD")
    if not kernel_has_vlans():
        assert (result["code"], "the kernel lacks 802.1Q" in result["msg"]) == (100, True)
        pytest.skip("this kernel has no 802.1Q: only the plugin's refusal was checked")
    (link,) = pod.ip("-d", "link", "show", "eth0")
    assert (link["linkinfo"]["info_data"]["id"], link["address"]) == (7, pod.status["mac"])
    assert pod.call("CHECK", prevResult=result) == {}
    successor = Pod(node, pod.status)
    assert successor.call("ADD")["code"] == 11
    assert pod.call("DEL") == {}
    assert successor.add()


def test_the_installed_script_works_only_while_its_installer_lives(node, tmp_path):
    command = [PLUGIN, "install", f"--bin-dir={tmp_path}", f"--conf-dir={tmp_path}"]
    pod, script = Pod(node), tmp_path / "ovn-lb-cni"
    with Workspace() as workspace:
        installer = workspace.spawn("install", command)
        wait_for((tmp_path / "10-ovn-lb.conflist").exists, "the configuration")
        assert "1.0.0" in pod.call("VERSION", script)["supportedVersions"]
        # As if the installer's id had gone to another process.
        impostor = tmp_path / "impostor"
        impostor.write_text(script.read_text().replace(f"/proc/{installer.pid}/", "/proc/$PPID/"))
        impostor.chmod(0o755)
        assert pod.call("VERSION", impostor)["code"] == 11
        installer.stop()
    assert pod.call("DEL", script)["msg"] == "this node's ovn-lb-cni pod is not running"


def test_gc_removes_only_what_the_runtime_has_forgotten_and_status_says_what_lacks(node):
    newest = {"cniVersion": "1.1.0", "name": "collected"}
    kept, forgotten, elsewhere = (Pod(node, node.port()) for _ in range(3))
    assert kept.call("ADD", **newest)["cniVersion"] == "1.1.0"
    elsewhere.add()
    before = node.footprint()
    forgotten.call("ADD", **newest)
    valid = {"cni.dev/valid-attachments": [{"containerID": kept.name, "ifname": "eth0"}]}
    assert node.footprint() != before
    assert (kept.call("GC", **newest, **valid), node.footprint()) == ({}, before)
    elsewhere.serve()
    assert kept.ask(elsewhere.status["addresses"][0]) == elsewhere.name
    assert kept.call("STATUS", **newest) == {}
    assert kept.call("STATUS", **newest, kubeconfig="/nowhere")["code"] == 50
