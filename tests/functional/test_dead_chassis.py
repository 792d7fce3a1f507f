"""Simulated chassis in a real southbound database. tests/unit/test_liveness.py has the timing."""

from uuid import uuid4

import pytest

from ovn_lb_provider.agent import service
from ovn_lb_provider.helper import liveness
from ovn_lb_provider.helper import operations as ops
from ovn_lb_provider.helper.syntax import CANARY
from sandbox.waiting import wait_for
from tests.functional.rig import Rig

A, B, C = "10.0.0.10", "10.0.0.100", "10.0.1.10"


@pytest.fixture
def rig(workspace, monkeypatch):
    """A, B and C are each on a chassis of their own, which has their address for a name."""
    monkeypatch.setattr(liveness, "SHORTEST_PAUSE", 0.1)
    monkeypatch.setattr(service, "TICK_SECONDS", 0.02)
    with Rig(workspace, chassis_timeout=0.2, chassis_heartbeat_rate=1000) as made:
        made.nb_server.ctl("init")
        datapath = uuid4()
        made.sb.transact(ops.insert("Datapath_Binding", datapath, tunnel_key=1))
        for key, name in enumerate([A, B, C], 1):
            chassis, encap = uuid4(), uuid4()
            port = {"logical_port": made.machines[name].id, "tunnel_key": key}
            made.sb.transact(
                ops.insert("Encap", encap, type="geneve", ip=name, chassis_name=name),
                ops.insert("Chassis", chassis, name=name, encaps=[encap]),
                ops.insert("Chassis_Private", None, name=name, chassis=chassis),
                ops.insert("Port_Binding", None, datapath=datapath, chassis=chassis, **port),
            )
        made.verdicts("online", A, B, C)
        yield made


def answer(rig, *names):
    """What northd and those chassis do when `nb_cfg` is raised."""
    nb_cfg = rig.nb.rows("NB_Global")[0]["nb_cfg"]
    rig.sb.transact(
        *(o for n in names for o in ops.update_named("Chassis_Private", n, nb_cfg=nb_cfg))
    )


def answer_until(rig, names, object_id, status):
    def shows():
        answer(rig, *names)
        return rig.operating(object_id) == [status]

    wait_for(shows, f"the status {status}")
    rig.settle()


def drop_check(rig, address):
    """What northd does once no row lists a member."""
    assert f"{address}:80" not in str([row["vips"] for row in rig.nb.rows("Load_Balancer")])
    rig.sb.transact({"op": "delete", "table": "Service_Monitor", "where": [["ip", "==", address]]})
    rig.settle()


def test_its_member_gets_no_traffic_until_it_answers_and_passes_a_new_probe(rig):
    ids = rig.lb(A, B)
    answer_until(rig, [B, C], ids.members[A], "ERROR")
    assert rig.backends(ids.lb) == [f"{B}:80"]
    assert rig.operating(ids.members[B], ids.lb) == ["ONLINE", "DEGRADED"]
    code, findings, _ = rig.cli("doctor")
    assert (code, [each["Cause"] for each in findings]) == (
        1,
        [f"Its chassis {A} does not answer."],
    )

    drop_check(rig, A)
    answer(rig, A, B, C)
    wait_for(lambda: not rig.nb.rows("NB_Global")[0]["external_ids"], "the chassis to be back")
    rig.settle()
    assert (rig.backends(ids.lb), rig.operating(ids.members[A])) == ([f"{B}:80"], ["ERROR"])

    rig.verdicts("online", A)
    answer_until(rig, [A, B, C], ids.lb, "ONLINE")
    assert rig.backends(ids.lb) == [f"{B}:80", f"{A}:80"]


def test_a_backup_takes_over_and_the_next_agent_changes_nothing(rig):
    ids = rig.lb(A, B)
    rig.octavia.update(ids.members[B], backup=True)
    rig.settle()
    answer_until(rig, [B, C], ids.members[A], "ERROR")
    assert rig.backends(ids.lb) == [f"{B}:80"]

    drop_check(rig, A)
    before = rig.versions(), len(rig.octavia.messages)
    rig.stop_agent()
    rig.start_agent()
    rig.settle()
    assert (rig.versions(), len(rig.octavia.messages)) == before


@pytest.mark.parametrize("damage", ["pg-del", "acl-del", "pg-set-ports", "destroy Address_Set"])
def test_each_round_changes_a_flow_on_every_chassis_with_a_probed_member(rig, damage):
    """Not by C, which has no security group. An ACL would make its switch drop more."""
    ports, seen = [rig.machines[each] for each in (A, B)], set()
    for each in ports:
        rig.neutron.add_to_security_group(each.id)
    ids = rig.lb(A, B, C)

    def has_changed_again():
        answer(rig, A, B, C)
        sets, group = rig.nb.rows("Address_Set"), rig.port_groups().get(CANARY)
        seen.update(each["addresses"] for each in sets)
        return len(seen) > 2 and group == ({each.id for each in ports}, {match})

    match = f"outport == @{CANARY} && ip4.src == ${CANARY}"
    wait_for(has_changed_again, "three rounds")
    rig.nb_server.ctl(*damage.split(), CANARY, *[ports[0].id] * (damage == "pg-set-ports"))
    seen.clear()
    wait_for(has_changed_again, "the canary to be mended")

    rig.octavia.delete(ids.lb)
    wait_for(lambda: rig.is_clean() and not rig.nb.rows("Address_Set"), "the canary to go")


def test_a_deleted_chassis_is_forgotten_and_its_member_stays_out(rig):
    ids = rig.lb(A, B)
    answer_until(rig, [B, C], ids.members[A], "ERROR")
    drop_check(rig, A)
    rig.sb.transact(ops.delete_named("Chassis", A))
    wait_for(lambda: not rig.nb.rows("NB_Global")[0]["external_ids"], "the chassis's mark to go")
    rig.settle()
    assert (rig.backends(ids.lb), rig.operating(ids.members[A])) == ([f"{B}:80"], ["ERROR"])
