"""Keeps a member's ServiceImports, and the slices of the headless ones, in step with the hub."""

from ovn_lb_provider.k8s import GROUP
from ovn_lb_provider.k8s.multicluster import api, imports, writes
from ovn_lb_provider.k8s.multicluster.api import Reason
from ovn_lb_provider.k8s.multicluster.hub_connection import UNTIL_SYNCED, HubConnection
from ovn_lb_provider.k8s.runtime import kube
from ovn_lb_provider.k8s.runtime.config import Section
from ovn_lb_provider.k8s.runtime.errors import KubeError
from ovn_lb_provider.k8s.runtime.events import ObjectRef
from ovn_lb_provider.k8s.runtime.kube import Json, key_of
from ovn_lb_provider.k8s.runtime.manager import Manager


class Importer:
    """Reconciles by a Service's name on the hub. While the hub is down, imports stay unchanged."""

    def __init__(self, manager: Manager, hub: HubConnection, options: Section) -> None:
        self._kube, self._events, self._hub = manager.kube, manager.events, hub
        self._queue = manager.controller("multicluster-imports", self.reconcile, options.workers)

        self._open = manager.informer(
            kube.NAMESPACE, lambda obj: "deletionTimestamp" not in obj["metadata"]
        )
        self._imports = manager.informer(api.SERVICE_IMPORT, dict)
        ours = f"{imports.MANAGED_BY}={GROUP},{imports.IMPORT_NAME}"
        slices = manager.informer(kube.ENDPOINT_SLICE, dict, labels=ours)
        self._slices_of = slices.index(lambda each: [_imported_for(each)])
        exported = hub.watch(api.SLICE_EXPORT, labels=f"{api.HEADLESS}=true")
        self._exported_for = exported.index(lambda each: [each["spec"]["service"]])
        self._merged_in = hub.services.index(lambda each: [key_of(each).partition(".")[0]])

        self._open.subscribe(self._namespace_changed)
        self._imports.subscribe(lambda key, *_: self._queue.add(api.hub_name(key)))
        slices.subscribe_versions(lambda each: self._queue.add(_imported_for(each)))
        exported.subscribe_versions(lambda each: self._queue.add(each["spec"]["service"]))
        hub.services.subscribe(lambda name, *_: self._queue.add(name))

    def reconcile(self, name: str) -> float | None:
        if not self._hub.synced:
            return UNTIL_SYNCED
        key = api.service_key(name)
        merged, found = self._hub.services.get(name), self._imports.get(key)
        if found and not imports.is_ours(found):
            if merged:
                message = f"It lacks the label {imports.MANAGED_BY}={GROUP}, so it is left alone."
                self._events.warning(ObjectRef.to(found), "NotManaged", message)
        elif merged and self._open.get(key.partition("/")[0]):
            self._import(name, merged["spec"], found)
        else:
            self._set_slices(name, [])
            writes.remove(self._kube, api.SERVICE_IMPORT, found)
        return None

    def _import(self, name: str, merged: Json, found: Json | None) -> None:
        key = api.service_key(name)
        try:
            current = self._put(imports.service_import(key, merged), found)
        except KubeError as error:
            if error.code != 422:
                raise
            # A label that Kubernetes refuses must not cost every cluster the import.
            current = self._put(imports.service_import(key, merged, with_metadata=False), found)
            self._events.warning(ObjectRef.to(current), "InvalidMetadata", str(error))
        state = Reason(**merged["state"])
        ready = state.reason == "Exported"
        writes.set_status(
            self._kube,
            api.SERVICE_IMPORT,
            current,
            {"Ready": (ready, state._replace(reason="Ready") if ready else state)},
            clusters=[
                {"cluster": each["cluster"]} for each in merged["clusters"] if each["serving"]
            ],
        )
        self._set_slices(name, imports.slices(current, merged, self._exported_for(name)))

    def _put(self, wanted: Json, found: Json | None) -> Json:
        base = found and imports.without_former_metadata(found, wanted)
        annotations = (base or wanted)["metadata"].get("annotations", {}).items()
        differs = (
            base != found or not wanted["metadata"].get("annotations", {}).items() <= annotations
        )
        return writes.put(self._kube, api.SERVICE_IMPORT, wanted, base, always=differs)

    def _set_slices(self, name: str, wanted: list[Json]) -> None:
        """Write the new slices, then delete the old. One that is refused blocks no other."""
        found = {key_of(each): each for each in self._slices_of(name)}
        refusals = []
        for each in wanted:
            try:
                writes.put(self._kube, kube.ENDPOINT_SLICE, each, found.pop(key_of(each), None))
            except KubeError as error:
                refusals.append(error)
        for each in found.values():
            writes.remove(self._kube, kube.ENDPOINT_SLICE, each)
        if refusals:
            raise refusals[0]

    def _namespace_changed(self, namespace: str, *_: object) -> None:
        for merged in self._merged_in(namespace):
            self._queue.add(key_of(merged))


def _imported_for(imported: Json) -> str:
    meta = imported["metadata"]
    return f"{meta['namespace']}.{meta['labels'][imports.IMPORT_NAME]}"
