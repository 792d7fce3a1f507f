"""Reconciles Services. The key is the UID, so a new Service of the same name is another key."""

import functools
from collections.abc import Sequence

from oslo_log import log as logging

from ovn_lb_provider.errors import ApiError
from ovn_lb_provider.k8s.lb.errors import Problem, as_problem
from ovn_lb_provider.k8s.lb.load_balancers import LoadBalancerManager
from ovn_lb_provider.k8s.lb.reconciler import Progress
from ovn_lb_provider.k8s.runtime import kube
from ovn_lb_provider.k8s.runtime.config import Section
from ovn_lb_provider.k8s.runtime.controller import DEBOUNCE
from ovn_lb_provider.k8s.runtime.manager import Manager
from ovn_lb_provider.k8s.services import annotations, translate
from ovn_lb_provider.k8s.services.objects import CLASS, SERVICE_NAME, EndpointSlice, Node, Service
from ovn_lb_provider.k8s.services.status import StatusWriter

LOG = logging.getLogger(__name__)


class ServiceController:
    def __init__(
        self, manager: Manager, options: Section, load_balancers: LoadBalancerManager
    ) -> None:
        self._kube, self._events = manager.kube, manager.events
        self._options, self._load_balancers = options, load_balancers
        self._audited = False
        self._recorded: dict[str, Sequence[str]] = {}
        self._queue = manager.controller("services", self.reconcile, options.workers)

        self._services = manager.informer(kube.SERVICE, Service.parse)
        self._by_uid = self._services.index(lambda service: [service.ref.uid])
        self._services.subscribe(self._service_changed)
        self._slices = manager.informer(
            kube.ENDPOINT_SLICE, EndpointSlice.parse, labels=SERVICE_NAME
        )
        self._slices_of = self._slices.index(lambda each: [each.service_key])
        self._slices.subscribe_versions(self._slice_changed)
        self._nodes = manager.informer(kube.NODE, Node.parse)
        self._nodes.subscribe(self._node_changed)
        manager.every(options.audit_interval, "services-audit", self.audit)

    def reconcile(self, uid: str) -> float | None:
        service = next(iter(self._by_uid(uid)), None)
        if service is None:
            self._recorded.pop(uid, None)
            progress = self._release(uid, None)
        elif service.deleting or not translate.is_served(service, self._options):
            progress = self._clean_up(service)
        else:
            progress = self._serve(service)
        if progress.problem and progress.requeue_after is None:
            if service:
                self._events.warning(service.ref, progress.problem.reason, str(progress.problem))
            raise progress.problem
        return progress.requeue_after

    def audit(self) -> None:
        """Compare every Service with the cloud. At start, ready Services wait for this."""
        first, self._audited = not self._audited, True
        # A Service that was made while no replica led must not wait behind the ready ones.
        for service in self._services.snapshot().values() if first else ():
            if not service.ready:
                self._add_if_served(service)
        try:
            owners = self._load_balancers.audit(self._without_uncached)
        except Exception:
            # The Services must not wait for a snapshot that may never succeed.
            self._queue.resync(self._cached() if first else ())
            raise
        self._queue.resync(owners | self._cached())

    def _cached(self) -> set[str]:
        return {each.ref.uid for each in self._services.snapshot().values()}

    def _without_uncached(self, owners: set[str]) -> set[str]:
        """Drop the owners whose Service exists but is not cached yet. They would look deleted."""
        uncached = owners - self._cached()
        alive = self._kube.list(kube.SERVICE) if uncached else []
        return owners - (uncached & {each["metadata"]["uid"] for each in alive})

    def _serve(self, service: Service) -> Progress:
        uid, status = service.ref.uid, StatusWriter(self._kube, service)
        slices, nodes = self._slices_of(service.key), self._nodes.snapshot().values()
        try:
            translator = translate.Translator(service, self._options, self._load_balancers.subnets)
            translation = translator.translate(slices, nodes)
        except (Problem, ApiError) as failure:
            problem = as_problem(failure)
            status.publish(None, (False, problem.reason, str(problem)))
            return Progress(problem=problem)
        self._event_once(service, "Warning", "Unsupported", translation.skipped)

        status.add_finalizer()
        report = functools.partial(self._events.record, service.ref)
        progress = self._load_balancers.ensure(uid, translation.lb, report, service.published)
        error = progress.problem or translation.problem

        condition = None
        if error:
            condition = False, error.reason, str(error)
        elif progress.requeue_after is None:
            served = ", ".join(map(str, progress.addresses or ()))
            condition = True, "Ready", f"Serving on {served}."
        elif not service.condition:
            condition = False, "Provisioning", "Waiting for Octavia."
        if progress.id:
            status.set_load_balancer_id(progress.id)
        ingress = None
        if progress.addresses is not None and translate.is_exposed(service, self._options):
            ingress = translation.ingress(progress.addresses)
        status.publish(ingress, condition)
        return Progress(requeue_after=progress.requeue_after, problem=error)

    def _clean_up(self, service: Service) -> Progress:
        if not service.deleting:
            why = translate.why_skipped(service, self._options)
            self._event_once(service, "Normal", "Skipped", [why] if why else [])
        status = StatusWriter(self._kube, service)
        progress = self._release(service.ref.uid, service)
        if problem := progress.problem:
            status.publish(None, (False, problem.reason, str(problem)))
        elif progress.requeue_after is None:
            status.clear(clear_ingress=service.has_finalizer and service.lb_class in (None, CLASS))
        return progress

    def _release(self, uid: str, service: Service | None) -> Progress:
        if not (self._load_balancers.may_own(uid) or (service and service.has_finalizer)):
            return Progress()
        if service:
            report = functools.partial(self._events.record, service.ref)
            keep = annotations.keeps_floating_ip(service.annotations)
            return self._load_balancers.release(uid, report, keep)
        return self._load_balancers.release(
            uid, lambda kind, reason, text: LOG.info("The Service %s is gone. %s", uid, text)
        )

    def _event_once(self, service: Service, kind: str, reason: str, texts: Sequence[str]) -> None:
        """Record an Event for each message that the last call did not have."""
        for message in texts:
            if message not in self._recorded.get(service.ref.uid, ()):
                self._events.record(service.ref, kind, reason, message)
        self._recorded[service.ref.uid] = texts

    def _service_changed(self, key: str, old: Service | None, new: Service | None) -> None:
        # A retry is due anyway. An error with a request's id in it would defeat the back-off.
        if old and new and new.differs_only_in_error(old):
            return
        if new and new.ready and not self._services.synced.is_set():
            return
        for service in filter(None, (old, new)):
            self._queue.add(service.ref.uid, DEBOUNCE)

    def _slice_changed(self, changed: EndpointSlice) -> None:
        if self._slices.synced.is_set():
            self._add_if_served(self._services.get(changed.service_key))

    def _node_changed(self, key: str, old: Node | None, new: Node | None) -> None:
        if self._nodes.synced.is_set():
            for service in self._services.snapshot().values():
                self._add_if_served(service)

    def _add_if_served(self, service: Service | None) -> None:
        if service and translate.is_served(service, self._options):
            self._queue.add(service.ref.uid, DEBOUNCE)
