"""ovn-bgp-agent and OVN's dynamic routing announce VIPs and floating IPs, and nothing else."""

import pytest

from ovn_lb_provider.helper import topology as t
from tests.unit.builders import World, lb, member, monitor, planned, served

VIP, FLOATING, A, B = "10.0.0.200", "172.24.4.1", "10.0.0.10", "10.0.0.100"
MANY_ROWS = [
    *served(),
    monitor(),
    member(A),
    member(B, backup=True),
    *served("udp", protocol="UDP"),
    member(A, pool="udp", weight=0),
    *served("sctp", protocol="SCTP"),
    member(A, pool="sctp", weight=0),
]


def world(floating=False, gateway="public"):
    topology = World().router("r", "front", gateway=gateway).machines(A, B)
    return topology.floating_ip(f"vip-{VIP}", VIP, FLOATING) if floating else topology


def announced(wanted):
    keys = "neutron:vip", "neutron:vip_fip", "lr_ref"
    named = [row for row in wanted.rows if row.external_ids.keys() & keys[1:]]
    assert all(row.purpose == "serving" for row in named)
    return [tuple(map(row.external_ids.get, keys)) for row in named]


def settled(model, topology):
    return planned(model, topology.holding(planned(model, topology)))


@pytest.mark.parametrize(
    ("topology", "expected"),
    [
        pytest.param(world(gateway=None), [], id="no gateway"),
        pytest.param(world(), [(VIP, None, "r")], id="a gateway"),
        pytest.param(world(floating=True), [(VIP, FLOATING, "r")], id="a floating IP"),
    ],
)
def test_one_row_of_many_names_the_router_and_the_floating_ip(topology, expected):
    assert announced(settled(lb(*MANY_ROWS), topology)) == expected


def test_a_new_row_that_faces_the_outside_is_named_by_an_update():
    assert announced(planned(lb(*MANY_ROWS), world(floating=True))) == []


def test_an_additional_vips_floating_ip_is_not_passed_off_as_the_main_ones():
    model = lb(*served(), vips=["10.0.0.199", VIP])
    assert announced(settled(model, world(floating=True))) == [("10.0.0.199", None, "r")]


@pytest.mark.parametrize("samples_drops", [False, True])
def test_no_router_advertises_a_loopback_address(samples_drops):
    topology = world(floating=True).add(samples_drops, t.SAMPLES_DROPS)
    rows = planned(lb(*MANY_ROWS), topology).rows
    nowhere = [row for row in rows if row.datapaths and "127.0.0.1:80" in row.vips]
    assert {row.options.get("dynamic-routing-advertise") for row in nowhere} == {"false"}
    assert not [row for row in rows if row not in nowhere and "dynamic" in str(row.options)]
