from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from ovn_lb_provider.k8s.runtime.kube import NODE, POD, key_of
from sandbox.kube_proxy import KubeProxy
from sandbox.kube_workloads import add_node
from sandbox.tenant import Tenant
from tests.kube.services.world import Driver, Svc, becomes
from tests.kube.tap import Tap
from tests.scenario.api import POOL


@pytest.fixture(scope="package")
def site(cloud, cluster):
    """VIPs and a client on one network. On another, a, b and c stand for pods or for nodes."""
    with Tenant(cloud, cloud.new_project("services"), POOL) as tenant:
        net = tenant.network("10.0.0.0/24", "fd00::/64")
        pod_net = tenant.network("10.0.1.0/24", "fd01::/64")
        site = SimpleNamespace(
            cloud=cloud,
            project="services",
            tenant=tenant,
            net=net,
            pod_net=pod_net,
            router=tenant.router(net, pod_net, gateway=True),
            client=tenant.machine(net, "client"),
            outsider=cloud.outsider(),
        )
        for number, name in enumerate("abc", 11):
            machine = tenant.machine(pod_net, name, f"10.0.1.{number}")
            for served in (80, "tcp"), (81, "tcp"), (80, "udp"):
                machine.serve(*served)
            add_node(cluster.admin, f"node-{name}", machine.addresses)
            setattr(site, name, machine)
        yield site
        for name in "abc":
            cluster.admin.delete(NODE, f"node-{name}")


@pytest.fixture
def kube_proxy(cluster, site):
    """On a, b and c. A pod at a node's address is then like one on the host's network."""
    with ExitStack() as stack:
        for name in "abc":
            stack.enter_context(KubeProxy(cluster, f"node-{name}", getattr(site, name)))
        yield


@pytest.fixture(scope="package")
def tap():
    with closing(Tap()) as made:
        yield made


@pytest.fixture(scope="package")
def shared_driver(cluster, site, tap):
    driver = Driver(cluster, site, tap)
    yield driver
    driver.process.stop()


@pytest.fixture
def driver(shared_driver, tap):
    """Not started yet, or still running with the last test's options: call `run`."""
    log = shared_driver.process.log
    log.touch()
    start = log.stat().st_size
    tap.reset()
    yield shared_driver
    text = log.read_bytes()[start:].decode()
    print(text)
    assert "Traceback" not in text


@pytest.fixture
def service(cluster, site, namespace, driver, tap):
    """Makes a Service. After the test it is deleted, and must leave nothing behind."""
    made = []

    def make(*ports, name="web", pods=(), **spec):
        made.append(
            Svc(cluster, site, name if "/" in name else f"{namespace}/{name}", *ports, **spec)
        )
        for machine in pods:
            made[-1].add_pod(machine)
        return made[-1]

    yield make
    tap.reset()
    driver.process.start()
    for each in made:
        each.delete(wait=False)
    for each in made:
        becomes(each.get, None)
    assert [each.belongings() for each in made] == [(0, 0, 0)] * len(made)
    octavia = site.tenant.connection.load_balancer
    for lb in octavia.load_balancers(not_tags="ovn-lb-part=services"):
        octavia.delete_load_balancer(site.tenant.settle(lb), cascade=True)
        site.tenant.settle_deleted(lb)
    for each in {each.namespace for each in made}:
        for pod in cluster.admin.list(POD, each):
            cluster.admin.delete(POD, key_of(pod), grace=0)
