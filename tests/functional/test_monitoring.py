"""The agent's endpoint. tests/scenario/test_monitoring.py has it on a real cloud."""

import re
import socket
import threading
from dataclasses import replace

import pytest

from ovn_lb_provider.helper import operations as ops
from sandbox.waiting import wait_for
from tests.functional import northd
from tests.functional.octavia import MEMBER
from tests.functional.rig import QUICK, Rig
from tests.watching import ALL_UP, ROOT, Endpoint, alerts, dashboard_queries

A, B = "10.0.0.10", "10.0.0.100"


@pytest.fixture
def rig(workspace):
    with Rig(workspace, monitoring_port=workspace.reserve_port()) as made:
        yield made


@pytest.fixture
def agent(rig):
    endpoint = Endpoint(rig.settings.monitoring_port)
    endpoint.expect({"active": 1} | ALL_UP)
    return endpoint


def test_statuses_are_counted_as_they_change_and_again_after_a_restart(rig, agent):
    ids, _ = rig.lb(A, B), rig.lb(A, monitored=False)
    rig.verdicts("online", A)
    rig.verdicts("offline", B)
    counts = {"members ONLINE": 1, "members ERROR": 1, "members NO_MONITOR": 1}
    counts |= {"load_balancers ONLINE": 1, "load_balancers DEGRADED": 1, "members UNKNOWN": 0}
    agent.expect(counts | {"requests_total done": 2, "request_duration_seconds_count": 2})
    assert agent.scrape()["reconcile_duration_seconds_count"] >= 2
    rig.stop_agent()
    rig.start_agent()
    agent.expect(counts | {"requests_total done": 0})
    rig.octavia.delete(ids.lb)
    agent.expect(counts | {"members ONLINE": 0, "members ERROR": 0, "load_balancers DEGRADED": 0})


def test_a_stuck_request_shows_its_age_and_cause_and_a_restart_does_not_hide_it(rig, agent):
    ids = rig.lb(A, monitored=False)
    rig.octavia.driver_agent_down = True
    rig.octavia.create(MEMBER, ids.lb, pool_id=ids.pool, address=B)
    agent.expect({"pending_requests": 1, "queue_failing": 1, "connection_up octavia_sockets": 0})
    agent.expect_above("errors_total octavia_sockets", 0)
    agent.expect_above("oldest_request_age_seconds", 1)
    rig.stop_agent()
    rig.start_agent()
    agent.expect({"pending_requests": 1})
    assert agent.scrape()["oldest_request_age_seconds"] > 1
    rig.octavia.driver_agent_down = False
    agent.expect({"pending_requests": 0, "oldest_request_age_seconds": 0, "queue_failing": 0})


def test_a_request_that_neutron_fails_is_counted(rig, agent):
    ids = rig.lb(A, monitored=False)
    rig.neutron.failing = {"delete_port"}
    rig.octavia.delete(ids.lb)
    agent.expect({"requests_total error": 1})
    wait_for(lambda: agent.scrape()["errors_total neutron"], "the error to be counted")


def test_each_service_is_checked_without_any_request(rig, agent):
    rig.neutron.failing = {"ports"}
    agent.expect(ALL_UP | {"connection_up neutron": 0})
    rig.neutron.failing, rig.octavia.api_down = set(), True
    agent.expect(ALL_UP | {"connection_up octavia_api": 0})
    assert agent.get("/readyz") == (200, "ok\n")


def test_without_a_database_it_is_healthy_but_not_ready_and_shows_nothing_stale(rig, agent):
    rig.lb(A, monitored=False)
    rig.nb_server.kill()
    down = {"connection_up northbound": 0, "active": 0, "load_balancers ONLINE": None}
    agent.expect(ALL_UP | down)
    assert agent.get("/healthz") == (200, "ok\n")
    assert agent.get("/readyz") == (503, "waiting for the northbound database\n")
    rig.nb_server.start()
    agent.expect(ALL_UP | {"active": 1, "load_balancers ONLINE": 1})


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_an_agent_that_has_lost_a_thread_is_not_healthy(rig, agent, monkeypatch):
    monkeypatch.setattr("ovn_lb_provider.agent.heartbeat.time", None)
    wait_for(lambda: agent.get("/healthz") == (503, "stopped: heartbeat\n"), "the thread to die")
    assert agent.scrape()["dead_threads"] == 1


def test_a_standby_is_healthy_and_has_no_backlog(rig, agent, workspace):
    standby = Endpoint(workspace.reserve_port())
    rig.settings = replace(rig.settings, monitoring_port=standby.port)
    for _ in range(6):
        rig.lb(A, monitored=False)
    with rig.new_agent():
        standby.expect(ALL_UP | {"active": 0, "queue_depth": 0, "load_balancers ONLINE": 6})
        assert [standby.get(path) for path in ("/healthz", "/readyz")] == [(200, "ok\n")] * 2
        rig.stop_agent()
        standby.expect({"active": 1})


