"""Merges each Service's exports, keeps its load balancer, and publishes the result."""

import functools
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from ipaddress import ip_address

from oslo_log import log as logging

from ovn_lb_provider.k8s import GROUP
from ovn_lb_provider.k8s.lb.errors import Problem
from ovn_lb_provider.k8s.lb.load_balancers import LoadBalancerManager
from ovn_lb_provider.k8s.lb.model import LoadBalancer, Monitor, Vip
from ovn_lb_provider.k8s.lb.ownership import RecordEvent
from ovn_lb_provider.k8s.lb.progress import Progress
from ovn_lb_provider.k8s.multicluster import api, metrics, writes
from ovn_lb_provider.k8s.multicluster.listeners import merged_listeners
from ovn_lb_provider.k8s.multicluster.membership import Membership
from ovn_lb_provider.k8s.multicluster.merge import Export, merge
from ovn_lb_provider.k8s.multicluster.publish import published
from ovn_lb_provider.k8s.runtime.config import Section
from ovn_lb_provider.k8s.runtime.controller import DEBOUNCE
from ovn_lb_provider.k8s.runtime.events import ObjectRef
from ovn_lb_provider.k8s.runtime.kube import Json
from ovn_lb_provider.k8s.runtime.manager import Manager

LOG = logging.getLogger(__name__)


def owner_uid(name: str) -> str:
    """Derive the owner's UID from the name alone, so that the VIP outlives any one export."""
    return str(uuid.uuid5(uuid.NAMESPACE_DNS, f"{name}.{GROUP}"))


