"""The diff, run against a model of Octavia that fills in defaults as the real one does."""

import itertools
from dataclasses import replace
from ipaddress import ip_address, ip_network

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ovn_lb_provider.k8s.lb import capabilities, security_groups
from ovn_lb_provider.k8s.lb.diff import Stage, diff
from ovn_lb_provider.k8s.lb.model import Listener, LoadBalancer, Member, Monitor, Vip
from ovn_lb_provider.k8s.lb.observed import ObservedChildren, ObservedLoadBalancer, ObservedVip
from tests.unit.k8s.service_builders import PODS, V4, V6

FOUND = ObservedLoadBalancer(
    "lb", "ovn", "ACTIVE", True, (ObservedVip(V4.id, ip_address("10.0.0.5"), "port"),)
)
RANGES = frozenset([ip_network("192.0.2.0/24")])
DEFAULTS = {
    "listeners": {"default_pool_id": None, "allowed_cidrs": None, "timeout_client_data": 50000},
    "pools": {"session_persistence": None},
    "healthmonitors": {},
}


class Octavia:
    def __init__(self):
        self.tables = {name: {} for name in DEFAULTS}
        self.members, self._ids = {}, map(str, itertools.count())

    def writes(self, lb, found=FOUND):
        listeners, pools, monitors = (list(table.values()) for table in self.tables.values())
        monitors = {each["pool_id"]: each for each in monitors}
        return diff(lb, found, ObservedChildren(listeners, pools, self.members, monitors), ["tag"])

    def converge(self, lb, pick=lambda writes: writes[0]):
        made = []
        while writes := self.writes(lb):
            made.append(pick(writes))
            self.apply(made[-1])
            assert len(made) < 50
        return made

    def apply(self, write):
        collection, key, members = [*write.path.split("/"), None, None][:3]
        table, fields = self.tables[collection], next(iter((write.body or {0: 0}).values()))
        sound = {"provisioning_status": "ACTIVE", "admin_state_up": True}
        if members:
            self.members[key] = [each | sound for each in fields]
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
                self.members[key] = []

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
        timeouts=draw(st.sampled_from([(), (("timeout_client_data", 7),)])),
        source_ranges=draw(st.sampled_from([None, RANGES])),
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


def test_a_disabled_load_balancer_is_enabled_only_once_its_ranges_apply():
    octavia, disabled = Octavia(), replace(FOUND, enabled=False)
    octavia.converge(wanted_lb(listener(80)))
    narrowed = wanted_lb(listener(80), source_ranges=RANGES)
    (restrict,) = octavia.writes(narrowed, disabled)
    assert restrict.stage is Stage.RESTRICT
    octavia.apply(restrict)
    (enable,) = octavia.writes(narrowed, disabled)
    assert enable.body == {"loadbalancer": {"admin_state_up": True}}


def test_an_open_listener_that_is_yet_to_be_deleted_keeps_it_disabled():
    octavia = Octavia()
    octavia.converge(wanted_lb(listener(80)))
    moved = wanted_lb(listener(81), source_ranges=RANGES)
    writes = octavia.writes(moved, replace(FOUND, enabled=False))
    assert {each.path.split("/")[0] for each in writes} == {"listeners", "pools"}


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


@pytest.mark.parametrize(
    ("provider", "ranges", "source"),
    [("ovn", None, None), ("ovn", RANGES, "192.0.2.0/24"), ("amphora", RANGES, "10.0.0.0/24")],
)
def test_members_admit_clients_or_the_proxy(provider, ranges, source):
    lb = wanted_lb(listener(80, 1, 2), provider=provider, source_ranges=ranges)
    assert security_groups.rules(lb) == {("ingress", "IPv4", "tcp", 8080, 8080, source)}
