"""Requests stay durable and nothing stays locked, whatever fails at whichever moment."""

import threading
import time
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
from octavia_lib.api.drivers.exceptions import DriverError, UnsupportedOptionError

from ovn_lb_provider.agent import probe_ports, progress
from ovn_lb_provider.agent.core import Timing
from ovn_lb_provider.errors import AddressTaken, Rejected, Unavailable
from ovn_lb_provider.helper.topology import ACTIVE
from sandbox.waiting import wait_for
from tests.functional.octavia import LB, MEMBER, MONITOR, CommitFailed
from tests.functional.rig import QUICK, Rig

A, B, C = "10.0.0.10", "10.0.0.100", "10.0.1.10"


def provisioning(rig, object_id):
    return rig.octavia.db[object_id].provisioning


def test_nothing_is_served_or_reported_before_octavia_has_committed(rig):
    ids = rig.lb(A)
    rig.stop_agent()
    rig.start_agent(Timing(grace=60))
    rig.octavia.messages.clear()
    asked = []
    rig.octavia.before_answer = lambda: asked.append(True)

    def commit_slowly():
        wait_for(lambda: len(asked) >= 3, "the agent to keep asking")
        assert rig.backends(ids.lb) == [f"{A}:80"]
        assert not rig.octavia.messages

    rig.octavia.before_commit = commit_slowly
    rig.octavia.create(MEMBER, ids.lb, pool_id=ids.pool, address=B)
    rig.settle()
    assert rig.backends(ids.lb) == [f"{A}:80", f"{B}:80"]


@pytest.mark.parametrize("api_down", [False, True])
def test_a_commit_that_outlasts_the_grace_is_waited_for(rig, api_down):
    blocked, send = threading.Event(), rig.octavia.send
    rig.octavia.send = lambda statuses: blocked.set() or send(statuses)
    rig.octavia.before_commit = lambda: blocked.wait(30)
    rig.octavia.api_down = api_down
    ids = rig.lb(A)
    assert rig.backends(ids.lb) == [f"{A}:80"]


@pytest.mark.parametrize("api_down", [False, True])
def test_a_change_that_octavia_rolls_back_is_never_served(rig, api_down):
    ids = rig.lb(A)
    before = rig.row(ids.lb)
    rig.octavia.api_down, rig.octavia.fail_next_commit = api_down, True
    with pytest.raises(CommitFailed):
        rig.octavia.create(MEMBER, ids.lb, pool_id=ids.pool, address=B)
    rig.settle()
    assert rig.row(ids.lb) == before
    assert B not in str(rig.record(ids.lb))


def test_a_rolled_back_change_does_not_ride_on_the_next_one(rig):
    ids = rig.lb(A, B)
    rig.stop_agent()
    rig.octavia.fail_next_commit = True
    with pytest.raises(CommitFailed):
        rig.octavia.delete(ids.members[A])
    rig.octavia.delete(ids.members[B])
    rig.start_agent()
    rig.settle()
    assert rig.backends(ids.lb) == [f"{A}:80"]
    assert [entry.id for entry in rig.octavia.entries(MEMBER)] == [ids.members[A]]


def test_a_create_that_octavia_rolls_back_leaves_nothing(rig):
    rig.octavia.fail_next_commit = True
    with pytest.raises(CommitFailed):
        rig.lb(A, additional=[rig.front6])
    rig.settle()
    assert rig.is_clean()


