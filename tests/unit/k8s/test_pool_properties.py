"""Whatever fails, and whatever happens meanwhile, each port is in one place and none leaks."""

import itertools
import os
from collections import Counter
from contextlib import contextmanager, suppress

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from ovn_lb_provider.errors import ApiError
from ovn_lb_provider.k8s.ports.errors import FillError
from ovn_lb_provider.k8s.ports.inventory import PortState
from ovn_lb_provider.k8s.ports.model import PodId
from tests.unit.k8s.pools import BLUE, METAL, RED, UNPLUG_TIMEOUT, UNPOOLED, VM, Rig, pod
from tests.unit.k8s.port_store import FakePortStore, Killed

KEYS = st.sampled_from([METAL, VM, UNPOOLED])
GROUPS = st.sampled_from([RED, BLUE, RED | BLUE])
PICK = st.integers(0, 20)
STEPS = st.one_of(
    st.tuples(st.just("schedule"), KEYS, GROUPS),
    st.tuples(st.just("regroup"), PICK, GROUPS),
    st.tuples(st.sampled_from(["serve", "fill", "recycle", "release_again"]), PICK),
    st.tuples(st.just("end"), PICK, st.booleans()),
    st.tuples(st.just("run_workers")),
    st.tuples(st.just("clean_up")),
    st.tuples(st.just("operate"), st.sampled_from(["populate", "free", "drop", "retire"]), KEYS),
    st.tuples(st.just("meddle"), st.sampled_from(["delete", "detach", "unplug", "wait"]), PICK),
)
SOME_STEPS = st.lists(STEPS, min_size=1, max_size=4)
# Steps in a script run while that request's answer is on its way, as other threads would.
MISHAPS = st.sampled_from(["lose the answer", "fail", "refuse", "kill"]) | SOME_STEPS
SCRIPTS = st.lists(st.none() | MISHAPS, min_size=1, max_size=4)


def picked(choices, number):
    return sorted(choices)[number % len(choices)] if choices else None


