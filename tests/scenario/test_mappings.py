"""No change cuts off an address that is still needed."""

import pytest

from tests.scenario.api import answers, listener, member, pool

pytestmark = pytest.mark.every_octavia


@pytest.mark.parametrize("how", ["delete", "batch", "disable", "delete pool", "delete monitor"])
def test_one_pool_drops_an_address_and_the_other_keeps_serving_it(site, how):
    lb = site.lb(
        listener(80, pool(member(site.a), member(site.b), monitored=True)),
        listener(81, pool(member(site.a, 81), monitored=True)),
    )
    dropped, kept = lb.member_id(site.a), lb.member_id(site.a, 81, 81)
    lb.expect({dropped: "ONLINE", kept: "ONLINE"})
    change = {
        "delete": lambda: lb.remove(dropped),
        "batch": lambda: lb.batch(lb.pools[80], member(site.b)),
        "disable": lambda: lb.set(dropped, admin_state_up=False),
        "delete pool": lambda: lb.remove(lb.pools[80]),
        "delete monitor": lambda: lb.remove(lb.monitors[80]),
    }[how]
    with site.near.traffic(lb.vip, 81) as seen:
        change()
    assert set(seen) == {"a:81"}
    assert answers(site.near, lb.vip, 81) == {"a:81"}

    # It is still probed, too.
    site.a.stop_serving(81)
    lb.expect({kept: "ERROR"})


@pytest.mark.every_ovn
def test_a_batch_moves_a_monitored_pool_to_another_port(site):
    lb = site.lb(listener(80, pool(member(site.a), member(site.b), monitored=True)))
    with site.near.traffic(lb.vip, 80) as seen:
        a, b = lb.batch(lb.pools[80], member(site.a, 81), member(site.b, 81))
    assert None not in seen
    assert answers(site.near, lb.vip) == {"a:81", "b:81"}
    lb.expect({a: "ONLINE", b: "ONLINE"})


@pytest.mark.parametrize("how", ["delete", "disable"])
def test_one_of_two_ports_of_an_address_goes_and_the_other_keeps_serving(site, how):
    lb = site.lb(listener(80, pool(member(site.a, 80), member(site.a, 81), monitored=True)))
    assert answers(site.near, lb.vip) == {"a:80", "a:81"}
    if how == "delete":
        lb.remove(lb.member_id(site.a))
    else:
        lb.set(lb.member_id(site.a), admin_state_up=False)
    assert answers(site.near, lb.vip) == {"a:81"}
    lb.expect({lb.member_id(site.a, 80, 81): "ONLINE", lb.id: "ONLINE"})
