"""What becomes of established connections, and of UDP clients that keep one socket."""

import pytest

from sandbox.waiting import wait_for
from tests.scenario.api import answers, held_by, listener, member, monitor, pool


def udp_pool(*machines, **fields):
    return listener(53, pool(*(member(each, 53) for each in machines), protocol="UDP", **fields))


@pytest.mark.every_ovn
def test_a_udp_client_stays_with_a_draining_member_and_leaves_a_removed_one(site, ways):
    lb = site.lb(udp_pool(site.a, site.b))
    both = ways(lb)
    on_a, on_b = ([held_by(*way, name, 53, "udp") for way in both] for name in ("a:53", "b:53"))
    lb.set(lb.member_id(site.b, 53, 53), weight=0)
    assert [answers(*way, 53, "udp") for way in both] == [{"a:53"}] * 2
    assert [each.ask() for each in on_b] == ["b:53"] * 2

    lb.batch(lb.pools[53], member(site.a, 53), member(site.c, 53))
    for each in on_b:
        wait_for(lambda each=each: each.ask() in ("a:53", "c:53"), "the client to move")
    assert [each.ask() for each in on_a] == ["a:53"] * 2


@pytest.mark.long
def test_a_udp_client_leaves_a_member_that_fails_its_check(site, ways):
    lb = site.lb(udp_pool(site.a, site.b, monitored=True))
    held = [held_by(*way, "b:53", 53, "udp") for way in ways(lb)]
    site.b.stop_serving(53)
    lb.expect({lb.member_id(site.b, 53, 53): "ERROR"})
    for each in held:
        wait_for(lambda each=each: each.ask() == "a:53", "the client to move")


@pytest.mark.long
def test_a_lower_weight_cuts_no_connection(site, ways, flavor):
    lb = site.lb(
        listener(80, pool(member(site.a), member(site.b, weight=3))),
        flavor_id=flavor(cut_connections=True),
    )
    both = ways(lb)
    held = [held_by(*way, name) for name in ("a:80", "b:80") for way in both]
    lb.set(lb.member_id(site.b), weight=1)
    assert [each.ask() for each in held] == ["a:80"] * 2 + ["b:80"] * 2


@pytest.mark.every_ovn
def test_adding_a_monitor_to_a_serving_pool_leaves_no_gap(site):
    lb = site.lb(listener(80, pool(member(site.a), member(site.b))))
    with site.near.traffic(lb.vip, 80, timeout=5) as seen:
        lb.add("healthmonitors", pool_id=lb.pools[80], **monitor(max_retries=2))
        lb.expect(dict.fromkeys(lb.members[80].values(), "ONLINE"))
    assert set(seen) == {"a:80", "b:80"}


def test_persistence_by_hash_loses_no_first_packet(site, ways):
    sticky = {"lb_algorithm": "SOURCE_IP", "session_persistence": {"type": "SOURCE_IP"}}
    lb = site.lb(
        udp_pool(site.a, site.b, **sticky), listener(80, pool(member(site.a), member(site.b)))
    )
    for client, address in ways(lb):
        # Another listener teaches everyone the MACs, so that no ARP request can lose a packet.
        assert answers(client, address) == {"a:80", "b:80"}
        assert {client.ask(address, 53, "udp", timeout=5) for _ in range(20)} in (
            {"a:53"},
            {"b:53"},
        )
