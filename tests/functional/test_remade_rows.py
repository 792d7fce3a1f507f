"""From 25.03, northd loses a row that goes and comes back with one UUID between two of its runs."""

import pytest

from sandbox.services import Service, accepts
from tests.functional.octavia import LISTENER

A = "10.0.0.10"


@pytest.fixture
def northd(rig, workspace):
    control = workspace.path / "northd.ctl"
    databases = f"--ovnnb-db={rig.nb_server.unix}", f"--ovnsb-db={rig.sb_server.unix}"
    command = [workspace.ovn.bin / "ovn-northd", *databases, f"--unixctl={control}"]
    service = Service(workspace, "northd", command, lambda: accepts(control))
    service.start()
    yield service
    service.kill()


def balancing_flows(rig):
    rig.nb_server.ctl("--wait=sb", "sync")
    return {row["match"] for row in rig.sb.rows("Logical_Flow") if f"{A}:80" in row["actions"]}


def disable_and_enable(rig, ids):
    rig.octavia.update(ids.lb, admin_state_up=False)
    rig.settle()
    rig.octavia.update(ids.lb, admin_state_up=True)


def replace_the_listener(rig, ids):
    rig.octavia.delete(ids.listener)
    rig.settle()
    rig.octavia.create(LISTENER, ids.lb, default_pool_id=ids.pool)


@pytest.mark.parametrize("remake", [disable_and_enable, replace_the_listener])
def test_a_row_that_is_made_again_while_northd_is_paused_has_flows(rig, northd, remake):
    balancing_flows(rig)
    ids = rig.lb(A, monitored=False)
    flows, first = balancing_flows(rig), rig.row(ids.lb)
    assert flows

    northd.pause()
    remake(rig, ids)
    rig.settle()
    northd.resume()
    assert rig.row(ids.lb)["_uuid"] != first["_uuid"]
    assert balancing_flows(rig) == flows


def test_its_checks_are_new_too(rig):
    ids = rig.lb(A)
    (first,) = rig.nb.rows("Load_Balancer_Health_Check")
    disable_and_enable(rig, ids)
    rig.settle()
    (second,) = rig.nb.rows("Load_Balancer_Health_Check")
    assert second["_uuid"] != first["_uuid"]


def test_a_row_that_is_only_changed_keeps_its_uuid(rig):
    ids = rig.lb(A)
    first = rig.row(ids.lb)["_uuid"]
    rig.octavia.batch(ids.pool, [{"address": "10.0.1.10", "protocol_port": 81}])
    rig.settle()
    assert rig.row(ids.lb)["_uuid"] == first