@pytest.mark.parametrize("call", ["create", "batch", "delete"])
@pytest.mark.parametrize("step", range(1, 5))
def test_the_agent_dies_after_any_one_of_its_writes(rig, call, step):
    ids = None if call == "create" else rig.lb(A)
    writes, died = [], threading.Event()

    def fatal(owner, name):
        real = getattr(owner, name)

        def write(*args, **kwargs):
            if threading.current_thread() is threading.main_thread():
                return real(*args, **kwargs)
            if died.is_set():
                raise Unavailable("this agent is dead")
            result = real(*args, **kwargs)
            writes.append(name)
            if len(writes) == step:
                died.set()
                raise Unavailable("this agent has just died")
            return result

        return write

    with pytest.MonkeyPatch.context() as patch:
        targets = (rig.agent.core.nb, "commit"), (rig.octavia, "send")
        for owner, name in *targets, (rig.neutron, "create_port"), (rig.neutron, "delete_port"):
            patch.setattr(owner, name, fatal(owner, name))
        if call == "create":
            ids = rig.lb(C, settle=False)
        elif call == "batch":
            rig.octavia.batch(ids.pool, [{"address": C, "protocol_port": 80}])
        else:
            rig.octavia.delete(ids.lb)
        assert died.wait(30)
        rig.stop_agent()

    rig.start_agent()
    rig.settle()
    if call == "delete":
        assert not rig.octavia.db
        wait_for(rig.is_clean, "everything to go")
    else:
        assert list(rig.row(ids.lb)["ip_port_mappings"]) == [C]
        assert "request" not in rig.record(ids.lb)
        expected = sorted([f"ovn-lb-vip-{ids.lb}", "ovn-lb-vip-probe-back-0"])
        wait_for(lambda: rig.neutron.provider_ports() == expected, "unused ports to go")


def test_a_status_is_kept_until_octavia_takes_it(rig):
    ids = rig.lb(A)
    rig.octavia.driver_agent_down = True
    rig.octavia.create(MEMBER, ids.lb, pool_id=ids.pool, address=B)
    wait_for(lambda: len(rig.backends(ids.lb)) == 2, "the member to be served")
    assert "request" in rig.record(ids.lb)
    rig.octavia.driver_agent_down = False
    rig.settle()
    assert "request" not in rig.record(ids.lb)


def test_a_lost_answer_from_neutron_doubles_no_port(rig):
    rig.neutron.losing_answers = {"create_port"}
    ids = rig.lb(A)
    assert provisioning(rig, ids.lb) == "ACTIVE"
    assert set(rig.neutron.provider_ports()) == {f"ovn-lb-vip-{ids.lb}", "ovn-lb-vip-probe-front-0"}
    assert len(rig.neutron.provider_ports()) == 2


def test_a_vip_port_that_appears_after_its_call_failed_is_collected(rig):
    rig.neutron.losing_answers, rig.neutron.failing = {"create_port"}, {"ports"}
    with pytest.raises(DriverError):
        rig.lb(A)
    assert rig.neutron.provider_ports()
    rig.neutron.failing = set()
    rig.settle()
    assert rig.is_clean()


@pytest.mark.parametrize("in_ovn", [True, False], ids=["late", "hidden and not in OVN"])
def test_a_vip_port_that_the_cleaning_up_could_not_see_goes_too(rig, monkeypatch, in_ovn):
    create, delayed = rig.neutron.create_port, []

    def stall(*arguments, **fields):
        delayed.append(partial(create, *arguments, **fields))
        raise Unavailable("Neutron does not answer.")

    rig.stop_agent()
    monkeypatch.setattr(rig.neutron, "create_port", stall)
    with pytest.raises(DriverError):
        rig.lb(A)
    if not in_ovn:
        port, listed, blank = delayed[0](), rig.neutron._list, [[]] * 3
        rig.nb_server.ctl("lsp-del", port.id)
        monkeypatch.setattr(rig.neutron, "_list", lambda of: blank.pop() if blank else listed(of))
    rig.start_agent()
    wait_for(rig.is_clean, "the cleaning up")
    if in_ovn:
        delayed[0]()
        wait_for(rig.is_clean, "the late port to go")


def test_a_request_outlasts_an_outage_of_neutron(rig):
    ids = rig.lb(A)
    rig.stop_agent()
    rig.start_agent(replace(QUICK, request_timeout=0, outage_timeout=3600))
    rig.neutron.failing = {"delete_port"}
    rig.neutron.calls.clear()
    rig.octavia.delete(ids.lb)
    wait_for(lambda: rig.neutron.calls["delete_port"] > 4, "some attempts")
    assert provisioning(rig, ids.lb) == "PENDING_DELETE"
    rig.neutron.failing = set()
    wait_for(rig.is_clean, "the deletion")


