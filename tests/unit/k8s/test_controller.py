import threading

import pytest

from ovn_lb_provider.errors import ProviderError
from ovn_lb_provider.k8s.runtime.controller import Controller
from ovn_lb_provider.k8s.runtime.errors import Conflict


def test_a_failing_key_is_never_dropped_and_holds_up_no_other():
    failures = [ProviderError("expected"), Conflict(409, "stale"), KeyError("a bug")] * 7
    finished = []

    def reconcile(key):
        if key == "broken" and failures:
            raise failures.pop()
        finished.append(key)
        if key == "broken":
            controller.close()

    controller = Controller("test", reconcile, max_backoff=0.001)
    controller.add("broken")
    controller.add("sound")
    worker = threading.Thread(target=controller.work)
    worker.start()
    worker.join()
    assert (finished, failures) == (["sound", "broken"], [])


@pytest.mark.parametrize(
    ("first_pass", "wanted"), [("changes", "axbc"), ("waits", "aabc"), ("fails", "xabcx")]
)
def test_changes_and_repairs_go_ahead_of_a_sweep_and_failures_do_not(first_pass, wanted):
    order = []

    def reconcile(key):
        order.append(key)
        if len(order) == len(wanted):
            controller.close()
        if len(order) > 1:
            return None
        if first_pass == "fails":
            raise ProviderError("expected")
        return controller.add("x") if first_pass == "changes" else 0

    controller = Controller("test", reconcile, max_backoff=0)
    controller.resync("abc")
    if first_pass == "fails":
        controller.add("x")
    controller.work()
    assert "".join(order) == wanted
