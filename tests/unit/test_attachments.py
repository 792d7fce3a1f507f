"""Which switches and routers get a load balancer's rows."""

from dataclasses import replace
from ipaddress import ip_network

import pytest

from ovn_lb_provider.helper import topology as t
from tests.unit import builders
from tests.unit.builders import BACK, World, lb, member, names, planned, served

VIP, FLOATING = "10.0.0.200", "172.24.4.1"
NEAR, FAR = member("10.0.0.10"), member("10.0.1.10")
SHARED = replace(FAR, subnet=replace(BACK, project_id="another"))
TWIN = member("10.0.0.10", subnet=replace(BACK, cidr=ip_network("10.0.0.0/24")))


def world():
    return World().switch("side").switch("public", provider=True)


def attached(topology, backend=NEAR, address=VIP, **fields):
    return builders.attached(planned(lb(*served(), backend, **fields), topology), address)


@pytest.mark.parametrize(
    ("topology", "backend", "expected"),
    [
        pytest.param(world(), NEAR, "front", id="no router"),
        pytest.param(
            world().router("r", "front", "side", gateway="public"),
            NEAR, "front side r",
            id="the router's other networks, but not its gateway's",
        ),
        pytest.param(
            world().router("r", "front").router("s", "front", "side", host=3),
            NEAR, "front side r s",
            id="two routers on the VIP's network",
        ),
        pytest.param(
            world().router("r", "front", "back").router("s", "front", "side", host=3),
            FAR, "front back r",
            id="a router that cannot reach the members must not answer ARP",
        ),
        pytest.param(
            world().router("r", "front", "back").router("s", "back", "side", host=3),
            FAR, "front back side r s",
            id="the members' other router",
        ),
        pytest.param(
            world().router("r", "front", "public").shared("public", gateway=254),
            NEAR, "front r",
            id="a provider network as an interface, whose gateway is a physical router",
        ),
        pytest.param(
            world().router("r", "front").router("s", "back", "side", cidr="10.0.0.0/24"),
            TWIN, "front r",
            id="nowhere that the VIP's address is another host's",
        ),
        pytest.param(
            world().router("r", "front").router("edge", "side", gateway="public")
            .floating_ip(f"vip-{VIP}", VIP, FLOATING, "edge"),
            NEAR, "front side r",
            id="the networks of the floating IP's router",
        ),
    ],
)  # fmt: skip
def test_within_one_project(topology, backend, expected):
    assert attached(topology, backend) == set(expected.split())


def test_a_vip_on_an_external_network_goes_where_its_members_are():
    topology = world().router("r", "back", gateway="public").router("s", "side", gateway="public")
    vip = "172.24.0.200"
    topology.vip_port(vip, "public")
    assert attached(topology, FAR, vip, vips=[vip], network_id="public") == {"back", "r"}


def beside_their_router():
    """Another project's router is the gateway of `back`, and ours is plugged in at 10.0.1.3."""
    topology = world().router("theirs", "back", "side", project="another")
    return topology.router("r", "front", "back", gateway="public", host=3)


@pytest.mark.parametrize(
    ("topology", "expected"),
    [
        pytest.param(world().shared("back"), "front", id="no router"),
        pytest.param(beside_their_router().shared("back"), "front r", id="their gateway"),
        pytest.param(beside_their_router().shared("back", gateway=3), "front back r", id="ours"),
        pytest.param(
            beside_their_router().shared("back", {"10.0.0.0/24": "10.0.1.3"}),
            "front back r",
            id="a host route to our router",
        ),
        pytest.param(
            beside_their_router().shared("back", {f"{VIP}/32": "10.0.1.1"}, gateway=3),
            "front r",
            id="a host route away from our router",
        ),
        pytest.param(
            beside_their_router().shared("back", {"10.0.7.0/24": "10.0.1.3"}),
            "front r",
            id="a host route for other addresses",
        ),
    ],
)
def test_a_members_shared_network_only_if_neutron_takes_it_to_the_vip(topology, expected):
    assert attached(topology, SHARED) == set(expected.split())


def test_a_shared_network_is_shared_whoever_owns_it():
    assert attached(beside_their_router().shared("back"), FAR) == {"front", "r"}


@pytest.mark.parametrize(("gateway", "expected"), [(1, "front r"), (3, "front back r")])
def test_a_floating_ip_follows_the_same_rule(gateway, expected):
    topology = beside_their_router().shared("back", gateway=gateway)
    topology.floating_ip(f"vip-{VIP}", VIP, FLOATING)
    assert attached(topology, SHARED, FLOATING) == set(expected.split())


