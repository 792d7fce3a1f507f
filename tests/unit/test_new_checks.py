"""After OVN 26.03 a new check starts as failed, which must not interrupt a serving pool."""

import pytest

from tests.unit.builders import World, lb, member, monitor, planned, rows, served, statuses

A, B = "10.0.0.10", "10.0.0.100"
MODEL = lb(*served(), monitor(delay=5, timeout=3, rise=2, fall=4), member(A), member(B))
MARK = f"ovn-lb:new-until:{member(A).id}"
DEADLINE = 1000 + 5 + 4 * (5 + 3)


def world(now, version=(26, 9)):
    topology = World().running(*version).machines(A, B).verdict(B, True)
    topology.now = now
    return topology


def marks(wanted):
    return {k: v for row in wanted.rows for k, v in row.external_ids.items() if "new-until" in k}


@pytest.mark.parametrize(
    ("now", "verdict", "status", "receivers", "marked"),
    [
        pytest.param(1001, False, "NO_MONITOR", [A, B], True, id="as OVN starts it"),
        pytest.param(DEADLINE - 1, False, "NO_MONITOR", [A, B], True, id="still on trial"),
        pytest.param(DEADLINE, False, "ERROR", [B], False, id="it has had its probes"),
        pytest.param(1010, True, "ONLINE", [A, B], False, id="it passes"),
    ],
)
def test_a_new_member_is_served_until_it_has_had_its_probes(
    now, verdict, status, receivers, marked
):
    first = planned(MODEL, world(1000))
    assert (world(1000).receivers(first), marks(first)) == ([A, B], {MARK: str(DEADLINE)})

    topology = world(now).verdict(A, verdict).holding(first)
    wanted = planned(MODEL, topology)
    assert (statuses(MODEL, wanted)[member(A).id], topology.receivers(wanted)) == (
        status,
        receivers,
    )
    assert marks(wanted) == (marks(first) if marked else {})


def test_it_is_probed_meanwhile():
    (roster,) = rows(planned(MODEL, world(1000)), "roster")
    assert (list(roster.ip_port_mappings), list(roster.checks)) == ([A, B], list(roster.vips))


def test_one_that_has_passed_gets_no_second_trial():
    first = planned(MODEL, world(1000))
    passed = planned(MODEL, world(1010).verdict(A, True).holding(first))
    topology = world(1020).verdict(A, False).holding(passed)
    assert topology.receivers(planned(MODEL, topology)) == [B]


@pytest.mark.parametrize("version", [(23, 3), (26, 3)])
def test_an_earlier_ovn_needs_none_of_this(version):
    (row,) = planned(MODEL, world(1000, version)).rows
    assert list(row.checks) == ["10.0.0.200:80"]
