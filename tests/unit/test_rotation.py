"""Who is listed, where health has to decide: backups and persistence."""

import pytest

from ovn_lb_provider.helper import topology as t
from tests.unit.builders import World, hosts, lb, member, monitor, names, planned, rows, served

A, B, C, A6 = "10.0.0.10", "10.0.0.100", "10.0.1.10", "fd00::a"
VIP = "10.0.0.200:80"
WITH_BACKUP = [*served(), monitor(), member(A), member(B), member(C, backup=True)]
STICKY = [*served(persistent=True), monitor(), member(A), member(B)]


def world(*dead):
    topology = World().machines(A, B, C, A6)
    for address in dead:
        topology.verdict(address, False)
    return topology


@pytest.mark.parametrize(
    ("children", "dead", "listed"),
    [
        (WITH_BACKUP, [], [A, B]),
        (WITH_BACKUP, [A], [B]),
        (WITH_BACKUP, [A, B], [C]),
        (WITH_BACKUP, [A, B, C], []),
        ([*WITH_BACKUP, member(B, weight=0)], [A], [C]),
        ([*WITH_BACKUP, member(B, enabled=False)], [A], [C]),
        ([*WITH_BACKUP, monitor(enabled=False)], [A, B], [A, B]),
        ([*served(), member(C, backup=True)], [], [C]),
        ([*served(), member(A6), member(C, backup=True)], [], [C]),
        (STICKY, [A], [B]),
        ([*served(), monitor(), member(A), member(B)], [A], [A, B]),
    ],
)
def test_who_is_listed(children, dead, listed):
    assert hosts(planned(lb(*children), world(*dead)).rows[0].vips[VIP]) == listed


@pytest.mark.parametrize("children", [WITH_BACKUP, STICKY])
def test_what_is_probed_never_depends_on_health(children):
    (serving, probing), (_, same) = (planned(lb(*children), w).rows for w in (world(A, B), world()))
    assert probing == same
    assert (bool(serving.datapaths), bool(probing.datapaths)) == (True, False)
    (checked,) = probing.checks
    assert hosts(probing.vips[checked]) == list(probing.ip_port_mappings) >= [A, B]


def test_the_last_known_health_decides_while_the_southbound_database_is_away():
    topology = world()
    del topology.facts[(t.HEALTH_KNOWN,)]
    reported = {member(A).id: "ERROR", member(B).id: "ERROR"}
    assert hosts(planned(lb(*WITH_BACKUP), topology, reported).rows[0].vips[VIP]) == [C]


def test_members_out_of_the_rotation_stay_listed_for_replies_to_the_outside():
    topology = world().router("r", "front", gateway="public")
    model = lb(*served(), member(A), member(B, weight=0))
    assert rows(planned(model, topology), "replies") == []

    topology.floating_ip("vip-10.0.0.200", "10.0.0.200", "172.24.4.1")
    serving, replies = planned(model, topology).rows
    assert hosts(serving.vips["172.24.4.1:80"]) == [A]
    assert (hosts(replies.vips["172.24.4.1:80"]), names(replies.datapaths)) == ([A, B], {"r"})
    # With a check and no mapping, OVN sends nothing to what it lists.
    assert (set(replies.checks), replies.ip_port_mappings) == (set(replies.vips), {})
