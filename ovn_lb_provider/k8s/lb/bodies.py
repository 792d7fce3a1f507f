"""Builds Octavia's request bodies for a load balancer that `capabilities.adapt` returned.

The `*_settings` functions give the fields that can be updated. Only those are compared, so a
default that Octavia fills in elsewhere never looks like a change.
"""

from dataclasses import asdict

from ovn_lb_provider.k8s.lb import capabilities
from ovn_lb_provider.k8s.lb.model import Listener, LoadBalancer, Member, Vip
from ovn_lb_provider.k8s.lb.observed import USER_PORT_TAG
from ovn_lb_provider.k8s.runtime.kube import Json

TIMEOUT_TAG = "ovn-lb-sets="
"""A listener has this tag for each timeout that we set, so that we know which to reset later."""

_MONITOR_TYPES = {"TCP": "TCP", "UDP": "UDP-CONNECT", "SCTP": "SCTP"}
_MIN_UDP_DELAY = 3
_MAX_NAME = 255


def load_balancer(lb: LoadBalancer, tags: list[str]) -> Json:
    """Build the body that creates a load balancer and all its children in one POST."""
    first, *others = lb.vips
    own_tags = [*tags, USER_PORT_TAG] if lb.port_id else tags
    body: Json = {"name": lb.name[:_MAX_NAME], "provider": lb.provider, "tags": own_tags}
    body |= _without_empty(
        vip_subnet_id=first.subnet.id,
        vip_address=first.address and str(first.address),
        vip_port_id=lb.port_id,
        additional_vips=[_additional(vip) for vip in others],
    )
    body["listeners"] = [
        listener(lb, each, tags)
        | {
            "default_pool": pool(lb, each, tags)
            | _without_empty(members=members(each), healthmonitor=monitor(lb, each, tags))
        }
        for each in lb.listeners
    ]
    return body


def listener(lb: LoadBalancer, wanted: Listener, tags: list[str]) -> Json:
    timeouts = listener_timeouts(lb, wanted)
    return {
        "name": str(wanted),
        "protocol": wanted.protocol,
        "protocol_port": wanted.port,
        "tags": [*tags, *(TIMEOUT_TAG + name for name in timeouts)],
        **timeouts,
        **_without_empty(allowed_cidrs=allowed_cidrs(lb)),
    }


def listener_timeouts(lb: LoadBalancer, wanted: Listener) -> Json:
    return dict(lb.timeouts) if wanted.protocol == "TCP" else {}


def allowed_cidrs(lb: LoadBalancer) -> list[str]:
    return sorted(map(str, lb.source_ranges or ()))


def pool(lb: LoadBalancer, wanted: Listener, tags: list[str]) -> Json:
    fixed = {"name": str(wanted), "protocol": wanted.protocol, "tags": tags}
    return fixed | _without_empty(**pool_settings(lb, wanted))


def pool_settings(lb: LoadBalancer, wanted: Listener) -> Json:
    timeout = {} if wanted.protocol == "TCP" else {"persistence_timeout": lb.affinity}
    persistence = {"type": "SOURCE_IP", **timeout} if lb.affinity else None
    return {
        "admin_state_up": True,
        "lb_algorithm": lb.algorithm,
        "session_persistence": persistence,
    }


def monitor(lb: LoadBalancer, wanted: Listener, tags: list[str]) -> Json | None:
    if not lb.monitor or wanted.protocol not in capabilities.provider(lb.provider).monitored:
        return None
    fixed = {"name": str(wanted), "type": _MONITOR_TYPES[wanted.protocol], "tags": tags}
    return fixed | monitor_settings(lb, wanted)


def monitor_settings(lb: LoadBalancer, wanted: Listener) -> Json:
    assert lb.monitor
    delay = max(lb.monitor.delay, _MIN_UDP_DELAY if wanted.protocol == "UDP" else 0)
    return asdict(lb.monitor) | {"delay": delay, "admin_state_up": True}


def members(wanted: Listener) -> list[Json]:
    ordered = sorted(wanted.members, key=lambda m: (m.address.version, m.address, m.port))
    return [_member(each) for each in ordered]


def _member(member: Member) -> Json:
    assert member.subnet
    return {
        "name": member.name[:_MAX_NAME],
        "address": str(member.address),
        "protocol_port": member.port,
        "subnet_id": member.subnet.id,
        "weight": member.weight,
        "admin_state_up": True,
        "backup": False,
    }


def _additional(vip: Vip) -> Json:
    return _without_empty(subnet_id=vip.subnet.id, ip_address=vip.address and str(vip.address))


def _without_empty(**fields: object) -> Json:
    """Drop empty fields. An older Octavia refuses a field that it does not know, even if empty."""
    return {name: value for name, value in fields.items() if value}
