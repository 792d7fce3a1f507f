"""External networks are told from projects' VLANs."""

import pytest

from ovn_lb_provider.helper.topology import SWITCH
from tests.unit.builders import World, attached, lb, member, planned, served, statuses

MODEL = lb(*served(), member("10.0.1.10"))


def world(physical):
    """That says whether the VIP's network is."""
    return World().switch("front", provider=physical).vip_port()


@pytest.mark.parametrize("physical", [True, False])
def test_a_network_with_a_gateway_port_is_external(physical):
    wanted = planned(MODEL, world(physical).router("r", "back", gateway="front"))
    assert (wanted.faces_outside, attached(wanted)) == (True, {"r", "back"})


def test_so_is_a_physical_network_with_no_router():
    wanted = planned(MODEL, world(physical=True))
    assert (wanted.faces_outside, attached(wanted)) == (True, {"back"})


@pytest.mark.parametrize("physical", [True, False])
def test_a_projects_vlan_behind_a_router_is_served_like_any_other_network(physical):
    wanted = planned(MODEL, world(physical).router("r", "front", "back", gateway="public"))
    assert (wanted.faces_outside, attached(wanted)) == (False, {"front", "r", "back"})


@pytest.mark.parametrize(("gateway", "is_served"), [(1, True), (254, False)])
def test_clients_on_a_vlan_are_served_only_if_their_gateway_leads_to_the_vip(gateway, is_served):
    topology = World().switch("vlan", provider=True).router("r", "front", "back", "vlan")
    topology.shared("vlan", gateway=gateway, project=None)
    assert ("vlan" in attached(planned(MODEL, topology))) is is_served


def test_a_vip_on_a_network_without_a_switch_is_not_online():
    topology = world(physical=False).router("r", "front", "back")
    assert statuses(MODEL, planned(MODEL, topology))[MODEL.id] == "ONLINE"
    del topology.facts[SWITCH, "front"]
    assert statuses(MODEL, planned(MODEL, topology))[MODEL.id] == "DEGRADED"
