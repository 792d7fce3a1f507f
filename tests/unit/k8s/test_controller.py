import threading

from ovn_lb_provider.k8s.runtime.controller import Controller
from ovn_lb_provider.k8s.runtime.errors import Conflict, Failure


def test_a_failing_key_is_never_dropped_and_holds_up_no_other():
    failures = [Failure("expected"), Conflict(409, "stale"), KeyError("a bug")] * 7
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


def test_a_change_goes_ahead_of_a_sweep():
    order = []

    def reconcile(key):
        order.append(key)
        if key == "a":
            controller.add("changed")
        if key == "c":
            controller.close()

    controller = Controller("test", reconcile)
    controller.sweep("abc")
    controller.work()
    assert order == ["a", "changed", "b", "c"]
