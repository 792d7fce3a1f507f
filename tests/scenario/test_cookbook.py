"""The layer 4 recipes of Octavia's cookbook, pasted into a shell with the real `openstack`."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from openstack import exceptions

from sandbox import programs
from tests.scenario.api import answers, eventually_answers
from tests.scenario.cookbook import recipe


@pytest.fixture
def public_subnet(cloud):
    """The sandbox's external subnet, under the cookbook's name for it."""
    subnet = cloud.public.v4
    cloud.admin.network.update_subnet(subnet.id, name="public-subnet")
    yield
    cloud.admin.network.update_subnet(subnet.id, name=subnet.name)


@pytest.fixture
def reader(public_subnet, cloud):
    """`reader(tenant, user, port)` sets up what a recipe's scenario describes."""
    made = []

    def make(*arguments):
        made.append(Reader(*arguments))
        return made[-1]

    yield make
    for each in made:
        with suppress(exceptions.NotFoundException):
            lb = each.lb()
            each.tenant.connection.load_balancer.delete_load_balancer(lb, cascade=True)
            each.tenant.settle_deleted(lb)


class Reader:
    def __init__(self, tenant, user, port, protocol="tcp"):
        self.tenant = tenant
        self._environment = programs.environment(tenant.cloud.environment(user))
        self.net = tenant.network("192.0.2.0/24", name="private-subnet")
        # The cookbook does without, because an amphora has a leg in each subnet.
        tenant.router(self.net, gateway=True)
        self.servers = [tenant.machine(self.net, f"{n}", f"192.0.2.{n}") for n in (10, 11)]
        for server in self.servers:
            server.serve(port, protocol)

    def lb(self):
        octavia = self.tenant.connection.load_balancer
        return octavia.find_load_balancer("lb1", ignore_missing=False)

    def paste(self, lines):
        """Returns the errors of the lines that failed."""
        errors = []
        for line in lines:
            done = subprocess.run(
                line, shell=True, env=self._environment, capture_output=True, text=True
            )
            if done.returncode:
                errors.append(done.stderr)
            elif "--wait" not in line:
                # Older editions leave the waiting to the reader.
                self.tenant.settle(self.lb())
        return errors


def test_the_tcp_and_udp_recipes_run_as_pasted(reader, tenant, rival, shared_site):
    # The TCP recipe's text has the servers on port 23456, and its commands have them on 80.
    tcp, udp = reader(tenant, "demo", 80), reader(rival, "rival", 1234, "udp")
    titles = "Deploy a TCP load balancer", "Deploy a UDP load balancer with a health monitor"
    recipes = [recipe(tenant.cloud, each) for each in titles]
    with ThreadPoolExecutor() as both:
        assert list(both.map(Reader.paste, (tcp, udp), recipes)) == [[], []]
    outsider = shared_site.outsider
    eventually_answers(outsider, tcp.lb().vip_address, {"10:80", "11:80"}, 23456)
    eventually_answers(outsider, udp.lb().vip_address, {"10:1234", "11:1234"}, 1234, "udp")


@pytest.mark.long
def test_the_https_recipe_runs_but_for_its_monitor(reader, tenant, shared_site):
    user = reader(tenant, "demo", 443)
    (error,) = user.paste(recipe(tenant.cloud, "Deploy a non-terminated HTTPS load balancer"))
    assert "Use a monitor of type TCP" in error
    eventually_answers(shared_site.outsider, user.lb().vip_address, {"10:443", "11:443"}, 443)


@pytest.mark.long
def test_the_access_control_recipe_runs_once_its_misprint_is_mended(reader, tenant, shared_site):
    user = reader(tenant, "demo", 80)
    lines = recipe(tenant.cloud, "Deploy a load balancer with access control list")
    # Octavia's API itself rejects that range.
    assert user.paste(line.replace("198.51.100/24", "198.51.100.0/24") for line in lines) == []
    vip = user.lb().vip_address
    eventually_answers(tenant.machine(user.net, "allowed"), vip, {"10:80", "11:80"}, 23456)
    assert answers(shared_site.outsider, vip, 23456, count=3) == {None}
