from contextlib import suppress
from dataclasses import replace

import pytest

from ovn_lb_provider.k8s.ports.errors import Exhausted, Missing, NeutronError
from tests.unit.k8s.neutron import FakeNeutron, Killed
from tests.unit.k8s.pools import BLUE, GREEN, METAL, RED, UNPLUG_TIMEOUT, UNPOOLED, VM, Rig, pod

A, B, C = map(pod, "abc")


@pytest.fixture
def neutron():
    return FakeNeutron()


@pytest.mark.parametrize(
    ("minimum", "maximum", "batch", "waiting", "size"),
    [
        (5, None, 10, 1, 10),
        (5, None, 10, 8, 13),
        (5, 6, 10, 1, 7),
        (0, None, 10, 1, 10),
        (5, None, 1, 1, 6),
        (5, None, 10, 200, 50),
    ],
)
def test_a_fill_is_a_batch_or_the_shortfall_within_the_maximum(
    neutron, minimum, maximum, batch, waiting, size
):
    rig = Rig(neutron, minimum, maximum, batch)
    for number in range(waiting):
        assert rig.take(pod(number), METAL, RED) is None
    rig.fill(METAL)
    assert len(neutron.stored) == size
    assert neutron.requests.count("create_ports") == 1


def test_a_pool_has_one_fill_at_a_time(neutron):
    rig = Rig(neutron)
    rig.take(A, METAL, RED)
    assert rig.begin_fill(METAL)
    assert rig.begin_fill(METAL) is None


def test_a_warm_pool_asks_nothing_of_neutron_until_it_is_below_its_minimum(neutron):
    rig = Rig(neutron, minimum=2, batch=4)
    rig.get(A)
    neutron.requests.clear()
    assert rig.get(B)
    rig.work()
    assert neutron.requests == []
    assert rig.get(C)
    assert (neutron.requests, rig.todo.fill) == ([], {METAL})


def test_noop_makes_a_port_for_each_pod_and_keeps_none(neutron):
    rig = Rig(neutron)
    port = rig.get(A, UNPOOLED)
    assert list(neutron.stored) == [port.id]
    rig.release(A)
    rig.work()
    assert neutron.stored == {}


def test_pods_are_served_in_the_order_they_came(neutron):
    neutron.addresses = 2
    rig = Rig(neutron)
    for holder in C, A, B:
        rig.take(holder, METAL, RED)
    rig.work()
    assert [bool(rig.port_of(holder)) for holder in (C, A, B)] == [True, True, False]
    assert rig.failure(METAL) == "no more addresses"
    rig.release(C)
    rig.work()
    assert rig.port_of(B)


def test_a_failed_fill_holds_up_no_other_pool_and_is_not_hurried_by_new_pods(neutron):
    rig = Rig(neutron)
    rig.take(A, METAL, RED)
    rig.todo.fill.clear()
    neutron.script = ["fail"]
    with pytest.raises(NeutronError):
        rig.pools.fill(METAL)
    rig.take(B, METAL, RED)
    rig.take(C, VM, RED)
    assert rig.todo.fill == {VM}


def test_a_pod_whose_group_is_gone_does_not_starve_those_behind_it(neutron):
    rig = Rig(neutron)
    rig.take(A, METAL, frozenset(["deleted"]))
    assert rig.get(B).groups == RED


def test_other_groups_are_taken_from_the_set_idle_longest(neutron):
    rig = Rig(neutron, minimum=0)
    for count, groups in (2, RED), (4, BLUE):
        rig.populate(METAL, groups, count)
        rig.work()
    assert rig.take(A, METAL, RED).groups == RED
    assert [rig.take(holder, METAL, GREEN).groups for holder in (B, C)] == [BLUE, BLUE]


def test_a_port_that_returns_to_a_full_pool_is_deleted(neutron):
    rig = Rig(neutron, minimum=2, maximum=2)
    port = rig.get(A)
    rig.release(A)
    rig.work()
    assert port.id not in neutron.stored
    assert len(rig.idle()) == 2


def test_a_port_released_twice_is_not_handed_out_twice(neutron):
    rig = Rig(neutron, minimum=0, batch=1)
    port = rig.get(A)
    rig.release(A)
    rig.work()
    assert rig.get(B) == port
    rig.release(A)
    assert rig.get(C).id != port.id
    assert rig.port_of(B) == port


@pytest.mark.parametrize("mishap", ["fail", "refuse", "lose the answer"])
def test_a_port_is_neither_lost_nor_misgrouped_when_regrouping_fails(neutron, mishap):
    rig = Rig(neutron, minimum=0, batch=2)
    rig.get(A)
    neutron.script = [mishap]
    with pytest.raises(NeutronError):
        rig.get(B, groups=BLUE)
    port = rig.get(B, groups=RED)
    assert neutron.stored[port.id].groups == RED
    assert len(neutron.stored) == 2


def test_a_port_found_gone_while_regrouping_is_replaced(neutron):
    rig = Rig(neutron, minimum=0, batch=2)
    rig.get(A)
    neutron.destroy(rig.idle()[0].id)
    with pytest.raises(Missing):
        rig.get(B, groups=BLUE)
    assert rig.get(B, groups=BLUE).id in neutron.stored


