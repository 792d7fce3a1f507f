"""Nobody waits for somebody else's trouble. A call that hangs stands for one that is slow."""

import threading
from collections import Counter

import pytest

from ovn_lb_provider.agent import reconcile
from ovn_lb_provider.agent.core import Timing
from ovn_lb_provider.errors import Unavailable
from ovn_lb_provider.helper.topology import ACTIVE, RECORD
from ovn_lb_provider.model.objects import Ref
from ovn_lb_provider.model.record import Status
from ovn_lb_provider.ovsdb import pool_pointers, records, rpc
from ovn_lb_provider.ovsdb.store import RecordStore
from sandbox.waiting import wait_for
from tests.functional.octavia import LISTENER, MEMBER, MONITOR, POOL

A, B, C = "10.0.0.10", "10.0.0.100", "10.0.1.10"


@pytest.fixture
def rig(rig):
    rig.stop_agent()
    rig.start_agent(Timing())
    return rig


@pytest.fixture
def hang(rig, monkeypatch):
    """`hang(owner, name)` makes a method hang until `release` is called. It returns the calls."""
    released = threading.Event()

    def start(owner, name):
        real, calls = getattr(owner, name), []

        def hanging(*arguments, **options):
            if threading.current_thread() is not threading.main_thread():
                calls.append(arguments)
                released.wait(120)
            return real(*arguments, **options)

        monkeypatch.setattr(owner, name, hanging)
        return calls

    start.release = released.set
    yield start
    released.set()


def with_backup(rig):
    """A load balancer whose primary is A, and whose backup is B."""
    ids = rig.lb(A, B)
    rig.octavia.update(ids.members[B], backup=True)
    rig.verdicts("online", A, B)
    rig.settle()
    assert rig.backends(ids.lb) == [f"{A}:80"]
    return ids


def fail_the_primary(rig, ids):
    rig.verdicts("offline", A)
    wait_for(lambda: rig.backends(ids.lb) == [f"{B}:80"], "the switch to the backup")


@pytest.mark.parametrize("deletes", [4, 12])
def test_deletes_that_wait_for_neutron_hold_up_no_other_request_and_no_health(rig, hang, deletes):
    ids, doomed = with_backup(rig), [rig.lb(A, C) for _ in range(deletes)]
    calls = hang(rig.neutron, "delete_port")
    for each in doomed:
        rig.octavia.delete(each.lb)
    wait_for(lambda: len(calls) >= 4, "the calls to Neutron")

    rig.octavia.update(ids.members[B], weight=2)
    wait_for(lambda: rig.octavia.db[ids.lb].provisioning == "ACTIVE", "the other request")
    fail_the_primary(rig, ids)
    wait_for(lambda: rig.operating(ids.members[A]) == ["ERROR"], "the member's status")
    assert all(each.lb in rig.octavia.pending() for each in doomed)
    hang.release()
    rig.settle()
    assert {*rig.neutron.provider_ports()} == {f"ovn-lb-vip-{ids.lb}", "ovn-lb-vip-probe-front-0"}


@pytest.mark.parametrize(
    ("service", "method"),
    [("octavia", "before_answer"), ("neutron", "create_port"), ("octavia", "send")],
    ids=["Octavia's API", "a probe port", "the driver agent"],
)
def test_health_does_not_wait_for_the_load_balancers_own_request(rig, hang, service, method):
    ids = with_backup(rig)
    calls = hang(getattr(rig, service), method)
    member = rig.octavia.create(MEMBER, ids.lb, pool_id=ids.pool, address=C, backup=True)
    wait_for(lambda: calls, "the call that hangs")
    rig.verdicts("offline", A)
    wait_for(lambda: f"{B}:80" in rig.backends(ids.lb), "the switch to the backup")
    # A change is served only once it is confirmed and has its probe port.
    assert (f"{C}:80" in rig.backends(ids.lb)) == (method == "send")
    hang.release()
    rig.settle()
    assert sorted(rig.backends(ids.lb)) == [f"{B}:80", f"{C}:80"]
    assert rig.operating(ids.members[A], member) == ["ERROR", "NO_MONITOR"]


