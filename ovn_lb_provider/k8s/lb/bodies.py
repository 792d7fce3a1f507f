"""Builds Octavia's request bodies for a load balancer that `capabilities.adapt` returned.

The `*_settings` functions give the fields that can be updated. Only those are compared, so a
default that Octavia fills in elsewhere never looks like a change.
"""

from collections.abc import Sequence
from dataclasses import asdict

from ovn_lb_provider.k8s.lb import capabilities, members
from ovn_lb_provider.k8s.lb.model import Listener, LoadBalancer, Proxying, Vip
from ovn_lb_provider.k8s.lb.observed import USER_PORT_TAG
from ovn_lb_provider.k8s.runtime.kube import Json

SETS_TAG = "ovn-lb-sets="
"""A listener has this tag for each option that we set, so that we know which to reset later."""

_MONITOR_TYPES = {"TCP": "TCP", "UDP": "UDP-CONNECT", "SCTP": "SCTP"}
_MIN_UDP_DELAY = 3


def load_balancer(lb: LoadBalancer, tags: list[str]) -> Json:
    """Build the body that creates a load balancer, and as many of its children as fit in it."""
    own_tags = [*tags, USER_PORT_TAG] if lb.port_id else tags
    body: Json = {"name": lb.name[: members.MAX_NAME], "provider": lb.provider, "tags": own_tags}
    body |= vips(lb.vips)
    body |= _without_empty(
        vip_port_id=lb.port_id, flavor_id=lb.flavor_id, availability_zone=lb.zone
    )
    body["listeners"] = []
    for each in lb.listeners:
        empty = pool(lb, each, tags) | _without_empty(healthmonitor=monitor(lb, each, tags))
        for inner in empty | _without_empty(members=members.bodies(lb, each)), empty:
            tree = listener(lb, each, tags) | {"default_pool": inner}
            if members.size([body, tree]) <= members.MAX_REQUEST_BYTES:
                body["listeners"].append(tree)
                break
    return body


def vips(wanted: Sequence[Vip]) -> Json:
    first, *others = wanted
    return _without_empty(
        vip_subnet_id=first.subnet.id,
        vip_address=first.address and str(first.address),
        additional_vips=[_additional(vip) for vip in others],
    )


def listener(lb: LoadBalancer, wanted: Listener, tags: list[str]) -> Json:
    options = listener_options(lb, wanted)
    return {
        "name": str(wanted),
        "description": lb.name[: members.MAX_NAME],
        "protocol": listener_protocol(lb, wanted),
        "protocol_port": wanted.port,
        "tags": [*tags, *(SETS_TAG + name for name in options)],
        **options,
        **certificate(lb, wanted),
        **_without_empty(allowed_cidrs=allowed_cidrs(lb)),
    }


def listener_protocol(lb: LoadBalancer, wanted: Listener) -> str:
    proxying = _proxying(lb, wanted)
    if proxying.certificate_ref:
        return "TERMINATED_HTTPS"
    return "HTTP" if proxying.forwarded_for else wanted.protocol


def listener_options(lb: LoadBalancer, wanted: Listener) -> Json:
    headers = {"X-Forwarded-For": "true"} if _proxying(lb, wanted).forwarded_for else None
    limits = dict(lb.limits) if wanted.protocol == "TCP" else {}
    return limits | _without_empty(insert_headers=headers)


def certificate(lb: LoadBalancer, wanted: Listener) -> Json:
    return _without_empty(default_tls_container_ref=_proxying(lb, wanted).certificate_ref)


def allowed_cidrs(lb: LoadBalancer) -> list[str]:
    return sorted(map(str, lb.listener_ranges or ()))


def pool(lb: LoadBalancer, wanted: Listener, tags: list[str]) -> Json:
    fixed = {"name": str(wanted), "protocol": pool_protocol(lb, wanted), "tags": tags}
    return fixed | _without_empty(**pool_settings(lb, wanted))


def pool_protocol(lb: LoadBalancer, wanted: Listener) -> str:
    outer = listener_protocol(lb, wanted)
    return _proxying(lb, wanted).protocol or ("HTTP" if outer == "TERMINATED_HTTPS" else outer)


def pool_settings(lb: LoadBalancer, wanted: Listener) -> Json:
    timeout = {} if wanted.protocol == "TCP" else {"persistence_timeout": lb.affinity}
    persistence = {"type": "SOURCE_IP", **timeout} if lb.affinity else None
    return {
        "admin_state_up": True,
        "lb_algorithm": lb.algorithm,
        "session_persistence": persistence,
    }


def monitor(lb: LoadBalancer, wanted: Listener, tags: list[str]) -> Json | None:
    can_check = wanted.protocol in capabilities.provider(lb.provider).monitored
    if not (lb.node_check or (lb.monitor and can_check)):
        return None
    kind = "HTTP" if lb.node_check else _MONITOR_TYPES[wanted.protocol]
    return {"name": str(wanted), "type": kind, "tags": tags} | monitor_settings(lb, wanted)


def monitor_settings(lb: LoadBalancer, wanted: Listener) -> Json:
    timing = lb.node_check.monitor if lb.node_check else lb.monitor
    assert timing
    delay = max(timing.delay, _MIN_UDP_DELAY if wanted.protocol == "UDP" else 0)
    path = {"url_path": "/healthz"} if lb.node_check else {}
    return asdict(timing) | {"delay": delay, "admin_state_up": True} | path


def _proxying(lb: LoadBalancer, wanted: Listener) -> Proxying:
    return lb.proxying if lb.proxying and wanted.protocol == "TCP" else Proxying()


def _additional(vip: Vip) -> Json:
    return _without_empty(subnet_id=vip.subnet.id, ip_address=vip.address and str(vip.address))


def _without_empty(**fields: object) -> Json:
    """Drop empty fields. An older Octavia refuses a field that it does not know, even if empty."""
    return {name: value for name, value in fields.items() if value}