def test_a_silent_northd_shows_with_no_chassis_and_nb_cfg_stays(rig, agent):
    rig.nb.transact(ops.insert("NB_Global", None, nb_cfg=7, sb_cfg=7))
    for _ in range(2):
        agent.expect_above("northd_lag_seconds", 0.3)
        # It goes on asking, to wake a northd that has taken over.
        wait_for(lambda: rig.nb.rows("NB_Global")[0]["sb_cfg"] < 6, "another question")
        assert [row["nb_cfg"] for row in rig.nb.rows("NB_Global")] == [7]
        with northd.answering(rig.nb):
            agent.expect({"northd_lag_seconds": 0})


def test_raises_of_nb_cfg_that_northd_leaves_unanswered_do_not_restart_the_lag(rig, agent):
    rig.nb_server.ctl("init")
    agent.expect_above("northd_lag_seconds", 0.5)
    rig.nb_server.ctl("set", "NB_Global", ".", "nb_cfg=5")
    rig.settle()
    assert agent.scrape()["northd_lag_seconds"] > 0.5


def test_a_taken_port_is_logged_once_and_stops_nothing(rig, caplog):
    rig.stop_agent()
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        port = squatter.getsockname()[1]
        rig.settings = replace(rig.settings, monitoring_port=port)
        rig.start_agent()
        assert rig.backends(rig.lb(A).lb) == [f"{A}:80"]
    Endpoint(port).expect({"active": 1, "requests_total done": 1})
    assert caplog.text.count(f"monitoring_port {port}: Address already in use") == 1


def test_a_scrape_calls_nobody_and_needs_no_lock_of_a_reconcile(rig, agent):
    rig.lb(A)
    rig.stop_agent()
    rig.start_agent(replace(QUICK, check_interval=3600))
    agent.expect(ALL_UP | {"load_balancers ONLINE": 1})
    rig.settle()
    before = rig.neutron.calls.copy()
    rig.octavia.api_down = rig.octavia.driver_agent_down = True
    with rig.agent.index.view():
        assert agent.scrape().items() >= ALL_UP.items()
    assert rig.neutron.calls == before


def test_a_service_that_hangs_holds_up_neither_a_scrape_nor_another_check(rig, agent):
    called, released = threading.Event(), threading.Event()
    rig.neutron.ping = lambda: (called.set(), released.wait(60))
    rig.stop_agent()
    rig.start_agent()
    assert called.wait(30)
    rig.octavia.api_down = True
    agent.expect({"connection_up octavia_api": 0})
    released.set()


def test_nothing_in_a_cloud_adds_a_series(rig, agent):
    empty = set(agent.scrape())
    ids, newer = rig.lb(A, B), rig.lb(A)
    rig.verdicts("offline", A)
    rig.settle()
    changes = "external_ids:format=99", f'external_ids:"status:{newer.lb}"=invented'
    rig.nb_server.ctl("set", "Load_Balancer", f"ovn-lb-record-{newer.lb}", *changes)
    agent.expect({"load_balancers UNKNOWN": 1, "errors_total newer_record": 1})
    rig.octavia.delete(ids.members[B])
    rig.settle()
    assert set(agent.scrape()) == empty


def test_the_rules_and_the_dashboard_use_only_what_is_exported(agent):
    exported = {}
    for sample in agent.samples():
        exported.setdefault(sample.name, set()).update(sample.labels.items())
    for query in [*alerts().values(), *dashboard_queries()]:
        selectors = re.findall(r"\b(up|(?:ovn|process)_\w+)(?:\{([^}]*)\})?", query)
        assert selectors, query
        for name, matchers in selectors:
            labels = set() if name == "up" else exported[name]
            for label, values in re.findall(r'(\w+)=~?"([^"]*)"', matchers):
                assert label == "job" or {(label, v) for v in values.split("|")} <= labels, query
            grouped = {w for by in re.findall(r"by \((.*?)\)", query) for w in by.split(", ")}
            assert grouped <= {"job", *dict(labels)}, query


def test_the_manual_has_every_metric_label_and_alert(agent):
    manual = (ROOT / "docs/monitoring.md").read_text()
    ours = [each for each in agent.samples() if each.name.startswith("ovn_lb_agent_")]
    names = {re.sub(r"^ovn_lb_agent_|_(bucket|count|sum)$", "", each.name) for each in ours}
    values = {value for each in ours for key, value in each.labels.items() if key != "le"}
    words = {each for each in names if not each.endswith("_created")} | values | set(alerts())
    assert [each for each in words if f"`{each}`" not in manual] == []
