from dataclasses import replace
from ipaddress import ip_network

import pytest

from tests.unit.builders import BACK, World, lb, member, planned, served, uuid

NEAR, FAR = member("10.0.0.10"), member("10.0.1.10")
SHARED = replace(FAR, subnet=replace(BACK, project_id="another"))
TWIN = member("10.0.0.10", subnet=replace(BACK, cidr=ip_network("10.0.0.0/24")))


def world():
    return World().switch("side").switch("public", provider=True)


@pytest.mark.parametrize(
    ("topology", "backend", "vip_network", "expected"),
    [
        pytest.param(world(), NEAR, "front", "front", id="no router"),
        pytest.param(
            world().router("r", "front", "side", gateway="public"),
            NEAR, "front", "front side r",
            id="the router's other networks, but not its gateway's",
        ),
        pytest.param(
            world().router("r", "front").router("s", "front", "side"),
            NEAR, "front", "front side r s",
            id="two routers on the VIP's network",
        ),
        pytest.param(
            world().router("r", "front", "back").router("s", "front", "side"),
            FAR, "front", "front back r",
            id="a router that cannot reach the members must not answer ARP",
        ),
        pytest.param(
            world().router("r", "front", "back").router("s", "back", "side"),
            FAR, "front", "front back side r s",
            id="the members' other router",
        ),
        pytest.param(
            world().router("r", "front", "back").router("s", "back", "side"),
            SHARED, "front", "front back r",
            id="no other router of another project's network",
        ),
        pytest.param(world(), SHARED, "front", "front", id="nor that network itself"),
        pytest.param(
            world().router("r", "back", gateway="public").router("s", "side", gateway="public"),
            FAR, "public", "back r",
            id="a VIP on a provider network",
        ),
        pytest.param(
            world().router("r", "front", "public"),
            NEAR, "front", "front r",
            id="a provider network as an interface",
        ),
        pytest.param(
            world().router("r", "front").router("s", "back", "side", cidr="10.0.0.0/24"),
            TWIN, "front", "front r",
            id="nowhere that the VIP's address is another host's",
        ),
        pytest.param(
            world().router("r", "front").router("edge", "side", gateway="public")
            .floating_ip("vip-10.0.0.200", "10.0.0.200", "172.24.4.1", "edge"),
            NEAR, "front", "front side r edge",
            id="the floating IP's router",
        ),
    ],
)  # fmt: skip
def test_attachments(topology, backend, vip_network, expected):
    wanted = planned(lb(*served(), backend, network_id=vip_network), topology)
    assert {each.uuid for each in wanted.attachments} == set(map(uuid, expected.split()))
