from dataclasses import replace
from ipaddress import ip_network

import pytest

from ovn_lb_provider.errors import Refused
from ovn_lb_provider.model.features import OvnVersion
from ovn_lb_provider.model.objects import Listener, Pool
from ovn_lb_provider.model.policy import Flavor, Policy
from ovn_lb_provider.model.validate import check_change, check_locations
from tests.unit.builders import BACK, lb, member, monitor, served

DUAL = ["10.0.0.200", "fd00::c8"]
A, A6 = member("10.0.0.10"), member("fd00::a")


def check(after, before=None, version=(23, 3), limit=1000, **policy):
    check_change(before or lb(), after, OvnVersion(*version), Policy(limit, **policy))
    check_locations(before or lb(), after)


@pytest.mark.parametrize(
    ("children", "message"),
    [
        (served(protocol="HTTP"), "Listener protocol HTTP .* Use TCP, UDP or SCTP"),
        ([Pool("p", "PROXY")], "Pool protocol PROXY"),
        (served(protocol="TERMINATED_HTTPS"), "or HTTPS with TLS on the members"),
        ([*served(protocol="HTTPS"), *served("q")], "TCP and an HTTPS listener .* port 80"),
        (
            [*served(protocol="HTTPS"), monitor(type="TLS-HELLO")],
            "on HTTPS pools. Use the type TCP",
        ),
        (served(persistent=True, persistence_timeout=65536), "1 to 65535 seconds"),
        ([*served(), monitor(type="HTTP")], "Use the type TCP"),
        ([*served(protocol="UDP"), monitor()], "Use the type UDP-CONNECT"),
        ([*served(protocol="SCTP"), monitor(type="SCTP")], "cannot check SCTP"),
        ([*served(), monitor(timeout=0)], "at least 1 second"),
        ([*served(), A6], "with an IPv6 VIP"),
        ([*served(), member("192.0.2.1")], "Give its subnet_id"),
        (
            [
                *served(),
                A,
                member("10.0.0.10", 81, subnet=replace(BACK, cidr=ip_network("10.0.0.0/8"))),
            ],
            "different networks have the address 10.0.0.10",
        ),
        ([*served(), *(member(f"192.0.2.{n}") for n in range(9))], r"\(4 more problems"),
    ],
)
def test_refusals(children, message):
    with pytest.raises(Refused, match=message):
        check(lb(*children))


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("0.0.0.0", "the unspecified address"),
        ("::", "the unspecified address"),
        ("127.0.0.2", "a loopback address"),
        ("224.0.0.1", "a multicast address"),
        ("169.254.0.1", "a link-local address"),
        ("fe80::1", "a link-local address"),
        ("::ffff:10.0.0.10", "the IPv4-mapped form of 10.0.0.10"),
        ("255.255.255.255", "the broadcast address"),
        ("10.0.0.255", "the broadcast address of 10.0.0.0/24"),
        ("10.0.1.0", "the network address of 10.0.1.0/24"),
        ("fd00::", "the network address of fd00::/64"),
        ("10.0.0.200", "own VIP"),
        ("fd00:0::C8", "own VIP"),
        ("fd00:0::A", "fd00::a port 80 twice"),
    ],
)
def test_a_new_member_that_is_no_server_is_refused_and_a_stored_one_blocks_nothing(address, cause):
    sound, unsound = lb(*served(), A6, vips=DUAL), replace(member(address), id="unsound")
    stored = sound.with_children([unsound])
    with pytest.raises(Refused, match=cause):
        check(stored, sound)
    check(stored.with_children([A, replace(unsound, enabled=False)]), stored)
    check(sound, stored)
    with pytest.raises(Refused):
        check(stored.with_children([replace(unsound, id="another")]), stored)


@pytest.mark.parametrize(
    ("address", "cidr"),
    [
        ("10.1.0.0", "10.1.0.0/31"),
        ("10.1.0.1", "10.1.0.0/31"),
        ("10.1.0.0", "10.1.0.0/32"),
        ("10.1.0.255", "10.1.0.0/23"),
        ("10.1.1.0", "10.1.0.0/23"),
        ("fd01::", "fd01::/127"),
        ("fd01::", "fd01::/128"),
        ("fd01::ff", "fd01::/120"),
        ("192.0.2.255", "10.1.0.0/24"),
    ],
)
def test_an_address_that_only_looks_reserved_is_accepted(address, cidr):
    check(lb(*served(), member(address, subnet=replace(BACK, cidr=ip_network(cidr))), vips=DUAL))


