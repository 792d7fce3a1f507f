import threading

from ovn_lb_provider.k8s.runtime.controller import Controller
from ovn_lb_provider.k8s.runtime.errors import Conflict, Failure
from ovn_lb_provider.k8s.runtime.queue import Queue


def test_a_key_waits_once_and_the_earliest_time_wins():
    queue = Queue()
    queue.add("late", after=3600)
    for key in "a", "b", "a", "late":
        queue.add(key)
    queue.add("a", after=3600)
    queue.add("end")
    assert [queue.take() for _ in range(4)] == ["a", "b", "late", "end"]


def test_a_key_added_while_held_comes_again_but_not_to_a_second_worker():
    queue = Queue()
    queue.add("a")
    assert queue.take() == "a"
    queue.add("a")
    queue.add("b")
    assert queue.take() == "b"
    queue.release("a")
    assert queue.take() == "a"
    queue.close()
    assert queue.take() is None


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
