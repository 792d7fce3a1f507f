"""Who checks a member, from where, and what the nodes' verdicts then do to it."""

from collections import Counter
from dataclasses import replace
from ipaddress import ip_address, ip_interface

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ovn_lb_provider.errors import Refused
from ovn_lb_provider.helper import topology as t
from ovn_lb_provider.helper.node_checks import stored_checks
from ovn_lb_provider.helper.placement import address_of, choose, moves
from ovn_lb_provider.model import convert
from ovn_lb_provider.model.checks import Node, NodeVerdict, Vote
from ovn_lb_provider.model.features import OvnVersion
from ovn_lb_provider.model.policy import Policy
from ovn_lb_provider.model.record import Record
from ovn_lb_provider.model.validate import check_change
from ovn_lb_provider.ovsdb import records
from ovn_lb_provider.takeover.losses import losses
from tests.unit.builders import (
    BACK,
    World,
    lb,
    member,
    monitor,
    planned,
    rows,
    served,
    statuses,
    uuid,
)

A, B = member("10.0.0.10"), member("10.0.0.11")
HTTP = lb(*served(), monitor(type="HTTP"), A)
VOTES = {"+": Vote.UP, "-": Vote.DOWN, "?": Vote.UNSURE}


def checker(node, project="project", owner="service"):
    addresses = (ip_interface("10.0.0.5/24"),)
    return t.NodePort(f"{project}@{node}", "front", "front4", "", addresses, project, node, owner)


def cloud(*nodes, machines=("10.0.0.10", "10.0.0.11"), **fields):
    world = World().router("r", "front", "back").machines(*machines, **fields)
    world.add(True, t.ANY_NODE).add("service", t.CHECKERS_OWNER)
    for node in nodes:
        world.add(checker(node), t.CHECKER_PORTS, "front4").add(True, t.IS_ALIVE, node)
    return world


def vote(world, model, votes):
    """One character for each of the nodes x and y. A space is no verdict yet."""
    check_id = planned(model, world).node_checks.members[A.id].check.id
    for node, sign in zip("xy", votes, strict=True):
        verdicts = [NodeVerdict(VOTES[sign], "refused")] if sign in VOTES else []
        world.facts[t.NODE_VERDICT, node, check_id] = verdicts
    wanted = planned(model, world)
    world.holding(wanted)
    return wanted


@pytest.mark.parametrize(
    ("children", "by_nodes"),
    [
        ([*served(), monitor(), A], []),
        ([*served(protocol="UDP"), monitor(type="UDP-CONNECT"), A], []),
        ([*served(), replace(A, monitor_port=81)], []),
        ([*served(), monitor(type="PING", enabled=False), A], []),
        ([*served(), monitor(type="PING"), A, replace(B, weight=0)], [A]),
        ([*served(protocol="UDP"), monitor(), A], [A]),
        ([*served(protocol="SCTP"), monitor(type="SCTP"), A], [A]),
        ([*served(), monitor(), replace(A, monitor_port=81), B], [A]),
        ([*served(), monitor(), A, member("10.0.0.99")], [member("10.0.0.99")]),
    ],
)
def test_nodes_check_only_what_ovn_cannot(children, by_nodes):
    model = lb(*children)
    wanted = planned(model, cloud("x", "y"))
    assert list(wanted.node_checks.members) == [each.id for each in by_nodes]
    probed = ",".join(
        listed
        for row in wanted.rows
        for v, listed in row.vips.items()
        if v in row.checks and row.ip_port_mappings
    )
    assert not [each for each in by_nodes if str(each.address) in probed]
    assert not planned(model, World().router("r", "front")).node_checks.members


@pytest.mark.parametrize(
    ("history", "status"),
    [
        (["  "], "NO_MONITOR"),
        (["+ "], "ONLINE"),
        (["- "], "NO_MONITOR"),
        (["++", "+-"], "ONLINE"),
        (["++", "- "], "ONLINE"),
        (["++", "--"], "ERROR"),
        (["++", "-?"], "ERROR"),
        (["++", "??"], "ONLINE"),
        (["--", "??"], "ERROR"),
        (["--", "  "], "ERROR"),
        (["--", "-+"], "ONLINE"),
    ],
)
def test_a_member_is_down_when_all_live_checkers_agree(history, status):
    world = cloud("x", "y")
    for votes in history:
        wanted = vote(world, HTTP, votes)
    assert statuses(HTTP, wanted)[A.id] == status
    assert world.receivers(wanted) == ([] if status == "ERROR" else ["10.0.0.10"])
    assert planned(HTTP, world).rows == wanted.rows


@pytest.mark.parametrize(
    "harm",
    [
        lambda world: world.facts.pop((t.IS_ALIVE, "x")),
        lambda world: world.add(t.SwitchPort(uuid("x"), "project@x", ()), t.PORT, "project@x"),
        lambda world: world.facts[t.CHECKER_PORTS, "front4"].__setitem__(0, checker("x", "rival")),
        lambda world: world.facts[t.CHECKER_PORTS, "front4"].__setitem__(0, checker("x", owner="")),
    ],
    ids=["node down", "port down", "another project's", "made by a tenant"],
)
def test_a_checker_that_is_not_live_has_no_say(harm):
    world = cloud("x", "y")
    harm(world)
    assert statuses(HTTP, vote(world, HTTP, "+-"))[A.id] == "ERROR"