def test_a_router_with_a_gateway_and_no_route_to_the_vip_gets_only_the_floating_ip():
    topology = world().router("r", "front").router("edge", "side", gateway="public")
    topology.floating_ip(f"vip-{VIP}", VIP, FLOATING, "edge")
    assert ("edge" in attached(topology), "edge" in attached(topology, address=FLOATING)) == (
        False,
        True,
    )


def test_a_floating_ip_is_on_no_router_but_its_own():
    topology = world().router("r", "front", gateway="public").router("s", "front", host=3)
    topology.floating_ip(f"vip-{VIP}", VIP, FLOATING)
    assert attached(topology) == {"front", "r", "s"}
    assert attached(topology, address=FLOATING) == {"front", "r"}


def test_a_router_that_another_project_plugged_into_the_vips_network_does_not_answer_for_it():
    topology = world().router("r", "front").router("theirs", "front", project="another", host=3)
    assert attached(topology.shared("front").vip_port()) == {"front", "r"}


def test_a_router_that_other_routers_have_as_their_way_out_is_not_the_projects_alone():
    topology = world().router("r", "front", "back").router("s", "back", "side", host=3)
    topology.router("theirs", gateway="side", project="another", host=4)
    assert attached(topology.shared("side", project=None), FAR) == {"front", "back", "r"}


@pytest.mark.parametrize(("gateway", "expected"), [(1, "front r"), (3, "front back r")])
def test_a_shared_network_keeps_what_it_has_until_neutron_has_told_its_routes(gateway, expected):
    topology, model = beside_their_router().shared("back", gateway=gateway), lb(*served(), SHARED)
    topology.holding(planned(model, topology))
    del topology.facts[t.SUBNET_ROUTES, "back"]
    wanted = planned(model, topology)
    assert (names(wanted.datapaths), wanted.unknown_networks) == (set(expected.split()), {"back"})


def test_it_keeps_each_address_as_it_has_it():
    second = "10.0.0.201"
    topology = beside_their_router().shared("back", {f"{VIP}/32": "10.0.1.3"})
    model = lb(*served(), SHARED, vips=[VIP, second])
    topology.holding(planned(model, topology))
    del topology.facts[t.SUBNET_ROUTES, "back"]
    wanted = planned(model, topology)
    assert ["back" in builders.attached(wanted, each) for each in (VIP, second)] == [True, False]


def test_a_guests_route_to_the_members_does_not_displace_the_gateway():
    topology = world().switch("transit", "10.5.0.0/24").vip_port().shared("front")
    topology.router("r", "front", "transit").route("r", "0.0.0.0/0", "10.5.0.2")
    topology.router("s", "transit", "back", host=2).route("s", "10.0.0.0/24", "10.5.0.1")
    alone = attached(topology, FAR)
    topology.router("guest", "front", project="another", host=3)
    assert "r" in alone
    assert attached(topology.route("guest", "10.0.1.0/24", "10.0.0.66"), FAR) == alone


@pytest.mark.parametrize(("cidr", "is_served"), [("10.7.0.0/24", True), ("10.0.1.0/25", False)])
def test_another_projects_clients_are_not_sent_to_their_own_host_at_a_members_address(
    cidr, is_served
):
    topology = world().switch("theirs", cidr).router("r", "front", "back").vip_port()
    topology.router("guest", "front", "theirs", project="another", host=3)
    topology.route("guest", "10.0.1.0/24", "10.0.0.1").shared("front").shared("theirs", gateway=3)
    assert ("theirs" in attached(topology, FAR)) is is_served


@pytest.mark.parametrize(("physical", "expected"), [(False, "front back side r"), (True, "back r")])
def test_an_overlay_that_is_some_other_routers_way_out_is_served_with_the_clients_behind(
    physical, expected
):
    topology = world().switch("front", provider=physical).router("r", "front", "back").vip_port()
    topology.router("nested", "side", gateway="front", project="another", host=3).shared(
        "side", gateway=3
    )
    assert attached(topology, FAR) == set(expected.split())


def test_neutron_is_not_asked_about_the_projects_own_networks():
    topology = world().router("r", "front", "back", "side", gateway="public")
    assert not planned(lb(*served(), FAR), topology).unknown_networks
