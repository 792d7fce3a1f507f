from dataclasses import replace

import pytest

from ovn_lb_provider.model.objects import Listener, Pool
from ovn_lb_provider.model.wording import describe_change, describe_tree
from tests.unit.builders import lb, member, monitor, served

A, B = replace(member("10.0.0.10"), id="A"), replace(member("fd00::a", 81), id="B")
POOL, LISTENER = served()
MONITOR = replace(monitor(), id="M")
MODEL = lb(POOL, LISTENER, MONITOR, A)
MANY = [member("10.0.0.10", port) for port in range(1000, 2000)]
SECOND = Listener("L", "UDP", 53)


@pytest.mark.parametrize(
    ("put", "gone", "subjects", "text"),
    [
        ([B], [], [POOL, B], "create member B ([fd00::a]:81) in pool p"),
        ([replace(A, weight=2)], [], [POOL, A], "update member A (10.0.0.10:80) in pool p"),
        ([], [], [POOL, A], "update member A (10.0.0.10:80) in pool p"),
        ([], [A], [POOL, A], "delete member A (10.0.0.10:80) in pool p"),
        ([], [MONITOR], [POOL, MONITOR], "delete health monitor M in pool p"),
        ([], [], [POOL], "update pool p"),
        ([], [POOL], [POOL], "delete pool p with 1 member and 1 health monitor"),
        ([SECOND], [], [SECOND], "create listener L (UDP port 53)"),
        ([Pool("q", "TCP"), replace(LISTENER, pool_id="q")], [], [], "create pool q"),
        ([], [], [POOL, B], "delete member B"),
        (MANY, [], [POOL, A, *MANY], "create 1000 members in pool p"),
        (
            MANY,
            [A],
            [POOL, *MANY],
            "create 1000 members and delete member A (10.0.0.10:80) in pool p",
        ),
    ],
)
def test_a_call_is_told_in_one_short_phrase(put, gone, subjects, text):
    after = MODEL.with_children(put).without(each.id for each in gone)
    told = describe_change(MODEL, after, [each.ref for each in subjects])
    assert told == f"{text} of load balancer lb"


def test_a_call_about_the_load_balancer_itself():
    assert describe_change(MODEL, replace(MODEL, enabled=False), []) == "update load balancer lb"
    assert describe_tree("create", lb(vips=[])) == "create load balancer lb"
    assert describe_tree("delete", lb(POOL, A, B, vips=["10.0.0.200", "fd00::c8"])) == (
        "delete load balancer lb (10.0.0.200, fd00::c8) with 1 pool and 2 members"
    )