def test_a_refusal_after_an_outage_is_tried_again(rig, monkeypatch):
    ids = rig.lb(A, monitored=False)
    rig.stop_agent()
    rig.start_agent(replace(QUICK, request_timeout=100, outage_timeout=3600))
    clock = SimpleNamespace(monotonic=time.monotonic)
    monkeypatch.setattr(progress, "time", clock)
    errors, create_port = [AddressTaken("not yet"), Unavailable("down")], rig.neutron.create_port

    def recovering(*arguments, **fields):
        clock.monotonic = lambda: time.monotonic() + 200
        if errors:
            raise errors.pop()
        return create_port(*arguments, **fields)

    monkeypatch.setattr(rig.neutron, "create_port", recovering)
    monitor = rig.octavia.create(MONITOR, ids.lb, pool_id=ids.pool)
    rig.wait_until_unlocked()
    assert (errors, provisioning(rig, monitor)) == ([], "ACTIVE")


def test_a_create_ends_in_error_without_a_probe_port_and_is_still_deletable(rig):
    rig.octavia.before_commit = lambda: rig.neutron.failing.add("create_port")
    rig.stop_agent()
    ids = rig.lb(A, settle=False)
    rig.start_agent()
    rig.wait_until_unlocked()
    assert provisioning(rig, ids.lb) == provisioning(rig, ids.monitor) == "ERROR"
    assert rig.neutron.calls["create_port"] > 2
    # Unchecked, the member serves. Checked but unmapped, it would not.
    assert (rig.backends(ids.lb), rig.row(ids.lb)["health_check"]) == ([f"{A}:80"], {})

    rig.octavia.delete(ids.lb)
    rig.settle()
    assert rig.is_clean()


def test_a_monitor_that_had_no_probe_port_starts_by_itself_later(rig):
    ids = rig.lb(A, monitored=False)
    rig.neutron.failing = {"create_port"}
    monitor = rig.octavia.create(MONITOR, ids.lb, pool_id=ids.pool)
    rig.wait_until_unlocked()
    assert (provisioning(rig, ids.lb), provisioning(rig, monitor)) == ("ACTIVE", "ERROR")
    rig.neutron.failing = set()
    wait_for(lambda: rig.row(ids.lb)["ip_port_mappings"], "the member to be mapped")


def test_a_delete_that_failed_is_never_active_and_refuses_a_failover(rig):
    ids = rig.lb(A)
    rig.octavia.messages.clear()
    rig.neutron.failing = {"delete_port"}
    rig.octavia.delete(ids.lb)
    rig.wait_until_unlocked()
    assert provisioning(rig, ids.lb) == "ERROR"
    wait_for(lambda: "request" not in rig.record(ids.lb), "the failure to be noted")
    with pytest.raises(UnsupportedOptionError, match="Delete it again"):
        rig.octavia.failover(ids.lb)

    rig.neutron.failing = set()
    rig.octavia.delete(ids.lb)
    rig.settle()
    wait_for(rig.is_clean, "everything to go")
    sent = {status.provisioning for message in rig.octavia.messages for status in message.values()}
    assert sent == {"ERROR", "DELETED"}


def test_a_transaction_that_ovn_keeps_refusing_ends_in_error_and_a_failover_mends_it(rig):
    ids = rig.lb(A)
    commit = rig.agent.core.nb.commit

    def refuse_serving_rows(operations):
        if "vips" in str(operations).replace('"vips"', ""):
            raise Rejected("constraint violation")
        commit(operations)

    rig.agent.core.nb.commit = refuse_serving_rows
    member = rig.octavia.create(MEMBER, ids.lb, pool_id=ids.pool, address=B)
    rig.wait_until_unlocked()
    assert provisioning(rig, ids.lb) == provisioning(rig, member) == "ERROR"

    rig.agent.core.nb.commit = commit
    rig.octavia.failover(ids.lb)
    rig.settle()
    assert {entry.provisioning for entry in rig.octavia.db.values()} == {"ACTIVE"}
    assert rig.backends(ids.lb) == [f"{A}:80", f"{B}:80"]


