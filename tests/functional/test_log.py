"""What the log says of requests. tests/unit/test_event_log.py has what it says of members."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from oslo_context.context import RequestContext

from ovn_lb_provider import request_handler
from sandbox.waiting import wait_for
from tests.functional.octavia import MEMBER, CommitFailed

A, B = "10.0.0.10", "10.0.0.100"


def call(request_id, method, *arguments, **fields):
    """As in an API worker: in a thread whose context has that id."""

    def serve():
        RequestContext(request_id=request_id)
        return method(*arguments, **fields)

    with ThreadPoolExecutor(1) as worker:
        return worker.submit(serve).result()


@pytest.fixture
def ids(rig, caplog):
    made = rig.lb(A, monitored=False)
    caplog.clear()
    return made


@pytest.fixture
def requests(rig, caplog):
    """The lines about requests, once all is settled, with N for each duration."""

    def lines():
        rig.settle()
        found = [each for each in caplog.messages if re.match("Request|A request", each)]
        return [re.sub(r"\d+\.\d\d s", "N s", each) for each in found]

    return lines


def test_a_request_is_one_line_with_its_id_whichever_agent_ends_it(rig, ids, requests):
    rig.stop_agent()
    call("req-1", rig.octavia.delete, ids.members[A])
    rig.start_agent()
    assert requests() == [
        f"Request req-1 to delete member {ids.members[A]} ({A}:80) in pool {ids.pool} "
        f"of load balancer {ids.lb} was done in N s"
    ]


@pytest.mark.parametrize("api_down", [False, True])
def test_the_id_outlasts_a_rebuild_from_octavia(rig, ids, requests, api_down):
    rig.octavia.api_down = api_down
    call("req-1", rig.octavia.update, ids.lb, admin_state_up=False)
    rig.settle()
    call("req-2", rig.octavia.update, ids.pool, admin_state_up=False)
    assert requests() == [
        f"Request req-1 to update load balancer {ids.lb} was done in N s",
        f"Request req-2 to update pool {ids.pool} of load balancer {ids.lb} was done in N s",
    ]


@pytest.mark.parametrize("api_down", [False, True])
def test_one_that_octavia_rolled_back_is_never_called_done(rig, ids, requests, api_down):
    rig.octavia.api_down, rig.octavia.fail_next_commit = api_down, True
    with pytest.raises(CommitFailed):
        call("req-1", rig.octavia.create, MEMBER, ids.lb, pool_id=ids.pool, address=B)
    (line,) = (each for each in requests() if "req-1" in each)
    assert line.endswith("is dropped: Octavia has rolled it back, or has its status already")


def test_a_failover_is_called_one(rig, ids, requests):
    call("req-1", rig.octavia.failover, ids.lb)
    assert requests() == [f"Request req-1 to fail over load balancer {ids.lb} was done in N s"]


def test_one_that_ends_in_error_has_the_cause(rig, ids, caplog):
    rig.neutron.failing = {"delete_port"}
    call("req-1", rig.octavia.delete, ids.lb)
    pattern = (
        f"Request req-1 to delete load balancer {ids.lb} .* ended in ERROR after .* s: Neutron"
    )
    wait_for(lambda: re.search(pattern, caplog.text), "the line")


def test_a_batch_of_1000_is_one_line(rig, ids, requests, caplog):
    members = [{"address": B, "protocol_port": port} for port in range(1, 1001)]
    call("req-1", rig.octavia.batch, ids.pool, members)
    (line,) = requests()
    assert line.startswith("Request req-1 to create 1000 members and delete member")
    assert len(caplog.messages) == 1


def test_a_request_from_a_worker_of_the_first_release_is_told_too(rig, ids, requests, monkeypatch):
    monkeypatch.setattr(request_handler, "_stamped", lambda record, action: record)
    call("req-1", rig.octavia.delete, ids.members[A])
    assert requests() == [f"A request to change load balancer {ids.lb} was done in N s"]


def test_rows_that_change_with_no_request_are_told(rig, ids, caplog):
    rig.nb_server.ctl("lb-del", ids.lb)
    rig.settle()
    assert caplog.messages == [f"Updated the rows of load balancer {ids.lb}"]
