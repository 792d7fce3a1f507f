"""Reconciles Services. The key is the UID, so a new Service of the same name is another key."""

import functools
from collections.abc import Sequence
from contextlib import suppress

from oslo_log import log as logging

from ovn_lb_provider.errors import ApiError
from ovn_lb_provider.k8s.lb.errors import Problem, as_problem
from ovn_lb_provider.k8s.lb.load_balancers import LoadBalancerManager
from ovn_lb_provider.k8s.lb.progress import Progress
from ovn_lb_provider.k8s.runtime import kube
from ovn_lb_provider.k8s.runtime.config import Section
from ovn_lb_provider.k8s.runtime.controller import DEBOUNCE
from ovn_lb_provider.k8s.runtime.manager import Manager
from ovn_lb_provider.k8s.services import annotations, cpo, selection, translate
from ovn_lb_provider.k8s.services.guests import Guests
from ovn_lb_provider.k8s.services.objects import (
    CLASS,
    MOVING,
    SERVICE_NAME,
    EndpointSlice,
    Node,
    Service,
)
from ovn_lb_provider.k8s.services.status import StatusWriter

LOG = logging.getLogger(__name__)

_UNCHANGED_AT_START = 16
"""At start, Services are checked one by one, the last changed first, until so many were right."""


class ServiceController:
    def __init__(
        self, manager: Manager, options: Section, load_balancers: LoadBalancerManager
    ) -> None:
        self._kube, self._events = manager.kube, manager.events
        self._options, self._load_balancers = options, load_balancers
        self._audited = False
        self._by_age: list[str] = []
        self._checked_early: set[str] = set()
        self._recorded: dict[str, Sequence[str]] = {}
        self._queue = manager.controller("services", self.reconcile, options.workers)

        self._services = manager.informer(kube.SERVICE, Service.parse)
        self._by_uid = self._services.index(lambda service: [service.ref.uid])
        self._guests = Guests(self._services, self._by_uid)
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
        elif MOVING in service.annotations and not service.deleting:
            progress = self._stand_aside(service)
        elif service.deleting or not selection.is_served(service, self._options):
            progress = self._clean_up(service)
        else:
            progress = self._serve(service)
        if uid in self._checked_early:
            self._checked_early.discard(uid)
            self._check_early(0 if progress.finished else 1)
        if progress.problem and progress.requeue_after is None:
            if service:
                self._events.warning(service.ref, progress.problem.reason, str(progress.problem))
            raise progress.problem
        return progress.requeue_after

    def audit(self) -> None:
        """Compare every Service with the cloud."""
        first, self._audited = not self._audited, True
        if first:
            self._start()
        try:
            owners = self._load_balancers.audit(self._without_uncached)
        except Exception:
            # The Services must not wait for a snapshot that may never succeed.
            self._queue.resync(self._cached() if first else ())
            raise
        early, self._by_age = self._by_age, []
        self._queue.resync([*reversed(early), *owners, *self._cached()])

    def _start(self) -> None:
        """Serve what changed while no replica led, without waiting for the first audit."""

        def last_change(service: Service) -> int:
            return max([service.version, *(each.version for each in self._slices_of(service.key))])

        services = sorted(self._services.snapshot().values(), key=last_change)
        served = [each for each in services if selection.is_served(each, self._options)]
        for service in served:
            if not service.ready:
                self._queue.add(service.ref.uid)
        self._by_age = [each.ref.uid for each in served if each.ready]
        self._check_early(_UNCHANGED_AT_START)

    def _check_early(self, count: int) -> None:
        with suppress(IndexError):
            for _ in range(count):
                self._checked_early.add(uid := self._by_age.pop())
                self._queue.add(uid)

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
        exposed, wanted = selection.is_exposed(service, self._options), translation.lb
        if exposed and not self._options.cluster_ip_subnet_id:
            wanted = self._guests.with_sharing(wanted, service, translator.settings.share_with)
        unadopted = [selection.NOT_ADOPTED] * selection.awaits_adoption(service, self._options)
        self._event_once(service, "Warning", "Unsupported", [*translation.skipped, *unadopted])

        status.add_finalizer()
        report = functools.partial(self._events.record, service.ref)
        progress = self._load_balancers.ensure(uid, wanted, report, service.published)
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
        if progress.addresses is not None and exposed:
            ingress = translation.ingress(progress.addresses, progress.proxying)
        status.publish(ingress, condition)
        return Progress(requeue_after=progress.requeue_after, problem=error)

    def _stand_aside(self, service: Service) -> Progress:
        """The condition tells the command that no reconcile is under way any more."""
        self._load_balancers.outdate(service.ref.uid)
        if service.has_finalizer:
            text = "`ovn-lb-kube adopt` or `hand-back` is at work. If it has stopped, run it again."
            StatusWriter(self._kube, service).publish(None, (False, "Moving", text))
        return Progress()

    def _clean_up(self, service: Service) -> Progress:
        if selection.awaits_adoption(service, self._options):
            self._event_once(service, "Warning", "NotAdopted", [selection.NOT_ADOPTED])
        elif not service.deleting:
            why = selection.why_skipped(service, self._options)
            self._event_once(service, "Normal", "Skipped", [why] if why else [])
        status = StatusWriter(self._kube, service)
        progress = self._release(service.ref.uid, service)
        if problem := progress.problem:
            status.publish(None, (False, problem.reason, str(problem)))
        elif progress.requeue_after is None:
            # We have given it a new address, so the controller of that finalizer is not coming.
            was_ours = selection.was_exposed(service, self._options)
            stale = [cpo.FINALIZER] * (was_ours and MOVING not in service.annotations)
            status.clear(service.has_finalizer and service.lb_class in (None, CLASS), stale)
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
        for uid in self._guests.concerned(old, new):
            self._load_balancers.outdate(uid)
            self._queue.add(uid, DEBOUNCE)

    def _slice_changed(self, changed: EndpointSlice) -> None:
        if self._slices.synced.is_set():
            self._add_if_served(self._services.get(changed.service_key))

    def _node_changed(self, key: str, old: Node | None, new: Node | None) -> None:
        if self._nodes.synced.is_set():
            for service in self._services.snapshot().values():
                self._add_if_served(service)

    def _add_if_served(self, service: Service | None) -> None:
        if service and selection.is_served(service, self._options):
            self._queue.add(service.ref.uid, DEBOUNCE)
