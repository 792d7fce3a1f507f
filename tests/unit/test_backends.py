from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ovn_lb_provider.helper.backends import MAX_BUCKETS, backends
from tests.unit.builders import member

A = "10.0.0.10"
quick = settings(derandomize=True, database=None, deadline=None, max_examples=60)


def ports(wanted, previous=()):
    """Backends that differ in their ports alone, as those ports."""
    members = [member(A, port, weight=weight) for port, weight in wanted.items()]
    listed = backends(members, [f"{A}:{port}" for port in previous])
    return [int(each.rpartition(":")[2]) for each in listed]


def buckets(weights):
    counts = Counter(ports(dict(enumerate(weights, 1))))
    return [counts[port] for port in range(1, len(weights) + 1)]


@pytest.mark.parametrize(
    ("weights", "copies"),
    [([50, 50], [1, 1]), ([10, 20, 70], [1, 2, 7]), ([1, 256], [1, 256]), ([2] * 1000, [1] * 1000)],
)
def test_weights_are_reduced(weights, copies):
    assert buckets(weights) == copies


@quick
@given(st.lists(st.integers(1, 256), min_size=1, max_size=100))
def test_weights_fit_keep_their_shares_and_never_round_to_nothing(weights):
    copies = buckets(weights)
    assert min(copies) >= 1
    assert sum(copies) <= MAX_BUCKETS
    for weight, count in zip(weights, copies, strict=True):
        assert count / sum(copies) == pytest.approx(weight / sum(weights), abs=0.03)


@pytest.mark.parametrize(
    ("previous", "wanted", "expected"),
    [
        pytest.param([3, 1, 2], {1: 1, 2: 1, 3: 1}, [3, 1, 2], id="any order is kept"),
        pytest.param([1, 2, 3], {2: 1, 3: 1}, [3, 2], id="the last fills the gap"),
        pytest.param([2, 3], {1: 1, 2: 1, 3: 1}, [2, 3, 1], id="a newcomer goes last"),
        pytest.param([1, 2, 3], {1: 1, 3: 1, 9: 1}, [1, 9, 3], id="a replacement"),
        pytest.param([1, 2], {1: 2, 2: 1}, [1, 2, 1], id="more weight"),
        pytest.param([1, 2], {}, [], id="none"),
    ],
)
def test_places(previous, wanted, expected):
    assert ports(wanted, previous) == expected


@quick
@given(st.lists(st.integers(1, 9)), st.dictionaries(st.integers(1, 9), st.integers(1, 4)))
def test_no_order_keeps_more_places_and_a_second_pass_changes_none(previous, wanted):
    now = ports(wanted, previous)
    assert sorted(now) == ports(wanted)
    most = (Counter(previous[: len(now)]) & Counter(now)).total()
    assert sum(a == b for a, b in zip(previous, now, strict=False)) == most
    assert ports(wanted, now) == now
