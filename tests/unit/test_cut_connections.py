"""Whose connections OVN cuts: those of a backend that has fewer entries in a `ct_flush` row."""

from collections import Counter
from dataclasses import replace

import pytest

from ovn_lb_provider.helper import topology as t
from ovn_lb_provider.model.policy import Flavor
from tests.unit.builders import World, hosts, lb, member, monitor, names, planned, rows, served

A, B, C = "10.0.0.10", "10.0.0.100", "10.0.1.10"
VIP = "10.0.0.200:80"
CUTTING = Flavor(cut_connections=True)


def model(protocol="TCP", **fields):
    return lb(*served(protocol=protocol), member(A, weight=3), member(B), **fields)


def world():
    return World().router("r", "front", "back").machines(A, B, C)


def cut(before, after):
    def entries(wanted):
        flushing = (row for row in wanted.rows if row.options.get("ct_flush"))
        return Counter((row.key, host) for row in flushing for host in hosts(row.vips[VIP]))

    return {host for _, host in entries(before) - entries(after)}


CHANGES = {
    "less weight": lambda lb: lb.with_children([member(A, weight=2)]),
    "others gain weight": lambda lb: lb.with_children([member(B, weight=3)]),
    "a newcomer": lambda lb: lb.with_children([member(C)]),
    "draining": lambda lb: lb.with_children([member(A, weight=0)]),
    "disabled": lambda lb: lb.with_children([member(A, enabled=False)]),
    "replaced": lambda lb: lb.without([member(A).id]).with_children([member(C)]),
}


@pytest.mark.parametrize(
    ("first", "cutting_changes"),
    [
        pytest.param(model(), [], id="TCP"),
        pytest.param(model("UDP"), ["disabled", "replaced"], id="UDP"),
        pytest.param(model(flavor=CUTTING), ["draining", "disabled", "replaced"], id="cutting"),
        pytest.param(model("UDP", flavor=CUTTING), ["draining", "disabled", "replaced"], id="both"),
    ],
)
def test_which_changes_cut(first, cutting_changes):
    before = planned(first, world())
    found = {
        name: cut(before, planned(change(first), world().holding(before)))
        for name, change in CHANGES.items()
    }
    assert found == {name: {A} if name in cutting_changes else set() for name in CHANGES}


def test_a_udp_member_that_fails_its_check_loses_its_flows():
    monitored = model("UDP").with_children([monitor(type="UDP-CONNECT")])
    failing = world().add(False, t.VERDICT, f"port-{A}", member(A).address, 80, "udp")
    assert cut(planned(monitored, world()), planned(monitored, failing)) == {A}


def test_the_flush_row_takes_no_packet():
    (row,) = rows(planned(model("UDP"), world()), "flush")
    assert (list(row.checks), row.ip_port_mappings, "reject" in row.options) == ([VIP], {}, False)
    assert names(row.datapaths) == {"front", "back"}


def test_an_upgrade_from_one_row_that_serves_and_flushes_cuts_nobody():
    cutting = model(flavor=CUTTING)
    (row,) = planned(model(), world()).rows
    before = replace(planned(cutting, world()), rows=(replace(row, options={"ct_flush": "true"}),))
    after = planned(cutting, world().holding(before))
    assert cut(before, after) == set()
    assert rows(after)[0].vips == row.vips


@pytest.mark.parametrize(
    ("protocol", "topology"), [("SCTP", world()), ("TCP", world().add(True, t.SAMPLES_DROPS))]
)
def test_where_a_second_row_could_take_packets_the_serving_row_flushes(protocol, topology):
    (row,) = planned(model(protocol, flavor=CUTTING), topology).rows
    assert (row.purpose, row.options["ct_flush"]) == ("serving", "true")
