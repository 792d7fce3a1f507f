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
        (served(algorithm="ROUND_ROBIN"), "Use SOURCE_IP_PORT.* round_robin_by_hash"),
        (served(persistent=True, persistence_timeout=65536), "1 to 65535 seconds"),
        ([*served(), monitor(type="HTTP")], "Use the type TCP"),
        ([*served(protocol="UDP"), monitor()], "Use the type UDP-CONNECT"),
        ([*served(protocol="SCTP"), monitor(type="SCTP")], "cannot check SCTP"),
        ([*served(), monitor(timeout=0)], "at least 1 second"),
        ([*served(), A6], "with an IPv6 VIP"),
        ([*served(), member("0.0.0.0")], "not a host"),
        ([*served(), member("224.0.0.1")], "not a host"),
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
    before = lb(*served(algorithm="ROUND_ROBIN"))
    check(before.with_children([A]), before)
    with pytest.raises(Refused):
        check(before.with_children(served("q", 81, algorithm="ROUND_ROBIN")), before)


def test_a_pool_over_a_lowered_limit_may_shrink_but_not_grow():
    def pool(size):
        return lb(*served(), *(member("10.0.0.10", port) for port in range(size)))

    check(pool(3), pool(4), limit=2)
    with pytest.raises(Refused, match="2 members at most, and this one would have 5"):
        check(pool(5), pool(4), limit=2)


def test_round_robin_is_accepted_only_by_the_operators_choice():
    check(lb(*served(algorithm="ROUND_ROBIN")), round_robin=True)
    with pytest.raises(Refused, match="LEAST_CONNECTIONS"):
        check(lb(*served(algorithm="LEAST_CONNECTIONS")), round_robin=True)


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
