"""Rows as ovn-octavia-provider leaves them in the field, damage included."""

import json
from uuid import uuid4

import pytest

from ovn_lb_provider.helper import operations as ops
from sandbox.waiting import wait_for
from tests.functional.octavia import LISTENER, MEMBER, POOL
from tests.functional.rig import content

A, B, C, A6 = "10.0.0.10", "10.0.0.100", "10.0.1.10", "fd00::a"


def their_rows(rig, lb_id):
    rows = rig.serving(lb_id)
    assert rows
    assert all("ls_refs" in row["external_ids"] for row in rows)
    return rows


def handed_back(rig):
    rig.stop_agent()
    code, losses, said = rig.cli("hand-back", "--confirm")
    assert code == 0, said
    return " ".join(each["Loss"] for each in losses)


def edit(rig, lb_id, column, **changes):
    (row,) = their_rows(rig, lb_id)
    new = {key: value for key, value in (row[column] | changes).items() if value is not None}
    update = {"op": "update", "table": "Load_Balancer", "where": [["name", "==", lb_id]]}
    rig.nb.transact(update | {"row": {column: ops.encode(new)}})


def second_row(rig, ids, **columns):
    keys = {"neutron:vip": "10.0.0.2", "enabled": "False", "ls_refs": "{"}
    rig.nb.transact(ops.insert("Load_Balancer", uuid4(), name=ids.lb, external_ids=keys, **columns))


def second_probe_port(rig, ids):
    name = f"ovn-lb-hm-{rig.front.id}"
    rig.neutron.create_port("front", rig.front.id, name=name, device_id=name)


