import re
from ipaddress import collapse_addresses, ip_address, ip_network

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ovn_lb_provider.errors import Refused
from ovn_lb_provider.helper.acls import complement
from ovn_lb_provider.helper.topology import PORT, SwitchPort
from ovn_lb_provider.model import convert
from ovn_lb_provider.model.objects import Listener, Pool
from tests.unit.builders import World, acls, lb, member, monitor, names, planned, served, uuid

A = "10.0.0.10"
DUAL = ["10.0.0.200", "fd00::c8"]


def guarded(*ranges, port=80):
    allowed = frozenset(map(ip_network, ranges))
    return Pool("p", "TCP"), Listener(f"l{port}", "TCP", port, "p", allowed_cidrs=allowed)


def matches(model, topology=None):
    port_groups = planned(model, topology or World().router("r", "front")).port_groups
    found = sorted(acl.match for guard in port_groups for acl in guard.acls)
    whole = [each for each in found if "is_frag" not in each]
    assert set(found) - set(whole) == {
        re.sub(r"tcp.dst == {.*?}", "tcp && ip.is_frag", each) for each in whole
    }
    return whole


@pytest.mark.parametrize(
    ("ranges", "expected"),
    [
        ([], []),
        (["0.0.0.0/0", "::/0"], []),
        (["0.0.0.0/0"], ["ip6.dst == {fd00::c8} && tcp.dst == {80}"]),
        (
            ["64.0.0.0/2", "8000::/1"],
            [
                "ip4.dst == {10.0.0.200} && tcp.dst == {80} && ip4.src == {0.0.0.0/2, 128.0.0.0/1}",
                "ip6.dst == {fd00::c8} && tcp.dst == {80} && ip6.src == {::/1}",
            ],
        ),
    ],
)
def test_what_is_dropped(ranges, expected):
    assert matches(lb(*guarded(*ranges), vips=DUAL)) == expected


def test_listeners_with_the_same_ranges_share_a_rule():
    (match,) = matches(lb(*guarded("0.0.0.0/1"), *guarded("0.0.0.0/1", port=443)))
    assert "tcp.dst == {80, 443}" in match


def test_every_way_in_has_a_port_in_a_group():
    topology = World().switch("public", provider=True).switch("vlan", provider=True)
    topology.router("r", "front", "back", "vlan", gateway="public")
    port_groups = planned(lb(*guarded("10.0.0.0/8")), topology).port_groups
    assert {(acl.direction, each.ports) for each in port_groups for acl in each.acls} == {
        ("from-lport", frozenset(map(uuid, ["r-front", "r-back"]))),
        ("to-lport", frozenset(map(uuid, ["r-vlan", "r-public"]))),
    }


def test_a_switch_that_cannot_be_guarded_is_not_attached():
    topology = World().router("r", "front")

    def attached(*ranges):
        model = lb(*guarded(*ranges), member("10.0.1.10"))
        return names(planned(model, topology).datapaths)

    assert attached() - attached("10.0.0.0/8") == {"back"}


@pytest.mark.parametrize(
    ("text", "parsed"), [("10.1.2.3/8", "10.0.0.0/8"), ("fe80::%a) || (1/64", "fe80::/64")]
)
def test_a_range_keeps_nothing_of_its_text(text, parsed):
    fields = {"listener_id": "l", "protocol": "TCP", "protocol_port": 80}
    assert [*map(str, convert.listener(fields | {"allowed_cidrs": [text]}).allowed_cidrs)] == [
        parsed
    ]
    with pytest.raises(Refused, match="is not a range"):
        convert.listener(fields | {"allowed_cidrs": [f"{text} || 1"]})


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.sampled_from([4, 6]), st.lists(st.tuples(st.ip_addresses(), st.integers(0, 128))))
def test_the_complement_is_exactly_everyone_else(family, drawn):
    ranges = [ip_network((ip, min(bits, ip.max_prefixlen)), strict=False) for ip, bits in drawn]
    own, others = [each for each in ranges if each.version == family], complement(ranges, family)
    assert not any(a.overlaps(b) for a in own for b in others)
    assert [each.prefixlen for each in collapse_addresses(own + others)] == [0]


@pytest.mark.parametrize(
    ("protocol", "members", "fast", "refused"),
    [
        ("TCP", [], True, True),
        ("TCP", [], False, False),
        ("TCP", [member(A)], True, True),
        ("TCP", [member(A), member(A, 81)], True, False),
        ("TCP", [member(A, weight=0)], True, True),
        ("UDP", [member(A, weight=0)], True, False),
    ],
)
def test_the_outside_is_refused_only_while_no_member_can_serve(protocol, members, fast, refused):
    topology = World().machines(A).verdict(A, False).router("r", "front", gateway="public")
    topology.floating_ip("vip-10.0.0.200", "10.0.0.200", "172.24.4.1")
    model = lb(*served(protocol=protocol), monitor(), *members)
    port_groups = planned(model, topology, fast_refusal=fast).port_groups
    assert [acl.action for each in port_groups for acl in each.acls] == ["reject"] * refused


def test_a_member_with_security_groups_may_answer_itself_and_nobody_else_is_let_in():
    topology = World().router("r", "front", "back").machines(A, has_security_groups=True)
    topology.floating_ip("vip-10.0.0.200", "10.0.0.200", "172.24.4.1")
    wanted = planned(lb(*served(), member(A), vips=DUAL), topology)
    assert acls(wanted, "allow") == [
        "flags.loopback == 1 && ip4.src == {10.0.0.200, 172.24.4.1}",
        "flags.loopback == 1 && ip6.src == {fd00::c8}",
    ]
    (guard,) = wanted.port_groups
    assert (guard.ports, guard.is_shared) == ({uuid("r-front")}, True)
    # Neutron's security groups end at 1002.
    assert {(acl.direction, acl.priority > 1002) for acl in guard.acls} == {("to-lport", True)}


def test_on_a_network_with_no_router_that_acl_is_in_a_group_of_the_load_balancers_own():
    topology, vip = World().machines(A, has_security_groups=True), "vip-10.0.0.200"
    topology.add(SwitchPort(uuid(vip), vip, (ip_address("10.0.0.200"),)), PORT, vip)
    (group,) = planned(lb(*served(), member(A)), topology).port_groups
    assert (group.ports, group.is_shared) == ({uuid(vip)}, False)
    assert [acl.action for acl in group.acls] == ["allow"]


def test_a_member_without_security_groups_needs_no_acl():
    topology = World().router("r", "front").machines(A)
    assert not planned(lb(*served(), member(A)), topology).port_groups


def test_source_ranges_hold_for_a_member_that_calls_itself():
    topology = World().router("r", "front").machines(A, has_security_groups=True)
    groups = planned(lb(*guarded("192.0.2.0/24"), member(A)), topology).port_groups
    directions = {(acl.action, acl.direction) for group in groups for acl in group.acls}
    assert directions == {("drop", "from-lport"), ("allow", "to-lport")}
