from ovn_lb_provider.workqueue import WorkQueue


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


def test_the_earliest_time_wins_and_urgency_brings_nothing_forward():
    queue = WorkQueue()
    queue.add("late", after=3600)
    queue.add("urgent", after=3600, urgent=True)
    for key in "a", "b", "a", "late":
        queue.add(key)
    queue.add("a", after=3600)
    queue.add("end")
    assert [queue.take() for _ in range(4)] == ["a", "b", "late", "end"]


def test_a_later_look_that_is_asked_for_during_a_pass_outlasts_it():
    queue = WorkQueue()
    queue.add("a")
    key = queue.take()
    queue.add("a", after=0.01)
    queue.done(key)
    assert drain(queue) == ["a"]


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


def test_the_depth_counts_only_keys_that_are_due_and_not_taken():
    queue = WorkQueue()
    for key in "a", "b", "b", "c":
        queue.add(key)
    queue.add("later", after=3600)
    queue.take()
    assert queue.depth == 2
