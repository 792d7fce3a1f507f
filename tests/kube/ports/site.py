"""A pod network, and nodes and pods that exist only in the API server."""

import functools
import itertools
import json
import subprocess
from contextlib import contextmanager, suppress

from ovn_lb_provider.k8s import GROUP, NAME, NAMESPACE
from ovn_lb_provider.k8s.ports.podport import POD_PORT
from ovn_lb_provider.k8s.runtime import kube
from ovn_lb_provider.k8s.runtime.errors import NotFound
from sandbox.kube_controller import KubeController
from sandbox.ovn import HOST
from sandbox.settings import VENV
from sandbox.waiting import wait_for

_numbers = itertools.count(1)


class Site:
    def __init__(self, cluster, tenant):
        self.cluster, self.tenant, self.cloud = cluster, tenant, tenant.cloud
        self.kube, self.neutron = cluster.admin, tenant.cloud.admin.network
        self.net = tenant.network("10.1.0.0/24")
        self.uid = self.kube.get(kube.NAMESPACE, "kube-system")["metadata"]["uid"]
        self._trunks, self._groups = [], []

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.forget_pods()
        for trunk in self._trunks:
            subports = list(getattr(self.neutron.find_trunk(trunk.id), "sub_ports", ()))
            if subports:
                self.neutron.delete_trunk_subports(trunk, subports)
            self.neutron.delete_trunk(trunk)
        for port in self.ports():
            self.neutron.delete_port(port)
        for group in self._groups:
            self.neutron.delete_security_group(group)

    def forget_pods(self):
        for each in self.kube.list(kube.POD):
            self.kube.delete(kube.POD, kube.key_of(each), grace=0)
        for each in self.kube.list(POD_PORT):
            with suppress(NotFound):
                self.kube.patch(POD_PORT, kube.key_of(each), {"metadata": {"finalizers": None}})
            self.kube.delete(POD_PORT, kube.key_of(each))

    def controller(self, user="admin", sections=None, env=None, **options):
        defaults = {"subnet_id": self.net.v4.id, "pool_min": 1, "pool_batch": 2}
        environment = self.cloud.environment(user) | (env or {})
        return KubeController(self.cluster, environment, ports=defaults | options, **sections or {})

    @contextmanager
    def killed(self, controller):
        controller.kill()
        try:
            yield
        finally:
            self.kube.delete(kube.LEASE, f"{NAMESPACE}/{NAME}")
            controller.start()

    def group(self):
        self._groups.append(self.tenant.connection.network.create_security_group(name="pods").id)
        return self._groups[-1]

    def trunk(self, parent):
        self._trunks.append(self.tenant.connection.network.create_trunk(port_id=parent.id))
        return self._trunks[-1]

    def vlans(self, trunk):
        return {s["port_id"]: s["segmentation_id"] for s in self.neutron.get_trunk(trunk).sub_ports}

    @functools.cached_property
    def node_net(self):
        return self.tenant.network("10.2.0.0/24")

    def vm(self):
        """A node that is a virtual machine: its name, the machine and its trunk."""
        parent = self.tenant.port(self.node_net)
        trunk = self.trunk(parent)
        machine = self.tenant.machine(self.node_net, "vm", port=parent)
        return self.node("nested", address=machine.v4), machine, trunk

    def node(self, label="neutron", host=HOST, address=None):
        name = f"node-{next(_numbers)}"
        metadata = {
            "name": name,
            "labels": {f"{GROUP}/port-driver": label} if label else {},
            "annotations": {f"{GROUP}/host": host},
        }
        addresses = [{"type": "InternalIP", "address": address}] if address else []
        self.kube.create(kube.NODE, {"metadata": metadata, "status": {"addresses": addresses}})
        return name

    def namespace(self, **annotations):
        name = f"pods-{next(_numbers)}"
        metadata = {"name": name, "annotations": _annotations(annotations)}
        self.kube.create(kube.NAMESPACE, {"metadata": metadata})
        return name

    def annotate(self, kind, key, **annotations):
        self.kube.patch(kind, key, {"metadata": {"annotations": _annotations(annotations)}})

    def pod(self, node, key=None, namespace="default", spec=None, labels=None, **annotations):
        namespace, name = (key or f"{namespace}/pod-{next(_numbers)}").split("/")
        metadata = {"namespace": namespace, "name": name, "labels": labels}
        metadata["annotations"] = _annotations(annotations)
        plain = {"nodeName": node, "containers": [{"name": "main", "image": "none"}]}
        self.kube.create(kube.POD, {"metadata": metadata, "spec": plain | (spec or {})})
        return f"{namespace}/{name}"

    def status(self, pod):
        """That of the `podports` object of the pod which has this name now, once there is one."""
        uid = self.kube.get(kube.POD, pod)["metadata"]["uid"]

        def written():
            obj = self.kube.get(POD_PORT, pod)
            return obj and obj["spec"]["podUID"] == uid and obj["status"]

        return wait_for(written, f"a port for {pod}", 60)

    def port_id(self, pod):
        return self.status(pod)["portID"]

    def report(self, pod, phase):
        """Say what a kubelet would."""
        address = self.status(pod)["addresses"][0].partition("/")[0]
        status = {"phase": phase, "podIP": address, "podIPs": [{"ip": address}]}
        self.kube.patch(kube.POD, pod, {"status": status}, "status")

    def remove(self, pod):
        self.kube.delete(kube.POD, pod, grace=0)

    def warning(self, key, reason):
        """The message of a Warning about a pod or a node, once there is one."""
        fields = f"involvedObject.name={key.rpartition('/')[2]},reason={reason},type=Warning"
        events = wait_for(lambda: self.kube.list(kube.EVENT, fields=fields), f"{reason} on {key}")
        return events[-1]["message"]

    def ports(self, node=None):
        """This cluster's, according to Neutron."""
        tags = [f"ovn-lb-cluster={self.uid}", *([f"ovn-lb-node={node}"] if node else [])]
        return {port.id: port for port in self.neutron.ports(tags=",".join(tags))}

    def await_gone(self, *port_ids):
        wait_for(lambda: not list(self.neutron.ports(id=port_ids)), "ports to be deleted", 60, 0.3)

    def pools(self, *arguments, kubeconfig=None):
        """Run `ovn-lb-kube pools`."""
        option = f"--kubeconfig={kubeconfig or self.cluster.kubeconfig}"
        command = [VENV / "bin" / NAME, "pools", *arguments, option]
        return subprocess.run(command, capture_output=True, text=True)

    def answer(self, *arguments):
        result = self.pools(*arguments, "--output=json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)


def await_sizes(controller, node, **sizes):
    """Wait until a node's pools have so many ports in each state, and none being recycled."""
    sizes = {"recycling": 0} | sizes

    def reached():
        return all(controller.metric("pool_ports", node=node, state=s) == sizes[s] for s in sizes)

    wait_for(reached, f"{node} to have {sizes}", 60)


def _annotations(values):
    return {f"{GROUP}/{name.replace('_', '-')}": value for name, value in values.items()}
