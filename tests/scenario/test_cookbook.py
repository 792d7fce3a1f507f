"""Octavia's layer 4 recipes on a cloud with no nodes, pasted into a shell."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.scenario.api import eventually_answers
from tests.scenario.cookbook import Reader, recipes


@pytest.fixture
def reader(public_subnet, cloud):
    """`reader(tenant, user, port)` sets up what a recipe's scenario describes."""
    made = []

    def make(tenant, user, *served):
        made.append(Reader(tenant, user))
        for number in 10, 11:
            made[-1].machine(f"192.0.2.{number}").serve(*served)
        return made[-1]

    yield make
    for each in made:
        each.delete_load_balancer()


def test_the_tcp_and_udp_recipes_run_as_pasted(reader, tenant, rival, shared_site):
    # The TCP recipe's text has the servers on port 23456, and its commands have them on 80.
    tcp, udp = reader(tenant, "demo", 80), reader(rival, "rival", 1234, "udp")
    titles = "Deploy a TCP load balancer", "Deploy a UDP load balancer with a health monitor"
    lines = [recipes(tenant.cloud)[each] for each in titles]
    with ThreadPoolExecutor() as both:
        assert list(both.map(Reader.paste, (tcp, udp), lines)) == [[], []]
    outsider = shared_site.outsider
    eventually_answers(outsider, tcp.lb().vip_address, {"10:80", "11:80"}, 23456)
    eventually_answers(outsider, udp.lb().vip_address, {"10:1234", "11:1234"}, 1234, "udp")


@pytest.mark.long
def test_the_https_recipe_runs_but_for_its_monitor(reader, tenant, shared_site):
    user = reader(tenant, "demo", 443)
    (error,) = user.paste(recipes(tenant.cloud)["Deploy a non-terminated HTTPS load balancer"])
    assert "Use the type TCP" in error
    eventually_answers(shared_site.outsider, user.lb().vip_address, {"10:443", "11:443"}, 443)
