from types import SimpleNamespace

from ovn_lb_provider.agent.reconcile import Report
from ovn_lb_provider.agent.reporter import Reporter
from ovn_lb_provider.errors import RevisionConflict
from ovn_lb_provider.model.objects import Kind, Ref
from ovn_lb_provider.model.record import Status
from ovn_lb_provider.openstack.driver_agent import StatusRejected


def report(lb_id):
    return Report(lb_id, {Ref(Kind.LOAD_BALANCER, lb_id): Status("ACTIVE")})


def test_reports_share_a_message_and_one_that_octavia_rejects_stops_holding_up_the_rest():
    messages, taken = [], []

    class DriverAgentClient:
        def send(self, statuses):
            messages.append("".join(ref.id for ref in statuses))
            if "x" in messages[-1]:
                raise StatusRejected("x", "bad")

    def finish(finished, failure):
        if failure is None:
            taken.append(finished.lb_id)
        elif len(messages) == 1:
            reporter.submit(finished)
        else:
            reporter.close()

    reporter = Reporter(DriverAgentClient(), finish, lambda: True)
    for lb_id in "axb":
        reporter.submit(report(lb_id))
    reporter.run()
    assert (messages, taken) == (["axb", "ab", "x"], ["a", "b"])


def test_a_big_pool_is_deleted_in_pieces_that_hold_up_nobody_and_unlock_last():
    members = {Ref(Kind.MEMBER, str(number)): Status("DELETED") for number in range(300)}
    big, messages, taken = Report("big", report("big").statuses | members), [], []

    def finish(finished, failure):
        taken.append((finished.lb_id, failure))
        if finished.lb_id == "big":
            reporter.close()

    reporter = Reporter(SimpleNamespace(send=messages.append), finish, lambda: True)
    reporter.submit(big)
    reporter.submit(report("small"))
    reporter.run()
    sent = [ref for message in messages for ref in message]
    assert sorted(sent) == sorted([*big.statuses, *report("small").statuses])
    assert len(messages[0]) < 50
    assert Ref(Kind.LOAD_BALANCER, "big") in messages[-1]
    assert taken == [("small", None), ("big", None)]


def test_an_agent_that_has_lost_the_lock_sends_no_further_piece():
    members = {Ref(Kind.MEMBER, str(number)): Status("DELETED") for number in range(300)}
    messages, failures = [], []

    def finish(finished, failure):
        failures.append(type(failure))
        reporter.close()

    reporter = Reporter(SimpleNamespace(send=messages.append), finish, lambda: not messages)
    reporter.submit(Report("big", members))
    reporter.run()
    assert (len(messages), failures) == (1, [RevisionConflict])
