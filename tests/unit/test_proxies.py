"""Which listeners are proxied, which instances get traffic, and how those are replaced."""

from dataclasses import replace
from ipaddress import ip_interface
from itertools import product

import pytest

from ovn_lb_provider.errors import Refused
from ovn_lb_provider.helper import topology as t
from ovn_lb_provider.helper.instances import next_steps
from ovn_lb_provider.model import names
from ovn_lb_provider.model.checks import Node
from ovn_lb_provider.model.features import OvnVersion
from ovn_lb_provider.model.objects import L7Policy, L7Rule, Pool
from ovn_lb_provider.model.options import ListenerOptions, PoolOptions
from ovn_lb_provider.model.policy import Policy
from ovn_lb_provider.model.proxy import ProxyState, Statistics
from ovn_lb_provider.model.rebuild import with_own_choices
from ovn_lb_provider.model.record import Record
from ovn_lb_provider.model.validate import check_change, with_proxy_marks
from ovn_lb_provider.node.counters import increases
from ovn_lb_provider.ovsdb import records
from ovn_lb_provider.takeover.losses import obstacles
from tests.unit.builders import World, lb, member, planned, served, statuses

A = member("10.0.0.10")
WEB = lb(*served(protocol="HTTP"), A)
(LISTENER,) = WEB.listeners
RULED = WEB.with_children(
    [L7Policy("policy", LISTENER, "REJECT", 1), L7Rule("rule", "policy", "PATH", "EQUAL_TO", "/")]
)
NODE = Node("x", True, max_proxies=5)


def cloud(nodes="xyz"):
    world = World().router("r", "front", "back").machines("10.0.0.10").shared("front", project=None)
    world.add({name: replace(NODE, name=name) for name in nodes}, t.NODES)
    for name in nodes:
        world.add(True, t.IS_ALIVE, name).add(t.Host(name, frozenset()), t.HOST, name)
    world.add(True, t.ANY_NODE).add(True, t.CAN_PROXY).add("service", t.CHECKERS_OWNER)
    spec = planned(WEB, world).proxy.spec
    return world.add(t.StoredSpec(spec, "token"), t.PROXY_SPEC, WEB.id), spec


def instance(world, spec, node, number, label=None, **state):
    address = (ip_interface(f"10.0.0.{number}/24"),)
    port = t.NodePort(
        f"i{number}", "front", WEB.id, "", address, label or spec.generation, node, "service"
    )
    world.add(port, t.PROXY_PORTS, WEB.id)
    said = ProxyState(**{"serving": True, "revision": spec.revision, **state})
    world.add(said, t.PROXY_STATE, WEB.id, port.id)
    return port


def test_an_instance_gets_traffic_while_it_serves_and_its_node_answers():
    world, spec = cloud()
    assert statuses(WEB, planned(WEB, world))[LISTENER] == "ERROR"
    instance(world, spec, "x", 51), instance(world, spec, "y", 52, serving=False)
    instance(world, spec, "z", 53)
    assert sorted(world.receivers(planned(WEB, world))) == ["10.0.0.51", "10.0.0.53"]
    del world.facts[t.IS_ALIVE, "z"]
    wanted = planned(WEB, world)
    assert (world.receivers(wanted), statuses(WEB, wanted)[LISTENER]) == (["10.0.0.51"], "ONLINE")
    del world.holding(wanted).facts[t.IS_ALIVE, "x"]
    wanted = planned(WEB, world)
    assert (world.receivers(wanted), statuses(WEB, wanted)[LISTENER]) == (["10.0.0.51"], "DEGRADED")


def test_a_node_that_comes_back_without_haproxy_gets_no_traffic():
    world, spec = cloud()
    instance(world, spec, "x", 51), instance(world, spec, "y", 52)
    world.holding(planned(WEB, world))
    world.first(t.NODES)["y"] = replace(NODE, name="y", max_proxies=0)
    del world.facts[t.PROXY_STATE, WEB.id, "i52"]
    assert world.receivers(planned(WEB, world)) == ["10.0.0.51"]


