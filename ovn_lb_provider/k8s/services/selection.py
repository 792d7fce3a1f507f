"""Decides which Services this controller serves."""

from ovn_lb_provider.k8s import GROUP
from ovn_lb_provider.k8s.runtime.config import Section
from ovn_lb_provider.k8s.services import annotations, cpo
from ovn_lb_provider.k8s.services.objects import CLASS, Service

NOT_ADOPTED = (
    "Another controller has served this Service, so it is left at its address. An operator can "
    "take it over with `ovn-lb-kube adopt`, or give it a new address with [services] readdress."
)


def is_exposed(service: Service, options: Section) -> bool:
    """Whether this controller fills the Service's `status.loadBalancer`."""
    return _has_our_class(service, options) and not awaits_adoption(service, options)


def was_exposed(service: Service, options: Section) -> bool:
    """Whether it is exposed, or was given a new address before it changed its type."""
    readdressed = options.readdress and service.has_finalizer and not options.cluster_ip_subnet_id
    return is_exposed(service, options) or (readdressed and service.type != "LoadBalancer")


def is_served(service: Service, options: Section) -> bool:
    return bool(service.cluster_ips) and (
        is_exposed(service, options) or bool(options.cluster_ip_subnet_id)
    )


def awaits_adoption(service: Service, options: Section) -> bool:
    """Whether serving it would take it off an address that another controller gave it."""
    if options.readdress or not _has_our_class(service, options):
        return False
    if not service.has_finalizer:
        has_anothers_address = service.ingress and not (service.lb_class or service.condition)
        return service.has_cpo_finalizer or bool(has_anothers_address)
    # On cluster IPs every Service has our finalizer, so only its address tells whose it is.
    theirs = service.annotations.get(cpo.ADDRESS_ANNOTATION, "")
    still_there = not service.requested_ip and theirs in map(str, service.published)
    return bool(options.cluster_ip_subnet_id) and service.has_cpo_finalizer and still_there


def why_skipped(service: Service, options: Section) -> str | None:
    """Explain why a Service is not served. Return None if nobody would expect it to be."""
    if service.type == "LoadBalancer" and service.cluster_ips:
        if service.lb_class:
            return f"Its loadBalancerClass is {service.lb_class}, not {CLASS}."
        return f"It has no loadBalancerClass. Use {CLASS}, or set [services] classless."
    annotated = any(key in annotations.NAMES for key in service.annotations)
    if not (annotated or options.cluster_ip_subnet_id or service.type == "LoadBalancer"):
        return None
    if service.cluster_ips:
        return f"It has {GROUP} annotations, but its type is {service.type}."
    kind = "An ExternalName" if service.type == "ExternalName" else "A headless"
    return f"{kind} Service has no address to balance."


def _has_our_class(service: Service, options: Section) -> bool:
    mine = service.lb_class == CLASS or (service.lb_class is None and options.classless)
    return service.type == "LoadBalancer" and mine
