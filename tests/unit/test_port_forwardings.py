"""A floating IP's port that Neutron forwards to a VIP. OVN translates a packet only once."""

from dataclasses import replace
from ipaddress import ip_network

import pytest

from ovn_lb_provider.helper import topology as t
from ovn_lb_provider.ovsdb.facts import NORTHBOUND
from tests.unit.builders import World, acls, lb, member, planned, rows, served, uuid

VIP, A, PUBLIC = "10.0.0.200", "10.0.0.10", "172.24.4.1:8080"
MODEL = lb(*served(), member(A))


def world(target=f"{VIP}:80", protocol="tcp", router="r"):
    topology = World().router("r", "front", gateway="public").machines(A)
    topology.switch("twin", "10.0.0.0/24").router("other", "twin", gateway="public", host=3)
    ids = {"neutron:device_owner": "port_forwarding_plugin", "neutron:router_name": router}
    vips = {PUBLIC: target, "172.24.4.1:22": f"{A}:22"}
    row = {"name": "pf", "protocol": [protocol], "vips": vips, "external_ids": ids}
    for key, fact in NORTHBOUND["Load_Balancer"].facts(uuid("pf"), row):
        topology.add(fact, *key)
    return topology


def test_the_public_port_leads_straight_to_the_members_in_neutrons_place():
    wanted = planned(MODEL, world())
    (row,) = wanted.rows
    assert row.vips == {f"{VIP}:80": f"{A}:80", PUBLIC: f"{A}:80"}
    assert (wanted.overrides, wanted.faces_outside) == ({t.Override(uuid("pf"), PUBLIC)}, True)


@pytest.mark.parametrize(
    ("model", "topology"),
    [
        pytest.param(MODEL, world(f"{VIP}:81"), id="to a port with no listener"),
        pytest.param(MODEL, world(protocol="udp"), id="of another protocol"),
        pytest.param(MODEL, world(f"{A}:80"), id="to a machine"),
        pytest.param(MODEL, world(router="other"), id="to the same address behind another router"),
        pytest.param(MODEL, world().add(True, t.SAMPLES_DROPS), id="while OVN samples drops"),
        pytest.param(replace(MODEL, enabled=False), world(), id="while disabled"),
        pytest.param(MODEL, world().vip_port(project="another"), id="to a lost VIP"),
    ],
)
def test_other_forwardings_stay_neutrons(model, topology):
    wanted = planned(model, topology)
    assert {vip for row in rows(wanted) for vip in row.vips} <= {f"{VIP}:80"}
    assert not wanted.overrides


def test_source_ranges_and_refusals_cover_that_port_of_the_floating_ip_and_no_other():
    pool, listener = served()
    model = lb(pool, replace(listener, allowed_cidrs=frozenset([ip_network("0.0.0.0/1")])))
    wanted = planned(model, world())
    for action, port in ("drop", "tcp.dst == {8080}"), ("reject", "tcp.dst == 8080"):
        matches = [m for m in acls(wanted, action) if "172.24.4.1" in m and "is_frag" not in m]
        assert matches
        assert all(f"ip4.dst == {{172.24.4.1}} && {port} " in each for each in matches)
