"""Informers, the Lease and Events, on a real API server."""

import threading
from types import SimpleNamespace

import pytest

from ovn_lb_provider.k8s.runtime.errors import KubeError, NotLeader
from ovn_lb_provider.k8s.runtime.events import Events, ObjectRef
from ovn_lb_provider.k8s.runtime.informer import Informer
from ovn_lb_provider.k8s.runtime.kube import EVENT, LEASE, Kind, Kube
from ovn_lb_provider.k8s.runtime.leader import LeaderElection, elect
from ovn_lb_provider.k8s.runtime.manifests import resource
from sandbox.relay import Relay
from sandbox.waiting import wait_for

NOTE = Kind("example.org/v1", "Note", "notes")


@pytest.fixture(scope="module", autouse=True)
def _notes(cluster):
    """A kind that is younger than the cluster, so the server has no early versions of it."""
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    names = {"kind": NOTE.name, "plural": NOTE.plural}
    spec = {"group": NOTE.group, "scope": "Namespaced", "names": names, "versions": [version]}
    name = f"{NOTE.plural}.{NOTE.group}"
    cluster.apply(
        [resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, spec=spec)]
    )


def background(run, *arguments):
    threading.Thread(target=run, args=arguments, daemon=True).start()


@pytest.fixture
def relay(cluster):
    """`relay.kube` is an administrator whose connections can be cut."""
    with Relay(cluster.port) as made:
        made.kube = Kube.connect(str(cluster.admin_kubeconfig(f"https://127.0.0.1:{made.port}")))
        yield made
        made.kube.close()


@pytest.fixture
def watched(cluster, namespace, relay):
    def put(name, value):
        metadata = {"namespace": namespace, "name": name, "labels": {"watched": "yes"}}
        body = resource(NOTE.api_version, NOTE.name, name, metadata=metadata, data={"v": value})
        cluster.admin.patch(NOTE, f"{namespace}/{name}", body, how="apply")

    def parse(obj):
        if obj["data"]["v"] == "odd":
            raise ValueError("unreadable")
        return obj["data"]["v"]

    changes, stopping = [], threading.Event()
    informer = Informer(relay.kube, NOTE, parse, namespace, "watched", watch_seconds=1)
    informer.subscribe(lambda key, old, new: changes.append((key.partition("/")[2], old, new)))
    by_value = informer.index(lambda value: [value])
    for name in "kept", "changed", "deleted":
        put(name, "old")
    background(informer.run, stopping)
    wait_for(lambda: len(changes) == 3, "the first list")
    changes.clear()
    yield SimpleNamespace(informer=informer, changes=changes, put=put, by_value=by_value)
    stopping.set()


@pytest.mark.parametrize("fault", ["none", "cut", "stall"])
def test_changes_in_a_gap_are_all_noticed(cluster, namespace, relay, watched, fault):
    if fault != "none":
        getattr(relay, fault)()
    watched.put("changed", "new")
    watched.put("added", "new")
    cluster.admin.delete(NOTE, f"{namespace}/deleted")
    if fault == "cut":
        wait_for(lambda: not watched.informer.current, "the cut to be noticed")
        relay.mend()

    wait_for(lambda: len(watched.changes) >= 3, "the changes")
    expected = {("changed", "old", "new"), ("added", None, "new"), ("deleted", "old", None)}
    assert set(watched.changes) == expected
    assert (watched.by_value("old"), watched.by_value("new")) == (["old"], ["new", "new"])


def test_an_expired_version_leads_to_a_new_list(cluster, namespace, relay, watched, monkeypatch):
    watch, refusals = relay.kube.watch, []

    def from_long_ago(kind, version, *scope):
        monkeypatch.undo()
        cluster.admin.delete(NOTE, f"{namespace}/deleted")
        try:
            yield from watch(kind, "1", *scope)
        except KubeError as error:
            refusals.append(error.code)
            raise

    monkeypatch.setattr(relay.kube, "watch", from_long_ago)
    wait_for(lambda: watched.changes, "the deletion")
    assert (refusals, watched.changes) == ([410], [("deleted", "old", None)])


def test_an_unreadable_object_keeps_its_last_value_and_text_stays_whole(watched):
    text = "a\u2028b\x85c\n\N{ROCKET}"
    watched.put("kept", "odd")
    watched.put("changed", text)
    wait_for(lambda: watched.changes, "the change")
    assert watched.changes == [("changed", "old", text)]
    assert watched.informer.current


def test_a_leader_that_is_cut_off_stops_writing_before_another_starts(cluster, namespace, relay):
    first, second = (
        LeaderElection(kube, namespace, "l", 2) for kube in (relay.kube, cluster.admin)
    )
    background(first.run)
    wait_for(lambda: first.held, "a leader")
    background(second.run)
    relay.stall()

    def taken_over():
        holders = second.held, first.held
        assert not all(holders)
        return holders[0]

    wait_for(taken_over, "the successor", interval=0.01)
    with pytest.raises(NotLeader):
        cluster.admin.guarded(first.check).delete(LEASE, f"{namespace}/l")
    second.release()
    spec = cluster.admin.get(LEASE, f"{namespace}/l")["spec"]
    assert (spec["holderIdentity"], spec["leaseTransitions"]) == ("", 1)
    relay.cut()
    first.release()


def test_a_repeated_event_is_counted_even_after_it_expired(cluster, namespace):
    about = ObjectRef.to(
        cluster.admin.create(NOTE, {"metadata": {"namespace": namespace, "name": "x"}})
    )
    events = Events(cluster.admin)

    def record(times):
        for _ in range(times):
            events.warning(about, "Broken", "100% {of} it")
        events.close()
        events.run()
        return cluster.admin.list(EVENT, namespace)

    (event,) = record(3)
    assert (event["count"], event["type"], event["message"]) == (3, "Warning", "100% {of} it")
    cluster.admin.delete(EVENT, f"{namespace}/{event['metadata']['name']}")
    assert [each["count"] for each in record(1)] == [1]


def test_the_parts_lead_side_by_side_but_never_beside_a_process_that_runs_all(cluster, namespace):
    whole, *parts = (elect(cluster.admin, namespace, e, 2) for e in (None, "services", "ports"))
    background(whole.run)
    wait_for(lambda: whole.held, "a leader")
    for each in parts:
        background(each.run)
    wait_for(lambda: all(each.standing_by for each in parts), "the parts to stand by")
    assert not any(each.held for each in parts)
    whole.release()
    wait_for(lambda: all(each.held for each in parts), "both parts")
    again = elect(cluster.admin, namespace, None, 2)
    background(again.run)
    parts[0].release()
    wait_for(lambda: again.standing_by, "it to stand by")
    assert (again.held, parts[1].held) == (False, True)
    parts[1].release()
    wait_for(lambda: again.held, "its turn")
    again.release()