class Hub:
    """Reconciles by the owner's UID, which is all that an orphaned load balancer's tags tell."""

    def __init__(
        self,
        manager: Manager,
        options: Section,
        load_balancers: LoadBalancerManager | None,
        vips: tuple[Vip, ...],
    ) -> None:
        self._kube, self._events, self._options = manager.kube, manager.events, options
        self._load_balancers, self._vips = load_balancers, vips
        self._changed_at: dict[str, float] = {}
        self._last_written: dict[str, Json] = {}
        self._queue = manager.controller("multicluster-hub", self.reconcile, options.workers)

        self._exported = manager.informer(api.EXPORTED_SERVICE, dict)
        self._exported_for = self._exported.index(lambda each: [_owner(each)])
        self._published = manager.informer(api.SET_SERVICE, dict)
        self._published_for = self._published.index(lambda each: [_owner(each)])
        self._slices = manager.informer(api.SLICE_EXPORT, dict)
        self._slices_for = self._slices.index(lambda each: [each["spec"]["service"]])
        self._membership = Membership(manager, self._add_all)

        self._exported.subscribe(self._export_changed)
        self._published.subscribe(self._published_changed)
        self._slices.subscribe(self._slice_changed)
        manager.every(options.audit_interval, "multicluster-audit", self.audit)

    def audit(self) -> None:
        owners = self._load_balancers.audit() if self._load_balancers else set()
        self._queue.resync(owners | self._uids())

    def reconcile(self, uid: str) -> float | None:
        # Taken first, so that a change which this reconcile may miss is timed by the next.
        changed_at = self._changed_at.pop(uid, None)
        found, members = next(iter(self._published_for(uid)), None), self._membership.members()
        exported = [e for e in self._exported_for(uid) if e["metadata"]["namespace"] in members]
        report = functools.partial(self._events.record, ObjectRef.to(found)) if found else _log

        if exported:
            name = exported[0]["metadata"]["name"]
            exports = [self._export(each, members) for each in exported]
            progress = self._serve(name, exports, found, report)
        else:
            self._last_written.pop(uid, None)
            progress = self._release(uid, found, report)
            if progress.finished:
                writes.remove(self._kube, api.SET_SERVICE, found)

        if changed_at and not progress.finished:
            self._changed_at[uid] = changed_at
        elif changed_at and progress.id:
            metrics.BALANCE_SECONDS.observe(max(0, time.time() - changed_at))
        if progress.problem and progress.requeue_after is None:
            report("Warning", progress.problem.reason, str(progress.problem))
            raise progress.problem
        return progress.requeue_after

    def _serve(
        self, name: str, exports: list[Export], found: Json | None, report: RecordEvent
    ) -> Progress:
        uid, before = owner_uid(name), found["spec"] if found else {}
        merged = merge(exports, [each["cluster"] for each in before.get("clusters", ())])
        families = [vip.family for vip in self._vips if f"IPv{vip.family}" in merged.families]
        truncated: frozenset[str] = frozenset()
        if merged.type == "Headless" or not (families and self._load_balancers):
            progress = self._release(uid, found, report)
            shown = Progress(addresses=(), problem=self._unservable(merged.type, merged.families))
        else:
            listeners, truncated = merged_listeners(merged, families, self._options.drain)
            lb = LoadBalancer(
                name=f"clusterset/{api.service_key(name)}",
                # Every family has a VIP from the start: adding one would take a new load balancer.
                vips=self._vips,
                listeners=listeners,
                provider=self._options.provider,
                drains=self._options.drain,
                affinity=merged.affinity,
                monitor=Monitor() if self._options.health_monitors else None,
                manage_security_group=self._options.manage_security_groups,
            )
            former = [ip_address(each) for each in before.get("ips", ())]
            shown = progress = self._load_balancers.ensure(uid, lb, report, former)
        spec = self._last_written[uid] = published(merged, shown, truncated, before)
        writes.put(self._kube, api.SET_SERVICE, {"metadata": {"name": name}, "spec": spec}, found)
        return progress

    def _release(self, uid: str, found: Json | None, report: RecordEvent) -> Progress:
        announced = found and "loadBalancerID" in found["spec"]
        if self._load_balancers and (announced or self._load_balancers.may_own(uid)):
            return self._load_balancers.release(uid, report)
        return Progress()

    def _unservable(self, kind: str, families: Sequence[str]) -> Problem | None:
        if kind == "Headless":
            return None
        message = f"The hub's [multicluster] subnet_id has no subnet for {' or '.join(families)}."
        return Problem("IPFamilyNotSupported", message)

    def _export(self, exported: Json, members: Mapping[str, str]) -> Export:
        name, namespace = exported["metadata"]["name"], exported["metadata"]["namespace"]
        slices = [
            each["spec"]
            for each in self._slices_for(name)
            if each["metadata"]["namespace"] == namespace and api.is_linked(each)
        ]
        lapsed = self._membership.lease(namespace).lapsed
        return Export(members[namespace], namespace, exported["spec"], slices, lapsed)

    def _uids(self) -> set[str]:
        caches = self._exported, self._published
        return {_owner(each) for cache in caches for each in cache.snapshot().values()}

    def _add_all(self) -> None:
        for uid in self._uids():
            self._queue.add(uid, DEBOUNCE)

    def _export_changed(self, key: str, *_: object) -> None:
        self._queue.add(owner_uid(key.partition("/")[2]), DEBOUNCE)

    def _published_changed(self, name: str, old: Json | None, new: Json | None) -> None:
        # Ignore our own write, or reporting a failure would cut its back-off short.
        uid = owner_uid(name)
        if new is None or new["spec"] != self._last_written.get(uid):
            self._queue.add(uid, DEBOUNCE)

    def _slice_changed(self, key: str, old: Json | None, new: Json | None) -> None:
        for each in filter(None, (old, new)):
            uid = owner_uid(each["spec"]["service"])
            if self._slices.synced.is_set():
                self._changed_at.setdefault(uid, _changed_at(new))
            self._queue.add(uid, DEBOUNCE)


def _owner(service: Json) -> str:
    return owner_uid(service["metadata"]["name"])


def _changed_at(slice_export: Json | None) -> float:
    """Return when the slice changed by the member's clock, or now if that is absent or absurd."""
    now = time.time()
    with suppress(KeyError, ValueError):
        then = float(slice_export["metadata"]["annotations"][api.CHANGED_AT]) if slice_export else 0
        if now - 86400 < then < now:
            return then
    return now


def _log(kind: str, reason: str, message: str) -> None:
    LOG.info("%s: %s", reason, message)
