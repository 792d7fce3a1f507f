"""Weights, draining, backups, persistence and refusal, each by VIP and by floating IP."""

from itertools import islice

import pytest
from openstack import exceptions

from sandbox.waiting import wait_for
from tests.scenario.api import (
    answers,
    eventually_answers,
    held_by,
    listener,
    member,
    pinned_to,
    pool,
)

STICKY = {"type": "SOURCE_IP"}


def test_shares_are_within_three_points_of_the_weights(site, ways):
    weights = {site.a: 10, site.b: 20, site.c: 70}
    lb = site.lb(listener(80, pool(*(member(each, weight=n) for each, n in weights.items()))))
    for client, address in ways(lb):
        seen = client.survey(address, 80, count=3000, timeout=10)
        shares = [100 * seen[f"{each.name}:80"] / 3000 for each in weights]
        assert shares == pytest.approx(list(weights.values()), abs=3)


def test_weight_zero_keeps_established_connections_and_takes_no_new_ones(site, ways):
    lb = site.lb(listener(80, pool(member(site.a), member(site.b), monitored=True)))
    both = ways(lb)
    held = [held_by(client, address, "b:80") for client, address in both]
    lb.set(lb.member_id(site.b), weight=0)
    assert [answers(*way) for way in both] == [{"a:80"}] * 2
    assert [each.ask() for each in held] == ["b:80"] * 2
    assert lb.operating(lb.member_id(site.b), lb.id) == ["DRAINING", "ONLINE"]

    lb.set(lb.member_id(site.a), weight=0)
    assert [answers(*way) for way in both] == [{None}] * 2
    assert [each.ask() for each in held] == ["b:80"] * 2


def test_a_member_change_moves_only_the_clients_that_it_must(site, ways):
    """Each pair of a client's port and the VIP stands for a client."""
    site.a.serve(54, "udp")
    backends = member(site.a, 53), member(site.a, 54), member(site.b, 53), member(site.c, 53)
    lb = site.lb(listener(53, pool(*backends, protocol="UDP")))

    def routes(client, address):
        answers(client, address, 53, "udp")
        site.tenant.cloud.ovn.forget_connections()
        return [client.ask(address, 53, "udp", source_port=port) for port in range(20000, 20120)]

    both = ways(lb)
    before = [routes(*way) for way in both]
    lb.remove(lb.member_id(site.a, 53, 53))
    after = [routes(*way) for way in both]
    site.a.stop_serving(54)
    for old, new in zip(before, after, strict=True):
        assert set(new) == {"a:54", "b:53", "c:53"}
        # The last member takes the free place, so only its own clients move as well.
        assert {was for was, now in zip(old, new, strict=True) if was != now} == {"a:53", "c:53"}


@pytest.mark.every_ovn
def test_backups_serve_only_while_no_primary_can_and_hand_back(site, ways):
    members = member(site.a), member(site.b), member(site.c, backup=True)
    lb = site.lb(listener(80, pool(*members, monitored=True)))
    a, b, c = map(lb.member_id, (site.a, site.b, site.c))
    both = ways(lb)
    lb.expect(dict.fromkeys((a, b, c), "ONLINE"))
    assert [answers(*way) for way in both] == [{"a:80", "b:80"}] * 2

    site.a.stop_serving(80)
    lb.set(b, admin_state_up=False)
    lb.expect({a: "ERROR", lb.pools[80]: "DEGRADED"})
    for client, address in both:
        eventually_answers(client, address, {"c:80"})
    held = [held_by(client, address, "c:80") for client, address in both]

    site.a.serve(80)
    for client, address in both:
        eventually_answers(client, address, {"a:80"})
    assert [each.ask() for each in held] == ["c:80"] * 2