@pytest.mark.parametrize("slow", ["audit", "routes"])
def test_health_and_its_statuses_do_not_wait_for_the_agents_own_questions(rig, hang, slow):
    ids = with_backup(rig)
    if slow == "audit":
        calls = hang(rig.octavia, "before_answer")
        rig.agent.verify(ids.lb)
    else:
        calls = hang(rig.neutron, "_list")
        rig.add_shared_network()
    wait_for(lambda: calls, "the call that hangs")
    fail_the_primary(rig, ids)
    wait_for(lambda: rig.operating(ids.members[A]) == ["ERROR"], "the member's status")
    hang.release()
    rig.settle()
    assert rig.operating(ids.members[A]) == ["ERROR"]


def test_a_request_ends_only_when_its_probe_port_has_gone(rig, hang):
    ids = rig.lb(A)
    calls = hang(rig.neutron, "delete_port")
    rig.octavia.delete(ids.monitor)
    wait_for(lambda: calls, "the call to Neutron")
    other = rig.lb(B, monitored=False, settle=False)
    wait_for(lambda: other.lb not in rig.octavia.pending(), "another request to end")
    assert ids.lb in rig.octavia.pending()
    hang.release()
    rig.settle()
    assert "ovn-lb-vip-probe-front-0" not in rig.neutron.provider_ports()


def test_a_probe_port_that_is_being_deleted_is_neither_used_nor_waited_for(rig, hang):
    old = rig.lb(A)
    (before,) = rig.row(old.lb)["ip_port_mappings"].values()
    calls = hang(rig.neutron, "delete_port")
    rig.octavia.delete(old.monitor)
    wait_for(lambda: calls, "the call to Neutron")
    new = rig.lb(A, settle=False)
    wait_for(lambda: new.lb not in rig.octavia.pending(), "the new load balancer")
    (after,) = rig.row(new.lb)["ip_port_mappings"].values()
    hang.release()
    rig.settle()
    assert before != after
    assert rig.row(new.lb)["ip_port_mappings"] == {A: after}


def test_a_long_plan_holds_up_no_other_request(rig, monkeypatch):
    huge, other = rig.lb(A), rig.lb(A)
    planning, released, plan = threading.Event(), threading.Event(), reconcile.plan

    def slow_plan(lb, *arguments):
        if lb.id == huge.lb:
            planning.set()
            released.wait(120)
        return plan(lb, *arguments)

    monkeypatch.setattr(reconcile, "plan", slow_plan)
    rig.callback(released.set)
    rig.octavia.delete(huge.members[A])
    assert planning.wait(30)
    rig.octavia.create(MEMBER, other.lb, pool_id=other.pool, address=B)
    wait_for(lambda: other.lb not in rig.octavia.pending(), "the other request")
    released.set()
    rig.settle()


def test_one_member_of_thousands_costs_no_decoding_or_writing_of_the_others(rig, monkeypatch):
    children = []
    for n in range(10):
        children += [
            (LISTENER, {"default_pool_id": f"pool{n}", "protocol_port": n + 1}),
            (POOL, {"pool_id": f"pool{n}"}),
            (MONITOR, {"pool_id": f"pool{n}"}),
            *(
                (MEMBER, {"pool_id": f"pool{n}", "address": A, "protocol_port": port})
                for port in range(1, 501)
            ),
        ]
    rig.octavia.create_lb(rig.front, *children)
    rig.settle()
    written, commit = [], rig.agent.core.nb.commit
    monkeypatch.setattr(rig.agent.core.nb, "commit", lambda o: written.append(o) or commit(o))
    caches = records._decode_child, records._encode_child
    before = [each.cache_info().misses for each in caches]

    rig.octavia.delete(rig.octavia.entries(MEMBER)[0].id)
    rig.settle()
    assert [each.cache_info().misses for each in caches] == before
    # One pool's list of backends, of the ten, is most of it.
    assert len(str(written)) < 12_000


