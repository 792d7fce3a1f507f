import pytest

from ovn_lb_provider.helper import topology as t
from ovn_lb_provider.helper.status import status_changes
from ovn_lb_provider.model.objects import Listener, Pool
from ovn_lb_provider.model.record import Record, Status
from tests.unit import builders
from tests.unit.builders import World, lb, member, monitor, planned, served

UP, DOWN, NEW, UNPLUGGED, SHUT, ABSENT = (f"10.0.0.{n}" for n in range(10, 16))


def world(**how):
    topology = World(**how).machines(UP, DOWN, NEW).verdict(UP, True).verdict(DOWN, False)
    return topology.machines(UNPLUGGED, up=False).machines(SHUT, enabled=False).verdict(SHUT, True)


def statuses(model, topology=None, **reported):
    return builders.statuses(model, planned(model, topology or world(), reported))


@pytest.mark.parametrize(
    ("backend", "monitored", "plain"),
    [
        (member(UP), "ONLINE", "NO_MONITOR"),
        (member(DOWN), "ERROR", "NO_MONITOR"),
        (member(UP, 81), "NO_MONITOR", "NO_MONITOR"),
        (member(NEW), "NO_MONITOR", "NO_MONITOR"),
        (member(UNPLUGGED), "ERROR", "NO_MONITOR"),
        (member(SHUT), "ERROR", "NO_MONITOR"),
        (member(ABSENT), "ERROR", "NO_MONITOR"),
        (member(DOWN, enabled=False), "OFFLINE", "OFFLINE"),
        (member(DOWN, weight=0), "DRAINING", "DRAINING"),
    ],
)
def test_a_member(backend, monitored, plain):
    assert statuses(lb(*served(), backend, monitor()))[backend.id] == monitored
    assert statuses(lb(*served(), backend))[backend.id] == plain
    assert statuses(lb(*served(), backend, monitor(enabled=False)))[backend.id] == plain


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ([], "ONLINE"),
        ([member(UP), member(NEW)], "ONLINE"),
        ([member(UP), member(DOWN)], "DEGRADED"),
        ([member(DOWN), member(ABSENT)], "ERROR"),
        ([member(UP), member(DOWN, enabled=False)], "ONLINE"),
        ([member(UP, enabled=False), member(DOWN)], "ERROR"),
        ([member(UP, weight=0), member(DOWN)], "ERROR"),
    ],
)
def test_health_rises_to_the_pool_the_listener_and_the_load_balancer(members, expected):
    found = statuses(lb(*served(), monitor(), *members))
    assert [found["p"], found["p/80"], found["lb"]] == [expected] * 3


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (served("q", 81), "DEGRADED"),
        ([Listener("l", "TCP", 81, enabled=False)], "ERROR"),
        ([Pool("q", "TCP")], "ERROR"),
    ],
)
def test_a_load_balancer_with_one_failed_listener(other, expected):
    assert statuses(lb(*served(), monitor(), member(DOWN), *other))["lb"] == expected


def test_a_disabled_load_balancer_takes_everything_offline():
    model = lb(*served(), monitor(), member(UP), enabled=False)
    assert set(statuses(model).values()) == {"OFFLINE"}


def test_members_that_are_served_unchecked_say_so():
    backend = member(UP)
    assert statuses(lb(*served(), monitor(), backend), world(probes=[]))[backend.id] == "NO_MONITOR"


def test_the_last_verdict_stands_while_health_is_unknown():
    topology, backend = world(), member(NEW)
    del topology.facts[t.HEALTH_KNOWN,]
    model = lb(*served(), monitor(), backend)
    assert statuses(model, topology, **{backend.id: "ERROR"})[backend.id] == "ERROR"


def test_only_a_request_sends_provisioning_statuses():
    old, new = member(UP), member(DOWN)
    before = lb(*served(), old)
    after = before.without([old.id]).with_children([new])
    operating = dict.fromkeys(after.refs, "ONLINE")
    record = Record(before, reported={ref.id: "ONLINE" for ref in before.refs})
    assert status_changes(record, operating) == {new.ref: Status(None, "ONLINE")}
    assert status_changes(record.accept(after, [new.ref]), operating) == {
        old.ref: Status("DELETED"),
        **dict.fromkeys(after.refs, Status("ACTIVE", "ONLINE")),
    }
