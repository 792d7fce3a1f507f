from contextlib import suppress
from dataclasses import replace

import pytest

from ovn_lb_provider.errors import ApiError, ApiRefused
from ovn_lb_provider.k8s.ports.errors import FillError
from tests.unit.k8s.pools import BLUE, GREEN, METAL, RED, UNPLUG_TIMEOUT, UNPOOLED, VM, Rig, pod
from tests.unit.k8s.port_store import FakePortStore, Killed

A, B, C = map(pod, "abc")


@pytest.fixture
def store():
    return FakePortStore()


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
    store, minimum, maximum, batch, waiting, size
):
    rig = Rig(store, minimum, maximum, batch)
    for number in range(waiting):
        assert rig.take(pod(number), METAL, RED) is None
    rig.fill(METAL)
    assert len(store.stored) == size
    assert store.requests.count("create_ports") == 1


def test_a_pool_has_one_fill_at_a_time(store):
    rig = Rig(store)
    rig.take(A, METAL, RED)
    assert rig.begin_fill(METAL)
    assert rig.begin_fill(METAL) is None


def test_a_warm_pool_asks_nothing_of_neutron_until_it_is_below_its_minimum(store):
    rig = Rig(store, minimum=2, batch=4)
    rig.get(A)
    store.requests.clear()
    assert rig.get(B)
    rig.work()
    assert store.requests == []
    assert rig.get(C)
    assert (store.requests, rig.todo.fill) == ([], {METAL})


def test_noop_makes_a_port_for_each_pod_and_keeps_none(store):
    rig = Rig(store)
    port = rig.get(A, UNPOOLED)
    assert list(store.stored) == [port.id]
    rig.release(A)
    rig.work()
    assert store.stored == {}


def test_pods_are_served_in_the_order_they_came(store):
    store.addresses = 2
    rig = Rig(store)
    for pod_id in C, A, B:
        rig.take(pod_id, METAL, RED)
    rig.work()
    assert [bool(rig.port_of(pod_id)) for pod_id in (C, A, B)] == [True, True, False]
    assert rig.failure(METAL) == "Neutron answered 409: no more addresses"
    rig.release(C)
    rig.work()
    assert rig.port_of(B)


def test_a_failed_fill_holds_up_no_other_pool_and_is_not_hurried_by_new_pods(store):
    rig = Rig(store)
    rig.take(A, METAL, RED)
    rig.todo.fill.clear()
    store.script = ["fail"]
    with pytest.raises((ApiError, FillError)):
        rig.pools.fill(METAL)
    rig.take(B, METAL, RED)
    rig.take(C, VM, RED)
    assert rig.todo.fill == {VM}


def test_a_pod_whose_group_is_gone_does_not_starve_those_behind_it(store):
    rig = Rig(store)
    rig.take(A, METAL, frozenset(["deleted"]))
    assert rig.get(B).groups == RED


def test_other_groups_are_taken_from_the_set_idle_longest(store):
    rig = Rig(store, minimum=0)
    for count, groups in (2, RED), (4, BLUE):
        rig.populate(METAL, groups, count)
        rig.work()
    assert rig.take(A, METAL, RED).groups == RED
    assert [rig.take(pod_id, METAL, GREEN).groups for pod_id in (B, C)] == [BLUE, BLUE]


def test_a_port_that_returns_to_a_full_pool_is_deleted(store):
    rig = Rig(store, minimum=2, maximum=2)
    port = rig.get(A)
    rig.release(A)
    rig.work()
    assert port.id not in store.stored
    assert len(rig.idle()) == 2


def test_a_port_released_twice_is_not_handed_out_twice(store):
    rig = Rig(store, minimum=0, batch=1)
    port = rig.get(A)
    rig.release(A)
    rig.work()
    assert rig.get(B) == port
    rig.release(A)
    assert rig.get(C).id != port.id
    assert rig.port_of(B) == port


@pytest.mark.parametrize("mishap", ["fail", "refuse", "lose the answer"])
def test_a_port_is_neither_lost_nor_misgrouped_when_regrouping_fails(store, mishap):
    rig = Rig(store, minimum=0, batch=2)
    rig.get(A)
    store.script = [mishap]
    with pytest.raises((ApiError, FillError)):
        rig.get(B, groups=BLUE)
    port = rig.get(B, groups=RED)
    assert store.stored[port.id].groups == RED
    assert len(store.stored) == 2


def test_a_port_found_gone_while_regrouping_is_replaced(store):
    rig = Rig(store, minimum=0, batch=2)
    rig.get(A)
    store.destroy(rig.idle()[0].id)
    with pytest.raises(ApiRefused, match="404"):
        rig.get(B, groups=BLUE)
    assert rig.get(B, groups=BLUE).id in store.stored


def test_what_the_clean_up_deletes_is_not_handed_out(store):
    rig = Rig(store, minimum=0, batch=2)
    rig.get(A, VM)
    (spare,) = rig.idle(VM)
    del store.subports[spare.id]
    rig.pools.check_ports()
    assert rig.get(B, VM).id != spare.id
    assert spare.id in store.stored
    rig.pools.check_ports()
    rig.work()
    assert spare.id not in store.stored