@pytest.mark.long
def test_a_client_is_not_left_pinned_to_a_dead_member(site, ways):
    members = member(site.a), member(site.b)
    lb = site.lb(listener(80, pool(*members, monitored=True, session_persistence=STICKY)))
    for client, address in ways(lb):
        lb.expect(dict.fromkeys(lb.members[80].values(), "ONLINE"))
        dead, other = (site.a, site.b) if pinned_to(client, address) == "a:80" else (site.b, site.a)
        dead.stop_serving(80)
        lb.expect({lb.member_id(dead): "ERROR"})
        eventually_answers(client, address, {f"{other.name}:80"})
        dead.serve(80)


def test_an_empty_or_dead_pool_refuses_at_once(site, ways):
    lb = site.lb(listener(80, pool(monitored=True)), listener(81, pool(member(site.a))))
    both = ways(lb)

    def refusals():
        site.tenant.cloud.sync()
        for client, address in both:
            assert answers(client, address, 81) == {"a:80"}
            with pytest.raises(ConnectionRefusedError):
                client.connect(address, 80, timeout=5)

    refusals()
    with site.tenant.machine(site.net, "doomed") as doomed:
        doomed.serve(80)
        member_id = lb.add_member(lb.pools[80], member(doomed))
        lb.expect({member_id: "ONLINE"})
        assert [answers(*way) for way in both] == [{"doomed:80"}] * 2
        # It falls silent: a machine with no server would refuse by itself.
        doomed.run("ip", "link", "set", "eth0", "down")
        lb.expect({member_id: "ERROR"})
        refusals()


@pytest.mark.long
def test_a_flavor_turns_refusal_off_sets_persistence_and_cuts_connections(site, ways, flavor):
    lb = site.lb(
        listener(80, pool(member(site.a), member(site.b))),
        listener(81, pool(session_persistence=STICKY)),
        flavor_id=flavor(fast_refusal=False, persistence_timeout=77, cut_connections=True),
    )
    both = ways(lb)
    held = [held_by(*way, name) for name in ("a:80", "b:80") for way in both]
    lb.remove(lb.member_id(site.b))
    wait_for(lambda: not any(each.ask() for each in islice(held, 2, None)), "the cut")
    assert [each.ask() for each in held[:2]] == ["a:80"] * 2

    # A failover rebuilds from Octavia's tree, which must carry the flavor too.
    site.tenant.cloud.admin.load_balancer.failover_load_balancer(lb.id)
    lb.settle()
    for client, address in both:
        with pytest.raises(TimeoutError):
            client.connect(address, 81)
    assert 'affinity_timeout="77"' in site.tenant.cloud.nb.ctl("list", "Load_Balancer")


def test_a_bad_flavor_is_refused_with_the_keys_that_exist(flavor):
    with pytest.raises(exceptions.HttpException, match=r"501.*Use fast_refusal"):
        flavor(loadbalancer_topology="SINGLE")


def test_a_failover_repairs_what_differs_from_octavia(site, cloud, ways):
    lb = site.lb(listener(80, pool(member(site.a), member(site.b))))
    both = ways(lb)
    cloud.mariadb.sql(f"UPDATE octavia.member SET enabled = 0 WHERE id = '{lb.member_id(site.b)}'")
    cloud.admin.load_balancer.failover_load_balancer(lb.id)
    lb.settle()
    assert [answers(*way) for way in both] == [{"a:80"}] * 2


@pytest.mark.long
def test_the_operator_can_refuse_round_robin_and_what_has_it_serves_on(site, cloud, request):
    wanted = listener(80, pool(member(site.a), lb_algorithm="ROUND_ROBIN"))
    lb = site.lb(wanted)
    request.addfinalizer(cloud.restart_octavia)
    cloud.restart_octavia(ovn_options={"round_robin_by_hash": "false"})
    with pytest.raises(exceptions.HttpException, match=r"501.*round_robin_by_hash"):
        site.lb(wanted)
    lb.add_member(lb.pools[80], member(site.b))
    assert answers(site.near, lb.vip) == {"a:80", "b:80"}
