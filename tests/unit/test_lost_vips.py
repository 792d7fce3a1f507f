"""A VIP whose port is gone or is another project's: its address may be somebody else's."""

from ipaddress import ip_address

import pytest

from ovn_lb_provider.helper import topology as t
from tests.unit.builders import World, lb, member, planned, served, statuses, uuid

VIP, SECOND = "10.0.0.200", "10.0.0.201"
CHILDREN = *served(), member("10.0.0.10")


def world():
    return World().router("r", "front", gateway="public")


def taken_by_a_gateway():
    """Neutron gives a gateway's port no project."""
    port = t.SwitchPort(uuid("gateway"), "gateway", (ip_address(VIP),), type="router")
    return World().router("r", gateway="front").add(port, t.PORTS_AT, "front", ip_address(VIP))


@pytest.mark.parametrize(
    ("topology", "is_served"),
    [
        pytest.param(world().vip_port(), True, id="its port is there"),
        pytest.param(world().shared("front").vip_port(), True, id="there, on a shared network"),
        pytest.param(world(), True, id="gone, where nobody else can take the address"),
        pytest.param(world().shared("front"), False, id="gone from a shared network"),
        pytest.param(world().switch("front", provider=True), False, id="gone from a VLAN"),
        pytest.param(World().router("r", gateway="front"), False, id="gone from an external one"),
        pytest.param(world().shared("front").vip_port(project="another"), False, id="taken"),
        pytest.param(taken_by_a_gateway(), False, id="taken by a router's gateway"),
    ],
)
def test_an_address_is_served_only_while_it_is_the_projects(topology, is_served):
    model = lb(*CHILDREN)
    wanted = planned(model, topology)
    assert (bool(wanted.rows), bool(wanted.vip_port_ids)) == (is_served, is_served)
    assert statuses(model, wanted)["lb"] == ("ONLINE" if is_served else "ERROR")


def test_the_other_vips_serve_on_and_the_lost_ones_floating_ip_does_not():
    topology = world().shared("front").vip_port(project="another").vip_port(SECOND)
    topology.floating_ip(f"vip-{VIP}", VIP, "172.24.4.1")
    model = lb(*CHILDREN, vips=[VIP, SECOND])
    wanted = planned(model, topology)
    assert {vip for row in wanted.rows for vip in row.vips} == {f"{SECOND}:80"}
    assert (wanted.vip_port_ids, statuses(model, wanted)["lb"]) == ({f"vip-{SECOND}"}, "DEGRADED")


@pytest.mark.parametrize(("trusted", "is_served"), [("project", True), ("another", False)])
def test_a_trusted_project_may_have_its_vip_on_anothers_port(trusted, is_served):
    topology = world().shared("front").vip_port(project="another")
    assert bool(planned(lb(*CHILDREN), topology, trusted_projects={trusted}).rows) is is_served