def test_the_monitor_shows_whether_anybody_is_checking():
    world = cloud()
    assert statuses(HTTP, planned(HTTP, world))["p/monitor"] == "OFFLINE"
    world = cloud("x", "y")
    seen = [statuses(HTTP, vote(world, HTTP, votes)) for votes in ("++", "??")]
    assert [(each["p/monitor"], each[A.id]) for each in seen] == [
        ("ONLINE", "ONLINE"),
        ("ERROR", "ONLINE"),
    ]


def test_a_member_whose_port_goes_down_or_is_deleted_is_out_at_once():
    online = vote(cloud("x", "y"), HTTP, "++")
    for world in cloud("x", "y", up=False), cloud("x", "y", machines=()):
        assert statuses(HTTP, planned(HTTP, world.holding(online)))[A.id] == "ERROR"
    by_ovn = lb(*served(), monitor(), A)
    wanted = planned(by_ovn, cloud("x", "y", machines=()), {A.id: "ONLINE"})
    assert statuses(by_ovn, wanted)[A.id] == "ERROR"


def test_a_changed_monitor_keeps_a_member_out_until_it_passes():
    world, changed = cloud("x", "y"), HTTP.with_children([monitor(type="HTTP", url_path="/new")])
    vote(world, HTTP, "--")
    assert statuses(changed, planned(changed, world))[A.id] == "ERROR"
    assert statuses(changed, vote(world, changed, "+ "))[A.id] == "ONLINE"


@pytest.mark.parametrize(
    ("subnet_owner", "port_owner", "source"),
    [
        ("project", "rival", "back4"),
        ("rival", "project", "back4"),
        ("rival", "rival", "subnet"),
        ("rival", "", "subnet"),
    ],
)
def test_probes_start_only_where_the_project_could_have_a_machine(subnet_owner, port_owner, source):
    there = member("10.0.1.10", subnet=replace(BACK, project_id=subnet_owner))
    world = cloud(machines=["10.0.1.10"], project_id=port_owner)
    wanted = planned(lb(*served(), monitor(type="HTTP"), there), world)
    assert wanted.node_checks.members[there.id].subnet_id == source


def test_a_vip_on_an_external_network_brings_no_checker_there():
    there = member("10.0.1.10", subnet=replace(BACK, project_id="rival"))
    world = cloud(machines=["10.0.1.10"], project_id="rival").add(True, t.IS_EXTERNAL, "front")
    assert not planned(lb(*served(), monitor(type="HTTP"), there), world).node_checks.members


def test_a_deleted_udp_server_behind_a_router_cannot_pass_by_its_silence():
    there = member("10.0.1.10", subnet=replace(BACK, project_id="rival"))
    model = lb(*served(protocol="UDP"), monitor(type="UDP-CONNECT"), there)
    wanted = planned(model, cloud("x", "y"))
    assert (wanted.node_checks.members, statuses(model, wanted)[there.id]) == ({}, "ERROR")


def test_ovn_goes_on_steering_while_a_member_with_no_port_fails():
    model, world = lb(*served(), monitor(), A, B), cloud("x", "y", machines=["10.0.0.11"])
    for votes, checked, receivers in ("--", True, [B]), ("++", False, [A, B]):
        wanted = vote(world, model, votes)
        assert bool(rows(wanted)[0].checks) == checked
        assert sorted(world.receivers(wanted)) == [str(each.address) for each in receivers]


def test_only_a_router_that_the_subnet_names_vouches_for_a_node():
    world = cloud().router("theirs", "front", host=0).shared("front", project=None)
    (stored,) = planned(HTTP, world).node_checks.pools.values()
    assert stored.router == "10.0.0.1"


def test_a_checker_probes_from_its_own_subnet_and_not_from_a_slaac_one():
    pools = planned(HTTP, cloud()).node_checks.pools.values()
    slaac, own = ip_interface("fd00::5/64"), ip_interface("10.0.0.5/24")
    assert address_of(replace(checker("x"), addresses=(slaac, own)), pools) == own
    assert address_of(replace(checker("x"), addresses=(slaac,)), pools) is None


def test_a_subnets_routes_stay_in_the_row_while_neutron_is_yet_to_be_asked():
    first = planned(HTTP, cloud().shared("front", {"10.9.0.0/16": "10.0.0.9"}, project=None))
    later = planned(HTTP, cloud().holding(first))
    ((_, stored),) = stored_checks(rows(later, "node-checks")[0].external_ids)
    assert stored.routes == (("0.0.0.0/0", "10.0.0.1"), ("10.9.0.0/16", "10.0.0.9"))
    assert (stored.router, first.unknown_networks, later.unknown_networks) == (
        "10.0.0.1",
        set(),
        {"front"},
    )


