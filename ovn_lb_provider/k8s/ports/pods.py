"""The pod controller: a pod that needs a port has one, and a `podports` object that says which.

The object is written after the port is taken and removed before it is released. It has a
finalizer, so after a crash the objects still name every port that a pod may be using.
"""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from typing_extensions import Self

from ovn_lb_provider.k8s.ports import metrics
from ovn_lb_provider.k8s.ports.drivers import Drivers
from ovn_lb_provider.k8s.ports.errors import Missing, NeutronError, Unplaceable
from ovn_lb_provider.k8s.ports.model import Groups, Holder, Port
from ovn_lb_provider.k8s.ports.options import Options
from ovn_lb_provider.k8s.ports.podport import FINALIZER, POD_PORT
from ovn_lb_provider.k8s.ports.pools import Pools
from ovn_lb_provider.k8s.ports.wishes import Namespace, Node, Pod, Wish, wish
from ovn_lb_provider.k8s.runtime.errors import Conflict, NotFound
from ovn_lb_provider.k8s.runtime.kube import NAMESPACE, NODE, POD, Json, key_of
from ovn_lb_provider.k8s.runtime.manager import Manager

LOG = logging.getLogger(__name__)

_WORKERS = 8
_LONGEST_NAME = 255


class _Record(NamedTuple):
    """A `podports` object."""

    holder: Holder
    port_id: str
    uid: str

    @classmethod
    def of(cls, obj: Json) -> Self:
        holder = Holder(key_of(obj), obj["spec"]["podUID"])
        return cls(holder, obj["status"]["portID"], obj["metadata"]["uid"])


@dataclass
class _Case:
    """A pod that the ledger may know of."""

    holder: Holder
    since: float | None = field(default_factory=time.monotonic)
    """None once it has been told its port."""
    counted: bool = False
    may_answer: bool = True
    groups: Groups | None = None
    """Those that this process last gave its port."""


