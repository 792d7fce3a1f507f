"""Keeps a member's namespace on the hub in step with its ServiceExports."""

import time

from ovn_lb_provider.errors import ProviderError
from ovn_lb_provider.k8s.multicluster import api, exports, metrics, writes
from ovn_lb_provider.k8s.multicluster.api import Reason
from ovn_lb_provider.k8s.multicluster.exports import Action, ExportPlan, LocalService, LocalSlice
from ovn_lb_provider.k8s.multicluster.hub_connection import MAX_BACKOFF, UNTIL_SYNCED, HubConnection
from ovn_lb_provider.k8s.runtime import kube
from ovn_lb_provider.k8s.runtime.config import Section
from ovn_lb_provider.k8s.runtime.errors import Conflict, KubeError
from ovn_lb_provider.k8s.runtime.kube import Json
from ovn_lb_provider.k8s.runtime.manager import Manager
from ovn_lb_provider.k8s.services.objects import SERVICE_NAME

_NO_ANSWER = Reason("Pending", "The hub has not answered. The controller's log says why.")


class Exporter:
    """Exports Services and slices. The keys of both queues are the objects' names on the hub."""

    def __init__(
        self, manager: Manager, hub: HubConnection, cluster_id: str, options: Section
    ) -> None:
        self._kube, self._hub, self._cluster_id = manager.kube, hub, cluster_id
        self._changed_at: dict[str, float] = {}
        self._slice_errors: dict[str, Reason] = {}
        """Why each slice that failed to be exported did so."""
        self._service_queue = manager.controller(
            "multicluster-exports", self.reconcile_service, options.workers, MAX_BACKOFF
        )
        self._slice_queue = manager.controller(
            "multicluster-slices", self.reconcile_slice, options.workers, MAX_BACKOFF
        )

        self._exports = manager.informer(api.SERVICE_EXPORT, dict)
        self._services = manager.informer(kube.SERVICE, LocalService.parse)
        slices = manager.informer(kube.ENDPOINT_SLICE, LocalSlice.parse, labels=SERVICE_NAME)
        self._slices_of = slices.index(lambda each: [each.spec["service"]])
        self._slice_named = slices.index(lambda each: [self._name(each)])
        self._hub_services = hub.watch(api.EXPORTED_SERVICE, namespace=hub.namespace)
        self._hub_slices = hub.watch(api.SLICE_EXPORT, namespace=hub.namespace)

        for local in self._exports, self._services:
            local.subscribe(lambda key, *_: self._add_service(api.hub_name(key)))
        slices.subscribe_versions(self._slice_changed)
        self._hub_services.subscribe(lambda key, *_: self._add_service(_name_in(key)))
        self._hub_slices.subscribe(lambda key, *_: self._slice_queue.add(_name_in(key)))
        hub.services.subscribe(lambda name, *_: self._service_queue.add(name))
        hub.on_reconnect = self.resync
        manager.every(options.audit_interval, "multicluster-sweep", self.resync)

    def resync(self) -> None:
        names = {*map(api.hub_name, self._exports.snapshot())}
        self._service_queue.resync(names | {*map(_name_in, self._hub_services.snapshot())})
        self._slice_queue.resync(self._name(s) for name in names for s in self._slices_of(name))
        self._slice_queue.resync(map(_name_in, self._hub_slices.snapshot()))

    def reconcile_service(self, name: str) -> float | None:
        export = self._exports.get(api.service_key(name))
        if not self._hub.synced:
            # Keep the conditions that an earlier process wrote. This one knows nothing yet.
            if export and not export.get("status", {}).get("conditions"):
                plan = self._plan(name)
                self._report(export, name, plan, _NO_ANSWER if plan.spec else None)
            return UNTIL_SYNCED if export or self._on_hub(name) else None

        plan, found = self._plan(name), self._on_hub(name)
        try:
            if plan.spec:
                wanted = {"metadata": self._metadata(name), "spec": plan.spec}
                writes.put(self._hub.kube, api.EXPORTED_SERVICE, wanted, found)
            else:
                writes.remove(self._hub.kube, api.EXPORTED_SERVICE, found)
        except Conflict:
            raise
        except ProviderError as error:
            self._report(export, name, plan, Reason("Failed", f"Cannot write to the hub: {error}"))
            raise
        errors = (self._slice_errors.get(self._name(each)) for each in self._slices_of(name))
        self._report(export, name, plan, next(filter(None, errors), None))
        return None

    def reconcile_slice(self, name: str) -> float | None:
        if not self._hub.synced:
            return UNTIL_SYNCED
        local = next(iter(self._slice_named(name)), None)
        found = self._hub_slices.get(f"{self._hub.namespace}/{name}")
        service = self._plan(local.spec["service"]).spec if local else None
        action = exports.decide(local, bool(service), found["spec"]["sliceUID"] if found else None)
        problem = None
        try:
            if action is Action.EXPORT and local and service:
                self._export(name, local, service["type"] == "Headless", found)
            elif action is Action.UNEXPORT:
                writes.remove(self._hub.kube, api.SLICE_EXPORT, found)
            elif action is Action.COLLIDE:
                taken = f"The hub's EndpointSliceExport {name} is linked to another slice."
                problem = Reason("NameCollision", f"{taken} Delete it there.")
        except Conflict:
            raise
        except KubeError as error:
            problem = Reason("Failed", f"Cannot write a slice to the hub: {error}")
            self._set_slice_error(name, local, problem)
            raise
        self._changed_at.pop(name, None)
        self._set_slice_error(name, local, problem)
        return None

    def _export(self, name: str, local: LocalSlice, headless: bool, found: Json | None) -> None:
        changed_at = self._changed_at.get(name)
        metadata = self._metadata(name) | {
            "labels": {api.HEADLESS: str(headless).lower()},
            "annotations": {api.CHANGED_AT: f"{changed_at or time.time():.3f}"},
        }
        wanted = {"metadata": metadata, "spec": local.spec}
        if not writes.is_up_to_date(found, wanted):
            writes.put(self._hub.kube, api.SLICE_EXPORT, wanted, found)
            if changed_at:
                metrics.EXPORT_SECONDS.observe(max(0, time.time() - changed_at))

    def _plan(self, name: str) -> ExportPlan:
        key, on_hub = api.service_key(name), self._on_hub(name)
        last = on_hub and on_hub["spec"]
        return exports.plan_export(self._exports.get(key), self._services.get(key), last)

    def _report(self, export: Json | None, name: str, plan: ExportPlan, why: Reason | None) -> None:
        if export and "deletionTimestamp" not in export["metadata"]:
            merged = self._hub.services.get(name)
            wanted = exports.conditions(plan, merged and merged["spec"], self._hub.namespace, why)
            writes.set_status(self._kube, api.SERVICE_EXPORT, export, wanted)

    def _set_slice_error(self, name: str, local: LocalSlice | None, problem: Reason | None) -> None:
        before = self._slice_errors.get(name)
        if local and problem:
            self._slice_errors[name] = problem
        else:
            self._slice_errors.pop(name, None)
        if local and problem != before:
            self._service_queue.add(local.spec["service"])

    def _add_service(self, name: str) -> None:
        self._service_queue.add(name)
        for each in self._slices_of(name):
            self._slice_queue.add(self._name(each))

    def _slice_changed(self, local: LocalSlice) -> None:
        name = self._name(local)
        if self._hub.synced:
            self._changed_at.setdefault(name, time.time())
        if name in self._slice_errors:
            self._service_queue.add(local.spec["service"])
        self._slice_queue.add(name)

    def _on_hub(self, name: str) -> Json | None:
        return self._hub_services.get(f"{self._hub.namespace}/{name}")

    def _name(self, local: LocalSlice) -> str:
        return api.slice_export_name(self._cluster_id, local.spec["sliceUID"])

    def _metadata(self, name: str) -> Json:
        return {"namespace": self._hub.namespace, "name": name}


def _name_in(key: str) -> str:
    return key.partition("/")[2]
