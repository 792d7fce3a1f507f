"""A cluster whose nodes and pods are machines of the sandbox cloud, and its Services."""

import subprocess

from ovn_lb_provider.k8s import GROUP, NAME, NAMESPACE
from ovn_lb_provider.k8s.runtime.kube import ENDPOINT_SLICE, EVENT, LEASE, NODE, POD, SERVICE
from ovn_lb_provider.k8s.services.objects import CLASS, CONDITION, ID_ANNOTATION, SERVICE_NAME
from sandbox.kube_controller import KubeController
from sandbox.kube_workloads import add_pod
from sandbox.settings import VENV
from sandbox.waiting import wait_for

TIMEOUT = 90


def ours(**annotations):
    return {f"{GROUP}/{name.replace('_', '-')}": text for name, text in annotations.items()}


def port(number, target=None, protocol="TCP", **fields):
    name = f"{protocol.lower()}-{number}"
    return {
        "name": name,
        "protocol": protocol,
        "port": number,
        "targetPort": target or number,
    } | fields


class Driver:
    """One cluster's controller, logged in as an ordinary member of the site's project."""

    def __init__(self, cluster, site, tap):
        self.cluster, self._sections = cluster, None
        self.env = site.cloud.environment(site.project) | tap.env
        self.defaults = {
            "subnet_id": site.net.v4.id,
            "floating_network_id": site.cloud.public.id,
            "members": "pods",
        }
        self.process = KubeController(cluster, self.env)

    def run(self, **options):
        """Have it running with these `[services]` options. It restarts only if they differ."""
        sections = {"services": self.defaults | options, "kubernetes": {"lease_duration": 60}}
        if sections != self._sections:
            self.process.stop()
            self.process.configure(**sections)
            self._sections = sections
        self.process.start()

    def command(self, *arguments):
        """Run `adopt` or `hand-back` as the operator. Returns its exit status and what it said."""
        files = (
            f"--config-file={self.process.config_file}",
            f"--kubeconfig={self.cluster.kubeconfig}",
        )
        done = subprocess.run(
            [VENV / "bin" / NAME, *arguments, *files], env=self.env, capture_output=True, text=True
        )
        print(done.stdout, done.stderr)
        assert "Traceback" not in done.stderr
        return done.returncode, done.stdout + done.stderr

    def crash(self):
        """The Lease goes too, which spares the next process the wait."""
        self.process.kill()
        self.cluster.admin.delete(LEASE, f"{NAMESPACE}/{NAME}")


class Svc:
    """A Service of our class that selects the pods of the same name."""

    def __init__(self, cluster, site, key, *ports, annotations=None, **spec):
        self.kube, self.site, self.key = cluster.admin, site, key
        self.namespace, self.name = key.split("/")
        self.octavia = site.tenant.connection.load_balancer
        self.neutron = site.tenant.connection.network
        usual = {"type": "LoadBalancer", "loadBalancerClass": CLASS, "selector": {"app": self.name}}
        metadata = {"namespace": self.namespace, "name": self.name, "annotations": annotations}
        body = {"metadata": metadata, "spec": usual | {"ports": ports or [port(80)]} | spec}
        self.uid = self.kube.create(SERVICE, body)["metadata"]["uid"]
        self.tag = f"ovn-lb-owner={self.uid}"

    def get(self):
        return self.kube.get(SERVICE, self.key)

    def edit(self, annotations=None, **spec):
        metadata = {"annotations": annotations} if annotations else {}
        self.kube.patch(SERVICE, self.key, {"metadata": metadata, "spec": spec})

    def add_pod(self, machine):
        """It is on the node that the machine stands for, or else on node-a."""
        node = f"node-{machine.name}" if self.kube.get(NODE, f"node-{machine.name}") else "node-a"
        add_pod(self.kube, self._pod(machine), self.name, node, machine.addresses)

    def end_pod(self, machine, grace=0):
        self.kube.delete(POD, self._pod(machine), grace=grace)

    def set_endpoints(self, addresses, pod=""):
        """For a Service without a selector."""
        ports = [
            {"name": each["name"], "protocol": each["protocol"], "port": each["targetPort"]}
            for each in self.get()["spec"]["ports"]
        ]
        body = {
            "apiVersion": ENDPOINT_SLICE.api_version,
            "kind": ENDPOINT_SLICE.name,
            "metadata": {"name": self.name, "labels": {SERVICE_NAME: self.name}},
            "addressType": "IPv4",
            "ports": ports,
            "endpoints": [{"addresses": [each], "targetRef": {"name": pod}} for each in addresses],
        }
        self.kube.patch(ENDPOINT_SLICE, self.key, body, how="apply")

    @property
    def addresses(self):
        ingress = self.get()["status"]["loadBalancer"].get("ingress", [])
        return [each.get("ip") or each["hostname"] for each in ingress]

    @property
    def lb_id(self):
        return self.get()["metadata"].get("annotations", {}).get(ID_ANNOTATION)

    @property
    def condition(self):
        conditions = self.get()["status"].get("conditions", [])
        return next((each for each in conditions if each["type"] == CONDITION), {})

    def reaches(self, reason):
        """Wait for the condition to have this reason, and return its message."""
        becomes(lambda: self.condition.get("reason"), reason)
        return self.condition["message"]

    def ready(self):
        """Wait until it is, and return its first address."""
        self.reaches("Ready")
        self.site.cloud.sync()
        return next(iter(self.addresses), None)

    def event(self, reason, text="", kind="Warning"):
        def find():
            events = self.kube.list(EVENT, self.namespace, fields=f"involvedObject.uid={self.uid}")
            alike = (e for e in events if (e["type"], e["reason"]) == (kind, reason))
            return next((each for each in alike if text in each["message"]), None)

        return wait_for(find, f"the Event {reason} with {text!r}", TIMEOUT)

    def lbs(self):
        return list(self.octavia.load_balancers(tags=self.tag))

    def pool(self, name="TCP:80"):
        return next(self.octavia.pools(tags=self.tag, name=name), None)

    def has_members(self, wanted, pool="TCP:80"):
        """Wait until Octavia has applied these weights, by machine or by address."""

        def weights():
            found = self.pool(pool)
            members = list(self.octavia.members(found)) if found else []
            settled = [lb.provisioning_status for lb in self.lbs()] == ["ACTIVE"]
            return settled and {each.address: each.weight for each in members}

        becomes(weights, {getattr(each, "v4", each): weight for each, weight in wanted.items()})
        self.site.cloud.sync()

    def belongings(self):
        """How many load balancers, floating IPs and security groups are marked as its own."""
        marked = [
            [each for each in listed if self.tag in [*each.tags, *each.description.split()]]
            for listed in (self.neutron.ips(), self.neutron.security_groups())
        ]
        return len(self.lbs()), *map(len, marked)

    def delete(self, wait=True):
        self.kube.delete(SERVICE, self.key)
        if wait:
            becomes(self.get, None)

    def _pod(self, machine):
        return f"{self.namespace}/{self.name}-{machine.name}"


def becomes(read, wanted):
    try:
        wait_for(lambda: read() == wanted, "a value", TIMEOUT, interval=0.4)
    except TimeoutError:
        assert (found := read()) == wanted, f"{found!r} did not become {wanted!r}"