def test_what_the_clean_up_deletes_is_not_handed_out(neutron):
    rig = Rig(neutron, minimum=0, batch=2)
    rig.get(A, VM)
    (spare,) = rig.idle(VM)
    del neutron.subports[spare.id]
    rig.pools.check_ports()
    assert rig.get(B, VM).id != spare.id
    assert spare.id in neutron.stored
    rig.pools.check_ports()
    rig.work()
    assert spare.id not in neutron.stored


@pytest.mark.parametrize(("recovers", "kept"), [(True, True), (False, False)])
def test_a_subport_is_replaced_only_if_it_stays_down(neutron, recovers, kept):
    rig = Rig(neutron, minimum=1, batch=1)
    rig.get(A, VM)
    (spare,) = rig.idle(VM)
    neutron.change(spare.id, active=False)
    rig.pools.check_ports()
    neutron.change(spare.id, active=recovers)
    rig.pools.check_ports()
    rig.work()
    assert (spare.id in neutron.stored) == kept
    assert rig.idle(VM)


@pytest.mark.parametrize("tags_in_bulk", [True, False])
@pytest.mark.parametrize("mishap", ["fail", "lose the answer", "kill"])
@pytest.mark.parametrize("request_number", range(6))
def test_a_fill_that_fails_midway_leaks_no_port_and_no_vlan(tags_in_bulk, mishap, request_number):
    neutron = FakeNeutron(tags_in_bulk)
    rig = Rig(neutron)
    neutron.script = [None] * request_number + [mishap]
    rig.take(A, VM, RED)
    try:
        with suppress(NeutronError):
            rig.fill(VM)
        neutron.script = []
    except Killed:
        rig = Rig(neutron)
    for _ in range(2):
        rig.pools.check_ports()
        rig.work()
    usable = {port.id for port in (rig.get(A, VM), *rig.idle(VM))}
    assert neutron.stored.keys() == neutron.subports.keys() == usable


def test_the_clean_up_spares_the_ports_of_a_slow_fill(neutron):
    def clean_up():
        for _ in range(3):
            rig.pools.check_ports()
            rig.work()

    rig = Rig(neutron)
    neutron.script = [clean_up]
    assert rig.get(A).id in neutron.stored
    assert len(neutron.stored) == 3


def test_a_list_that_was_overtaken_does_not_undo_a_regrouping(neutron):
    rig = Rig(neutron, minimum=0, batch=1)
    port = rig.get(A)
    neutron.change(port.id, groups=GREEN)
    neutron.script = [lambda: rig.get(A, groups=BLUE)]
    rig.pools.check_ports()
    assert rig.port_of(A).groups == BLUE


def test_vlan_ids_come_from_the_trunk_even_if_it_changes_meanwhile(neutron):
    def take_all_but(*free):
        neutron.subports = {f"x{n}": ("trunk", n) for n in range(1, 4095) if n not in free}

    rig = Rig(neutron, minimum=0, batch=1)
    take_all_but(7)
    neutron.script = [None, lambda: take_all_but(8)]
    assert rig.get(A, VM).vlan == 8
    rig.take(B, VM, RED)
    with pytest.raises(Exhausted, match="0 VLAN ids left"):
        rig.fill(VM)


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(("unplugged", "kept"), [(True, True), (False, False)])
def test_a_port_is_not_reused_while_it_is_plugged(neutron, restart, unplugged, kept):
    rig = Rig(neutron, minimum=0, batch=1)
    port = rig.get(A)
    neutron.change(port.id, active=True)
    rig.release(A)
    rig = Rig(neutron, minimum=0, batch=1) if restart else rig
    rig.work()
    assert rig.get(B).id != port.id
    neutron.change(port.id, active=not unplugged)
    rig.now += UNPLUG_TIMEOUT
    rig.work()
    assert [each.id for each in rig.idle()] == [port.id] * kept
    assert (port.id in neutron.stored) == kept


def test_a_dropped_group_leaves_ports_as_they_return(neutron):
    rig = Rig(neutron)
    held = rig.get(A, groups=RED | BLUE)
    rig.drop_group("blue")
    rig.work()
    assert [each.id for each in neutron.stored.values() if "blue" in each.groups] == [held.id]
    rig.release(A)
    rig.work()
    assert {each.groups for each in neutron.stored.values()} == {RED}


def test_an_unused_pool_is_closed_on_the_second_sighting_in_a_row(neutron):
    rig = Rig(neutron)
    held = rig.get(A)
    for unused in {METAL}, set(), {METAL}:
        rig.pools.retire_pools(unused)
    assert rig.idle()
    rig.pools.retire_pools({METAL})
    rig.work()
    assert list(neutron.stored) == [held.id]


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    "change", [{"has_address_pairs": True}, {"key": replace(METAL, secured=False)}]
)
def test_the_next_pod_does_not_inherit_what_was_allowed_by_hand(neutron, change, restart):
    rig = Rig(neutron, minimum=0, batch=1)
    port = rig.get(A)
    neutron.change(port.id, **change)
    rig.release(A)
    rig = Rig(neutron, minimum=0, batch=1) if restart else rig
    rig.work()
    assert rig.get(B).id != port.id


def test_a_port_that_returns_with_a_floating_ip_is_deleted(neutron):
    rig = Rig(neutron)
    port = rig.get(A)
    neutron.floating.add(port.id)
    rig.release(A)
    rig.work()
    assert port.id not in neutron.stored


def test_pools_that_differ_have_different_names():
    keys = METAL, replace(METAL, project_id="other"), replace(METAL, secured=False)
    assert len(set(map(str, keys))) == len(keys)
