"""A monitored member that no chassis probes gets no traffic until it passes a probe."""

from itertools import product

import pytest

from ovn_lb_provider.helper import topology as t
from tests.unit.builders import World, hosts, lb, member, monitor, planned, rows, served, statuses

A, B = "10.0.0.10", "10.0.0.100"
MODEL = lb(*served(), monitor(), member(A), member(B))


def world(verdict=None, dead=False, **port):
    """B is well, and the arguments describe A."""
    topology = World().machines(B).verdict(B, True).machines(A, **port)
    if verdict is not None:
        topology.verdict(A, verdict)
    return topology.dead_chassis(A) if dead else topology


def history(*topologies, model=MODEL):
    """At each step: A's status, whether it gets traffic, and whether OVN has a check for it."""
    wanted, steps = None, []
    for topology in topologies:
        wanted = planned(model, topology.holding(wanted) if wanted else topology)
        assert planned(model, topology.holding(wanted)).rows == wanted.rows
        checked = any(
            A in row.ip_port_mappings and A in hosts(row.vips[vip])
            for row in wanted.rows
            for vip in row.checks
        )
        status = statuses(model, wanted)[member(A).id]
        steps.append((status, A in topology.receivers(wanted), checked))
    return steps


def test_a_port_that_has_never_been_up_waits_for_its_first_probe():
    assert history(world(up=False), world(), world(False), world(True)) == [
        ("ERROR", False, True),
        ("ERROR", False, True),
        ("ERROR", False, True),
        ("ONLINE", True, True),
    ]


@pytest.mark.parametrize("cut_off", [{"dead": True}, {"up": False}])
def test_a_verdict_from_before_is_dropped_so_that_only_a_new_probe_brings_a_member_back(cut_off):
    steps = world(True), world(True, **cut_off), world(**cut_off), world(), world(True)
    assert history(*steps) == [
        ("ONLINE", True, True),
        ("ERROR", False, False),
        ("ERROR", False, True),
        ("ERROR", False, True),
        ("ONLINE", True, True),
    ]


def test_a_held_member_stays_out_while_the_southbound_database_is_away():
    away = world(True)
    del away.facts[(t.HEALTH_KNOWN,)]
    assert history(world(True, dead=True), away)[-1] == ("ERROR", False, True)


def test_a_backup_takes_over_from_a_dead_chassis():
    topology = world(True, dead=True)
    assert topology.receivers(planned(MODEL.with_children([member(B, backup=True)]), topology)) == [
        B
    ]


def test_without_a_monitor_a_dead_chassis_changes_nothing():
    model = MODEL.without([monitor().id])
    assert history(world(dead=True, up=False), model=model) == [("NO_MONITOR", True, False)]


def test_nothing_is_left_of_the_hold_once_it_ends():
    held = planned(MODEL, world(up=False))
    assert rows(held, "roster")
    (row,) = planned(MODEL, world(True).holding(held)).rows
    assert (row.purpose, hosts(row.vips["10.0.0.200:80"])) == ("serving", [A, B])


STATES = {
    "passes": lambda w, ip: w.machines(ip).verdict(ip, True),
    "fails": lambda w, ip: w.machines(ip).verdict(ip, False),
    "new": lambda w, ip: w.machines(ip),
    "down": lambda w, ip: w.machines(ip, up=False).verdict(ip, True),
    "disabled": lambda w, ip: w.machines(ip, enabled=False).verdict(ip, True),
    "on a dead chassis": lambda w, ip: w.machines(ip).verdict(ip, True).dead_chassis(ip),
    "bare metal": lambda w, ip: w.machines(ip, up=False, type="external"),
    "foreign": lambda w, ip: w.machines(ip, project_id="another").verdict(ip, False),
    "foreign and down": lambda w, ip: w.machines(ip, project_id="another", up=False),
    "no port": lambda w, ip: w,
}


@pytest.mark.parametrize("version", [(23, 3), (26, 9)])
@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("probes", [{}, {"probes": []}], ids=["probe port", "no probe port"])
def test_exactly_the_members_that_show_error_get_no_new_connection(version, persistent, probes):
    model = MODEL.with_children(served(persistent=persistent))
    for first, second in product(STATES, STATES):
        topology = STATES[second](STATES[first](World(**probes).running(*version), A), B)
        wanted = planned(model, topology)
        sound = [each for each in (A, B) if statuses(model, wanted)[member(each).id] != "ERROR"]
        assert topology.receivers(wanted) == sound, (first, second)
