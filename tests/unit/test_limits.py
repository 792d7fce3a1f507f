"""Bounds on what one load balancer can make OVN do."""

from collections import Counter

import pytest

from ovn_lb_provider.errors import Refused
from ovn_lb_provider.model.features import OvnVersion
from ovn_lb_provider.model.objects import Listener, Pool
from ovn_lb_provider.model.policy import Policy
from ovn_lb_provider.model.validate import check_change, cost
from tests.unit.builders import World, hosts, lb, member, monitor, planned, served

A = "10.0.0.10"
HUGE = 2**31 - 1


def check(after, before=None, **policy):
    check_change(before or lb(), after, OvnVersion(25, 3), Policy(**policy))


@pytest.mark.parametrize("name", ["delay", "timeout"])
@pytest.mark.parametrize("seconds", [86401, 2147484, HUGE])
def test_a_timer_of_over_a_day_is_refused(name, seconds):
    check(lb(*served(), monitor(**{name: 86400})))
    with pytest.raises(Refused, match=f"Use a {name} of 86400 seconds at most"):
        check(lb(*served(), monitor(**{name: seconds})))


@pytest.mark.parametrize(
    ("stored", "seconds", "count"), [(HUGE, "86400", "10"), (0, "1", "1"), (-5, "1", "1")]
)
@pytest.mark.parametrize("persistent", [False, True])
def test_a_stored_monitor_is_clamped_on_every_row(stored, seconds, count, persistent):
    wild = monitor(delay=stored, timeout=stored, rise=stored, fall=stored)
    wanted = planned(lb(*served(persistent=persistent), wild, member(A)), World().machines(A))
    clamped = {"interval": seconds, "timeout": seconds}
    clamped |= {"success_count": count, "failure_count": count}
    assert [[*row.checks.values()] for row in wanted.rows] == [[clamped]] * (1 + persistent)


def test_a_stored_monitor_out_of_bounds_blocks_no_other_change_and_can_be_mended():
    before = lb(*served(), monitor(delay=HUGE, timeout=HUGE))
    check(before.with_children([member(A)]), before)
    check(before.with_children([monitor(delay=5, timeout=HUGE)]), before)


@pytest.mark.parametrize(("stored", "written"), [(HUGE, "65535"), (-1, "1")])
def test_a_stored_persistence_timeout_is_clamped(stored, written):
    (row,) = planned(lb(*served(persistent=True, persistence_timeout=stored)), World()).rows
    assert row.options["affinity_timeout"] == written


def wide(listeners, weights, vips=1, **pool):
    return lb(
        Pool("p", "TCP", **pool),
        *(Listener(f"l{port}", "TCP", port, "p") for port in range(1, listeners + 1)),
        *(member(f"10.0.1.{1 + n % 250}", 80 + n // 250, weight=w) for n, w in enumerate(weights)),
        vips=[f"10.0.0.{200 + n}" for n in range(vips)],
    )


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        pytest.param(lb(), 0, id="nothing"),
        pytest.param(wide(1, []), 2 * 20, id="a listener"),
        pytest.param(wide(3, [1, 256]), 2 * 3 * 22, id="weights are free"),
        pytest.param(wide(1, [1], vips=2), 4 * 21, id="two VIPs"),
        pytest.param(wide(1, [1, 1], persistent=True), 2 * 40, id="pinned clients"),
        pytest.param(
            wide(1, [1, 1], persistent=True, algorithm="SOURCE_IP"), 2 * 22, id="hashed clients"
        ),
        pytest.param(lb(*served(), member(A), vips=["fd00::c8"]), 20, id="the other family"),
        pytest.param(lb(*served(), member("fd00::a"), vips=["fd00::c8"]), 21, id="IPv6"),
        pytest.param(lb(Pool("p", "TCP"), member(A)), 0, id="a pool with no listener"),
    ],
)
def test_the_cost(model, expected):
    assert cost(model) == expected


def test_the_default_limit_admits_a_large_load_balancer_and_refuses_a_huge_one():
    check(wide(50, [1] * 1000))
    check(wide(7, [1] * 1000, persistent=True))
    check(wide(200, [256, 255, 254], vips=11))
    with pytest.raises(Refused, match=r"150000 entries at most, .* would cost 408000\..* Split"):
        check(wide(200, [1] * 1000))


def test_persistence_cannot_be_turned_on_to_pass_the_limit():
    with pytest.raises(Refused, match=r"would cost 1002000\..* 10 with session persistence"):
        check(wide(50, [1] * 1000, persistent=True), wide(50, [1] * 1000))


def test_one_that_is_over_the_limit_serves_on_and_may_change_or_shrink_but_not_grow():
    before = wide(3, [1, 1, 1])
    assert planned(before, World(), max_cost=1).rows == planned(before, World()).rows
    for after in wide(3, [1, 1, 9]), wide(3, [1, 1]), wide(2, [1, 1, 1]):
        check(after, before, max_cost=1)
    for after in wide(3, [1, 1, 1, 1]), wide(4, [1, 1, 1]):
        with pytest.raises(Refused, match="1 entries at most"):
            check(after, before, max_cost=1)


@pytest.mark.parametrize(
    ("listeners", "vips", "weights", "copies"),
    [
        (1, 1, [256, 255, 254], [256, 255, 254]),
        (200, 11, [256, 255, 254], [1, 1, 1]),
        (200, 1, [1, 2, 7], [1, 2, 7]),
        (200, 1, [256, 128, 1], [33, 16, 1]),
        (200, 11, [256, 128, 1], [2, 1, 1]),
    ],
)
def test_weights_get_coarser_as_the_lists_get_more(listeners, vips, weights, copies):
    (row,) = planned(wide(listeners, weights, vips), World()).rows
    (listed,) = set(row.vips.values())
    assert [*Counter(hosts(listed)).values()] == copies
    assert len(row.vips) * sum(copies) <= 10_000
