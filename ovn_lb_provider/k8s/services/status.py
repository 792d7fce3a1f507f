"""Writes a Service's finalizer, annotation and status, and skips writes that change nothing."""

from collections.abc import Sequence
from contextlib import suppress

from ovn_lb_provider.k8s.runtime.errors import NotFound
from ovn_lb_provider.k8s.runtime.kube import SERVICE, Json, Kube, condition
from ovn_lb_provider.k8s.services.objects import CONDITION, FINALIZER, ID_ANNOTATION, Service


class StatusWriter:
    def __init__(self, kube: Kube, service: Service) -> None:
        self._kube, self._service = kube, service

    def add_finalizer(self) -> None:
        if not self._service.has_finalizer:
            self._patch({"finalizers": [FINALIZER]})

    def set_load_balancer_id(self, lb_id: str) -> None:
        if self._service.annotations.get(ID_ANNOTATION) != lb_id:
            self._patch({"annotations": {ID_ANNOTATION: lb_id}})

    def publish(
        self, ingress: tuple[Json, ...] | None, ready: tuple[bool, str, str] | None
    ) -> None:
        """Set the ingress and the condition (ready, reason, message). None leaves either alone."""
        status: Json = {}
        if ingress is not None and ingress != self._service.ingress:
            status["loadBalancer"] = {"ingress": [*ingress] or None}
        old = self._service.condition or {}
        if ready and not (new := condition(CONDITION, *ready, old)).items() <= old.items():
            status["conditions"] = [new]
        if status:
            self._patch({}, status)

    def clear(self, clear_ingress: bool, also: Sequence[str] = ()) -> None:
        """Remove all that the controller wrote on the Service, last its finalizer and `also`."""
        service = self._service
        with suppress(NotFound):
            if service.condition and not service.deleting:
                status: Json = {"conditions": [{"type": CONDITION, "$patch": "delete"}]}
                self._patch(
                    {}, status | ({"loadBalancer": {"ingress": None}} if clear_ingress else {})
                )
            if service.has_finalizer or ID_ANNOTATION in service.annotations:
                gone = {"$deleteFromPrimitiveList/finalizers": [FINALIZER, *also]}
                self._patch({"annotations": {ID_ANNOTATION: None}, **gone})

    def _patch(self, metadata: Json, status: Json | None = None) -> None:
        # A strategic merge leaves others' finalizers and conditions alone. The UID cannot be
        # changed, so a new Service of the same name refuses the patch.
        patch = {"metadata": {"uid": self._service.ref.uid, **metadata}}
        patch |= {"status": status} if status else {}
        self._kube.patch(SERVICE, self._service.key, patch, "status" if status else "", "strategic")
