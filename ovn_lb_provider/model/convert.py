"""Converts octavia-lib's data models to ours. `fields` refuses what is not read here."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from ipaddress import ip_address, ip_network
from typing import Any, TypeVar

from octavia_lib.api.drivers.data_models import UnsetType

from ovn_lb_provider.cidrs import Cidr
from ovn_lb_provider.errors import Refused
from ovn_lb_provider.model.checks import HTTP_TYPES
from ovn_lb_provider.model.objects import (
    Child,
    L7Policy,
    L7Rule,
    Listener,
    LoadBalancer,
    Member,
    Monitor,
    Pool,
    Vip,
    parse_address,
)
from ovn_lb_provider.model.options import ListenerOptions, PoolOptions
from ovn_lb_provider.model.policy import ZONE_KEY, Flavor

Fields = Mapping[str, Any]

T = TypeVar("T")

_LAST = 2**31 - 1
HANDSHAKE_FIELDS = "tls_ciphers", "tls_versions", "alpn_protocols"
HTTP_FIELDS = "http_method", "url_path", "expected_codes", "http_version", "domain_name"


def given(*sources: object) -> dict[str, Any]:
    """Return the fields that are set. Later sources override earlier ones.

    Octavia passes objects to the driver, but dicts below the top level of a fetched tree.
    """
    return {
        name: value
        for source in sources
        for name, value in (source if isinstance(source, dict) else vars(source)).items()
        if not isinstance(value, UnsetType)
    }


def load_balancer(source: object) -> LoadBalancer:
    """Convert a load balancer with everything below it."""
    fields = given(source)
    main = Vip(ip_address(fields["vip_address"]), fields["vip_port_id"], fields["vip_subnet_id"])
    additional = [
        Vip(ip_address(vip["ip_address"]), vip["port_id"], vip["subnet_id"])
        for vip in fields.get("additional_vips") or []
    ]
    lb = LoadBalancer(
        id=fields["loadbalancer_id"],
        project_id=fields.get("project_id") or "",
        network_id=fields["vip_network_id"],
        vips=(main, *sorted(additional, key=lambda vip: vip.subnet_id)),
        enabled=enabled(fields),
        has_security_groups=bool(fields.get("vip_sg_ids")),
        flavor=Flavor.parse(fields.get("flavor") or {}),
        zone=_zone(fields.get("availability_zone")),
    )
    listeners = [given(each) for each in fields.get("listeners") or []]
    # A pool can come under its listeners, in the list of pools, or both.
    pools = {}
    for each in listeners:
        if default_pool := each.get("default_pool"):
            each["default_pool_id"] = given(default_pool)["pool_id"]
            pools[each["default_pool_id"]] = default_pool
    pools |= {given(each)["pool_id"]: each for each in fields.get("pools") or []}
    below = (child for each in pools.values() for child in pool_tree(each))
    policies = (p for each in listeners for p in policies_of(each))
    return lb.with_children([*map(listener, listeners), *below, *policies])


def _zone(zone: Fields | str | None) -> str:
    """A create comes with the zone's metadata. Any other answer of Octavia's has only its name."""
    return zone if isinstance(zone, str) else (zone or {}).get(ZONE_KEY, "")


def policies_of(listener_fields: Fields) -> Iterator[Child]:
    """Convert a listener's L7 policies and rules. A one-call create may leave gaps in positions."""
    policies = [given(each) for each in listener_fields.get("l7policies") or []]
    policies.sort(key=lambda each: each.get("position") or _LAST)
    for position, each in enumerate(policies, 1):
        parent = {"listener_id": listener_fields["listener_id"], "position": position}
        yield l7policy(each | parent)
        yield from rules_of(each)


def rules_of(policy_fields: Fields) -> Iterator[L7Rule]:
    for each in policy_fields.get("rules") or []:
        yield l7rule(given(each, {"l7policy_id": policy_fields["l7policy_id"]}))


def l7policy(fields: Fields) -> L7Policy:
    action = fields["action"]
    url = fields.get("redirect_prefix" if action == "REDIRECT_PREFIX" else "redirect_url")
    redirects = action in ("REDIRECT_PREFIX", "REDIRECT_TO_URL")
    return L7Policy(
        id=fields["l7policy_id"],
        listener_id=fields["listener_id"],
        action=action,
        position=fields.get("position") or _LAST,
        pool_id=fields.get("redirect_pool_id") if action == "REDIRECT_TO_POOL" else None,
        url=url if redirects else None,
        http_code=fields.get("redirect_http_code") if redirects else None,
        enabled=enabled(fields),
    )


def l7rule(fields: Fields) -> L7Rule:
    return L7Rule(
        id=fields["l7rule_id"],
        policy_id=fields["l7policy_id"],
        type=fields["type"],
        compare_type=fields["compare_type"],
        value=fields["value"],
        key=fields.get("key") or None,
        invert=bool(fields.get("invert")),
        enabled=enabled(fields),
    )