def test_a_standby_that_takes_over_serves_a_new_request_first(rig, monkeypatch):
    with rig.new_agent(Timing()) as standby:
        watched = [rig.lb(A, monitored=False) for _ in range(30)]
        order, real = [], standby.core.reconciler.reconcile
        monkeypatch.setattr(
            standby.core.reconciler,
            "reconcile",
            lambda lb_id, *how, **more: order.append(lb_id) or real(lb_id, *how, **more),
        )
        newest = watched[-1]
        rig.agent.queue.close()
        rig.octavia.create(MEMBER, newest.lb, pool_id=newest.pool, address=B)
        assert standby.index.wait_for(lambda t: "request" in t.first(RECORD, newest.lb), 30)
        rig.stop_agent()
        assert standby.index.wait_for(lambda t: t.first(ACTIVE), 30)
        rig.wait_until_unlocked()
    # Each of the four workers had taken a key before the standby became active.
    assert order.index(newest.lb) < 8


@pytest.mark.parametrize("ranges", [None, ["10.0.0.0/8"]], ids=["open", "with ACLs"])
def test_a_new_subnet_on_a_crowded_router_takes_a_few_transactions(rig, monkeypatch, ranges):
    crowd = [rig.lb(A, monitored=False, settle=False) for _ in range(60)]
    rig.settle()
    for each in crowd if ranges else ():
        rig.octavia.update(each.listener, allowed_cidrs=ranges)
    rig.settle()
    commits, commit = [], rig.agent.core.nb.commit
    monkeypatch.setattr(rig.agent.core.nb, "commit", lambda o: commits.append(o) or commit(o))
    rig.neutron.add_network("new", "10.0.9.0/24")
    rig.neutron.link("router", "new")
    rig.settle()
    (switch,) = (each for each in rig.nb.rows("Logical_Switch") if each["name"] == "neutron-new")
    assert len(switch["load_balancer"]) == len(crowd)
    assert len([each for each in commits if each[0]["op"] != "comment"]) <= 10


def test_a_workers_first_call_finds_the_pool_without_a_scan(rig, monkeypatch):
    monkeypatch.setattr(pool_pointers, "MANY_RECORDS", 1)
    ids, tested, transact = rig.lb(A), Counter(), rpc.transact

    def spy(endpoint, timeout, operations):
        tested.update(clause[0] for each in operations for clause in each["where"])
        return transact(endpoint, timeout, operations)

    def owner():
        with monkeypatch.context() as patch:
            patch.setattr(rpc, "transact", spy)
            return RecordStore(rig.settings.nb, 30).owner_of(ids.pool)

    assert (owner(), set(tested)) == (ids.lb, {"_uuid"})
    # As in a small cloud, or as release 1.0 wrote it.
    rig.nb_server.ctl("clear", "Load_Balancer", records.NAME_PREFIX + ids.lb, "health_check")
    assert (owner(), set(tested)) == (ids.lb, {"_uuid", "external_ids"})
    rig.octavia.delete(ids.members[A])
    rig.settle()
    rig.octavia.delete(ids.pool)
    rig.settle()
    assert rig.nb.rows("Load_Balancer_Health_Check") == []


def reconnect(rig):
    rig.nb_server.kill()
    assert rig.agent.index.wait_for(lambda topology: not topology.first(ACTIVE), 30)
    rig.nb_server.start()
    rig.wait_until_connected()


def test_health_does_not_wait_for_neutron_in_an_agent_that_inherits_a_request(rig):
    ids = with_backup(rig)
    rig.stop_agent()
    rig.octavia.create(MEMBER, ids.lb, pool_id=ids.pool, address=C, backup=True)
    rig.neutron.failing = {"create_port"}
    rig.verdicts("offline", A)
    rig.start_agent(Timing(outage_timeout=3600))
    wait_for(lambda: f"{B}:80" in rig.backends(ids.lb), "the switch to the backup")
    assert ids.lb in rig.octavia.pending()


def test_that_agent_gives_up_no_probed_member_for_one_that_it_cannot_probe_yet(rig):
    ids = rig.lb(A, B)
    rig.stop_agent()
    rig.octavia.batch(ids.pool, [{"address": each, "protocol_port": 80} for each in (A, C)])
    rig.neutron.failing = {"create_port"}
    rig.neutron.calls.clear()
    rig.start_agent(Timing(outage_timeout=3600))
    wait_for(lambda: rig.neutron.calls["create_port"] > 2, "some attempts")
    assert sorted(rig.backends(ids.lb)) == sorted([f"{A}:80", f"{B}:80"])


