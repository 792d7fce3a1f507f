"""Whatever is disabled serves nothing and is OFFLINE. It can be changed, and comes back whole."""

import pytest

from tests.scenario.api import answers, listener, member, monitor, pool

# What is disabled, and then the statuses of the load balancer, listener, pool and member.
LEVELS = {
    "load balancer": ["OFFLINE", "OFFLINE", "OFFLINE", "OFFLINE"],
    "listener": ["ONLINE", "OFFLINE", "OFFLINE", "OFFLINE"],
    "pool": ["ONLINE", "ONLINE", "OFFLINE", "OFFLINE"],
    "member": ["ONLINE", "ONLINE", "ONLINE", "OFFLINE"],
}


@pytest.mark.parametrize("level", LEVELS)
def test_disabled_at_creation_then_changed_then_enabled_then_disabled(site, level):
    def state(name):
        return {"admin_state_up": name != level}

    a = member(site.a, **state("member"))
    lb = site.lb(
        listener(80, pool(a, monitored=True, **state("pool")), **state("listener")),
        **state("load balancer"),
    )
    chain = [lb.id, lb.listeners[80], lb.pools[80], lb.member_id(site.a)]
    subject = chain[list(LEVELS).index(level)]
    assert answers(site.near, lb.vip, count=5) == {None}
    assert lb.operating(*chain) == LEVELS[level]

    lb.set(subject, name="changed")
    lb.add_member(lb.pools[80], member(site.b))
    assert answers(site.near, lb.vip) == ({"b:80"} if level == "member" else {None})

    lb.set(subject, admin_state_up=True)
    assert answers(site.near, lb.vip) == {"a:80", "b:80"}
    lb.expect(dict.fromkeys(chain, "ONLINE"))

    lb.set(subject, admin_state_up=False)
    assert answers(site.near, lb.vip) == ({"b:80"} if level == "member" else {None})
    assert lb.operating(*chain) == LEVELS[level]


def test_a_disabled_member_stays_offline_whatever_its_health(site):
    lb = site.lb(
        listener(80, pool(member(site.a, admin_state_up=False), member(site.b), monitored=True)),
        listener(81, pool(member(site.a), monitored=True)),
    )
    site.a.stop_serving(80)
    lb.expect({lb.member_id(site.a, 81): "ERROR", lb.member_id(site.b): "ONLINE"})
    assert lb.operating(lb.member_id(site.a), lb.pools[80], lb.id) == [
        "OFFLINE",
        "ONLINE",
        "DEGRADED",
    ]

    lb.set(lb.member_id(site.a), admin_state_up=True)
    assert lb.operating(lb.member_id(site.a)) == ["ERROR"]
    assert answers(site.near, lb.vip) == {"b:80"}


def test_a_monitor_added_to_a_disabled_pool_works_once_the_pool_is_enabled(site):
    lb = site.lb(listener(80, pool(member(site.a), admin_state_up=False)))
    monitor_id = lb.add("healthmonitors", pool_id=lb.pools[80], **monitor())
    assert lb.get(monitor_id)["provisioning_status"] == "ACTIVE"
    lb.set(lb.pools[80], admin_state_up=True)
    lb.expect({lb.member_id(site.a): "ONLINE", monitor_id: "ONLINE"})