@pytest.mark.parametrize(
    ("present", "steps"),
    [
        ([], (2, 0, 0)),
        ([("x", None, {}), ("y", None, {})], (0, 0, 0)),
        ([("x", "old", {}), ("y", "old", {})], (1, 0, 0)),
        ([("x", "old", {}), ("y", "old", {}), ("x", None, {"serving": False})], (0, 0, 0)),
        ([("x", "old", {}), ("y", "old", {}), ("x", None, {})], (0, 1, 0)),
        ([("x", "old", {}), ("x", None, {}), ("y", None, {})], (0, 1, 0)),
        ([("x", names.RETIRING, {}), ("x", None, {}), ("y", None, {})], (0, 0, 0)),
        ([("x", names.RETIRING, {"stopped": True}), ("x", None, {}), ("y", None, {})], (0, 0, 1)),
        (
            [*[("x", "old", {"serving": False})] * 3, ("x", "old", {}), ("y", "old", {})],
            (1, 1, 0),
        ),
        ([*[("x", names.RETIRING, {})] * 3, ("x", None, {}), ("y", None, {})], (0, 0, 1)),
    ],
)
def test_an_instance_retires_only_once_its_successor_serves(present, steps):
    world, spec = cloud()
    for number, (node, label, state) in enumerate(present, 51):
        instance(world, spec, node, number, label, **state)
    assert tuple(map(len, next_steps(WEB.id, (), world))) == steps


@pytest.mark.parametrize("served", [*product([True, False], repeat=3)])
@pytest.mark.parametrize("labels", [(None, None, None), ("old", "old", None), ("old",) * 3])
def test_instances_that_are_stranded_on_dead_nodes_never_keep_a_live_one_empty(labels, served):
    world, spec = cloud("wxyz")
    for number, (node, label, serving) in enumerate(zip("xyz", labels, served, strict=True), 51):
        instance(world, spec, node, number, label, serving=serving, revision="r" * serving)
        world.first(t.NODES)[node] = replace(NODE, name=node, alive=False)
        del world.facts[t.IS_ALIVE, node]
    steps = next_steps(WEB.id, (), world)
    assert steps.create_on == ["w"]
    assert not [each for each in steps.retire if served[int(each.id[1:]) - 51]]


@pytest.mark.parametrize(
    ("kind", "comparison", "value", "matched"),
    [
        ("HEADER", "EQUAL_TO", '"a b"', "a b"),
        ("HEADER", "EQUAL_TO", '"', '"'),
        ("HEADER", "REGEX", '"a"', '"a"'),
        ("PATH", "EQUAL_TO", '"a"', '"a"'),
    ],
)
def test_quotes_around_a_headers_value_are_no_part_of_it(kind, comparison, value, matched):
    model = RULED.with_children([L7Rule("rule", "policy", kind, comparison, value, "X-Name")])
    (frontend,) = planned(model, cloud()[0]).proxy.spec.config.frontends
    assert frontend.decisions[0].matches[0].value == matched


@pytest.mark.parametrize("enabled", [True, False])
def test_a_policy_that_leads_to_a_disabled_pool_is_skipped(enabled):
    policy = L7Policy("policy", LISTENER, "REDIRECT_TO_POOL", 1, pool_id="other")
    model = RULED.with_children([Pool("other", "HTTP", enabled=enabled), policy])
    (frontend,) = planned(model, cloud()[0]).proxy.spec.config.frontends
    assert [each.target for each in frontend.decisions] == ["other"] * enabled


@pytest.mark.parametrize(
    ("before", "now", "more"),
    [
        ({}, {1: (2, 5)}, (2, 5)),
        ({1: (2, 5)}, {1: (2, 5)}, None),
        ({1: (2, 5)}, {1: (0, 7)}, (0, 2)),
        ({1: (2, 5)}, {1: (1, 6), 2: (3, 4)}, (4, 5)),
        ({1: (1, 6), 2: (3, 4)}, {2: (3, 4)}, (3, 0)),
        ({1: (1, 6)}, {1: (0, 2)}, (0, 0)),
    ],
)
def test_the_workers_counters_become_increases(before, now, more):
    """Each pair is the open connections, and all that there have been."""
    seen = ({pid: {"web": Statistics(*pair)} for pid, pair in e.items()} for e in (before, now))
    assert increases(*seen) == ({"web": Statistics(*more)} if more else {})


