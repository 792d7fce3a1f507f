"""A member's own floating IP keeps working, and is changed only by its own project's need."""

from dataclasses import replace

import pytest

from tests.unit.builders import (
    FRONT,
    World,
    hosts,
    lb,
    member,
    monitor,
    names,
    planned,
    rows,
    served,
    statuses,
)

VIP, A, B = "10.0.0.200", "10.0.0.10", "10.0.1.10"
MAC = "02:00:00:00:00:02"
MODEL = lb(*served(), member(A), member(B))


def world(outside, owner="project", mac=MAC):
    """B has a floating IP, and with `outside` the VIP has one too."""
    topology = World().router("r", "front", "back", gateway="public").machines(A)
    topology.machines(B, project_id=owner).floating_ip(
        f"port-{B}", B, "172.24.4.2", external_mac=mac
    )
    return topology.floating_ip(f"vip-{VIP}", VIP, "172.24.4.1") if outside else topology


def listed_on(wanted, name):
    lists = (row.vips.values() for row in wanted.rows if name in names(row.datapaths))
    return {host for each in lists for listed in each for host in hosts(listed)}


def centralised(wanted):
    return {str(nat.fixed_address) for nat in wanted.member_ports.centralised}


@pytest.mark.parametrize(
    ("outside", "owner", "trusted", "central", "status"),
    [
        pytest.param(False, "project", "", False, "NO_MONITOR", id="the VIP is internal"),
        pytest.param(True, "project", "", True, "NO_MONITOR", id="the VIP has a floating IP"),
        pytest.param(False, "another", "", False, "NO_MONITOR", id="another's, internal"),
        pytest.param(True, "another", "", False, "DEGRADED", id="another's"),
        pytest.param(True, "another", "project", True, "NO_MONITOR", id="another's, with trust"),
    ],
)
def test_a_distributed_one_is_either_centralised_or_left_off_the_routers(
    outside, owner, trusted, central, status
):
    wanted = planned(MODEL, world(outside, owner), trusted_projects={trusted})
    assert centralised(wanted) == ({B} if central else set())
    assert listed_on(wanted, "r") == ({A, B} if central else {A})
    assert listed_on(wanted, "front") == listed_on(wanted, "back") == {A, B}
    assert statuses(MODEL, wanted)[member(B).id] == status
    # Neutron centralises whoever these keys name.
    assert any(B in row.external_ids.get("pool_p", "") for row in wanted.rows) is central


@pytest.mark.parametrize("outside", [False, True])
@pytest.mark.parametrize("owner", ["project", "another"])
def test_one_that_is_central_already_needs_no_second_row(outside, owner):
    (row,) = planned(MODEL, world(outside, owner, mac=None)).rows
    assert hosts(row.vips[f"{VIP}:80"]) == [A, B]


def test_a_vip_on_an_external_network_centralises_too():
    topology = world(outside=False).vip_port("172.24.0.200", "public")
    model = lb(*served(), member(B), vips=["172.24.0.200"], network_id="public")
    assert centralised(planned(model, topology)) == {B}


def test_so_does_a_vip_behind_a_gateway_with_no_snat():
    wanted = planned(MODEL, world(outside=False).without_snat())
    assert (centralised(wanted), listed_on(wanted, "r")) == ({B}, {A, B})


@pytest.mark.parametrize(("public", "has_row"), [("2001:db8::/64", True), ("172.24.0.0/16", False)])
def test_a_gateway_with_ipv6_translates_the_replies_of_a_draining_member(public, has_row):
    topology = World().switch("public", public).router("r", "front", gateway="public")
    model = lb(*served(), member("fd00::10", weight=0), vips=["fd00::200"])
    assert bool(rows(planned(model, topology), "replies")) is has_row


def test_a_draining_member_stays_central_for_its_replies():
    assert centralised(planned(MODEL.with_children([member(B, weight=0)]), world(True))) == {B}


def test_another_projects_member_is_not_listed_for_replies_either():
    wanted = planned(MODEL.with_children([member(A, weight=0)]), world(True, "another"))
    assert rows(wanted, "replies")
    assert listed_on(wanted, "r") == {A}


def test_naming_ones_own_subnet_for_another_projects_machine_changes_nothing():
    model = MODEL.with_children([replace(member(B), subnet=FRONT)])
    wanted = planned(model, world(True, "another"))
    assert (centralised(wanted), listed_on(wanted, "r")) == (set(), {A})


def test_a_backup_serves_the_routers_clients_while_no_primary_can():
    wanted = planned(MODEL.with_children([member(A, backup=True)]), world(True, "another"))
    by_name = {row.name: hosts(row.vips["172.24.4.1:80"]) for row in rows(wanted)}
    assert by_name == {"lb": [B], "lb-routers": [A]}


def test_neutron_finds_no_row_by_the_vips_port_that_is_on_no_switch():
    model, topology = (
        MODEL.with_children([monitor(), member(A, backup=True)]),
        world(True, "another"),
    )
    wanted = planned(model, topology.holding(planned(model, topology)))
    on_switch = {
        row.key: "Logical_Switch" in {d.table for d in row.datapaths} for row in wanted.rows
    }
    named = [row for row in wanted.rows if "neutron:vip_port_id" in row.external_ids]
    assert {row.purpose for row in wanted.rows if not on_switch[row.key]} >= {"roster", "serving"}
    assert [(on_switch[row.key], row.external_ids["lr_ref"]) for row in named] == [(True, "r")]
