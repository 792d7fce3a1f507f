"""Pools: shared, moved, and each with its own algorithm and persistence."""

import pytest
from openstack import exceptions

from tests.scenario.api import answers, listener, member, pinned_to, pool


def test_a_pool_without_a_listener_is_then_shared_moved_and_unset(site):
    lb = site.lb(listener(80, pool(member(site.a))))
    spare = lb.add("pools", protocol="TCP", lb_algorithm="SOURCE_IP_PORT")
    b = lb.add_member(spare, member(site.b))
    assert lb.operating(spare, b) == ["OFFLINE", "NO_MONITOR"]

    second = lb.add("listeners", protocol="TCP", protocol_port=81, default_pool_id=spare)
    lb.set(lb.listeners[80], default_pool_id=spare)
    assert answers(site.near, lb.vip, 80) == answers(site.near, lb.vip, 81) == {"b:80"}
    assert lb.operating(spare, lb.pools[80]) == ["ONLINE", "OFFLINE"]

    lb.set(second, default_pool_id=lb.pools[80])
    lb.set(lb.listeners[80], default_pool_id=None)
    assert answers(site.near, lb.vip, 80, count=5) == {None}
    assert answers(site.near, lb.vip, 81) == {"a:80"}


def test_tcp_and_udp_listeners_share_a_port(site):
    site.b.serve(53, "tcp")
    lb = site.lb(
        listener(53, pool(member(site.a, 53), protocol="UDP", name="udp")),
        listener(53, pool(member(site.b, 53), name="tcp")),
    )
    assert answers(site.near, lb.vip, 53, "udp") == {"a:53"}
    assert answers(site.near, lb.vip, 53, "tcp") == {"b:53"}


def test_the_algorithm_changes_for_one_pool_alone_and_connections_survive(site):
    both = member(site.a), member(site.b)
    lb = site.lb(listener(80, pool(*both)), listener(81, pool(*both)))
    with site.near.connect(lb.vip, 80) as established:
        first = established.ask()
        lb.set(lb.pools[80], lb_algorithm="SOURCE_IP")
        assert established.ask() == first
    assert answers(site.near, lb.vip, 80) in ({"a:80"}, {"b:80"})
    assert answers(site.near, lb.vip, 81) == {"a:80", "b:80"}

    lb.set(lb.pools[80], lb_algorithm="SOURCE_IP_PORT")
    assert answers(site.near, lb.vip, 80) == {"a:80", "b:80"}


def test_persistence_is_set_and_cleared_for_one_pool_alone(site):
    both = member(site.a), member(site.b)
    lb = site.lb(listener(80, pool(*both)), listener(81, pool(*both)))
    lb.set(lb.pools[80], session_persistence={"type": "SOURCE_IP"})
    lb.set(lb.pools[80], name="renamed")
    assert pinned_to(site.near, lb.vip) in ("a:80", "b:80")
    assert answers(site.near, lb.vip, 81) == {"a:80", "b:80"}

    lb.set(lb.pools[80], session_persistence=None)
    assert answers(site.near, lb.vip, 80) == {"a:80", "b:80"}


@pytest.mark.every_octavia
def test_persistence_is_kept_however_a_pool_is_made(site, cloud):
    sticky = {"session_persistence": {"type": "SOURCE_IP"}}
    both = member(site.a), member(site.b)
    plain, monitored = (
        site.lb(listener(80, pool(*both, monitored=each, **sticky))) for each in (False, True)
    )
    later = site.lb()
    pool_id = later.add("pools", protocol="TCP", lb_algorithm="SOURCE_IP_PORT", **sticky)
    later.add("listeners", protocol="TCP", protocol_port=80, default_pool_id=pool_id)
    for each in both:
        later.add_member(pool_id, each)
    find = "--bare", "--columns=options", "find", "Load_Balancer"
    options = [cloud.nb.ctl(*find, f"name={each.id}") for each in (plain, monitored, later)]
    assert ["affinity_timeout" in each for each in options] == [True] * 3
    assert pinned_to(site.near, monitored.vip) in ("a:80", "b:80")


def test_the_timeout_of_udp_persistence_changes_alone(site, cloud):
    sticky = {"type": "SOURCE_IP", "persistence_timeout": 30}
    lb = site.lb()
    udp = lb.add("listeners", protocol="UDP", protocol_port=53)
    fields = {"protocol": "UDP", "lb_algorithm": "SOURCE_IP_PORT", "session_persistence": sticky}
    lb.pools[53] = lb.add("pools", listener_id=udp, **fields)
    assert cloud.nb.ctl("get", "Load_Balancer", lb.id, "options:affinity_timeout").strip() == '"30"'
    lb.set(lb.pools[53], session_persistence=sticky | {"persistence_timeout": 45})
    assert cloud.nb.ctl("get", "Load_Balancer", lb.id, "options:affinity_timeout").strip() == '"45"'


def test_a_members_subnet_is_inferred_from_the_routed_networks(site):
    bare = [{"address": each.v4, "protocol_port": 80} for each in (site.a, site.c)]
    lb = site.lb(listener(80, pool(*bare, monitored=True)))
    lb.expect({lb.member_id(site.a): "ONLINE", lb.member_id(site.c): "ONLINE"})
    assert answers(site.near, lb.vip) == {"a:80", "c:80"}

    with pytest.raises(exceptions.HttpException, match=r"501.*192\.0\.2\.1.*Give its subnet_id"):
        lb.add_member(lb.pools[80], {"address": "192.0.2.1", "protocol_port": 80})


def test_a_member_given_with_the_vips_subnet_is_found_in_its_own(site):
    lb = site.lb(listener(80, pool(member(site.c) | {"subnet_id": site.net.v4.id}, monitored=True)))
    lb.expect({lb.member_id(site.c): "ONLINE"})
