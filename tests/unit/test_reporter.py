from ovn_lb_provider.agent.reconcile import Report
from ovn_lb_provider.agent.reporter import Reporter
from ovn_lb_provider.clients.sockets import StatusRejected
from ovn_lb_provider.model.objects import Kind, Ref
from ovn_lb_provider.model.record import Status


def report(lb_id):
    return Report(lb_id, {Ref(Kind.LOAD_BALANCER, lb_id): Status("ACTIVE")})


def test_reports_share_a_message_and_one_that_octavia_rejects_stops_holding_up_the_rest():
    messages, taken = [], []

    class Sockets:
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

    reporter = Reporter(Sockets(), finish)
    for lb_id in "axb":
        reporter.submit(report(lb_id))
    reporter.run()
    assert (messages, taken) == (["axb", "ab", "x"], ["a", "b"])
