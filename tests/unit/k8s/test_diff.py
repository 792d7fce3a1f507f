"""The diff, run against a model of Octavia that fills in defaults as the real one does."""

import itertools
import json
from dataclasses import replace
from ipaddress import ip_address, ip_network

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ovn_lb_provider.k8s.lb import bodies, capabilities, security_groups
from ovn_lb_provider.k8s.lb.diff import Stage, diff
from ovn_lb_provider.k8s.lb.members import Batching
from ovn_lb_provider.k8s.lb.model import (
    Listener,
    LoadBalancer,
    Member,
    Monitor,
    NodeCheck,
    Proxying,
    Vip,
)
from ovn_lb_provider.k8s.lb.observed import ObservedChildren, ObservedLoadBalancer, ObservedVip
from tests.unit.k8s.service_builders import PODS, V4, V6

FOUND = ObservedLoadBalancer(
    "lb", "ovn", "ACTIVE", True, (ObservedVip(V4.id, ip_address("10.0.0.5"), "port"),)
)
RANGES = frozenset([ip_network("192.0.2.0/24")])
CHECK = NodeCheck(31000, Monitor())
DEFAULTS = {
    "listeners": {
        "default_pool_id": None,
        "allowed_cidrs": None,
        "timeout_client_data": 50000,
        "insert_headers": None,
    },
    "pools": {"session_persistence": None},
    "healthmonitors": {},
}


class Octavia:
    def __init__(self):
        self.tables = {name: {} for name in DEFAULTS}
        self.members, self._ids = {}, map(str, itertools.count())
        self.batching = Batching()

    def writes(self, lb, found=FOUND):
        listeners, pools, monitors = (list(table.values()) for table in self.tables.values())
        monitors = {each["pool_id"]: each for each in monitors}
        children = ObservedChildren(listeners, pools, self.members, monitors)
        return diff(lb, found, children, ["tag"], self.batching)

    def converge(self, lb, pick=lambda writes: writes[0]):
        made = []
        while writes := self.writes(lb):
            made.append(pick(writes))
            self.apply(made[-1])
            assert len(made) < 150
        return made

    def apply(self, write):
        collection, key, members = [*write.path.split("/"), None, None][:3]
        table, fields = self.tables[collection], next(iter((write.body or {0: 0}).values()))
        sound = {"provisioning_status": "ACTIVE", "admin_state_up": True}
        if members:
            old = {each["address"]: each for each in self.members[key]}
            usual = sound | {"weight": 1, "backup": False, "monitor_port": None}
            new = {e["address"]: old.get(e["address"], {}) | usual | e for e in fields}
            self.members[key] = [*(old | new if "additive" in members else new).values()]
        elif write.method == "DELETE":
            del table[key]
            for listener in self.tables["listeners"].values():
                if listener["default_pool_id"] == key:
                    listener["default_pool_id"] = None
        else:
            key = key or next(self._ids)
            table.setdefault(key, {"id": key, **sound, **DEFAULTS[collection]})
            table[key] |= {
                k: DEFAULTS[collection][k] if v is None else v for k, v in fields.items()
            }
            if "listener_id" in fields:
                self.tables["listeners"][fields["listener_id"]]["default_pool_id"] = key
            if collection == "pools":
                self.members.setdefault(key, [])

    def state(self):
        def plain(obj):
            return obj and {k: v or None for k, v in obj.items() if not k.endswith("id")}

        monitors = {each["pool_id"]: each for each in self.tables["healthmonitors"].values()}
        assert len(self.tables["pools"]) == len(self.tables["listeners"])
        return {
            each["name"]: (
                plain(each | {"tags": sorted(each["tags"])}),
                plain(self.tables["pools"][pool]),
                plain(monitors.get(pool)),
                self.members[pool],
            )
            for each in self.tables["listeners"].values()
            for pool in [each["default_pool_id"]]
        }


def wanted_lb(*listeners, provider="amphora", **fields):
    lb = LoadBalancer("ns/web", (Vip(V4),), listeners, provider, **fields)
    return capabilities.adapt(lb, (2, 29))[0]


def listener(port, *hosts, protocol="TCP", weight=1):
    members = (Member(ip_address(f"10.0.1.{host}"), 8080, weight=weight) for host in hosts)
    return Listener(protocol, port, frozenset(members))