def test_with_no_haproxy_a_stored_pool_that_asks_for_tls_is_served_as_before():
    listener, pool = served()
    model = lb(listener, replace(pool, options=PoolOptions(tls_enabled=True)), A)
    world = World().router("r", "front").machines("10.0.0.10").add(True, t.ANY_NODE)
    wanted = planned(model, world)
    assert (world.receivers(wanted), statuses(model, wanted)[model.id]) == (["10.0.0.10"], "ONLINE")


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([], "operator can add nodes"),
        ([replace(NODE, max_proxies=0)], "with HAProxy"),
        ([replace(NODE, full=True)], "No node has room"),
    ],
)
def test_a_refusal_says_what_the_cloud_lacks(nodes, message):
    check_change(lb(), RULED, OvnVersion(25, 3), Policy(), [NODE])
    with pytest.raises(Refused, match=message):
        check_change(lb(), RULED, OvnVersion(25, 3), Policy(), nodes)


def test_a_proxied_record_has_its_own_format_and_stops_a_hand_back():
    stored = records.encode(Record(RULED))
    assert (stored["format"], records.decode(RULED.id, stored).lb) == ("4", RULED)
    assert [len([*obstacles(each)]) for each in (RULED, lb(*served(), A))] == [1, 0]


def test_a_stored_model_gives_the_same_configuration_as_octavias():
    (pool,) = WEB.pools.values()
    model = WEB.with_children([replace(pool, options=PoolOptions(cookie_type="HTTP_COOKIE"))])
    again, (world, _) = records.decode(model.id, records.encode(Record(model))).lb, cloud()
    assert planned(again, world).proxy.spec == planned(model, world).proxy.spec


def test_a_request_that_adds_a_member_of_the_other_family_moves_its_pool_to_proxies():
    plain, other = lb(*served(), A), member("fd00::10")
    mixed = with_proxy_marks(plain, plain.with_children([other]), Policy())
    check_change(plain, mixed, OvnVersion(25, 3), Policy(), [NODE])
    assert mixed.proxied_pool_ids == set(plain.pools)
    assert with_own_choices(plain.with_children([other]), mixed) == mixed
    assert with_proxy_marks(mixed, mixed.without([other.id]), Policy()) == plain
    stored = plain.with_children([other])
    assert not with_proxy_marks(stored, stored, Policy()).proxied_pool_ids


def test_what_haproxy_leaves_out_is_in_error_and_a_whole_refusal_degrades_the_listener():
    world, _ = cloud()
    spec = planned(RULED, world).proxy.spec
    instance(world, spec, "x", 51, left_out=(("rule", "no"), ("another's", "no")))
    wanted = planned(RULED, world)
    assert (wanted.instances.settled, statuses(RULED, wanted)["rule"]) == (True, "ERROR")
    instance(world, spec, "y", 52, revision="old", refused_revision=spec.revision, error="no")
    assert statuses(RULED, planned(RULED, world))[LISTENER] == "DEGRADED"


@pytest.mark.parametrize(
    ("children", "message"),
    [
        ([L7Rule(f"r{n}", "policy", "PATH", "EQUAL_TO", "/") for n in range(50)], "50 rules"),
        ([L7Policy(f"p{n}", LISTENER, "REJECT", n + 2) for n in range(500)], "500 L7 policies"),
        (
            [replace(WEB.listeners[LISTENER], options=ListenerOptions(tls_ciphers="HIGH:TLS_NO"))],
            "names no cipher",
        ),
    ],
)
def test_the_limits_are_named(children, message):
    with pytest.raises(Refused, match=message):
        check_change(RULED, RULED.with_children(children), OvnVersion(25, 3), Policy(), [NODE])