def pool_tree(source: object) -> Iterator[Child]:
    fields = given(source)
    parent = {"pool_id": fields["pool_id"]}
    yield pool(fields)
    for each in fields.get("members") or []:
        yield member(given(each, parent))
    if fields.get("healthmonitor"):
        yield monitor(given(fields["healthmonitor"], parent))


def listener(fields: Fields) -> Listener:
    headers = sorted(
        k for k, v in (fields.get("insert_headers") or {}).items() if v.lower() == "true"
    )
    uses_tls = terminates_tls(fields)
    fields = {**fields, "sni_container_refs": sorted(fields.get("sni_container_refs") or [])}
    return Listener(
        id=fields["listener_id"],
        protocol=fields["protocol"],
        port=fields["protocol_port"],
        pool_id=fields.get("default_pool_id") or None,
        enabled=enabled(fields),
        allowed_cidrs=frozenset(map(_cidr, fields.get("allowed_cidrs") or [])),
        options=_options(ListenerOptions, fields | {"insert_headers": headers}, uses_tls),
    )


def terminates_tls(listener: Fields) -> bool:
    """A PROMETHEUS listener does if it has a certificate."""
    has_one = listener.get("default_tls_container_ref") or listener.get("sni_container_refs")
    protocol = listener.get("protocol")
    return protocol == "TERMINATED_HTTPS" or (protocol == "PROMETHEUS" and bool(has_one))


def _options(cls: type[T], fields: Fields, uses_tls: bool) -> T:
    """Pick a dataclass's fields. Octavia fills those of a handshake in even where there is none."""
    names = vars(cls()).keys() - (() if uses_tls else HANDSHAKE_FIELDS)
    found = {name: fields[name] for name in names if fields.get(name) is not None}
    return cls(**{k: tuple(v) if isinstance(v, list) else v for k, v in found.items()})


def _cidr(text: str) -> Cidr:
    try:
        parsed = ip_network(text, strict=False)
    except ValueError:
        raise Refused(
            f"{text!r} in allowed_cidrs is not a range. Write it as 192.0.2.0/24."
        ) from None
    # From numbers, because an IPv6 address may end in a scope of any text.
    return type(parsed)((int(parsed.network_address), parsed.prefixlen))


def pool(fields: Fields) -> Pool:
    persistence = fields.get("session_persistence") or {}
    cookie = {"cookie_type": persistence.get("type"), "cookie_name": persistence.get("cookie_name")}
    fields = {**fields, **(cookie if persistence.get("type") != "SOURCE_IP" else {})}
    return Pool(
        id=fields["pool_id"],
        protocol=fields["protocol"],
        algorithm=fields["lb_algorithm"],
        persistent=persistence.get("type") == "SOURCE_IP",
        persistence_timeout=persistence.get("persistence_timeout") or None,
        enabled=enabled(fields),
        options=_options(PoolOptions, fields, bool(fields.get("tls_enabled"))),
    )


def member(fields: Fields, base: Member | None = None) -> Member:
    """Convert a member. Fields that are not given come from `base`, as in a batch update."""
    base = base or Member(
        id=fields["member_id"],
        pool_id=fields["pool_id"],
        address=parse_address(fields["address"]),
        port=fields["protocol_port"],
    )
    weight = fields.get("weight", base.weight)
    address = fields.get("monitor_address", base.monitor_address)
    address = parse_address(str(address)) if address else None
    port = fields.get("monitor_port", base.monitor_port) or None
    settings: dict[str, Any] = {
        "monitor_address": None if address == base.address else address,
        "monitor_port": None if port == base.port else port,
        "declared_subnet_id": fields.get("subnet_id", base.declared_subnet_id) or None,
        "weight": 1 if weight is None else weight,
        "backup": bool(fields.get("backup", base.backup)),
        "enabled": enabled(fields, base.enabled),
    }
    # Most of a batch is unchanged, and all later steps are quicker with the very same object.
    return base if settings.items() <= vars(base).items() else replace(base, **settings)


def monitor(fields: Fields) -> Monitor:
    http = {k: fields[k] for k in HTTP_FIELDS if fields.get(k) and fields["type"] in HTTP_TYPES}
    if "http_version" in http:
        http["http_version"] = float(http["http_version"])
    return Monitor(
        id=fields["healthmonitor_id"],
        pool_id=fields["pool_id"],
        type=fields["type"],
        delay=fields["delay"],
        timeout=fields["timeout"],
        rise=fields["max_retries"],
        fall=fields.get("max_retries_down") or 3,
        enabled=enabled(fields),
        **http,
    )


def enabled(fields: Fields, otherwise: bool = True) -> bool:
    value = fields.get("admin_state_up")
    return otherwise if value is None else bool(value)