def test_a_standby_takes_over(rig):
    with rig.new_agent() as standby:
        ids = rig.lb(A)
        with standby.index.view() as topology:
            assert not topology.first(ACTIVE)
        rig.stop_agent()
        rig.octavia.create(MEMBER, ids.lb, pool_id=ids.pool, address=B)
        rig.wait_until_unlocked()
    assert rig.backends(ids.lb) == [f"{A}:80", f"{B}:80"]


def test_two_active_agents_make_no_duplicates(rig, monkeypatch):
    monkeypatch.setattr("ovn_lb_provider.agent.service.LOCK", "as_on_another_raft_member")
    with rig.new_agent(QUICK) as second:
        assert second.index.wait_for(lambda topology: topology.first(ACTIVE), 30)
        made = [rig.lb(A, C, settle=False) for _ in range(10)]
        rig.wait_until_unlocked()
        wait_for(lambda: len(rig.neutron.provider_ports()) == 10 + 2, "one probe port per subnet")
        assert second.queue.wait_until_idle(30)
    rig.settle()
    assert len(rig.nb.rows("Load_Balancer")) == 10 * 2
    assert all(len(rig.row(ids.lb)["ip_port_mappings"]) == 2 for ids in made)


def test_the_audit_corrects_the_record_and_unlocks_what_is_stuck(workspace):
    with Rig(workspace, audit_interval=0.3) as rig:
        drifted, stuck = rig.lb(A), rig.lb(A, B)
        rig.stop_agent()
        db = rig.octavia.db
        db[drifted.members[A]].fields["admin_state_up"] = False
        db[stuck.lb].provisioning = db[stuck.pool].provisioning = "PENDING_UPDATE"
        db[stuck.members[B]].provisioning = "PENDING_DELETE"
        rig.start_agent()
        rig.wait_until_unlocked()
        assert rig.backends(stuck.lb) == [f"{A}:80"]
        wait_for(lambda: rig.operating(drifted.members[A]) == ["OFFLINE"], "the audit")
        assert rig.backends(drifted.lb) == []
        assert len(rig.octavia.entries(LB)) == 2


def test_a_neutron_that_lists_nothing_as_it_starts_leaks_no_port(rig):
    ids, ports = rig.lb(), rig.neutron.ports
    lies = [[], []]
    rig.neutron.ports = lambda **filters: lies.pop() if lies else ports(**filters)
    rig.octavia.delete(ids.lb)
    rig.settle()
    assert rig.is_clean()


def test_a_neutron_that_denies_a_probe_port_as_it_starts_leaks_none(rig, monkeypatch):
    monkeypatch.setattr(probe_ports, "_APPEAR_SECONDS", 0.3)
    ids, delete = rig.lb(A), rig.neutron.delete_port
    lies = [404, 404]
    rig.neutron.delete_port = lambda port_id: lies.pop() if lies else delete(port_id)
    rig.octavia.delete(ids.monitor)
    wait_for(lambda: len(rig.neutron.provider_ports()) == 1, "the probe port to go")


def test_a_probe_port_that_never_reached_ovn_is_replaced(rig, monkeypatch):
    monkeypatch.setattr(probe_ports, "_APPEAR_SECONDS", 0.3)
    ids, name = rig.lb(A, monitored=False), "ovn-lb-vip-probe-front-0"
    lost = rig.neutron.create_port("front", "front-0", name=name, device_id=name)
    rig.nb_server.ctl("lsp-del", lost.id)
    rig.settle()
    rig.octavia.create(MONITOR, ids.lb, pool_id=ids.pool)
    wait_for(lambda: rig.row(ids.lb)["ip_port_mappings"], "the member to be mapped")
    assert len(rig.neutron.provider_ports()) == 2


