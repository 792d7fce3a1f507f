"""Gives each pod that needs one a port, and writes the PodPort object that names it.

The PodPort is written after the port is taken, and removed before it is released. It has a
finalizer, so after a crash the PodPorts still name every port that a pod may be using.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from oslo_log import log as logging
from typing_extensions import Self

from ovn_lb_provider.errors import ApiError
from ovn_lb_provider.k8s.ports import metrics
from ovn_lb_provider.k8s.ports.errors import PortRequestError
from ovn_lb_provider.k8s.ports.model import Groups, PodId, PoolPort
from ovn_lb_provider.k8s.ports.objects import Namespace, Node, Pod, PortRequest, port_request
from ovn_lb_provider.k8s.ports.options import PortOptions
from ovn_lb_provider.k8s.ports.podport import FINALIZER, POD_PORT
from ovn_lb_provider.k8s.ports.pools import PortPools
from ovn_lb_provider.k8s.ports.resolver import PoolResolver
from ovn_lb_provider.k8s.runtime.errors import Conflict, NotFound
from ovn_lb_provider.k8s.runtime.kube import NAMESPACE, NODE, POD, Json, key_of
from ovn_lb_provider.k8s.runtime.manager import Manager

LOG = logging.getLogger(__name__)

_WORKERS = 8
_MAX_NAME = 255


class _PodPort(NamedTuple):
    """The fields that we use of a PodPort object."""

    pod_id: PodId
    port_id: str
    uid: str

    @classmethod
    def of(cls, obj: Json) -> Self:
        pod_id = PodId(key_of(obj), obj["spec"]["podUID"])
        return cls(pod_id, obj["status"]["portID"], obj["metadata"]["uid"])


@dataclass
class _TrackedPod:
    """What this process knows of a pod that holds a port or waits for one."""

    pod_id: PodId
    since: float | None = field(default_factory=time.monotonic)
    """When it began to wait, or None once its PodPort is written."""
    counted: bool = False
    may_be_running: bool = True
    groups: Groups | None = None
    """The groups that this process last gave its port."""


class PodController:
    def __init__(
        self, manager: Manager, options: PortOptions, pools: PortPools, resolver: PoolResolver
    ) -> None:
        self._kube, self._events = manager.kube, manager.events
        self.options, self.pools, self.resolver = options, pools, resolver
        self._name_ports: bool = manager.config.ports.name_ports
        self._tracked: dict[str, _TrackedPod] = {}
        self.started = False
        self._queue = manager.controller("pods", self._reconcile, _WORKERS, max_backoff=30)
        self.pods = manager.informer(POD, Pod.of, fields="spec.nodeName!=")
        self._pod_ports = manager.informer(POD_PORT, _PodPort.of)
        self.nodes = manager.informer(NODE, Node.of)
        self.namespaces = manager.informer(NAMESPACE, Namespace.of)

        on_node = self.pods.index(lambda pod: [pod.node])
        in_namespace = self.pods.index(lambda pod: [pod.ref.namespace])
        self.pods.subscribe(self._pod_changed)
        self._pod_ports.subscribe(lambda key, *_: self._add(key))
        self.nodes.subscribe(lambda name, *_: self._wake_all(on_node(name)))
        self.namespaces.subscribe(lambda name, *_: self._wake_all(in_namespace(name)))

    def port_owners(self) -> Callable[[PoolPort], PodId | None]:
        """Return a function that finds a port's pod. PodPorts are read past the cache."""
        pods = {pod.pod_id: pod for pod in self.pods.snapshot().values() if pod.needs_port}
        pod_ports = [_PodPort.of(each) for each in self._kube.list(POD_PORT)]
        published = {each.pod_id.key for each in pod_ports}
        # A write that timed out can land late, and name a port that a live pod now has.
        by_port = {r.port_id: r.pod_id for r in sorted(pod_ports, key=lambda r: r.pod_id in pods)}
        # Somebody may have removed a running pod's object by force.
        by_address = {
            (pod.node, address): pod_id
            for pod_id, pod in pods.items()
            if pod_id.key not in published
            for address in pod.addresses
        }
        owners = [*(each.pod_id for each in pod_ports), *by_address.values()]
        self._tracked = {each.key: _TrackedPod(each, since=None, counted=True) for each in owners}

        def owner_of(port: PoolPort) -> PodId | None:
            users = (by_address.get((port.key.node, str(each))) for each in port.addresses)
            return by_port.get(port.id) or next(filter(None, users), None)

        return owner_of

    def start(self) -> None:
        """Begin once the inventory is rebuilt. Pods that wait for a port go first."""
        self.started = True
        pods, served = self.pods.snapshot(), self._pod_ports.snapshot()
        self._queue.resync({*self._tracked, *served, *pods})
        for key, pod in pods.items():
            if pod.needs_port and not (key in served and served[key].pod_id == pod.pod_id):
                self._queue.add(key)

    def wake(self, pod_id: PodId) -> None:
        self._add(pod_id.key)

    def _add(self, key: str) -> None:
        # A replica that stands by would otherwise collect the key of every pod there ever was.
        if self.started:
            self._queue.add(key)

    def _wake_all(self, pods: list[Pod]) -> None:
        for pod in pods:
            self.wake(pod.pod_id)

    def _pod_changed(self, key: str, old: Pod | None, new: Pod | None) -> None:
        # Noted here, because by the next reconcile the pod and its last state may be gone.
        for pod in old, new:
            if pod and (tracked := self._tracked.get(key)) and tracked.pod_id == pod.pod_id:
                tracked.may_be_running = pod.may_be_running
        self._add(key)

    def _reconcile(self, key: str) -> None:
        pod, pod_port = self.pods.get(key), self._pod_ports.get(key)
        tracked = self._tracked.get(key)
        wanted = pod.pod_id if pod and pod.needs_port else None
        for pod_id in {each.pod_id for each in (pod_port, tracked) if each} - {wanted}:
            self._release(pod_id)
        if not (pod and wanted):
            return
        try:
            self._serve(pod, pod_port if pod_port and pod_port.pod_id == wanted else None)
        except (PortRequestError, ApiError) as error:
            self._events.warning(pod.ref, "PortNotUpdated" if pod_port else "NoPort", str(error))
            raise

    def _serve(self, pod: Pod, pod_port: _PodPort | None) -> None:
        with self.pools.inventory() as inventory:
            port = inventory.port_of(pod.pod_id)
        # A terminating pod gets no new port, but may run for long, so its groups are kept up.
        if pod.terminating and not (port and pod_port):
            return
        new = _TrackedPod(pod.pod_id, may_be_running=pod.may_be_running)
        tracked = self._tracked.setdefault(pod.pod_id.key, new)
        try:
            subnet_ids, groups = self._requested(pod, port, pod.groups)
        except PortRequestError:
            if port and pod_port:
                self._withdraw_groups(pod, tracked, port)
            raise
        if not (port := port or self._take(pod, tracked, subnet_ids, groups)):
            return
        port, tracked.groups = self.pools.update_held_port(port, groups, port.name), groups
        if not pod_port or pod_port.port_id != port.id:
            self._publish(pod, port, pod_port)
        if tracked.since is not None:
            metrics.WAIT_SECONDS.observe(time.monotonic() - tracked.since)
            tracked.since = None
        if port.fault:
            message = f"the port {port.id} is faulty, as {port.fault}. Replace the pod"
            self._events.warning(pod.ref, "PortFaulty", message)
        if self._name_ports:
            self.pools.update_held_port(port, groups, pod.pod_id.key[:_MAX_NAME])

    def _requested(
        self, pod: Pod, port: PoolPort | None, annotation: str | None
    ) -> tuple[tuple[str, ...], Groups]:
        """Return the subnets and the groups for a pod that has this annotation."""
        if not (namespace := self.namespaces.get(pod.ref.namespace)):
            raise Conflict(409, "its namespace is not in the cache yet")
        request = port_request(self.options, namespace, annotation)
        # A pod keeps its address, whatever its namespace asks for by now.
        subnet_ids = port.key.subnet_ids if port else request.subnet_ids
        return subnet_ids, self.resolver.groups(PortRequest(subnet_ids, request.groups))

    def _withdraw_groups(self, pod: Pod, tracked: _TrackedPod, port: PoolPort) -> None:
        """Remove the groups that the pod may no longer have, though its annotation is invalid."""
        _, usual = self._requested(pod, port, annotation=None)
        had = (port.groups or Groups()) if tracked.groups is None else tracked.groups
        tracked.groups = had & (usual | self.options.allowed_groups)
        self.pools.update_held_port(port, tracked.groups, port.name)

    def _take(
        self, pod: Pod, tracked: _TrackedPod, subnet_ids: tuple[str, ...], groups: Groups
    ) -> PoolPort | None:
        if not (node := self.nodes.get(pod.node)):
            raise PortRequestError(f"there is no node {pod.node}")
        key = self.resolver.key(node, subnet_ids)
        with self.pools.inventory() as inventory:
            port, failure = inventory.take(pod.pod_id, key, groups), inventory.failure(key)
        if not tracked.counted:
            tracked.counted = True
            found = port and (metrics.HITS if port.groups == groups else metrics.REGROUPS)
            (found or metrics.MISSES).inc()
        if not port and failure:
            self._events.warning(pod.ref, "NoPort", f"the pool of {pod.node} is empty: {failure}")
        return port

    def _publish(self, pod: Pod, port: PoolPort, pod_port: _PodPort | None) -> None:
        ref, status = pod.ref, self.resolver.wiring(port).status()
        if pod_port:
            patch = {"metadata": {"uid": pod_port.uid}, "status": status}
            self._kube.patch(POD_PORT, pod.pod_id.key, patch)
            message = f"the port {pod_port.port_id} is gone, and {port.id} takes its place"
            advice = ". Replace the pod if it has started"
            self._events.warning(ref, "PortLost", message + advice)
        else:
            metadata = {
                "namespace": ref.namespace,
                "name": ref.name,
                "ownerReferences": [POD.type_meta | {"name": ref.name, "uid": ref.uid}],
                "finalizers": [FINALIZER],
            }
            spec = {"podUID": ref.uid, "nodeName": pod.node}
            self._kube.create(POD_PORT, {"metadata": metadata, "spec": spec, "status": status})
        LOG.info("The pod %s has the port %s", pod.pod_id.key, port.id)

    def _release(self, pod_id: PodId) -> None:
        """Release a pod's port. Ask the API first: a stale cache may lack a running pod."""
        tracked = self._tracked.get(pod_id.key)
        tracked = tracked if tracked and tracked.pod_id == pod_id else None
        may_be_running = not tracked or tracked.may_be_running
        if (live := self._kube.get(POD, pod_id.key)) and (pod := Pod.of(live)).pod_id == pod_id:
            if pod.needs_port:
                raise Conflict(409, "the pod is not in the cache yet")
            may_be_running = pod.may_be_running
        if may_be_running:
            self.pools.delete_if_subport(pod_id)
        if (obj := self._kube.get(POD_PORT, pod_id.key)) and _PodPort.of(obj).pod_id == pod_id:
            self._remove(obj)
        with self.pools.inventory() as inventory:
            inventory.release(pod_id)
        if tracked:
            del self._tracked[pod_id.key]

    def _remove(self, obj: Json) -> None:
        key, meta = key_of(obj), obj["metadata"]
        others = [each for each in meta.get("finalizers", ()) if each != FINALIZER]
        with suppress(NotFound):
            patch = {"uid": meta["uid"], "finalizers": others}
            self._kube.patch(POD_PORT, key, {"metadata": patch})
        self._kube.delete(POD_PORT, key, meta["uid"])
