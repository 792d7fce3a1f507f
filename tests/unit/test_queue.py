from ovn_lb_provider.agent.queue import WorkQueue


def drain(queue):
    taken = []
    while not queue.wait_until_idle(0):
        taken.append(queue.take())
        queue.done(taken[-1])
    return taken


def test_keys_coalesce_and_urgent_ones_go_first():
    queue = WorkQueue()
    for key in "abacb":
        queue.add(key)
    queue.add("c", urgent=True)
    queue.add("c")
    assert drain(queue) == ["c", "a", "b"]


def test_a_key_added_while_held_waits_for_its_worker_and_then_runs_once_more():
    queue = WorkQueue()
    queue.add("a")
    assert queue.take() == "a"
    for key in "aab":
        queue.add(key)
    assert queue.take() == "b"
    queue.done("b")
    queue.done("a")
    assert drain(queue) == ["a"]


def test_a_failing_key_is_never_dropped():
    queue = WorkQueue(first_backoff=0.0001, max_backoff=0.0001)
    queue.add("a")
    assert [queue.failed(queue.take()) for _ in range(100)] == list(range(1, 101))
    assert drain(queue) == ["a"]
    queue.add("a")
    assert queue.failed(queue.take()) == 1


def test_a_postponed_key_holds_up_no_other_and_an_event_brings_it_forward():
    queue = WorkQueue()
    queue.add("a")
    queue.postpone(queue.take(), 3600)
    queue.add("b")
    assert queue.take() == "b"
    queue.done("b")
    queue.add("a")
    assert drain(queue) == ["a"]


def test_closing_releases_the_workers():
    queue = WorkQueue()
    queue.add("a")
    queue.close()
    assert queue.take() is None