@st.composite
def load_balancers(draw):
    fronts = draw(st.sets(st.tuples(st.sampled_from(["TCP", "UDP"]), st.integers(80, 81))))
    listeners = [
        listener(
            port, *draw(st.sets(st.integers(1, 3))), protocol=name, weight=draw(st.integers(0, 1))
        )
        for name, port in sorted(fronts)
    ]
    return wanted_lb(
        *listeners,
        algorithm=draw(st.sampled_from([None, "SOURCE_IP"])),
        affinity=draw(st.sampled_from([None, 60, 90])),
        monitor=draw(st.sampled_from([None, Monitor(), Monitor(delay=1)])),
        limits=draw(st.sampled_from([(), (("timeout_client_data", 7),)])),
        source_ranges=draw(st.sampled_from([None, RANGES])),
        proxying=draw(
            st.sampled_from(
                [None, None, Proxying("PROXY"), Proxying(None, True), Proxying(None, True, "r")]
            )
        ),
        node_check=draw(st.sampled_from([None, CHECK])),
    )


@settings(max_examples=150, derandomize=True, database=None, deadline=None)
@given(load_balancers(), load_balancers(), st.data())
def test_any_state_with_any_errors_converges_on_what_a_new_one_would_be(before, after, data):
    changed, fresh = Octavia(), Octavia()
    changed.converge(before)
    objects = [each for table in changed.tables.values() for each in table.values()]
    for each in objects + [member for pool in changed.members.values() for member in pool]:
        if data.draw(st.integers(0, 7)) == 7:
            each["provisioning_status"] = "ERROR"
    changed.converge(after, lambda writes: data.draw(st.sampled_from(writes)))
    fresh.converge(after)
    assert changed.state() == fresh.state()


def test_the_pool_furthest_behind_goes_first_and_each_takes_one_write():
    octavia = Octavia()
    octavia.converge(wanted_lb(listener(80, 1), listener(81, 1), listener(82, 1)))
    writes = octavia.converge(wanted_lb(listener(80, 1, 2), listener(81, 2, 3), listener(82, 1)))
    assert [each.subject for each in writes] == ["the members of TCP:81", "the members of TCP:80"]


@pytest.mark.parametrize(
    ("before", "after", "narrows"),
    [
        (None, ["10.0.0.0/8"], True),
        (["10.0.0.0/8"], None, False),
        (["10.0.0.0/24"], ["10.0.0.0/8", "192.0.2.0/24"], False),
        (["10.0.0.0/24"], ["10.0.0.0/25", "10.0.0.128/25"], False),
        (["10.0.0.0/24"], ["10.0.0.0/25", "192.0.2.0/24"], True),
    ],
)
def test_only_ranges_that_shut_somebody_out_restrict(before, after, narrows):
    octavia = Octavia()
    old, new = (
        wanted_lb(listener(80), source_ranges=texts and frozenset(map(ip_network, texts)))
        for texts in (before, after)
    )
    octavia.converge(old)
    assert [each.stage is Stage.RESTRICT for each in octavia.writes(new)] == [narrows]


def subjects(writes):
    return [f"{each.method} {each.subject}" for each in writes]


def test_a_port_changes_protocol_only_once_its_new_pool_and_certificate_have_been_taken():
    octavia, served = Octavia(), listener(80, 1)
    octavia.converge(wanted_lb(served))
    assert subjects(octavia.converge(wanted_lb(served, proxying=Proxying("PROXY")))) == [
        "POST pool TCP:80 for PROXY",
        "PUT the members of TCP:80",
        "PUT default_pool_id of listener TCP:80",
        "DELETE pool TCP:80",
    ]
    assert subjects(
        octavia.converge(wanted_lb(served, proxying=Proxying("PROXY", False, "r")))
    ) == [
        "POST listener for a trial of TLS",
        "DELETE listener TCP:80, to make it anew for TERMINATED_HTTPS",
        "DELETE listener TCP:65535",
        "POST listener TCP:80",
    ]


def test_a_node_with_no_pod_joins_only_a_pool_that_checks_it():
    octavia, served = Octavia(), listener(80, 1)
    octavia.converge(wanted_lb(served, monitor=Monitor()))
    idle = Member(ip_address("10.0.1.2"), 8080, backup=True)
    local = replace(served, members=served.members | {idle})
    writes = octavia.converge(wanted_lb(local, node_check=CHECK))
    assert [(e.method, e.body and len(e.body.get("members", "-"))) for e in writes] == [
        ("PUT", 1),
        ("DELETE", None),
        ("POST", 1),
        ("PUT", 2),
    ]


