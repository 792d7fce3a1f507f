"""The groups that a running pod is left with. The pod controller runs here on plain caches."""

from contextlib import suppress
from types import SimpleNamespace

import pytest

from ovn_lb_provider.errors import ApiError
from ovn_lb_provider.k8s.ports.errors import PortRequestError
from ovn_lb_provider.k8s.ports.model import Limits
from ovn_lb_provider.k8s.ports.objects import GROUPS_ANNOTATION
from ovn_lb_provider.k8s.ports.options import PortOptions
from ovn_lb_provider.k8s.ports.podport import POD_PORT
from ovn_lb_provider.k8s.ports.pods import PodController
from ovn_lb_provider.k8s.ports.resolver import PoolResolver
from ovn_lb_provider.k8s.runtime.controller import Controller
from ovn_lb_provider.k8s.runtime.kube import NAMESPACE, NODE, POD, key_of
from tests.unit.k8s.pools import Rig
from tests.unit.k8s.port_store import FakePortStore

OLD, NEW, KEPT, ALLOWED = (f"{letter * 8}-0000-4000-8000-000000000000" for letter in "abcd")


class Cache(dict):
    def __init__(self, parse):
        self.parse = parse

    def snapshot(self):
        return dict(self)

    def index(self, terms):
        pass

    def subscribe(self, changed):
        pass


class World:
    """Stands in for the manager and the API server, with one node, namespace and pod."""

    def __init__(self):
        self.store, self.caches, self.warnings = FakePortStore(), {}, []
        self.rig = Rig(self.store)
        self.kube = self.events = self
        self.order = []
        self.config = SimpleNamespace(ports=SimpleNamespace(name_ports=False))
        options = PortOptions(
            drivers={None: "neutron"},
            by_label=False,
            subnet_ids=("subnet",),
            groups=None,
            allowed_groups=frozenset([ALLOWED]),
            limits=Limits(2, None, 3),
            noop_on_trunks=False,
            node_subnet_id=None,
        )
        self.pods = PodController(self, options, self.rig.pools, PoolResolver(self.store, options))
        self.create(NODE, {"metadata": {"name": "metal"}})

    def controller(self, name, reconcile, *_, **__):
        self.reconcile = reconcile
        self.queue = Controller(name, self._note)
        return self.queue

    def _note(self, key):
        self.order.append(key)
        if len(self.order) == len(self.caches[POD]):
            self.queue.close()

    def informer(self, kind, parse, **_):
        return self.caches.setdefault(kind, Cache(parse))

    def warning(self, about, reason, message):
        self.warnings.append(reason)

    def create(self, kind, obj):
        obj = obj | {"apiVersion": "v1", "kind": kind.name}
        obj["metadata"]["uid"] = "uid"
        self.caches[kind][key_of(obj)] = self.caches[kind].parse(obj)

    def settle(self, namespace, pod, **metadata):
        """The groups of the pod's port, once the namespace and the pod have these annotations."""

        def named(name, groups):
            return {"name": name, "annotations": {GROUPS_ANNOTATION: groups} if groups else {}}

        self.create(NAMESPACE, {"metadata": named("ns", namespace)})
        metadata |= named("pod", pod) | {"namespace": "ns"}
        self.create(POD, {"metadata": metadata, "spec": {"nodeName": "metal"}})
        for _ in range(3):
            with suppress(PortRequestError, ApiError):
                self.reconcile("ns/pod")
            self.rig.work()
        record = self.caches[POD_PORT].get("ns/pod")
        return record and self.store.stored[record.port_id].groups


@pytest.mark.parametrize(
    ("before", "after", "groups"),
    [
        ((OLD, OLD), (NEW, OLD), set()),
        ((OLD, None), (NEW, "nonsense"), set()),
        ((f"{OLD},{KEPT}", None), (f"{NEW},{KEPT}", "nonsense"), {KEPT}),
        ((OLD, f"{OLD},{ALLOWED}"), (NEW, f"{OLD},{ALLOWED}"), {ALLOWED}),
        ((None, None), (None, "nonsense"), {"default"}),
        ((None, None), (NEW, "nonsense"), set()),
        ((OLD, None), ("nonsense", None), {OLD}),
    ],
)
@pytest.mark.parametrize("mishap", [None, "fail", "lose the answer"])
def test_a_refused_annotation_keeps_only_what_is_still_offered(before, after, groups, mishap):
    world = World()
    world.settle(*before)
    world.store.script = [None, mishap]
    assert world.settle(*after) == groups
    assert set(world.warnings) == {"PortNotUpdated"}


def test_a_terminating_pod_follows_its_namespace():
    world = World()
    assert world.settle(OLD, None) == {OLD}
    assert world.settle(NEW, None, deletionTimestamp="soon") == {NEW}


def test_a_terminating_pod_gets_no_port():
    world = World()
    assert world.settle(OLD, None, deletionTimestamp="soon") is None
    assert not world.store.stored


def test_a_new_leader_serves_a_waiting_pod_before_it_checks_the_running_ones():
    world = World()
    for name in range(500):
        metadata = {"namespace": "ns", "name": f"{name}"}
        world.create(POD, {"metadata": metadata, "spec": {"nodeName": "metal"}})
        if name != 250:
            body = {"spec": {"podUID": "uid"}, "status": {"portID": name}}
            world.create(POD_PORT, {"metadata": metadata, **body})
    world.pods.start()
    world.queue.work()
    assert (world.order[0], len(set(world.order))) == ("ns/250", 500)