def test_one_ipv6_address_can_serve_on_two_ports_and_in_two_pools():
    members = A6, member("fd00::a", 81), member("fd00::a", pool="q")
    check(lb(*served(), *served("q", 81), *members, vips=DUAL))


def test_a_stored_member_whose_subnet_turns_up_blocks_nothing():
    check(lb(*served(), member("10.0.0.255")), lb(*served(), member("10.0.0.255", subnet=None)))


def test_text_after_an_ipv6_address_never_reaches_ovn():
    with pytest.raises(Refused, match="not a host"):
        check(lb(*served(), member("fd00::a%x]:1,[fd00::b"), vips=DUAL))


@pytest.mark.parametrize(
    ("children", "lacking", "needed"),
    [
        (served(persistent=True), (22, 9), (22, 12)),
        ([*served(), monitor(), A6], (22, 12), (23, 3)),
        ([*served(algorithm="SOURCE_IP"), A6], (24, 9), (25, 3)),
    ],
)
def test_a_missing_feature_names_the_version(children, lacking, needed):
    model = lb(*children, vips=DUAL)
    check(model, version=needed)
    message = (
        f"needs OVN {OvnVersion(*needed)} or later, and this cloud runs {OvnVersion(*lacking)}"
    )
    with pytest.raises(Refused, match=message):
        check(model, version=lacking)


@pytest.mark.parametrize(
    ("text", "version"),
    [("23.03.1-20.27.0-70.6", "23.03"), ("25.09.90-21.5.0-81.9", "25.09"), (None, "23.03")],
)
def test_versions(text, version):
    assert str(OvnVersion.parse(text)) == version


def test_an_old_problem_blocks_nothing_but_its_like_elsewhere():
    before = lb(*served(algorithm="LEAST_CONNECTIONS"))
    check(before.with_children([A]), before)
    with pytest.raises(Refused):
        check(before.with_children(served("q", 81, algorithm="LEAST_CONNECTIONS")), before)


def test_a_pool_over_a_lowered_limit_may_shrink_but_not_grow():
    def pool(size):
        return lb(*served(), *(member("10.0.0.10", port) for port in range(size)))

    check(pool(3), pool(4), limit=2)
    with pytest.raises(Refused, match="2 members at most, and this one would have 5"):
        check(pool(5), pool(4), limit=2)


def test_round_robin_is_accepted_unless_the_operator_turns_that_off():
    model = lb(*served(algorithm="ROUND_ROBIN"))
    check(model)
    with pytest.raises(Refused, match=r"Use SOURCE_IP_PORT.* round_robin_by_hash"):
        check(model, round_robin=False)
    check(model.with_children([A]), model, round_robin=False)


def test_https_takes_a_tcp_monitor_and_shares_its_port_with_udp():
    check(lb(*served(protocol="HTTPS"), monitor(), A, *served("q", protocol="UDP")))


def test_listeners_with_the_same_ranges_count_once():
    def listener(port, *ranges):
        return Listener(str(port), "TCP", port, allowed_cidrs=frozenset(map(ip_network, ranges)))

    two = "10.0.0.0/8", "::/0"
    check(lb(listener(1, *two), listener(2, *two)), max_ranges=2)
    with pytest.raises(Refused, match=r"2 ranges .* would have 3"):
        check(lb(listener(1, *two), listener(2, "::/0")), max_ranges=2)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "JSON object"),
        ({"size": "big"}, "size is not supported. Use fast_refusal"),
        ({"fast_refusal": "false"}, "must be true or false"),
        ({"persistence_timeout": True}, "must be 1 to 65535"),
        ({"persistence_timeout": 65536}, "must be 1 to 65535"),
    ],
)
def test_bad_flavors(data, message):
    with pytest.raises(Refused, match=message):
        Flavor.parse(data)