@settings(max_examples=12, derandomize=True, database=None, deadline=None)
@given(*[st.integers(0, 1300)] * 3, st.sampled_from([V4, V6]), st.sampled_from([None, CHECK]))
def test_any_pool_reaches_octavia_in_requests_that_it_takes(count, shift, ending, subnet, check):
    def pool(first):
        base = ip_address("10.1.100.100" if subnet is V4 else "fd00:1111:2222:3333:4444:5555::")
        found = (
            Member(base + n, 30080, f"namespace/a-pod-with-a-long-name-{n}", int(n - first < count))
            for n in range(first, first + count + ending)
        )
        lb = LoadBalancer("web", (Vip(subnet),), (Listener("TCP", 80, frozenset(found)),))
        return capabilities.adapt(replace(lb, node_check=check), (2, 29))

    octavia = Octavia()
    for lb, warnings in pool(0), pool(shift):
        assert len(json.dumps(bodies.load_balancer(lb, ["tag"]))) < 114_600
        writes = octavia.converge(lb)
        assert all(len(json.dumps(each.body)) < 114_688 for each in writes)
        assert all(
            e.body["members"] or not count + ending for e in writes if e.stage is Stage.MEMBERS
        )
        (present,) = octavia.members.values()
        serving = sum(each["weight"] for each in present)
        assert (serving == count) != bool(warnings)
        assert len(present) <= 1000
        assert serving >= min(count, 750)


@pytest.mark.parametrize(("drains", "meanwhile"), [(True, 400), (False, 200)])
def test_many_members_are_replaced_at_once_and_deleted_once_changes_pause(drains, meanwhile):
    def pool(first):
        found = (Member(ip_address("10.1.0.0") + n, 80) for n in range(first, first + 200))
        return wanted_lb(Listener("TCP", 80, frozenset(found)), drains=drains)

    octavia = Octavia()
    octavia.converge(pool(0))
    octavia.batching = Batching(is_quiet=False)
    assert len(octavia.converge(pool(200))) == 1
    octavia.batching = Batching()
    (present,) = octavia.members.values()
    assert (len(present), sum(each["weight"] for each in present)) == (meanwhile, 200)
    sizes = [len(each.body["members"]) for each in octavia.converge(pool(200))]
    assert sizes == [325, 233, 200] * drains


def test_beyond_the_limit_a_new_member_displaces_one_at_most():
    def chosen(count):
        return wanted_lb(listener(80, *range(count)), max_members=100).listeners[0].members

    assert all(len(chosen(n) - chosen(n + 1)) <= 1 for n in range(100, 200, 7))


@pytest.mark.parametrize(
    ("change", "kept", "in_the_way"),
    [
        ({}, True, False),
        ({"provider": "amphora"}, False, False),
        ({"vips": (Vip(PODS),)}, False, False),
        ({"vips": (Vip(V4), Vip(V6))}, False, False),
        ({"vips": (Vip(V4, ip_address("10.0.0.6")),)}, False, False),
        ({"provider": "amphora", "vips": (Vip(V4, ip_address("10.0.0.5")),)}, False, True),
        ({"provider": "amphora", "port_id": "port"}, False, True),
    ],
)
def test_what_needs_a_new_load_balancer(change, kept, in_the_way):
    lb = replace(wanted_lb(provider="ovn"), **change)
    assert (FOUND.can_become(lb), FOUND.conflicts_with(lb)) == (kept, in_the_way)


OWN, VIPS, CLIENTS = "10.0.1.0/24", "10.0.0.0/24", "192.0.2.0/24"


@pytest.mark.parametrize(
    ("fields", "external", "admitted"),
    [
        ({"source_ranges": None}, False, {8080: {None}}),
        ({}, False, {8080: {CLIENTS}}),
        ({"provider": "amphora"}, False, {8080: {VIPS}}),
        ({"proxying": Proxying("PROXY")}, False, {8080: {VIPS}}),
        ({"proxying": Proxying("PROXY")}, True, {8080: {OWN}}),
        ({"flavor_id": "any"}, False, {8080: {CLIENTS, VIPS}}),
        ({"node_check": CHECK}, False, {8080: {CLIENTS}, 31000: {OWN, VIPS}}),
    ],
)
def test_members_admit_every_source_that_they_see(fields, external, admitted):
    lb = wanted_lb(listener(80, 1), **{"provider": "ovn", "source_ranges": RANGES, **fields})
    found = security_groups.rules(lb, {ip_address("10.0.1.1"): PODS.cidr}, external)
    assert found == {
        ("ingress", "IPv4", "tcp", port, port, each) for port in admitted for each in admitted[port]
    }