class PoolMachine(RuleBasedStateMachine):
    @initialize(
        limits=st.sampled_from([(0, None, 1), (2, None, 3), (1, 2, 3), (2, 2, 1)]),
        tags_in_bulk=st.booleans(),
        addresses=st.sampled_from([7, 1000]),
    )
    def start(self, limits, tags_in_bulk, addresses):
        self.limits, self.store = limits, FakePortStore(tags_in_bulk, addresses)
        self.names = itertools.count()
        self.pods = {}
        """What each living pod wants."""
        self.ending = {}
        """Pods that have gone, and whether they may still answer."""
        self.records = {}
        """The podports objects, which outlive the process."""
        self.released = []
        self.lingering = set()
        """Ports on which a pod that is gone from the API still runs."""
        self.meddled = set()
        self.busy = set()
        self.restart()

    @rule(steps=SOME_STEPS, script=SCRIPTS)
    def step(self, steps, script):
        def performing(steps):
            return lambda: [self.do(*step) for step in steps]

        self.store.script = [performing(x) if isinstance(x, list) else x for x in script]
        try:
            performing(steps)()
        except Killed:
            self.restart()

    @rule(key=KEYS, groups=GROUPS, script=SCRIPTS)
    def arrive(self, key, groups, script):
        self.step([("schedule", key, groups), ("run_workers",)], script)

    @rule(number=PICK, groups=GROUPS, mishap=MISHAPS)
    def regroup_and_back(self, number, groups, mishap):
        if pod_id := picked(self.pods, number):
            steps = [("regroup", number, each) for each in (groups, self.pods[pod_id][1])]
            self.step(steps, [mishap])

    @rule(meanwhile=SOME_STEPS)
    def clean_up_slowly(self, meanwhile):
        self.step([("clean_up",)], [[*meanwhile, ("run_workers",)]])

    @rule(key=KEYS)
    def fill_slowly(self, key):
        cleaning = [("clean_up",), ("clean_up",), ("run_workers",)]
        self.step([("operate", "populate", key), ("run_workers",)], [cleaning])

    @rule()
    def restart(self):
        self.store.script = []
        self.rig = Rig(self.store, *self.limits, {p: h for h, p in self.records.items()})
        self.rig.todo.wake |= self.pods.keys()

    def do(self, name, *arguments):
        with suppress(ApiError, FillError):
            getattr(self, name)(*arguments)

    @contextmanager
    def worker(self, key):
        """A queue gives a key to one worker at a time."""
        free = key is not None and key not in self.busy
        if free:
            self.busy.add(key)
        try:
            yield free
        finally:
            if free:
                self.busy.remove(key)

    def schedule(self, key, groups):
        pod_id = pod(next(self.names))
        self.pods[pod_id] = key, groups
        self.reconcile(pod_id)

    def regroup(self, number, groups):
        if pod_id := picked(self.pods, number):
            self.pods[pod_id] = self.pods[pod_id][0], groups
            self.reconcile(pod_id)

    def end(self, number, by_force):
        if pod_id := picked(self.pods, number):
            del self.pods[pod_id]
            port_id = self.records.get(pod_id)
            self.ending[pod_id] = by_force or pod_id in self.busy
            if by_force and port_id:
                self.lingering.add(port_id)
            elif port_id:
                self.unplug(port_id)
            self.reconcile(pod_id)

    def serve(self, number):
        self.reconcile(picked(self.rig.todo.wake, number))

    def reconcile(self, pod_id):
        with self.worker(pod_id) as free:
            if pod_id:
                self.rig.todo.wake.add(pod_id)
            if not free:
                return
            self.rig.todo.wake.remove(pod_id)
            try:
                (self.hand_out if pod_id in self.pods else self.retire)(pod_id)
            except (ApiError, FillError):
                self.rig.todo.wake.add(pod_id)

    def hand_out(self, pod_id):
        key, groups = self.pods[pod_id]
        if not (port := self.rig.take(pod_id, key, groups)):
            return
        self.rig.pools.update_held_port(port, groups, port.name)
        if port.id not in self.meddled:
            assert self.store.stored[port.id].groups == groups
        if self.records.get(pod_id) == port.id:
            return
        assert port.key == key
        assert port.id not in self.records.values(), "handed out twice"
        if port.id not in self.meddled:
            assert port.id not in self.lingering, "its old pod still answers"
            assert self.store.subports.get(port.id, ("", None)) == (key.trunk_id, port.vlan)
        self.records[pod_id] = port.id
        if key.host and port.id in self.store.stored and pod_id in self.pods:
            self.store.change(port.id, active=True)

    def retire(self, pod_id):
        if self.ending.get(pod_id):
            self.rig.pools.delete_if_subport(pod_id)
        self.records.pop(pod_id, None)
        self.rig.release(pod_id)
        self.ending.pop(pod_id, None)
        self.released.append(pod_id)

    def release_again(self, number):
        if pod_id := picked(self.released, number):
            before = self.rig.entries()
            self.rig.release(pod_id)
            assert self.rig.entries() == before

    def fill(self, number):
        with self.worker(key := picked(self.rig.todo.fill, number)) as free:
            if free:
                self.rig.fill(key)

    def recycle(self, number):
        with self.worker(port_id := picked(self.rig.todo.recycle, number)) as free:
            if free:
                self.rig.recycle(port_id)

    def run_workers(self):
        todo = self.rig.todo
        for name, queue in ("recycle", todo.recycle), ("fill", todo.fill), ("serve", todo.wake):
            for number in reversed(range(len(queue))):
                self.do(name, number)

    def clean_up(self):
        with self.worker("clean-up") as free:
            if free:
                self.rig.pools.check_ports()

    def operate(self, action, key):
        if action == "populate":
            self.rig.populate(key, BLUE, 4)
        elif action == "free":
            self.rig.close(key)
        elif action == "drop":
            self.rig.drop_group("blue")
        else:
            self.rig.pools.close_unused_pools({key})

    def meddle(self, action, number):
        port_id = picked(self.store.stored, number)
        if action == "wait":
            self.rig.now += UNPLUG_TIMEOUT
        elif action == "unplug":
            self.unplug(picked(self.lingering, number))
        elif port_id:
            self.meddled.add(port_id)
            self.store.subports.pop(port_id, None)
            if action == "delete":
                self.store.destroy(port_id)

    def unplug(self, port_id):
        self.lingering.discard(port_id)
        if port_id in self.store.stored and port_id not in self.store.subports:
            self.store.change(port_id, active=False)

    @invariant()
    def each_port_is_in_one_place(self):
        entries = self.rig.entries()
        port_owners = Counter(e.place for e in entries.values() if isinstance(e.place, PodId))
        assert set(port_owners.values()) <= {1}
        for pod_id in port_owners:
            assert entries[self.rig.port_of(pod_id).id].place == pod_id
        for port_id, entry in entries.items():
            if entry.place in (PortState.RETURNED, PortState.TO_DELETE):
                assert port_id in self.rig.todo.recycle, "nobody will see to it"
            if entry.place is PortState.IDLE:
                assert port_id in self.store.stored or port_id in self.meddled

    @invariant()
    def a_living_pod_keeps_its_port(self):
        for pod_id, port_id in self.records.items():
            if pod_id in self.pods and port_id not in self.meddled:
                assert self.rig.port_of(pod_id).id == port_id
                assert port_id in self.store.stored

    @invariant()
    def no_pool_is_above_its_maximum(self):
        assert not self.rig.idle(UNPOOLED)
        for key in METAL, VM:
            assert len(self.rig.idle(key)) <= (self.limits[1] or 1000)

    def teardown(self):
        """Once nothing fails any more, every pod is served, and in the end nothing is left."""
        if not hasattr(self, "rig"):
            return
        self.store.script, self.store.addresses = [], 1000
        self.settle()
        assert self.rig.entries().keys() == self.store.stored.keys()
        for pod_id, (_, groups) in self.pods.items():
            assert self.store.stored[self.records[pod_id]].groups == groups
        while self.pods:
            self.end(0, by_force=False)
        for key in METAL, VM, UNPOOLED:
            self.rig.close(key)
        self.settle()
        assert (self.store.stored, self.store.subports, self.rig.entries()) == ({}, {}, {})

    def settle(self):
        self.rig.todo.wake |= self.ending.keys()
        for _ in range(3):
            self.clean_up()
            for _ in range(50):
                if not any(vars(self.rig.todo).values()):
                    break
                self.rig.now += UNPLUG_TIMEOUT
                self.run_workers()


TestPools = PoolMachine.TestCase
TestPools.settings = settings(
    max_examples=int(os.environ.get("PROPERTY_EXAMPLES", 300)),
    stateful_step_count=30,
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