def nodes(up="", down="", drained=""):
    return {n: Node(n, n not in down, drained=n in drained) for n in up + down + drained}


@pytest.mark.parametrize(
    ("now", "known", "chosen"),
    [
        ("", nodes("a"), "a"),
        ("ab", nodes("abcd"), "ab"),
        ("ab", nodes("ac", down="b"), "ac"),
        ("ab", nodes("a", down="b"), "ab"),
        ("ab", nodes(down="ab"), "ab"),
        ("ab", nodes("ac", drained="b"), "ac"),
        ("ab", nodes("a", drained="b"), "a"),
        ("ab", nodes(down="a", drained="b"), "ab"),
        ("ab", nodes("a"), "a"),
    ],
)
def test_placement(now, known, chosen):
    assert "".join(sorted(choose("seed", now, known, known))) == chosen


def test_checkers_spread_evenly():
    known = nodes("abcde")
    counts = Counter(n for seed in range(1000) for n in choose(str(seed), [], known, known))
    assert 350 < min(counts.values()) <= max(counts.values()) < 450


@settings(derandomize=True, max_examples=300, deadline=None)
@given(*[st.text("abcde", max_size=4)] * 4)
def test_a_second_placement_changes_nothing(now, up, down, drained):
    known = nodes(up, down, drained)
    first = choose("seed", now, known, known)
    assert sorted(choose("seed", first, known, known)) == sorted(first)
    assert len(set(first)) == len(first) <= 2


def test_a_checker_moves_to_a_node_that_has_the_physical_network_and_spares_are_deleted():
    world = cloud("a", "b").add(checker("a", "rival"), t.CHECKER_PORTS, "front4")
    world.add(nodes("acd", down="b"), t.NODES)
    world.add(t.SubnetChecks("project", "front", ()), t.NODE_CHECKS, "front4")
    for name in "abcd":
        world.add(t.Host(name, frozenset(["vlans"] * (name != "c"))), t.HOST, name)
    assert [(m.port.id, m.node) for m in moves("front4", ["vlans"], world)] == [
        ("project@b", "d"),
        ("rival@a", None),
    ]


def check(model, has_nodes, before=None):
    check_change(
        before or lb(), model, OvnVersion(25, 3), Policy(), [Node("one", True)] * has_nodes
    )


@pytest.mark.parametrize(
    "children",
    [
        [*served(), monitor(type="HTTP")],
        [*served(protocol="SCTP"), monitor(type="SCTP")],
        [*served(), replace(A, monitor_port=81)],
        [*served(), replace(A, monitor_address=B.address)],
    ],
)
def test_without_nodes_the_refusal_says_so_and_what_exists_stays_changeable(children):
    model = lb(*children)
    check(model, has_nodes=True)
    with pytest.raises(Refused, match="operator can add nodes"):
        check(model, has_nodes=False)
    check(model.with_children([B]), has_nodes=False, before=model)
    stored = records.encode(Record(model))
    assert (stored["format"], records.decode("lb", stored).lb) == ("3", model)


@pytest.mark.parametrize(
    ("child", "message"),
    [
        (replace(A, monitor_address=ip_address("169.254.0.9")), "link-local"),
        (replace(A, monitor_address=ip_address("127.0.0.1")), "loopback"),
        (replace(A, monitor_address=ip_address("fd00::1")), "IPv6 and no VIP is"),
        (monitor(type="HTTP", expected_codes="299-200"), "names no status"),
        (monitor(type="GRPC"), "one of the types"),
    ],
)
def test_what_nodes_refuse_too(child, message):
    with pytest.raises(Refused, match=message):
        check(lb(*served(), child), has_nodes=True)


def test_a_members_own_address_and_port_ask_for_nothing_and_a_batch_keeps_what_it_omits():
    fields = {"member_id": "m", "pool_id": "p", "address": "fd00::a", "protocol_port": 80}
    own = {"monitor_port": 80, "monitor_address": "FD00:0:0::000A"}
    assert convert.member(fields | own) == convert.member(fields)
    other = convert.member(fields | {"monitor_port": 81, "monitor_address": "fd00::b"})
    assert convert.member(fields, other) is other
    assert convert.member(fields | dict.fromkeys(own), other) == convert.member(fields)


def test_handing_back_names_what_only_nodes_could_do():
    found = str(list(losses(Record(HTTP.with_children([member("10.0.0.99")])), cloud())))
    assert "becomes OVN's own" in found
    assert "p/10.0.0.99/80', 'It has no Neutron port" in found


def test_a_held_member_stays_out_as_nodes_take_over_its_check_whichever_row_held_it():
    world = cloud("x")
    for name, held in ("tcp", A.id), ("udp", "another"):
        maps = {"vips": {}, "external_ids": {"ovn-lb:held": held}}
        world.add(t.StoredRow(uuid(name), "lb", {"protocol": {name}}, maps), t.ROWS, "lb")
    assert statuses(HTTP, planned(HTTP, world))[A.id] == "ERROR"
