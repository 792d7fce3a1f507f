import threading
from types import SimpleNamespace

import pytest

from ovn_lb_provider.agent import reporter as module
from ovn_lb_provider.agent.report import Report
from ovn_lb_provider.agent.reporter import Reporter
from ovn_lb_provider.errors import RevisionConflict, Unavailable
from ovn_lb_provider.helper.status_batches import BUDGET, lanes, size_of, status_batches
from ovn_lb_provider.model.objects import Kind, Ref
from ovn_lb_provider.model.record import Origin, Status
from ovn_lb_provider.openstack.driver_agent import StatusRejected
from sandbox.waiting import wait_for


def report(lb_id):
    return Report(lb_id, {Ref(Kind.LOAD_BALANCER, lb_id): Status("ACTIVE")})


def deletion(**counts):
    refs = [Ref(Kind.LOAD_BALANCER, "big")]
    refs += [Ref(Kind(kind), f"{kind}{n}") for kind in counts for n in range(counts[kind])]
    return Report("big", dict.fromkeys(refs, Status("DELETED")), size=size_of(refs))


class Running:
    """`start` runs every sender. `finished` gets each report's id and failure."""

    def __init__(self, send, is_active=lambda report: True):
        self.finished = []
        self.reporter = Reporter(SimpleNamespace(send=send), self._finish, is_active)
        self.submit = self.reporter.submit

    def _finish(self, finished, failure):
        self.finished.append((finished.lb_id, failure and type(failure)))

    def __enter__(self):
        small, big = self.reporter.send_small, self.reporter.send_big
        for each in [small] * module.SMALL_SENDERS + [big] * module.BIG_SENDERS:
            threading.Thread(target=each, daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.reporter.close()

    def wait_for(self, count):
        wait_for(lambda: len(self.finished) >= count, "the reports to end")


def test_reports_share_a_message_and_one_that_octavia_rejects_stops_holding_up_the_rest():
    messages = []

    def send(statuses):
        messages.append("".join(ref.id for ref in statuses))
        if "x" in messages[-1]:
            raise StatusRejected("x", "bad")

    running = Running(send)
    for lb_id in "axb":
        running.submit(report(lb_id))
    with running:
        running.wait_for(3)
        for lb_id in "axb":
            running.submit(report(lb_id))
        running.wait_for(6)
    assert (messages[0], "x" in messages[1:]) == ("axb", True)
    assert set(running.finished[3:]) == {("a", None), ("b", None), ("x", StatusRejected)}


@pytest.mark.parametrize(
    ("counts", "first"),
    [({"members": 975, "pools": 1}, 6), ({"listeners": 200, "pools": 200, "members": 200}, 1)],
    ids=["members", "listeners"],
)
def test_a_big_deletion_is_cut_by_cost_and_no_parent_goes_before_its_children(counts, first):
    big = deletion(**counts)
    batches = list(status_batches(big.statuses, big.size))
    sent = [ref for batch in batches for ref in batch.statuses]
    assert sorted(sent) == sorted(big.statuses)
    kinds = list(dict.fromkeys(ref.kind.value for ref in sent))
    assert kinds == [*filter(counts.get, ["listeners", "members", "pools"]), "loadbalancers"]
    assert all(batch.cost <= BUDGET or len(batch.statuses) == 1 for batch in batches)
    assert len(batches[0].statuses) == first < len(batches[-2].statuses)


def test_deleting_a_few_members_of_a_huge_load_balancer_is_cut_too():
    few = deletion(members=3)
    assert len(list(status_batches(few.statuses, size=50_000))) == 4


@pytest.mark.parametrize(
    ("counts", "sizes"),
    [
        ({"members": 10, "pools": 1, "listeners": 1, "healthmonitors": 1}, []),
        ({"members": 300, "pools": 1, "listeners": 1, "healthmonitors": 1}, [76, 76, 75, 75]),
        ({"listeners": 20, "pools": 20}, [5, 5, 5, 5]),
        ({"listeners": 20, "pools": 20, "l7policies": 1}, []),
    ],
)
def test_lanes_take_only_the_deletions_that_take_nothing_along(counts, sizes):
    big = deletion(**counts)
    assert [len(each) for each in lanes(big.statuses, big.size, most=4)] == sizes


@pytest.mark.parametrize("fails", [False, True])
def test_lanes_go_side_by_side_and_the_pool_only_after_all_have_passed(monkeypatch, fails):
    monkeypatch.setattr(module, "_LANES", 2)
    both, sent = threading.Barrier(2, timeout=30), []

    def send(statuses):
        ids = {ref.id for ref in statuses}
        if ids & {"members0", "members1"}:
            both.wait()
        if fails and "members0" in ids:
            raise Unavailable("timed out")
        sent.extend(statuses)

    with Running(send) as running:
        running.submit(big := deletion(members=300, pools=1))
        running.wait_for(1)
    assert running.finished == [("big", Unavailable if fails else None)]
    if fails:
        assert {ref.kind for ref in sent} == {Kind.MEMBER}
    else:
        assert sorted(sent) == sorted(big.statuses)
        assert [ref.kind for ref in sent[-2:]] == [Kind.POOL, Kind.LOAD_BALANCER]


def test_once_octavia_has_rejected_a_lane_deletions_go_one_after_another(monkeypatch):
    monkeypatch.setattr(module, "_LANES", 2)
    sent, rejections = [], [StatusRejected("members0", "Project busy")]

    def send(statuses):
        if rejections and Ref(Kind.MEMBER, "members0") in statuses:
            raise rejections.pop()
        sent.extend(statuses)

    with Running(send) as running:
        for attempt in 1, 2:
            sent.clear()
            running.submit(big := deletion(members=300))
            running.wait_for(attempt)
    assert running.finished == [("big", StatusRejected), ("big", None)]
    assert sent[:-1] == [*big.statuses][1:]


@pytest.mark.parametrize("stuck", [deletion(members=975), report("big")], ids=["big", "small"])
def test_a_message_that_hangs_holds_up_no_other_report(stuck):
    sending, released = threading.Event(), threading.Event()

    def send(statuses):
        if statuses.keys() & stuck.statuses.keys():
            sending.set()
            released.wait(60)

    with Running(send) as running:
        running.submit(stuck)
        assert sending.wait(30)
        running.submit(report("small"))
        running.wait_for(1)
        released.set()
        running.wait_for(2)
    assert running.finished == [("small", None), ("big", None)]


def test_no_report_shares_a_message_with_one_that_waits_for_another_lock():
    messages, released = [], threading.Event()

    def send(statuses):
        messages.append({ref.id for ref in statuses})
        if any(ref.id.startswith("locked") for ref in statuses):
            released.wait(60)

    def request(lb_id, project_id="a", status="ACTIVE"):
        statuses = {Ref(Kind.LOAD_BALANCER, lb_id): Status(status)}
        return Report(lb_id, statuses, project_id=project_id, origin=Origin("a call", 0))

    def health(lb_id):
        return Report(lb_id, {Ref(Kind.LOAD_BALANCER, lb_id): Status(None, "DEGRADED")})

    running = Running(send)
    for n in range(20):
        running.submit(request(f"locked quota {n}", status="DELETED"))
        running.submit(health(f"locked by a call {n}"))
    for each in request("b"), request("c", "c"), request("d", "d", "DELETED"):
        running.submit(each)
    with running:
        running.wait_for(3)
        assert sorted(running.finished) == [("b", None), ("c", None), ("d", None)]
        released.set()
        running.wait_for(43)
    assert sorted(map(len, messages)) == [1, 2, 20, 20]


def test_lanes_that_hang_hold_up_no_other_deletion(monkeypatch):
    monkeypatch.setattr(module, "_LANES", module._MOST_LANES)
    stuck, hanging, released = deletion(members=300), [], threading.Event()

    def send(statuses):
        if any(ref.kind is Kind.MEMBER for ref in statuses):
            hanging.append(statuses)
            released.wait(60)

    with Running(send) as running:
        running.submit(stuck)
        wait_for(lambda: len(hanging) == module._MOST_LANES, "the lanes")
        running.submit(deletion(listeners=20, pools=20))
        running.wait_for(1)
        assert len(hanging) == module._MOST_LANES
        released.set()
        running.wait_for(2)


@pytest.mark.parametrize("slowness", [1, 8, 55])
def test_on_a_busy_host_the_messages_shrink_until_they_pass(monkeypatch, slowness):
    """On a simulated clock. A deletion takes `slowness` times half a millisecond per object."""
    clock, seconds, left = SimpleNamespace(now=0), [], dict(deletion(members=975).statuses)
    monkeypatch.setattr(module, "_LANES", 1)
    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def send(statuses):
        seconds.append(len(statuses.keys() & left.keys()) * len(left) * slowness / 2000)
        clock.now += min(seconds[-1], 30)
        if seconds[-1] > 30:
            raise Unavailable("timed out")
        for ref in statuses:
            left.pop(ref, None)

    with Running(send) as running:
        for attempt in 1, 2:
            if left:
                running.submit(deletion(members=975))
                running.wait_for(attempt)
    assert not left
    assert [each > 30 for each in seconds].count(True) == (slowness == 55)


def test_an_agent_that_has_lost_the_lock_sends_no_further_message(monkeypatch):
    monkeypatch.setattr(module, "_LANES", 1)
    messages = []
    with Running(messages.append, is_active=lambda report: not messages) as running:
        running.submit(deletion(members=300))
        running.wait_for(1)
    assert (len(messages), running.finished) == (1, [("big", RevisionConflict)])