@pytest.mark.parametrize(("recovers", "kept"), [(True, True), (False, False)])
def test_a_subport_is_replaced_only_if_it_stays_down(store, recovers, kept):
    rig = Rig(store, minimum=1, batch=1)
    rig.get(A, VM)
    (spare,) = rig.idle(VM)
    store.change(spare.id, active=False)
    rig.pools.check_ports()
    store.change(spare.id, active=recovers)
    rig.pools.check_ports()
    rig.work()
    assert (spare.id in store.stored) == kept
    assert rig.idle(VM)


@pytest.mark.parametrize("tags_in_bulk", [True, False])
@pytest.mark.parametrize("mishap", ["fail", "lose the answer", "kill"])
@pytest.mark.parametrize("request_number", range(6))
def test_a_fill_that_fails_midway_leaks_no_port_and_no_vlan(tags_in_bulk, mishap, request_number):
    store = FakePortStore(tags_in_bulk)
    rig = Rig(store)
    store.script = [None] * request_number + [mishap]
    rig.take(A, VM, RED)
    try:
        with suppress(ApiError, FillError):
            rig.fill(VM)
        store.script = []
    except Killed:
        rig = Rig(store)
    for _ in range(2):
        rig.pools.check_ports()
        rig.work()
    usable = {port.id for port in (rig.get(A, VM), *rig.idle(VM))}
    assert store.stored.keys() == store.subports.keys() == usable


def test_the_clean_up_spares_the_ports_of_a_slow_fill(store):
    def clean_up():
        for _ in range(3):
            rig.pools.check_ports()
            rig.work()

    rig = Rig(store)
    store.script = [clean_up]
    assert rig.get(A).id in store.stored
    assert len(store.stored) == 3


def test_a_list_that_was_overtaken_does_not_undo_a_regrouping(store):
    rig = Rig(store, minimum=0, batch=1)
    port = rig.get(A)
    store.change(port.id, groups=GREEN)
    store.script = [lambda: rig.get(A, groups=BLUE)]
    rig.pools.check_ports()
    assert rig.port_of(A).groups == BLUE


def test_vlan_ids_come_from_the_trunk_even_if_it_changes_meanwhile(store):
    def take_all_but(*free):
        store.subports = {f"x{n}": ("trunk", n) for n in range(1, 4095) if n not in free}

    rig = Rig(store, minimum=0, batch=1)
    take_all_but(7)
    store.script = [None, lambda: take_all_but(8)]
    assert rig.get(A, VM).vlan == 8
    rig.take(B, VM, RED)
    with pytest.raises(FillError, match="0 VLAN ids left"):
        rig.fill(VM)


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(("unplugged", "kept"), [(True, True), (False, False)])
def test_a_port_is_not_reused_while_it_is_plugged(store, restart, unplugged, kept):
    rig = Rig(store, minimum=0, batch=1)
    port = rig.get(A)
    store.change(port.id, active=True)
    rig.release(A)
    rig = Rig(store, minimum=0, batch=1) if restart else rig
    rig.work()
    assert rig.get(B).id != port.id
    store.change(port.id, active=not unplugged)
    rig.now += UNPLUG_TIMEOUT
    rig.work()
    assert [each.id for each in rig.idle()] == [port.id] * kept
    assert (port.id in store.stored) == kept


def test_a_dropped_group_leaves_ports_as_they_return(store):
    rig = Rig(store)
    held = rig.get(A, groups=RED | BLUE)
    rig.drop_group("blue")
    rig.work()
    assert [each.id for each in store.stored.values() if "blue" in each.groups] == [held.id]
    rig.release(A)
    rig.work()
    assert {each.groups for each in store.stored.values()} == {RED}


def test_an_unused_pool_is_closed_on_the_second_sighting_in_a_row(store):
    rig = Rig(store)
    held = rig.get(A)
    for unused in {METAL}, set(), {METAL}:
        rig.pools.close_unused_pools(unused)
    assert rig.idle()
    rig.pools.close_unused_pools({METAL})
    rig.work()
    assert list(store.stored) == [held.id]


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    "change", [{"has_address_pairs": True}, {"key": replace(METAL, secured=False)}]
)
def test_the_next_pod_does_not_inherit_what_was_allowed_by_hand(store, change, restart):
    rig = Rig(store, minimum=0, batch=1)
    port = rig.get(A)
    store.change(port.id, **change)
    rig.release(A)
    rig = Rig(store, minimum=0, batch=1) if restart else rig
    rig.work()
    assert rig.get(B).id != port.id


def test_a_port_that_returns_with_a_floating_ip_is_deleted(store):
    rig = Rig(store)
    port = rig.get(A)
    store.floating.add(port.id)
    rig.release(A)
    rig.work()
    assert port.id not in store.stored


def test_pools_that_differ_have_different_names():
    keys = METAL, replace(METAL, project_id="other"), replace(METAL, secured=False)
    assert len(set(map(str, keys))) == len(keys)
