"""When the hub gives a member up."""

from random import Random

import pytest

from ovn_lb_provider.k8s.multicluster import api
from ovn_lb_provider.k8s.multicluster.liveness import RENEWALS_PER_LEASE, Heartbeat, silent
from ovn_lb_provider.k8s.multicluster.membership import MemberLease

TERM = 40


def steadily(start, end):
    return [*range(start, end + 1, TERM // RENEWALS_PER_LEASE)]


def lapses(terms=None, **renewals):
    """When each member is first found silent, given the times of the renewals."""
    terms = dict.fromkeys(renewals, TERM) | (terms or {})
    heartbeats, found = {member: Heartbeat.first(term, 0) for member, term in terms.items()}, {}
    for now, member in sorted((t, name) for name, times in renewals.items() for t in times):
        heartbeats[member] = heartbeats[member].renewed(terms[member], now)
        found = dict.fromkeys(silent(heartbeats), now) | found
    return found


@pytest.mark.parametrize(
    ("a", "b", "wanted"),
    [
        (steadily(0, 200), steadily(3, 200), {}),
        (steadily(0, 80), steadily(0, 200), {"a": 120}),
        ([], steadily(0, 200), {"a": 40}),
        (steadily(0, 80) + steadily(112, 200), steadily(0, 200), {}),
        (steadily(0, 80), steadily(7, 87), {}),
        (steadily(0, 80) + steadily(530, 600), steadily(0, 80) + steadily(500, 600), {}),
        (steadily(0, 80), steadily(0, 80) + steadily(500, 600), {"a": 540}),
    ],
    ids=["well", "dies", "never", "restarts", "both", "outage", "dies in an outage"],
)
def test_a_member_lapses_after_a_term_in_which_another_was_heard(a, b, wanted):
    assert lapses(a=a, b=b) == wanted


@pytest.mark.parametrize("seed", range(100))
def test_no_outage_lapses_members_that_return_within_a_few_seconds_of_each_other(seed):
    random = Random(seed)
    end = 100 + random.randrange(200)
    renewals = {
        name: steadily(random.randrange(8), 100) + steadily(end + random.randrange(10), 500)
        for name in "abc"
    }
    assert lapses(**renewals) == {}


@pytest.mark.parametrize("outage", range(10, 400, 30))
def test_a_member_with_a_long_term_does_not_pass_an_outage_off_as_anothers_silence(outage):
    end = 120 + outage
    slow = [0, 60, 120, *range(end, 900, 60)]
    assert lapses({"b": 300}, a=steadily(0, 120) + steadily(end + 5, 900), b=slow) == {}


def test_a_member_with_a_long_term_is_a_witness_after_that_term():
    assert lapses({"b": 300}, a=steadily(0, 120), b=range(0, 900, 60)) == {"a": 420}


@pytest.mark.parametrize(
    ("renewed", "mark", "lapsed"),
    [("t1", None, False), ("t1", "t1", True), ("t2", "t1", False), (None, "never", True)],
)
def test_a_mark_holds_only_until_the_next_renewal(renewed, mark, lapsed):
    obj = {"metadata": {"annotations": {api.LAPSED: mark}}, "spec": {"renewTime": renewed}}
    assert MemberLease.parse(obj).lapsed == lapsed