DAMAGE = {
    "none": lambda rig, ids: None,
    "pool_None": lambda rig, ids: edit(
        rig, ids.lb, "external_ids", **{f"listener_{ids.listener}": "80:pool_None"}
    ),
    "a deleted listener": lambda rig, ids: edit(rig, ids.lb, "external_ids", listener_x="81:"),
    "wrong counts and statuses": lambda rig, ids: edit(
        rig, ids.lb, "external_ids", ls_refs='{"x": -1}', **{"neutron:member_status": "[]"}
    ),
    "affinity_timeout": lambda rig, ids: edit(rig, ids.lb, "options", affinity_timeout="None"),
    "missing and unbracketed mappings": lambda rig, ids: edit(
        rig, ids.lb, "ip_port_mappings", **{A: None, f"[{A6}]": None, A6: "port:fd00::3"}
    ),
    "two rows of one protocol": lambda rig, ids: second_row(rig, ids, protocol="tcp"),
    "rows that disagree": lambda rig, ids: second_row(rig, ids, vips={"10.0.0.9:1": f"{B}:1"}),
    "two probe ports": second_probe_port,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_leaves_no_trace(rig, damage):
    ids = rig.lb(A, C, A6, additional=[rig.front6])

    def state():
        (row,) = map(content, rig.serving(ids.lb))
        # Of two probe ports, either may be the one that is kept.
        row["ip_port_mappings"] = {
            k: v.partition(":")[0] for k, v in row["ip_port_mappings"].items()
        }
        row["external_ids"] = sorted(row["external_ids"])
        return row, rig.neutron.provider_ports()

    before = state()
    handed_back(rig)
    DAMAGE[damage](rig, ids)
    made = rig.neutron.calls["create_port"]
    rig.start_agent()
    rig.settle()
    rig.collect()
    assert state() == before
    assert rig.neutron.calls["create_port"] == made


def test_what_was_left_pending_is_finished(rig):
    ids = rig.lb(A, B)
    handed_back(rig)
    for each in ids.lb, ids.pool:
        rig.octavia.db[each].provisioning = "PENDING_UPDATE"
    rig.octavia.db[ids.members[B]].provisioning = "PENDING_DELETE"
    rig.start_agent()
    rig.settle()
    assert (rig.backends(ids.lb), ids.members[B] in rig.octavia.db) == ([f"{A}:80"], False)


def test_a_call_works_on_one_that_is_not_adopted_yet(rig):
    changed, deleted = rig.lb(A), rig.lb(C)
    handed_back(rig)
    rig.octavia.create(MEMBER, changed.lb, pool_id=changed.pool, address=B)
    rig.octavia.delete(deleted.lb)
    rig.start_agent()
    rig.settle()
    rig.collect()
    assert (rig.backends(changed.lb), rig.serving(deleted.lb)) == ([f"{A}:80", f"{B}:80"], [])
    assert len(rig.neutron.provider_ports()) == 2


def test_an_orphan_keeps_serving_and_keeps_its_probe_port(rig):
    ids = rig.lb(A)
    handed_back(rig)
    rows, rig.octavia.db = their_rows(rig, ids.lb), {}
    rig.start_agent()
    rig.settle()
    rig.collect()
    assert rig.serving(ids.lb) == rows
    assert f"ovn-lb-hm-{rig.front.id}" in rig.neutron.provider_ports()
    assert rig.cli("sync", "--remove-orphans")[0] == 0
    assert rig.is_clean()


def test_hand_back_names_the_losses_and_waits_for_the_flag(rig):
    ids = rig.lb(A, B, C, flavor={"cut_connections": True})
    for object_id, fields in [
        (ids.members[A], {"weight": 5}),
        (ids.members[B], {"weight": 0}),
        (ids.members[C], {"backup": True}),
        (ids.listener, {"allowed_cidrs": ["10.0.0.0/8"]}),
    ]:
        rig.octavia.update(object_id, **fields)
        rig.settle()
    spare = rig.octavia.create(POOL, ids.lb, lb_algorithm="SOURCE_IP", admin_state_up=False)
    rig.settle()
    udp = rig.octavia.create(LISTENER, ids.lb, protocol="UDP")
    rig.settle()
    before = rig.versions()
    code, _, said = rig.cli("hand-back", "--confirm")
    assert (code, "Stop Octavia" in said) == (2, True)
    rig.stop_agent()
    assert (rig.cli("hand-back")[0], rig.versions()) == (1, before)

    losses = handed_back(rig)
    for word in "flavor", "EVERY source", "Weights", "Draining", "Backup", "All get the algorithm":
        assert word in losses
    assert (rig.record(ids.lb), rig.port_groups()) == (None, {})
    rows = {row["protocol"]: row for row in their_rows(rig, ids.lb)}
    keys = rows["tcp"]["external_ids"]
    assert rows["tcp"]["vips"] == {"10.0.0.2:80": f"{A}:80,{C}:80"}
    assert json.loads(keys["neutron:member_status"])[ids.members[B]] == "OFFLINE"
    assert json.loads(keys["ls_refs"]) == {"neutron-front": 3, "neutron-back": 1}
    assert (keys[f"pool_{spare}:D"], rows["udp"]["external_ids"][f"listener_{udp}"]) == ("", "80:")
    assert handed_back(rig) == ""


def test_what_was_left_pending_is_finished_if_the_api_starts_late(rig):
    ids = rig.lb(A)
    handed_back(rig)
    rig.octavia.db[ids.lb].provisioning, rig.octavia.api_down = "PENDING_UPDATE", True
    rig.start_agent()
    wait_for(lambda: rig.record(ids.lb), "the adoption")
    rig.octavia.api_down = False
    rig.wait_until_unlocked()
    assert rig.octavia.db[ids.lb].provisioning == "ACTIVE"


@pytest.mark.parametrize("harm", ["lb-del {}", "remove Load_Balancer {} external_ids balancer"])
def test_hand_back_refuses_rows_that_have_no_record(rig, harm):
    ids = rig.lb(A)
    rig.stop_agent()
    rig.nb_server.ctl(*harm.format(f"ovn-lb-record-{ids.lb}").split())
    code, _, said = rig.cli("hand-back", "--confirm")
    assert (code, ids.lb in said, "ovn-lb sync" in said) == (2, True, True)