def test_a_delete_that_failed_finishes_by_itself_and_never_comes_back(rig):
    ids = rig.lb(A)
    rig.neutron.failing.add("ports")
    rig.octavia.delete(ids.lb)
    rig.wait_until_unlocked()
    assert rig.octavia.db[ids.lb].provisioning == "ERROR"
    rig.neutron.failing.clear()
    rig.settle()
    rig.agent.verify(ids.lb)
    rig.settle()
    assert (rig.is_clean(), rig.octavia.db) == (True, {})


@pytest.mark.parametrize("call", ["delete", "batch"])
def test_a_rolled_back_deletion_is_not_carried_out_while_the_api_is_down(rig, call):
    ids = rig.lb(A)
    rig.octavia.api_down = rig.octavia.fail_next_commit = True
    new = [{"address": B, "protocol_port": 80}]
    sent = len(rig.octavia.messages)
    with pytest.raises(CommitFailed):
        rig.octavia.delete(ids.lb) if call == "delete" else rig.octavia.batch(ids.pool, new)
    wait_for(lambda: len(rig.octavia.messages) >= sent + 2, "the agent to try twice")
    rig.octavia.api_down = False
    rig.settle()
    assert (rig.backends(ids.lb), ids.members[A] in rig.octavia.db) == ([f"{A}:80"], True)


def test_a_missing_probe_port_holds_up_no_unrelated_request(rig):
    ids = rig.lb(A, monitored=False)
    rig.neutron.failing.add("create_port")
    rig.octavia.create(MONITOR, ids.lb, pool_id=ids.pool)
    rig.wait_until_unlocked()
    rig.stop_agent()
    rig.start_agent(Timing(request_timeout=3600))
    rig.octavia.update(ids.listener, allowed_cidrs=["10.0.0.0/8"])
    rig.wait_until_unlocked()
    assert rig.port_groups()


@pytest.mark.parametrize("kind", ["lb", "listener", "pool", "monitor", "member"])
def test_a_rolled_back_deletion_of_an_object_in_error_leaves_no_trace(rig, kind):
    ids = rig.lb(A)
    object_id = ids.members[A] if kind == "member" else getattr(ids, kind)
    rig.octavia.db[object_id].provisioning = "ERROR"

    def state():
        statuses = rig.octavia.statuses(ids.lb)
        return statuses, rig.serving(ids.lb), rig.neutron.provider_ports()

    before = state()
    rig.octavia.fail_next_commit = True
    with pytest.raises(CommitFailed):
        rig.octavia.delete(object_id)
    rig.settle()
    assert state() == before
    assert not {"request", "deleting"} & rig.record(ids.lb).keys()

    rig.octavia.delete(object_id)
    rig.settle()
    assert object_id not in rig.octavia.db


def test_a_delete_that_failed_is_finished_although_a_second_one_is_rolled_back(rig):
    ids = rig.lb(A)
    rig.neutron.failing = {"delete_port"}
    rig.octavia.delete(ids.lb)
    wait_for(lambda: "request" not in rig.record(ids.lb), "the failure to be noted")
    rig.stop_agent()
    rig.octavia.fail_next_commit, rig.neutron.failing = True, set()
    with pytest.raises(CommitFailed):
        rig.octavia.delete(ids.lb)
    rig.start_agent()
    rig.settle()
    assert rig.octavia.db == {}
    wait_for(rig.is_clean, "everything to go")


def test_a_delete_that_failed_is_finished_although_the_agent_dies_as_it_reports_that(rig):
    ids, send, died = rig.lb(A), rig.octavia.send, threading.Event()

    def send_and_die(statuses):
        if not died.is_set():
            send(statuses)
            died.set()
        raise Unavailable("this agent is dead")

    rig.octavia.send, rig.neutron.failing = send_and_die, {"delete_port"}
    rig.octavia.delete(ids.lb)
    assert died.wait(30)
    rig.stop_agent()
    assert (provisioning(rig, ids.lb), "request" in rig.record(ids.lb)) == ("ERROR", True)

    rig.octavia.send, rig.neutron.failing = send, set()
    rig.start_agent()
    rig.settle()
    assert rig.octavia.db == {}
    wait_for(rig.is_clean, "everything to go")