def test_a_request_overtakes_statuses_of_health_which_then_do_not_stay_on_top(rig, monkeypatch):
    ids, send = with_backup(rig), rig.octavia.send
    waiting, released = threading.Event(), threading.Event()

    def first_hangs(statuses):
        if not waiting.is_set():
            waiting.set()
            released.wait(120)
        send(statuses)

    monkeypatch.setattr(rig.octavia, "send", first_hangs)
    fail_the_primary(rig, ids)
    assert waiting.wait(30)
    rig.verdicts("online", A)
    wait_for(lambda: rig.backends(ids.lb) == [f"{A}:80"], "the primary's return")
    rig.octavia.update(ids.members[B], weight=2)
    rig.wait_until_unlocked()
    rig.settle()
    sent = len(rig.octavia.messages)
    released.set()
    wait_for(lambda: len(rig.octavia.messages) > sent + 1, "the late statuses and their repair")
    wait_for(lambda: rig.operating(ids.members[A]) == ["ONLINE"], "the true status")


def test_a_successor_does_not_repeat_statuses_that_are_still_on_their_way(rig, monkeypatch):
    ids, on_their_way = with_backup(rig), []

    def lost_sight_of(statuses):
        on_their_way.append(statuses)
        raise Unavailable("no answer")

    with monkeypatch.context() as patch:
        patch.setattr(rig.octavia, "send", lost_sight_of)
        rig.octavia.update(ids.members[B], weight=2)
        wait_for(lambda: on_their_way, "the statuses")
        rig.stop_agent()
    rig.start_agent(Timing(grace=3600))
    fail_the_primary(rig, ids)
    other = rig.lb(A, settle=False)
    wait_for(lambda: other.lb not in rig.octavia.pending(), "another request")
    assert rig.octavia.db[ids.lb].provisioning == "PENDING_UPDATE"

    rig.octavia.send(on_their_way[0])
    rig.octavia.update(ids.members[B], weight=3)
    rig.wait_until_unlocked()


def test_a_successor_does_not_bring_back_the_model_from_before_a_served_request(
    rig, hang, monkeypatch
):
    """Its workers must not begin while it is still taking note of what it has inherited."""
    ids, wrote = rig.lb(A), threading.Event()
    with rig.new_agent(Timing()) as successor:
        reconciler, nb = successor.core.reconciler, successor.core.nb
        note_records, commit = reconciler.note_records, nb.commit
        wait_for(lambda: nb.current and successor.core.sb.current, "both databases")
        reconciler.follow_health(ids.lb)  # Like one that has been active, it now minds verdicts.
        rig.verdicts("online", A)
        rig.settle()
        sent = hang(rig.octavia, "send")
        rig.octavia.create(MEMBER, ids.lb, pool_id=ids.pool, address=B)
        wait_for(lambda: sent, "the request to be served")

        def note_late(lb_ids, after_a_break=False):
            wrote.wait(0.5 if after_a_break else 0)
            return note_records(lb_ids, after_a_break)

        asked = hang(rig.octavia, "before_answer")
        monkeypatch.setattr(reconciler, "note_records", note_late)
        monkeypatch.setattr(nb, "commit", lambda operations: (wrote.set(), commit(operations)))
        rig.stop_agent()
        wait_for(lambda: asked, "the successor to ask Octavia")
        commit([{"op": "comment", "comment": "the answer follows all earlier writes"}])
        assert rig.backends(ids.lb) == [f"{A}:80", f"{B}:80"]
        hang.release()