class PodController:
    def __init__(self, manager: Manager, options: Options, pools: Pools, drivers: Drivers) -> None:
        self._kube, self._events = manager.kube, manager.events
        self._options, self._pools, self._drivers = options, pools, drivers
        self._name_ports: bool = manager.config.ports.name_ports
        self._cases: dict[str, _Case] = {}
        self.started = False
        self._queue = manager.controller("pods", self._reconcile, _WORKERS, max_backoff=30)
        self._pods = manager.informer(POD, Pod.of, fields="spec.nodeName!=")
        self._records = manager.informer(POD_PORT, _Record.of)
        self.nodes = manager.informer(NODE, Node.of)
        self.namespaces = manager.informer(NAMESPACE, Namespace.of)

        on_node = self._pods.index(lambda pod: [pod.node])
        in_namespace = self._pods.index(lambda pod: [pod.ref.namespace])
        self._pods.subscribe(self._pod_changed)
        self._records.subscribe(lambda key, *_: self._add(key))
        self.nodes.subscribe(lambda name, *_: self._wake_all(on_node(name)))
        self.namespaces.subscribe(lambda name, *_: self._wake_all(in_namespace(name)))

    def holders(self) -> Callable[[Port], Holder | None]:
        """Who has which port, according to the API server and not to a cache."""
        pods = {pod.holder: pod for pod in self._pods.snapshot().values() if pod.needs_port}
        records = [_Record.of(each) for each in self._kube.list(POD_PORT)]
        self._cases = {r.holder.key: _Case(r.holder, since=None, counted=True) for r in records}
        # A write that timed out can land late, and name a port that has found a living holder.
        by_port = {r.port_id: r.holder for r in sorted(records, key=lambda r: r.holder in pods)}
        # Somebody may have removed a running pod's object by force.
        by_address = {
            (pod.node, address): holder
            for holder, pod in pods.items()
            if holder.key not in self._cases
            for address in pod.addresses
        }
        for holder in by_address.values():
            self._cases[holder.key] = _Case(holder, since=None, counted=True)

        def holder_of(port: Port) -> Holder | None:
            users = (by_address.get((port.key.node, str(each))) for each in port.addresses)
            return by_port.get(port.id) or next(filter(None, users), None)

        return holder_of

    def start(self) -> None:
        """The ledger has been recovered."""
        self.started = True
        for key in {*self._cases, *self._records.snapshot(), *self._pods.snapshot()}:
            self._queue.add(key)

    def wake(self, holder: Holder) -> None:
        self._add(holder.key)

    def _add(self, key: str) -> None:
        # A replica that stands by would otherwise collect the key of every pod there ever was.
        if self.started:
            self._queue.add(key)

    def _wake_all(self, pods: list[Pod]) -> None:
        for pod in pods:
            self.wake(pod.holder)

    def _pod_changed(self, key: str, old: Pod | None, new: Pod | None) -> None:
        # Noted here, because by the next pass the pod and its last state may be gone.
        for pod in old, new:
            if pod and (case := self._cases.get(key)) and case.holder == pod.holder:
                case.may_answer = pod.may_answer
        self._add(key)

    def _reconcile(self, key: str) -> None:
        pod, record, case = self._pods.get(key), self._records.get(key), self._cases.get(key)
        wanted = pod.holder if pod and pod.needs_port else None
        for holder in {each.holder for each in (record, case) if each} - {wanted}:
            self._retire(holder)
        if not (pod and wanted):
            return
        try:
            self._serve(pod, record if record and record.holder == wanted else None)
        except (Unplaceable, NeutronError) as error:
            self._events.warning(pod.ref, "PortNotUpdated" if record else "NoPort", str(error))
            raise

    def _serve(self, pod: Pod, record: _Record | None) -> None:
        with self._pools.ledger() as ledger:
            port = ledger.port_of(pod.holder)
        # It gets no new port, but runs for as long as its author likes, so its groups matter.
        if pod.terminating and not (port and record):
            return
        new = _Case(pod.holder, may_answer=pod.may_answer)
        case = self._cases.setdefault(pod.holder.key, new)
        try:
            subnet_ids, groups = self._wish(pod, port, pod.groups)
        except (Unplaceable, Missing):
            if port and record:
                self._withdraw_groups(pod, case, port)
            raise
        if not (port := port or self._take(pod, case, subnet_ids, groups)):
            return
        port, case.groups = self._pools.dress(port, groups, port.name), groups
        if not record or record.port_id != port.id:
            self._publish(pod, port, record)
        if case.since is not None:
            metrics.WAIT_SECONDS.observe(time.monotonic() - case.since)
            case.since = None
        if port.fault:
            message = f"the port {port.id} is faulty, as {port.fault}. Replace the pod"
            self._events.warning(pod.ref, "PortFaulty", message)
        if self._name_ports:
            self._pools.dress(port, groups, pod.holder.key[:_LONGEST_NAME])

    def _wish(
        self, pod: Pod, port: Port | None, annotation: str | None
    ) -> tuple[tuple[str, ...], Groups]:
        """The subnets and the groups for a pod that has this annotation."""
        if not (namespace := self.namespaces.get(pod.ref.namespace)):
            raise Conflict(409, "its namespace is not in the cache yet")
        wished = wish(self._options, namespace, annotation)
        # A pod keeps its address, whatever its namespace asks for by now.
        subnet_ids = port.key.subnet_ids if port else wished.subnet_ids
        return subnet_ids, self._drivers.groups(Wish(subnet_ids, wished.groups))

    def _withdraw_groups(self, pod: Pod, case: _Case, port: Port) -> None:
        """An annotation that is refused must not let a pod keep what is no longer offered."""
        _, usual = self._wish(pod, port, annotation=None)
        had = (port.groups or Groups()) if case.groups is None else case.groups
        case.groups = had & (usual | self._options.allowed_groups)
        self._pools.dress(port, case.groups, port.name)

    def _take(
        self, pod: Pod, case: _Case, subnet_ids: tuple[str, ...], groups: Groups
    ) -> Port | None:
        if not (node := self.nodes.get(pod.node)):
            raise Unplaceable(f"there is no node {pod.node}")
        key = self._drivers.key(node, subnet_ids)
        with self._pools.ledger() as ledger:
            port, failure = ledger.take(pod.holder, key, groups), ledger.failure(key)
        if not case.counted:
            case.counted = True
            found = port and (metrics.HITS if port.groups == groups else metrics.REGROUPS)
            (found or metrics.MISSES).inc()
        if not port and failure:
            self._events.warning(pod.ref, "NoPort", f"the pool of {pod.node} is empty: {failure}")
        return port

    def _publish(self, pod: Pod, port: Port, record: _Record | None) -> None:
        ref, status = pod.ref, self._drivers.wiring(port).status()
        if record:
            patch = {"metadata": {"uid": record.uid}, "status": status}
            self._kube.patch(POD_PORT, pod.holder.key, patch)
            message = f"the port {record.port_id} is gone, and {port.id} takes its place"
            advice = ". Replace the pod if it has started"
            self._events.warning(ref, "PortLost", message + advice)
        else:
            owner = {"apiVersion": "v1", "kind": "Pod", "name": ref.name, "uid": ref.uid}
            metadata = {
                "namespace": ref.namespace,
                "name": ref.name,
                "ownerReferences": [owner],
                "finalizers": [FINALIZER],
            }
            spec = {"podUID": ref.uid, "nodeName": pod.node}
            self._kube.create(POD_PORT, {"metadata": metadata, "spec": spec, "status": status})
        LOG.info("The pod %s has the port %s", pod.holder.key, port.id)

    def _retire(self, holder: Holder) -> None:
        """Nothing here trusts a cache: one that is behind would cost a running pod its port."""
        case = self._cases.get(holder.key)
        case = case if case and case.holder == holder else None
        may_answer = not case or case.may_answer
        if (live := self._kube.get(POD, holder.key)) and (pod := Pod.of(live)).holder == holder:
            if pod.needs_port:
                raise Conflict(409, "the pod is not in the cache yet")
            may_answer = pod.may_answer
        if may_answer:
            self._pools.cut_off(holder)
        if (obj := self._kube.get(POD_PORT, holder.key)) and _Record.of(obj).holder == holder:
            self._remove(obj)
        with self._pools.ledger() as ledger:
            ledger.release(holder)
        if case:
            del self._cases[holder.key]

    def _remove(self, obj: Json) -> None:
        key, meta = key_of(obj), obj["metadata"]
        others = [each for each in meta.get("finalizers", ()) if each != FINALIZER]
        with suppress(NotFound):
            patch = {"uid": meta["uid"], "finalizers": others}
            self._kube.patch(POD_PORT, key, {"metadata": patch})
        self._kube.delete(POD_PORT, key, meta["uid"])
