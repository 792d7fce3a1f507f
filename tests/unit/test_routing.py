"""A VIP is attached along every route that would bring a packet to a machine at its address."""

from ipaddress import ip_address

import pytest

from ovn_lb_provider.helper import routing
from ovn_lb_provider.helper import topology as t
from tests.unit.builders import World, attached, lb, member, planned, served, statuses

VIP, FLOATING = "10.0.0.200", "172.24.4.1"
MODEL = lb(*served(), member("10.0.0.10"))


def chain(project="project"):
    """front - r - transit - s - office - u - annex. The router nearer the VIP is host 1."""
    topology = World().switch("transit", "10.1.0.0/24").switch("office", "10.2.0.0/24")
    topology.switch("annex", "10.3.0.0/24").router("r", "front", "transit")
    topology.router("s", "transit", host=2, project=project).router("s", "office", project=project)
    return topology.router("u", "office", host=2, project=project).router("u", "annex")


def routed(topology, routes):
    for route in routes:
        router, destination, next_hop = route.split()
        topology.route(router, destination, None if next_hop == "discard" else next_hop)
    return topology


@pytest.mark.parametrize(
    ("routes", "beyond"),
    [
        pytest.param([], "", id="no route"),
        pytest.param(["s 10.0.0.0/24 10.1.0.1"], "s office", id="to the subnet"),
        pytest.param([f"s {VIP}/32 10.1.0.1"], "s office", id="to the address"),
        pytest.param(["s 0.0.0.0/0 10.1.0.1"], "s office", id="a default route"),
        pytest.param(["s 10.0.7.0/24 10.1.0.1"], "", id="to other addresses"),
        pytest.param(["s 10.0.0.0/24 10.1.0.77"], "", id="through a machine"),
        pytest.param(
            ["s 10.0.0.0/24 10.1.0.1", "u 10.0.0.0/16 10.2.0.1"], "s office u annex", id="two hops"
        ),
        pytest.param(["u 10.0.0.0/16 10.2.0.1"], "", id="a gap"),
        pytest.param(
            ["s 10.0.0.0/24 10.1.0.1", f"s {VIP}/32 10.2.0.2"], "", id="a longer prefix elsewhere"
        ),
        pytest.param(["s 10.0.0.0/24 10.1.0.1", f"s {VIP}/32 discard"], "", id="discarded"),
        pytest.param(
            ["s 10.0.0.0/24 10.1.0.1", "s 10.0.0.0/24 10.1.0.77"], "", id="only half of the paths"
        ),
        pytest.param(["s 10.0.0.0/24 10.2.0.2", "u 10.0.0.0/24 10.2.0.1"], "", id="a loop"),
    ],
)
def test_static_routes_over_a_transit_network(routes, beyond):
    wanted = planned(MODEL, routed(chain(), routes))
    assert attached(wanted) == {"front", "r", "transit", *beyond.split()}


@pytest.mark.parametrize(("gateway", "beyond"), [(1, {"s", "office"}), (2, {"s"}), (77, {"s"})])
def test_another_projects_router_that_leads_to_the_vip_is_served_too(gateway, beyond):
    topology = chain("another").shared("transit", gateway=77).shared("office", gateway=gateway)
    topology.route("s", "10.0.0.0/24", "10.1.0.1")
    assert attached(planned(MODEL, topology)) == {"front", "r", *beyond}


def test_not_a_router_that_has_some_other_host_at_a_members_address():
    topology = chain().route("s", "10.0.0.0/24", "10.1.0.1")
    topology.switch("twin", "10.0.1.0/24").router("s", "twin").router("r", "back")
    assert "s" not in attached(planned(lb(*served(), member("10.0.1.10")), topology))


def test_not_a_router_that_would_answer_arp_for_the_address_on_another_network():
    topology = chain().route("s", f"{VIP}/32", "10.1.0.1").router("r", "back")
    topology.switch("twin", "10.0.0.0/24").router("s", "twin", host=3).shared("twin")
    assert not attached(planned(lb(*served(), member("10.0.1.10")), topology)) & {"s", "twin"}


def test_a_router_that_has_only_a_static_route_to_the_members_still_answers_for_the_vip():
    topology = chain().router("s", "back").router("idle", "front", host=3)
    topology.route("r", "10.0.1.0/24", "10.1.0.2")
    found = attached(planned(lb(*served(), member("10.0.1.10")), topology))
    assert ("r" in found, "idle" in found) == (True, False)


@pytest.mark.parametrize(
    ("host_routes", "address", "expected"),
    [
        ({}, VIP, {"s"}),
        ({"10.0.0.0/16": "10.2.0.2"}, VIP, {"u"}),
        ({"10.0.0.0/16": "10.2.0.2", "10.0.0.0/24": "10.2.0.1"}, VIP, {"s"}),
        ({"10.0.0.0/16": "10.2.0.77"}, VIP, {None}),
        ({"10.0.0.0/8": "10.2.0.2"}, "10.2.0.50", {None}),
        ({}, "fd00::c8", set()),
    ],
)
def test_a_machine_follows_its_subnets_longest_route(host_routes, address, expected):
    topology = chain().shared("office", host_routes)
    subnets = routing.subnet_routes("office", topology)
    assert routing.first_routers("office", subnets, ip_address(address), topology) == expected


def test_neutron_is_asked_again_once_a_router_shows_a_new_subnet():
    topology = chain().shared("office")
    assert routing.subnet_routes("office", topology)
    topology.router("new", "office", cidr="10.4.0.0/24")
    assert routing.subnet_routes("office", topology) is None


@pytest.mark.parametrize(("floating", "status"), [(False, "ONLINE"), (True, "DEGRADED")])
def test_a_router_with_several_gateways_degrades_only_what_faces_the_outside(floating, status):
    topology = World().switch("uplink").router("r", "front", gateway="public")
    topology.router("r", gateway="uplink")
    if floating:
        topology.floating_ip(f"vip-{VIP}", VIP, FLOATING)
    wanted = planned(MODEL, topology)
    assert len(topology.find(t.GATEWAYS_OF, "r")) == 2
    assert (attached(wanted), statuses(MODEL, wanted)["lb"]) == ({"front", "r"}, status)
    assert wanted.multihomed_routers == ({"r"} if floating else set())
