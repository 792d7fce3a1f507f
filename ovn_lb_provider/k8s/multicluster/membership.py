"""Tracks the hub's member clusters, and marks those whose Lease has lapsed."""

import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from oslo_log import log as logging
from typing_extensions import Self

from ovn_lb_provider.k8s.multicluster import api, liveness, metrics, writes
from ovn_lb_provider.k8s.multicluster.liveness import Heartbeat
from ovn_lb_provider.k8s.multicluster.options import LEASE_DURATION
from ovn_lb_provider.k8s.runtime import kube
from ovn_lb_provider.k8s.runtime.kube import Json
from ovn_lb_provider.k8s.runtime.manager import Manager

LOG = logging.getLogger(__name__)


class MemberLease(NamedTuple):
    """A member's Lease. An annotation marks it as lapsed, and so survives the hub's restart.

    The annotation holds the last renewal's time, so any later renewal cancels it.
    """

    holder: str = ""
    duration: int = LEASE_DURATION
    renewed: str = "never"
    lapsed: bool = False

    @classmethod
    def parse(cls, obj: Json) -> Self:
        spec = obj.get("spec", {})
        renewed = spec.get("renewTime") or "never"
        return cls(
            spec.get("holderIdentity", ""),
            spec.get("leaseDurationSeconds", LEASE_DURATION),
            renewed,
            obj["metadata"].get("annotations", {}).get(api.LAPSED) == renewed,
        )


class _Namespace(NamedTuple):
    created: str
    namespace: str
    cluster: str
    """The cluster's id, or empty once the namespace is being deleted."""

    @classmethod
    def parse(cls, obj: Json) -> Self:
        meta = obj["metadata"]
        cluster = "" if "deletionTimestamp" in meta else meta["labels"][api.CLUSTER_ID]
        return cls(meta["creationTimestamp"], meta["name"], cluster)


class Membership:
    def __init__(self, manager: Manager, changed: Callable[[], object]) -> None:
        self._kube, self._changed = manager.kube, changed
        self._heartbeats: dict[str, Heartbeat] = {}
        self._renewals: dict[str, str] = {}
        """The renewal that each heartbeat last counted. A mark must not name a newer one."""
        self._lock = threading.Lock()
        self._queue = manager.controller("multicluster-leases", self._mark_lapsed)
        self._namespaces = manager.informer(kube.NAMESPACE, _Namespace.parse, labels=api.CLUSTER_ID)
        self._namespaces.subscribe(self._namespace_changed)
        self._leases = manager.informer(
            kube.LEASE, MemberLease.parse, fields=f"metadata.name={api.MEMBER_LEASE}"
        )
        self._leases.subscribe(self._lease_changed)
        metrics.MEMBERS.labels("alive").set_function(lambda: self._count(lapsed=False))
        metrics.MEMBERS.labels("lapsed").set_function(lambda: self._count(lapsed=True))

    def members(self) -> dict[str, str]:
        """Return cluster ids by namespace. If two namespaces have one id, the older counts."""
        listed = sorted(self._namespaces.snapshot().values(), reverse=True)
        namespaces = {each.cluster: each.namespace for each in listed if each.cluster}
        return {namespace: cluster for cluster, namespace in namespaces.items()}

    def lease(self, namespace: str) -> MemberLease:
        return self._leases.get(f"{namespace}/{api.MEMBER_LEASE}") or MemberLease()

    def _mark_lapsed(self, _: str) -> None:
        members = self.members()
        leases = {namespace: self.lease(namespace) for namespace in members}
        with self._lock:
            now = time.monotonic()
            heartbeats = {
                name: self._heartbeats.setdefault(name, Heartbeat.first(lease.duration, now))
                for name, lease in leases.items()
            }
            renewals = dict(self._renewals)
        for namespace in liveness.silent(heartbeats):
            if not leases[namespace].lapsed:
                LOG.warning("The Lease of the cluster %s has lapsed", members[namespace])
                mark = {api.LAPSED: renewals.get(namespace, MemberLease().renewed)}
                writes.patch_lease(self._kube, namespace, {"metadata": {"annotations": mark}})

    def _lease_changed(self, key: str, old: MemberLease | None, new: MemberLease | None) -> None:
        namespace, now = key.partition("/")[0], time.monotonic()
        before, after = old or MemberLease(), new or MemberLease()
        if before.renewed != after.renewed:
            with self._lock:
                heartbeat = self._heartbeats.get(namespace) or Heartbeat.first(after.duration, now)
                self._heartbeats[namespace] = heartbeat.renewed(after.duration, now)
                self._renewals[namespace] = after.renewed
            self._queue.add("all")
        if before.lapsed != after.lapsed:
            self._changed()

    def _namespace_changed(
        self, namespace: str, old: _Namespace | None, new: _Namespace | None
    ) -> None:
        if new is None:
            with self._lock:
                self._heartbeats.pop(namespace, None)
                self._renewals.pop(namespace, None)
        self._changed()

    def _count(self, lapsed: bool) -> int:
        return sum(self.lease(namespace).lapsed == lapsed for namespace in self.members())
