"""What becomes of every field of every octavia-lib model: nothing is ignored silently.

A field is honoured, is a documented no-op, or is refused unless its value asks for nothing.
A field that is not listed here, because a later octavia-lib added it, is refused as well.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ovn_lb_provider.errors import Refused
from ovn_lb_provider.model.checks import HTTP_TYPES
from ovn_lb_provider.model.convert import (
    HANDSHAKE_FIELDS,
    HTTP_FIELDS,
    Fields,
    given,
    terminates_tls,
)
from ovn_lb_provider.model.objects import Kind, LoadBalancer
from ovn_lb_provider.model.validate_proxy import LISTENER_PROTOCOLS


@dataclass(frozen=True)
class Unsupported:
    advice: str
    neutral: tuple[object, ...] = ()
    """The values that ask for nothing, besides None, False and what is empty."""


NO_TLS = Unsupported(
    "It needs a TERMINATED_HTTPS listener. Use one, or TCP with TLS on the members."
)
NO_HTTP = Unsupported("It needs a listener that reads HTTP. Leave it out.")
NO_HTTP_CHECK = "It has no effect unless the monitor's type is HTTP or HTTPS. Leave it out."

DESCRIPTIVE = frozenset({"name", "description", "project_id"})

HONOURED: Mapping[Kind, frozenset[str]] = {
    kind: DESCRIPTIVE | frozenset(names.split())
    for kind, names in {
        Kind.LOAD_BALANCER: """loadbalancer_id admin_state_up listeners pools additional_vips
            vip_address vip_network_id vip_port_id vip_subnet_id flavor availability_zone""",
        Kind.LISTENER: """listener_id loadbalancer_id admin_state_up protocol protocol_port
            default_pool default_pool_id allowed_cidrs l7policies""",
        Kind.POOL: """pool_id loadbalancer_id listener_id admin_state_up protocol lb_algorithm
            session_persistence members healthmonitor tls_enabled tls_container_ref
            tls_container_data ca_tls_container_ref ca_tls_container_data crl_container_ref
            crl_container_data""",
        Kind.MEMBER: """member_id pool_id admin_state_up address protocol_port subnet_id weight
            backup monitor_address monitor_port""",
        Kind.MONITOR: """healthmonitor_id pool_id admin_state_up type delay timeout max_retries
            max_retries_down""",
        Kind.L7POLICY: """l7policy_id listener_id admin_state_up action position rules redirect_url
            redirect_pool_id redirect_prefix redirect_http_code""",
        Kind.L7RULE: "l7rule_id l7policy_id admin_state_up type compare_type key value invert",
    }.items()
}

# A listener's no-ops, with Octavia's stock defaults. Existing automation sends them.
NO_OPS: Mapping[str, int] = {
    "connection_limit": -1,
    "timeout_client_data": 50000,
    "timeout_member_connect": 5000,
    "timeout_member_data": 50000,
    "timeout_tcp_inspect": 0,
}

QOS_POLICY = "vip_qos_policy_id"
"""A load balancer's no-op. It is set on the VIP's ports all the same, where clients look for it."""
_USE_QOS = "Set the policy on the members' ports."

# `_applies` says which objects honour some of these after all.
UNSUPPORTED: Mapping[Kind, Mapping[str, Unsupported]] = {
    Kind.LOAD_BALANCER: {
        "vip_sg_ids": Unsupported(
            "Traffic never passes the VIP's port, so they would filter nothing. Use the "
            "listeners' allowed_cidrs, or security groups on the members."
        ),
    },
    Kind.LISTENER: {
        "client_authentication": Unsupported(NO_TLS.advice, ("NONE",)),
        **dict.fromkeys(
            """default_tls_container_ref default_tls_container_data sni_container_refs
            sni_container_data client_ca_tls_container_ref client_ca_tls_container_data
            client_crl_container_ref client_crl_container_data tls_versions tls_ciphers
            alpn_protocols hsts_max_age hsts_include_subdomains hsts_preload""".split(),  # noqa: SIM905
            NO_TLS,
        ),
        "insert_headers": NO_HTTP,
    },
    Kind.POOL: dict.fromkeys(
        HANDSHAKE_FIELDS, Unsupported("It has no effect without tls_enabled. Leave it out.")
    ),
    Kind.L7POLICY: {},
    Kind.L7RULE: {},
    Kind.MEMBER: {
        "vnic_type": Unsupported("OVN needs no port for a member. Leave it out.", ("normal",)),
    },
    Kind.MONITOR: {
        "http_method": Unsupported(NO_HTTP_CHECK, ("GET",)),
        "url_path": Unsupported(NO_HTTP_CHECK, ("/",)),
        "expected_codes": Unsupported(NO_HTTP_CHECK, ("200",)),
        "http_version": Unsupported(NO_HTTP_CHECK),
        "domain_name": Unsupported(NO_HTTP_CHECK),
    },
}

_CHILDREN = {
    "listeners": Kind.LISTENER,
    "pools": Kind.POOL,
    "default_pool": Kind.POOL,
    "members": Kind.MEMBER,
    "healthmonitor": Kind.MONITOR,
    "l7policies": Kind.L7POLICY,
    "rules": Kind.L7RULE,
}


@dataclass(frozen=True)
class FieldValidator:
    strict: bool = False
    """Refuse the no-ops too."""
    defaults: Mapping[tuple[Kind, str], object] | None = None
    """What this Octavia fills in when a user leaves a field out, or sets it to null."""

    def check(self, kind: Kind, source: object, old: object = None) -> None:
        """Refuse what `source` and its children ask for in vain, unless `old` already did."""
        complaints = dict.fromkeys(self._complaints(kind, given(source), given(old or {})))
        if complaints:
            raise Refused(" ".join(complaints))

    def check_no_ops(
        self, lb: LoadBalancer, listener_id: str, source: object, old: object = None
    ) -> None:
        """Under `strict`, refuse a listener's new timeouts and limit, unless a proxy heeds them."""
        listener = lb.listeners[listener_id]
        gets_proxy = lb.flavor.proxy and listener.transport == "tcp"
        if not self.strict or gets_proxy or listener in lb.proxied_listeners:
            return
        fields, before = given(source), given(old or {})
        in_vain = [
            f"{name} has no effect, because the listener is not proxied. Leave it out."
            for name, stock in NO_OPS.items()
            if fields.get(name)
            not in (None, stock, before.get(name), self._default(Kind.LISTENER, name))
        ]
        if in_vain:
            raise Refused(" ".join(in_vain))

    def _default(self, kind: Kind, name: str) -> object:
        return (self.defaults or {}).get((kind, name))

    def _complaints(self, kind: Kind, fields: Fields, old: Fields) -> Iterator[str]:
        for name, value in fields.items():
            if _is_empty(value) or (name in old and value == old[name]):
                continue
            if name in _CHILDREN:
                for child in value if isinstance(value, list) else [value]:
                    yield from self._complaints(_CHILDREN[name], given(child), {})
            elif name == "session_persistence":
                yield from _persistence_complaints(value)
            elif name not in HONOURED[kind] and not _applies(kind, name, {**old, **fields}):
                yield from self._field_complaints(kind, name, value)

    def _field_complaints(self, kind: Kind, name: str, value: Any) -> Iterator[str]:
        # The value stays out of the message: it may be a private key.
        if kind is Kind.LISTENER and name in NO_OPS:
            return
        if kind is Kind.LOAD_BALANCER and name == QOS_POLICY:
            if self.strict:
                yield f"{name} has no effect, because no packet passes the VIP's port. {_USE_QOS}"
            return
        rule = UNSUPPORTED[kind].get(name, Unsupported("Leave it out."))
        if value not in (*rule.neutral, self._default(kind, name)):
            yield f"{name} is not supported. {rule.advice}"


def _is_empty(value: object) -> bool:
    return value is None or value is False or value in ("", [], {})


def _applies(kind: Kind, name: str, fields: Fields) -> bool:
    """Whether the field is one that only some objects honour, and this is such an object."""
    if kind is Kind.MONITOR:
        return name in HTTP_FIELDS and fields.get("type") in HTTP_TYPES
    if kind is Kind.POOL:
        return name in HANDSHAKE_FIELDS and bool(fields.get("tls_enabled"))
    if kind is Kind.LISTENER and fields.get("protocol") in LISTENER_PROTOCOLS:
        rule = UNSUPPORTED[kind].get(name)
        is_tls = rule is not None and rule.advice == NO_TLS.advice
        return rule is NO_HTTP or (is_tls and terminates_tls(fields))
    return False


def _persistence_complaints(persistence: Fields) -> Iterator[str]:
    if persistence.get("persistence_granularity"):
        yield "persistence_granularity is not supported: OVN pins single addresses. Leave it out."
