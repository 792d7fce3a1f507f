import json
import subprocess
from contextlib import ExitStack, suppress
from types import SimpleNamespace
from uuid import uuid4

import pytest
from openstack import exceptions

from sandbox.applications import WebServer
from sandbox.cloud import Cloud
from sandbox.pki import make_pki
from sandbox.tenant import Tenant
from sandbox.waiting import wait_for
from tests.scenario.api import POOL, Lb, plug_in, share
from tests.scenario.nodes import ADMIN_PORT

SERVED = [(80, "tcp"), (81, "tcp"), (53, "udp")]
_OLD_ABORT = "assertion conn->conn_type == CT_CONN_TYPE_DEFAULT failed"


@pytest.fixture(scope="session")
def cloud():
    with Cloud(chassis=3) as started:
        yield started
        log = started.log("driver-agent").read_text()
        assert "ERROR ovn_lb_provider" not in log, log[log.index("ERROR ovn_lb_provider") :][:4000]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Open vSwitch 3.1's userspace conntrack now and then aborts, which says nothing about us."""
    try:
        return (yield)
    finally:
        cloud = item.funcargs.get("cloud")
        stopped = [each for each in cloud.chassis if not each.vswitchd.running] if cloud else []
        if aborted := [e for e in stopped if _OLD_ABORT in e.vswitchd.log.read_text()[-200:]]:
            for chassis in aborted:
                chassis.power_on()
            pytest.skip(f"Open vSwitch aborted, and has been started again: {_OLD_ABORT}")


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


@pytest.fixture(scope="session")
def second_project(cloud):
    return cloud.new_project("rival")


@pytest.fixture
def rival(cloud, second_project):
    """A tenant of another project."""
    with Tenant(cloud, second_project, POOL) as made:
        yield made


@pytest.fixture(scope="module")
def shared_street(cloud, second_project):
    with Tenant(cloud, cloud.user, POOL) as tenant, Tenant(cloud, second_project, POOL) as rival:
        cidrs = "10.21.0.0/24", "10.21.1.0/24"
        shared, home = tenant.network("10.20.0.0/24"), tenant.network(*cidrs)
        share(tenant, shared, rival)
        tenant.router(shared, home, gateway=True)
        lookalike = rival.network(*cidrs)
        entrance = plug_in(rival, rival.router(lookalike, gateway=True), shared)
        yield SimpleNamespace(shared=shared, home=home, lookalike=lookalike, entrance=entrance)


@pytest.fixture
def street(shared_street, tenant, rival):
    """The tenant shares a network. The rival has plugged in a router, with subnets like theirs."""
    yield shared_street
    for each in tenant, rival:
        octavia = each.connection.load_balancer
        for lb in list(octavia.load_balancers()):
            octavia.delete_load_balancer(lb, cascade=True)
            each.settle_deleted(lb)


@pytest.fixture
def ways(site, cloud):
    """`ways(lb)` gives it a floating IP, and returns a client and an address for each way in."""
    with ExitStack() as stack:

        def open_up(lb):
            floating = site.tenant.floating_ip(lb.vip_port_id)
            stack.callback(site.tenant.connection.network.delete_ip, floating)
            address = floating.floating_ip_address
            wait_for(lambda: address in cloud.nb.ctl("list", "Load_Balancer"), "the floating IP")
            cloud.sync()
            site.outsider.ask(address, 80, timeout=0.2)
            return [(site.near, lb.vip), (site.outsider, address)]

        yield open_up


@pytest.fixture(scope="module")
def nodes(cloud):
    """A node on each chassis. The other modules' cloud has none."""
    cloud.add_nodes()
    yield cloud.nodes
    logs = [each.log.read_text() for each in cloud.nodes]
    cloud.remove_nodes()
    assert not [log for log in logs if "Traceback" in log]


@pytest.fixture
def web(nodes, cloud, request):
    """`web(machine)` serves HTTP on a port beside the one that gets the traffic."""
    with ExitStack() as stack:

        def serve(machine, port=ADMIN_PORT, tls=False):
            pki = make_pki(cloud.workspace, f"{request.node.name}{machine.name}") if tls else None
            return stack.enter_context(WebServer(machine.namespace, port, pki))

        yield serve
        for node in nodes:
            print(node.log.read_text()[-1000:])


@pytest.fixture
def flavor(cloud):
    def make(**data):
        octavia, name = cloud.admin.load_balancer, uuid4().hex
        profile = octavia.create_flavor_profile(
            name=name, provider_name="ovn", flavor_data=json.dumps(data)
        )
        return octavia.create_flavor(name=name, flavor_profile_id=profile.id).id

    return make


@pytest.fixture
def ovn_lb(cloud):
    """Runs the command, and returns its exit code and its JSON."""

    def run(*arguments, program="ovn-lb"):
        command = [cloud.octavia_venv / "bin" / program, "--config-file", cloud.octavia_conf]
        done = subprocess.run([*command, *arguments, "-f", "json"], capture_output=True, text=True)
        print(done.stderr)
        return done.returncode, json.loads(done.stdout or "null")

    return run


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


@pytest.fixture(scope="module")
def public_subnet(cloud):
    """The sandbox's external subnet, under the cookbook's name for it."""
    subnet = cloud.public.v4
    cloud.admin.network.update_subnet(subnet.id, name="public-subnet")
    yield
    cloud.admin.network.update_subnet(subnet.id, name=subnet.name)
