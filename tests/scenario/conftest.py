from contextlib import suppress
from types import SimpleNamespace

import pytest
from openstack import exceptions

from sandbox.cloud import Cloud
from sandbox.tenant import Tenant
from sandbox.waiting import wait_for
from tests.scenario.api import POOL, Lb

SERVED = [(80, "tcp"), (81, "tcp"), (53, "udp")]


@pytest.fixture(scope="session")
def cloud():
    with Cloud(chassis=3) as started:
        yield started
        log = started.log("driver-agent").read_text()
        assert "ERROR ovn_lb_provider" not in log, log[log.index("ERROR ovn_lb_provider") :][:4000]


@pytest.fixture(autouse=True)
def _agent_log(request):
    """Prints what the agent logged during a test, which pytest shows if the test fails."""
    if "cloud" not in request.fixturenames:
        yield
        return
    log = request.getfixturevalue("cloud").log("driver-agent")
    start = log.stat().st_size
    yield
    print(log.read_bytes()[start:].decode())


@pytest.fixture(scope="session")
def shared_site(cloud):
    """Two dual-stack networks behind one router with a gateway, and a client in each place.

    Chassis 0 is the gateway, and `b` is alone on chassis 2. Each client has a server on its own
    chassis, and two that are a tunnel away.
    """
    with Tenant(cloud, cloud.new_project("site"), POOL) as tenant:
        net = tenant.network("10.0.0.0/24", "fd00::/64")
        far_net = tenant.network("10.0.1.0/24", "fd01::/64")
        site = SimpleNamespace(
            tenant=tenant,
            net=net,
            far_net=far_net,
            router=tenant.router(net, far_net, gateway=True),
            a=tenant.machine(net, "a", "10.0.0.10", chassis=1),
            b=tenant.machine(net, "b", "10.0.0.100", chassis=2),
            c=tenant.machine(far_net, "c", "10.0.1.10"),
            near=tenant.machine(net, "near", chassis=1),
            far=tenant.machine(far_net, "far"),
            outsider=cloud.outsider(),
        )
        yield site


@pytest.fixture
def site(shared_site):
    """The shared site. `site.lb(...)` makes a load balancer that goes when the test ends."""
    site, made = shared_site, []

    def lb(*listeners, subnet=site.net.v4, **fields):
        made.append(Lb(site.tenant, subnet, *listeners, **fields))
        return made[-1]

    site.lb = lb
    # An address comes round again: an earlier test's probe port may be this one's VIP.
    for machine in site.a, site.b, site.c, site.near, site.far, site.outsider:
        machine.run("ip", "neighbour", "flush", "all")
    for machine in site.a, site.b, site.c:
        for port, protocol in SERVED:
            with suppress(LookupError):
                machine.stop_serving(port, protocol)
            machine.serve(port, protocol)
    yield site
    for each in made:
        with suppress(exceptions.NotFoundException):
            each.delete()


@pytest.fixture
def tenant(cloud):
    with Tenant(cloud, cloud.user, POOL) as made:
        yield made


@pytest.fixture
def outage(cloud):
    """`outage(name)` kills a service. Whatever is still down comes back when the test ends."""
    killed = []

    def kill(name):
        killed.append(name)
        cloud.kill(name)

    yield kill
    for name in killed:
        cloud.start(name)


@pytest.fixture
def footprint(cloud):
    """Returns every Neutron port of a provider, and every `Load_Balancer` row."""

    def settled():
        """A record outlives its load balancer's DELETED by a moment."""
        with suppress(TimeoutError):
            wait_for(lambda: "deleting" not in cloud.nb.ctl("list", "Load_Balancer"), "records", 15)

    def take():
        settled()
        ports = {p.name for p in cloud.admin.network.ports() if p.name.startswith("ovn-lb-")}
        rows = cloud.nb.ctl("--bare", "--columns=name", "list", "Load_Balancer").split()
        return ports, sorted(rows)

    return take
