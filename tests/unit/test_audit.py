"""The audit's pace, on a simulated clock."""

from types import SimpleNamespace

import pytest

from ovn_lb_provider.agent.audit import Audit
from ovn_lb_provider.agent.metrics import Metrics
from ovn_lb_provider.helper.topology import RECORD
from ovn_lb_provider.openstack.octavia import Listing
from ovn_lb_provider.ovsdb.index import Index

DAY = 86400


@pytest.mark.parametrize(
    ("size", "interval", "listings"),
    [(10, 300, 288), (4999, 300, 279), (12_000, 3600, 8), (1000, 43200, 2)],
)
def test_all_are_compared_within_a_day_and_a_big_cloud_is_listed_seldom(size, interval, listings):
    ids, index = {f"{n * 2**32 // size:08x}" for n in range(size)}, Index()
    index.update({each: {(RECORD, each): {"id": each}} for each in ids})
    clock, compared, listed = SimpleNamespace(now=0), set(), []

    def wait(seconds):
        clock.now += seconds
        return clock.now > DAY

    def load_balancers():
        listed.append(wait(size / 500))
        return Listing({}, set())

    audit = Audit(index, SimpleNamespace(load_balancers=load_balancers), interval, Metrics())
    while clock.now < DAY - 1:
        audit.run_once(compared.add, SimpleNamespace(wait=wait))
    assert (compared == ids, len(listed)) == (True, listings)
