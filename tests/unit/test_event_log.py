"""What the log says of members, from real plans."""

import logging
from dataclasses import replace

import pytest

from ovn_lb_provider.agent.event_log import EventLog
from ovn_lb_provider.agent.report import Observed, Report
from ovn_lb_provider.agent.throttle import LINES
from ovn_lb_provider.errors import Unavailable
from ovn_lb_provider.helper.status import operating_statuses
from ovn_lb_provider.model.record import Record
from tests.unit.builders import World, lb, member, monitor, planned, served

A = "10.0.0.10"
MEMBER = replace(member(A), id="A")
MODEL = lb(*served(), monitor(), MEMBER)
NAME = "The member A (10.0.0.10:80) in pool p of load balancer lb"


@pytest.fixture(autouse=True)
def _info(caplog):
    caplog.set_level(logging.INFO, "ovn_lb_provider")


def report(topology, reported, model=MODEL):
    wanted = planned(model, topology, reported)
    found = Observed(
        Record(model, reported=reported), operating_statuses(model, wanted), wanted.health
    )
    return Report(model.id, {}, observed=found)


def passing():
    return World().machines(A).verdict(A, True)


def failing():
    return World().machines(A).verdict(A, False)


@pytest.mark.parametrize(
    ("topology", "before", "text"),
    [
        (failing(), "ONLINE", "went down: probes fail"),
        (World().machines(A, up=False), None, "went down: port down, or never up"),
        (World().machines(A, enabled=False), "ONLINE", "went down: port disabled"),
        (World(), "ONLINE", "went down: no port has the address"),
        (passing().dead_chassis(A), "ONLINE", "went down: chassis dead is dead"),
        (passing(), "ERROR", "came back: probes pass again"),
        (World().machines(A), "ERROR", "came back: served without a verdict"),
        (passing(), None, None),
        (passing(), "NO_MONITOR", None),
        (failing(), "ERROR", None),
    ],
)
def test_a_member_that_goes_down_or_comes_back_is_named_with_the_cause(
    caplog, topology, before, text
):
    EventLog().reconciled(report(topology, {"A": before} if before else {}))
    assert caplog.messages == ([f"{NAME} {text}"] if text else [])


@pytest.mark.parametrize("change", [{"enabled": False}, {"weight": 0}])
def test_one_that_is_taken_out_of_service_has_not_come_back(caplog, change):
    model = MODEL.with_children([replace(MEMBER, **change)])
    EventLog().reconciled(report(failing(), {"A": "ERROR"}, model))
    assert caplog.messages == []


def test_each_change_is_told_once_while_octavia_takes_no_status(caplog):
    events = EventLog()
    events.reconciled(report(failing(), {"A": "ONLINE"}))
    for topology in failing(), failing(), passing(), passing():
        events.reconciled(report(topology, {}))
    assert caplog.messages == [
        f"{NAME} went down: probes fail",
        f"{NAME} came back: probes pass again",
    ]


def test_500_members_of_one_pool_are_one_line(caplog):
    model = lb(*served(), monitor(), *(member(A, port) for port in range(1000, 1500)))
    EventLog().reconciled(report(passing().dead_chassis(A), {}, model))
    assert caplog.messages == [
        f"500 members ({A}:1000, {A}:1001, {A}:1002, ...) in pool p of load balancer lb "
        "went down: chassis dead is dead"
    ]


def test_500_load_balancers_are_a_few_lines_and_a_summary(caplog):
    events, dead, failed = EventLog(), report(passing().dead_chassis(A), {}), report(failing(), {})
    for number in range(500):
        events.reconciled(replace(dead if number < 480 else failed, lb_id=str(number)))
    events.flush()
    assert caplog.messages[LINES:] == [
        "490 more members of 490 load balancers went down: "
        "chassis dead is dead (470); probes fail (20)"
    ]
    events.flush()
    events.reconciled(failed)
    assert caplog.messages[LINES + 1 :] == [f"{NAME} went down: probes fail"]


def test_an_outage_that_fails_every_load_balancer_is_summed_up_and_hides_no_bug(caplog):
    events = EventLog()
    for number in range(1000):
        events.will_retry(str(number % 500), Unavailable("Away."), "neutron", 1)
    events.will_retry("lb", KeyError("bug"), "unexpected", 1)
    events.flush()
    bug, summary = caplog.records[LINES:]
    assert (bug.levelname, bug.exc_info[0]) == ("ERROR", KeyError)
    assert summary.message == "990 more attempts failed, on 500 objects: neutron (990)"