def test_a_reconcile_that_outlasts_the_lock_leaves_no_model_for_health_to_follow(rig, hang):
    ids, reconciler = rig.lb(A), rig.agent.core.reconciler
    stalled = hang(reconciler, "_delete_ports"), hang(reconciler, "_sources_in_ovn")
    rig.agent.queue.add(ids.lb)
    wait_for(lambda: any(stalled), "the reconcile to stall")
    rig.octavia.create(MEMBER, ids.lb, pool_id=ids.pool, address=B)
    reconnect(rig)
    # What another agent would have done meanwhile.
    (vip,) = rig.row(ids.lb)["vips"]
    rig.nb_server.ctl("set", "Load_Balancer", ids.lb, f'vips:"{vip}"="{A}:80,{B}:80"')
    rig.agent.queue.close()
    hang.release()
    wait_for(lambda: stalled[0], "the reconcile to go on")
    wait_for(lambda: not any(e.is_alive() for e in workers(rig.agent)), "the reconcile to end")
    rig.agent.core.nb.commit([{"op": "comment", "comment": "the answer follows all updates"}])
    reconciler.follow_health(ids.lb)
    assert rig.backends(ids.lb) == [f"{A}:80", f"{B}:80"]


def workers(agent):
    return [each for each in agent._threads if each.name.startswith("worker")]


@pytest.mark.parametrize("step", ["note_records", "outdated_by"])
def test_an_error_while_taking_over_leaves_no_idle_agent_with_the_lock(
    rig, monkeypatch, caplog, step
):
    ids = rig.lb(A)
    with rig.new_agent(Timing()) as successor:
        core = successor.core
        wait_for(lambda: core.nb.current and core.sb.current, "both databases")
        owner = core.reconciler if step == "note_records" else core.subnet_routes
        real, failures = getattr(owner, step), [RuntimeError("injected")]

        def fail_once(*arguments, **options):
            if core.nb.live and failures:
                raise failures.pop()
            return real(*arguments, **options)

        monkeypatch.setattr(owner, step, fail_once)
        rig.stop_agent()
        wait_for(lambda: not failures, "the error")
        wait_for(lambda: "RuntimeError: injected" in caplog.text, "its traceback")
        caplog.clear()
        rig.octavia.create(MEMBER, ids.lb, pool_id=ids.pool, address=B)
        rig.wait_until_unlocked()
    assert rig.backends(ids.lb) == [f"{A}:80", f"{B}:80"]


def test_health_does_not_wait_after_a_reconnect_either(rig, hang):
    ids = with_backup(rig)
    reconnect(rig)
    rig.settle()
    calls = hang(rig.octavia, "before_answer")
    rig.octavia.update(ids.members[B], weight=1)
    wait_for(lambda: calls, "the call that hangs")
    fail_the_primary(rig, ids)


def test_a_request_is_confirmed_again_after_the_lock_was_lost(rig, hang):
    ids = rig.lb(A)
    calls = hang(rig.neutron, "create_port")
    rig.octavia.create(MEMBER, ids.lb, pool_id=ids.pool, address=C)
    wait_for(lambda: calls, "the call that hangs")
    # What another agent would do meanwhile, before it died.
    locked = (rig.octavia.db[each] for each in rig.octavia.pending())
    rig.octavia.send({Ref(each.kind, each.id): Status("ACTIVE") for each in locked})
    reconnect(rig)
    rig.octavia.messages.clear()
    hang.release()
    rig.settle()
    assert not any(s.provisioning for each in rig.octavia.messages for s in each.values())
    assert len(rig.backends(ids.lb)) == 2


def test_an_audit_that_a_request_overtook_is_asked_again(rig, monkeypatch):
    ids, sync = rig.lb(A, monitored=False), rig.agent.core.octavia_sync
    began, sending, read, returning = (threading.Event() for _ in range(4))
    rebuild, send = sync.rebuild, rig.octavia.send

    def rebuild_during_the_request(*arguments):
        began.set()
        sending.wait(30)
        rebuilt = rebuild(*arguments)
        read.set()
        returning.wait(30)
        return rebuilt

    monkeypatch.setattr(sync, "rebuild", rebuild_during_the_request)
    monkeypatch.setattr(rig.octavia, "send", lambda m: (sending.set(), read.wait(30), send(m)))
    rig.agent.verify(ids.lb)
    assert began.wait(30)
    rig.octavia.messages.clear()
    rig.octavia.update(ids.members[A], weight=1)
    wait_for(lambda: "request" not in rig.record(ids.lb), "the request to end")
    rig.agent.verify(ids.lb)
    returning.set()
    rig.settle()
    assert len(rig.octavia.messages) == 1
