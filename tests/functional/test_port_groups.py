"""The load balancers of one network keep their common ACLs in one port group."""

import pytest

from ovn_lb_provider.helper import operations as ops
from ovn_lb_provider.helper import syntax
from sandbox.waiting import wait_for

A = "10.0.0.10"
GROUP = syntax.port_group("front", "hairpins")


@pytest.fixture
def rig(rig):
    rig.neutron.add_to_security_group(rig.machines[A].id)
    return rig


def create(rig, *hosts):
    made = [rig.lb(A, monitored=False, settle=False, vip_address=f"10.0.0.{n}") for n in hosts]
    rig.settle()
    return made


def admitted(rig):
    """The last numbers of the VIPs that a member may be called by."""
    _, matches = rig.port_groups().get(GROUP, ((), ()))
    return sorted(int(each.rpartition(".")[2].rstrip("}")) for each in matches)


def test_the_group_comes_with_the_first_and_goes_with_the_last(rig):
    first, *others = create(rig, *range(200, 208))
    assert ([*rig.port_groups()], admitted(rig)) == ([GROUP], [*range(200, 208)])
    rig.octavia.delete(first.lb)
    rig.settle()
    assert admitted(rig) == [*range(201, 208)]
    assert rig.cli("diff")[:2] == (0, [])
    for each in others:
        rig.octavia.delete(each.lb)
    rig.settle()
    assert (rig.port_groups(), rig.nb.rows("ACL")) == ({}, [])


def test_one_that_joins_leaves_the_others_alone(rig, monkeypatch):
    (first,), planned = create(rig, 200), set()
    reconciler = rig.agent.core.reconciler
    plan = reconciler._plan
    monkeypatch.setattr(reconciler, "_plan", lambda e: planned.add(e.lb.id) or plan(e))
    (second,) = create(rig, 201)
    assert (first.lb in planned, second.lb in planned) == (False, True)


@pytest.mark.parametrize("column", ["ports", "acls", "external_ids", None])
def test_it_is_put_back_when_it_is_emptied_or_deleted(rig, column):
    create(rig, 200, 201)
    before, empty = rig.port_groups(), {} if column == "external_ids" else ()
    if column:
        rig.nb.transact(*ops.update_named("Port_Group", GROUP, **{column: empty}))
    else:
        rig.nb.transact(ops.delete_named("Port_Group", GROUP))

    def is_back():
        marks = [each["external_ids"] for each in rig.nb.rows("Port_Group")]
        return (rig.port_groups(), marks) == (before, [syntax.SHARED_ACLS])

    wait_for(is_back, "the group")
    rig.settle()
    assert len(rig.nb.rows("ACL")) == 2


def test_it_follows_the_networks_routers(rig):
    create(rig, 200, 201)
    before = rig.port_groups()
    rig.neutron.unlink("router", "front")
    wait_for(lambda: GROUP not in rig.port_groups(), "the group to go")
    rig.settle()
    assert len(rig.port_groups()) == 2
    rig.neutron.link("router", "front")
    wait_for(lambda: rig.port_groups() == before, "the group to return")
