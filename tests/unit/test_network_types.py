"""External networks are told from projects' VLANs, by whatever a release of Neutron writes."""

import pytest

from ovn_lb_provider.helper import topology as t
from ovn_lb_provider.ovsdb.facts import NORTHBOUND
from tests.unit.builders import World, attached, lb, member, planned, served, uuid

TYPE, PHYSICAL = "neutron:provnet-network-type", "neutron:provnet-physical-network"
NAMED = [{TYPE: "flat"}, {TYPE: "vlan"}, {PHYSICAL: "physnet"}, {TYPE: "vlan", PHYSICAL: "physnet"}]
MODEL = lb(*served(), member("10.0.1.10"))


def world(external_ids):
    """The VIP's switch has those `external_ids`."""
    topology = World().vip_port()
    row = {"name": "front", "external_ids": external_ids, "other_config": {}, "load_balancer": []}
    facts = dict(NORTHBOUND["Logical_Switch"].facts(uuid("front"), row))
    topology.facts[t.SWITCH, "front"] = [facts[t.SWITCH, "front"]]
    return topology


@pytest.mark.parametrize("external_ids", [*NAMED, {}, {TYPE: "geneve"}])
def test_a_network_with_a_gateway_port_is_external(external_ids):
    wanted = planned(MODEL, world(external_ids).router("r", "back", gateway="front"))
    assert (wanted.faces_outside, attached(wanted)) == (True, {"r", "back"})


@pytest.mark.parametrize("external_ids", NAMED)
def test_so_is_a_physical_network_with_no_router(external_ids):
    wanted = planned(MODEL, world(external_ids))
    assert (wanted.faces_outside, attached(wanted)) == (True, {"back"})


@pytest.mark.parametrize("external_ids", [*NAMED, {}])
def test_a_projects_vlan_behind_a_router_is_served_like_any_other_network(external_ids):
    wanted = planned(MODEL, world(external_ids).router("r", "front", "back", gateway="public"))
    assert (wanted.faces_outside, attached(wanted)) == (False, {"front", "r", "back"})


@pytest.mark.parametrize(("gateway", "is_served"), [(1, True), (254, False)])
def test_clients_on_a_vlan_are_served_only_if_their_gateway_leads_to_the_vip(gateway, is_served):
    topology = World().switch("vlan", provider=True).router("r", "front", "back", "vlan")
    topology.shared("vlan", gateway=gateway, project=None)
    assert ("vlan" in attached(planned(MODEL, topology))) is is_served
