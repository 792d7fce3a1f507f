"""Changes which controller a Service belongs to. Each step can be made again after a crash."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress

import tenacity

from ovn_lb_provider import strict_json
from ovn_lb_provider.k8s.runtime.errors import KubeError, NotFound
from ovn_lb_provider.k8s.runtime.kube import SERVICE, Json, Kube
from ovn_lb_provider.k8s.services.objects import CONDITION, FINALIZER, MOVING, Service
from ovn_lb_provider.k8s.services.translate import RANGES_ANNOTATION

_LOAD_BALANCER_FIELDS = (
    "allocateLoadBalancerNodePorts",
    "healthCheckNodePort",
    "loadBalancerSourceRanges",
)
"""Kubernetes refuses these, and the annotation for source ranges, on any other type."""

_persistently = tenacity.retry(
    retry=tenacity.retry_if_exception(
        lambda error: isinstance(error, KubeError) and error.code not in (401, 403, 404, 422)
    ),
    stop=tenacity.stop_after_delay(60),
    wait=tenacity.wait_exponential(0.05, max=2),
    reraise=True,
)


def is_moving(service: Service, command: str) -> bool:
    return _note(service.annotations).get("command") == command


class ServiceMover:
    def __init__(self, kube: Kube, service: Service, command: str) -> None:
        self._kube, self._service, self._command = kube, service, command

    def begin(self, annotations: Mapping[str, str | None]) -> None:
        """Keep our controller off it, and make sure that its deletion waits for somebody."""
        note = json.dumps(_note(self._service.annotations) | {"command": self._command})
        # Kubernetes lets nobody add a finalizer to an object that is being deleted.
        finalizers = {} if self._service.deleting else {"finalizers": [FINALIZER]}
        self._patch({"annotations": {MOVING: note, **annotations}, **finalizers})

    def finish(
        self, finalizers: tuple[str, str], annotations: Sequence[str], lb_class: str | None
    ) -> None:
        """Remove the former controller's marks, set the class, and only then let go of it.

        `finalizers` are the former controller's and the next one's.
        """
        former, successor = finalizers
        gone = {"$deleteFromPrimitiveList/finalizers": [former]}
        unmarking = {"annotations": dict.fromkeys(annotations), **gone}
        with suppress(NotFound):
            if self._service.deleting:
                self._patch(unmarking)
                return
            status = self._unmark(unmarking, lb_class)
            self._restore_type(lb_class)
            forgotten = {"type": CONDITION, "$patch": "delete"}
            self._patch({}, "status", status={"loadBalancer": status, "conditions": [forgotten]})
            self._patch({"annotations": {MOVING: None}, "finalizers": [successor]})

    @_persistently
    def _unmark(self, unmarking: Json, lb_class: str | None) -> Json:
        """Return the status from before. A class changes only with the type, so that goes too.

        It is one write: a Service with no class and no marks would get a new load balancer from
        cloud-provider-openstack.
        """
        obj = self._read()
        annotations, spec = obj["metadata"].get("annotations", {}), obj["spec"]
        if spec["type"] == "LoadBalancer" and spec.get("loadBalancerClass") != lb_class:
            note = _note(annotations) | {name: spec.get(name) for name in _LOAD_BALANCER_FIELDS}
            note[RANGES_ANNOTATION] = annotations.get(RANGES_ANNOTATION)
            changes = {MOVING: json.dumps(note), RANGES_ANNOTATION: None}
            guard = {"resourceVersion": obj["metadata"]["resourceVersion"]}
            metadata = unmarking | guard | {"annotations": unmarking["annotations"] | changes}
            cleared = dict.fromkeys([*_LOAD_BALANCER_FIELDS, "loadBalancerClass"])
            self._patch(metadata, spec={"type": "NodePort", **cleared})
        else:
            self._patch(unmarking)
        return dict(obj["status"]["loadBalancer"])

    @_persistently
    def _restore_type(self, lb_class: str | None) -> None:
        if (obj := self._read())["spec"]["type"] != "LoadBalancer":
            note = _note(obj["metadata"].get("annotations", {}))
            kept = {name: note.get(name) for name in _LOAD_BALANCER_FIELDS}
            self._patch(
                {"annotations": {RANGES_ANNOTATION: note.get(RANGES_ANNOTATION)}},
                spec={"type": "LoadBalancer", "loadBalancerClass": lb_class, **kept},
            )

    def _read(self) -> Json:
        return self._kube.request(
            "GET", SERVICE.path(self._service.ref.namespace, self._service.ref.name)
        )

    def _patch(self, metadata: Json, subresource: str = "", **body: Json) -> Json:
        patch = {"metadata": {"uid": self._service.ref.uid, **metadata}, **body}
        return self._kube.patch(SERVICE, self._service.key, patch, subresource, "strategic")


def _note(annotations: Mapping[str, str]) -> Json:
    with suppress(ValueError):
        return strict_json.decode_object(annotations.get(MOVING, "{}"))
    return {}
