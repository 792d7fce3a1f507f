"""The stored form of a record: the `external_ids` of a `Load_Balancer` row attached to nothing.

docs/architecture.md describes the format. Each object has a key of its own, so that a change is
as small as what changed.
"""

import json
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from ipaddress import ip_address, ip_network
from secrets import token_hex
from typing import Any
from uuid import UUID, uuid5

from oslo_log import log

from ovn_lb_provider import strict_json
from ovn_lb_provider.errors import CorruptRecord, NewerRecord
from ovn_lb_provider.helper import operations as ops
from ovn_lb_provider.helper.diff import LOAD_BALANCER
from ovn_lb_provider.helper.operations import Operation
from ovn_lb_provider.helper.syntax import NAMESPACE, suffixed
from ovn_lb_provider.model.lifecycle import DELETE_IS_COMMITTED, State
from ovn_lb_provider.model.objects import (
    Child,
    Kind,
    L7Policy,
    L7Rule,
    Listener,
    LoadBalancer,
    Member,
    Monitor,
    Pool,
    Ref,
    Subnet,
    Vip,
    parent_id,
    parse_address,
)
from ovn_lb_provider.model.options import ListenerOptions, PoolOptions
from ovn_lb_provider.model.policy import Flavor
from ovn_lb_provider.model.record import Origin, Record, Request
from ovn_lb_provider.model.validate import needs_nodes

LOG = log.getLogger(__name__)

FORMAT = 4
"""The latest that can be read. Each record is written in the earliest that can hold it."""
NAME_PREFIX = "ovn-lb-record-"
REQUEST = "request"
_REVISION = "revision"
_CHECKSUM = "checksum"
_STATUS = "status:"
_CACHED = 100_000
"""Objects. More than one load balancer can serve, so a change costs only what has changed."""

Stored = Mapping[str, str]

# The format is pinned here, and not taken from the dataclasses, so that they can change freely.
_FIELDS: Mapping[str, tuple[type[Child], Mapping[str, type]]] = {
    "listener": (Listener, {"protocol": str, "port": int, "pool_id": str, "enabled": bool}),
    "pool": (
        Pool,
        {"protocol": str, "algorithm": str, "enabled": bool}
        | {"persistent": bool, "persistence_timeout": int},
    ),
    "member": (
        Member,
        {"pool_id": str, "port": int, "declared_subnet_id": str, "enabled": bool}
        | {"weight": int, "backup": bool, "monitor_port": int},
    ),
    "monitor": (
        Monitor,
        {"pool_id": str, "type": str, "enabled": bool}
        | dict.fromkeys(["delay", "timeout", "rise", "fall"], int)
        | dict.fromkeys(["http_method", "url_path", "expected_codes", "domain_name"], str)
        | {"http_version": float},
    ),
    "l7policy": (
        L7Policy,
        {"listener_id": str, "action": str, "position": int, "enabled": bool}
        | {"pool_id": str, "url": str, "http_code": int},
    ),
    "l7rule": (
        L7Rule,
        dict.fromkeys(["policy_id", "type", "compare_type", "value", "key"], str)
        | {"invert": bool, "enabled": bool},
    ),
}
_PREFIXES = {cls: prefix for prefix, (cls, _) in _FIELDS.items()}
_BALANCER_FIELDS = {
    "project_id": str,
    "network_id": str,
    "enabled": bool,
    "has_security_groups": bool,
}
_FLAVOR_FIELDS = {"fast_refusal": bool, "persistence_timeout": int, "cut_connections": bool}
_FLAVOR_FIELDS |= {"proxy": bool, "instances": int, "max_connections": int, "memory_megabytes": int}
_PROXY_FIELDS = {"zone": str, "failover": str}
"""Among the load balancer's, but only where they are not empty."""
_ORIGIN_FIELDS = {"action": str, "accepted_at": float, "request_id": str}
"""Among the request's fields, where the first release passes over them."""


def row_uuid(lb_id: str) -> UUID:
    return uuid5(NAMESPACE, f"{lb_id}/record")


def owner(uuid: UUID, name: str, external_ids: Stored) -> str | None:
    """Return the load balancer whose record a row is, even if its name or its id was edited."""
    candidates = external_ids.get("id", ""), name.removeprefix(NAME_PREFIX)
    return next((each for each in candidates if each and row_uuid(each) == uuid), None)


def vip_port_ids(stored: Stored) -> list[str]:
    """Return the VIP ports, as far as they can be read."""
    with suppress(LookupError, TypeError, ValueError):
        return [
            str(port_id) for _, port_id, _ in strict_json.decode_object(stored["balancer"])["vips"]
        ]
    return []


def statuses(lb_id: str, stored: Stored) -> Iterator[tuple[Kind, str | None]]:
    """Yield the reported status of the load balancer, its members and monitors, undecoded."""
    yield Kind.LOAD_BALANCER, stored.get(_STATUS + lb_id)
    for cls in Member, Monitor:
        for object_id in suffixed(stored, f"{_PREFIXES[cls]}:"):
            yield cls.kind, stored.get(_STATUS + object_id)


def accepted_at(stored: Stored) -> float | None:
    """Return the Unix time of its request, if that can be read."""
    with suppress(LookupError, TypeError, ValueError):
        return float(strict_json.decode_object(stored[REQUEST])["accepted_at"])
    return None


def pool_entry(pool_id: str) -> dict[str, str]:
    """Return the entry by which a scan finds the record of a pool, a listener or an L7 policy."""
    return {f"has:{pool_id}": "pool"}


def write(lb_id: str, old: Stored | None, record: Record | None) -> tuple[list[Operation], Stored]:
    """Return operations that replace or delete `old` if it is still current, and the new form.

    With nothing to change, they are the guard alone. Reported statuses are no part of the
    revision, so that a change of health never makes an API call start over.
    """
    uuid = row_uuid(lb_id)
    still_current = guard(lb_id, old)
    if record is None:
        return [still_current, ops.delete(LOAD_BALANCER, uuid)], {}
    new = encode(record)
    unchanged = old and _REVISION in old and _is_same(old, new)
    new[_REVISION] = old[_REVISION] if old and unchanged else token_hex(8)
    if old is None:
        name = NAME_PREFIX + lb_id
        return [still_current, ops.insert(LOAD_BALANCER, uuid, name=name, external_ids=new)], new
    return [
        still_current,
        *ops.mutate(LOAD_BALANCER, uuid, ops.map_changes("external_ids", old, new)),
    ], new


def revision(stored: Stored | None) -> str | None:
    return stored.get(_REVISION) if stored else None


def guard(lb_id: str, old: Stored | None) -> Operation:
    """Return an operation that fails its transaction unless `old` is still current."""
    uuid = row_uuid(lb_id)
    if old is None:
        return ops.require_absent(LOAD_BALANCER, uuid)
    if _REVISION not in old:
        return ops.require(LOAD_BALANCER, uuid, ("external_ids", "==", old))
    current = {_REVISION: old[_REVISION]}
    return ops.require(LOAD_BALANCER, uuid, ("external_ids", "includes", current))


def _is_same(old: Stored, new: Stored) -> bool:
    return old.get(_CHECKSUM) == new[_CHECKSUM] and _substance(old) == _substance(new)


def _substance(stored: Stored) -> Stored:
    return {k: v for k, v in stored.items() if not k.startswith((_REVISION, _CHECKSUM, _STATUS))}


def _checksum(stored: Stored) -> str:
    """Sum up the keys. A record that had lost one would be served as a smaller load balancer."""
    text = "\n".join(map("=".join, sorted(_substance(stored).items())))
    return f"{zlib.crc32(text.encode()):08x}"


def encode(record: Record) -> dict[str, str]:
    lb = record.lb
    vips = [[str(vip.address), vip.port_id, vip.subnet_id] for vip in lb.vips]
    for_proxies = {name: value for name, value in _pick(lb, _PROXY_FIELDS).items() if value}
    stored = {
        "format": str(_format_of(lb)),
        "id": lb.id,
        "balancer": _json(_pick(lb, _BALANCER_FIELDS) | {"vips": vips} | for_proxies),
        "flavor": _json(_pick(lb.flavor, _FLAVOR_FIELDS)),
    }
    for child in lb.children.values():
        stored[f"{_PREFIXES[type(child)]}:{child.id}"] = _encode_child(child)
    for parent in *lb.pools, *lb.l7policies, *(each.id for each in lb.proxied_listeners):
        stored |= pool_entry(parent)
    for subnet in {member.subnet for member in lb.members.values() if member.subnet}:
        stored[f"subnet:{subnet.id}"] = _json(
            [subnet.network_id, str(subnet.cidr), subnet.project_id]
        )
    if request := record.request:
        itself = {lb.ref} if record.state in DELETE_IS_COMMITTED else set()
        stored[REQUEST] = _json(
            {
                "locked": sorted(request.locked),
                "deleted": sorted(request.deleted | itself),
                "doubtful": request.needs_resync,
                "creates": request.creates,
            }
            | (_pick(request.origin, _ORIGIN_FIELDS) if request.origin else {})
        )
    if record.deleting:
        stored["deleting"] = "true"
    stored[_CHECKSUM] = _checksum(stored)
    return stored | {_STATUS + object_id: status for object_id, status in record.reported.items()}


def _format_of(lb: LoadBalancer) -> int:
    """Return the earliest format whose readers would serve the load balancer rightly.

    One of format 1 would remove the rows of HTTPS, and one of format 2 would use OVN's checks in
    the place of the nodes'. One of format 3 knows no proxies.
    """
    for_proxies = lb.proxied_listeners, lb.proxied_pool_ids, lb.zone, lb.flavor.proxy
    if any(for_proxies) or any(each.protocol == "HTTP" for each in lb.pools.values()):
        return 4
    if needs_nodes(lb):
        return 3
    protocols = {each.protocol for each in lb.listeners.values()}
    protocols |= {each.protocol for each in lb.pools.values()}
    return 2 if "HTTPS" in protocols else 1


@lru_cache(maxsize=_CACHED)
def _encode_child(child: Child) -> str:
    fields = _pick(child, _FIELDS[_PREFIXES[type(child)]][1])
    if isinstance(child, Member):
        fields["address"] = str(child.address)
        if child.monitor_address:
            fields["monitor_address"] = str(child.monitor_address)
        if child.subnet:
            fields["subnet_id"] = child.subnet.id
    elif isinstance(child, Listener):
        fields["allowed_cidrs"] = sorted(map(str, child.allowed_cidrs))
    if isinstance(child, Listener | Pool):
        usual = vars(type(child.options)())
        if unusual := {k: v for k, v in vars(child.options).items() if v != usual[k]}:
            fields["options"] = unusual
    return _json(fields)


def decode(lb_id: str, stored: Stored) -> Record:
    try:
        if int(stored["format"]) > FORMAT:
            raise NewerRecord(
                f"The record of load balancer {lb_id} has format {stored['format']}, and this "
                f"release reads up to {FORMAT}. Upgrade ovn-lb-provider on this host."
            )
        if stored[_CHECKSUM] != _checksum(stored):
            raise ValueError("the checksum does not match")
        return _decode(lb_id, stored)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise CorruptRecord(f"The record of load balancer {lb_id} is corrupt: {error!r}") from error


def intact(lb_id: str, stored: Stored | None) -> Record | None:
    """Decode a record, or return None if it is missing or corrupt. A newer one still raises."""
    try:
        return None if stored is None else decode(lb_id, stored)
    except CorruptRecord as error:
        LOG.warning("%s", error)
        return None


def _decode(lb_id: str, stored: Stored) -> Record:
    entries = [(*key.partition(":")[::2], value) for key, value in stored.items()]
    subnets = frozenset((key, text) for prefix, key, text in entries if prefix == "subnet")
    children = {
        key: _decode_child(prefix, key, text, subnets)
        for prefix, key, text in entries
        if prefix in _FIELDS
    }
    data = strict_json.decode_object(stored["balancer"])
    lb = LoadBalancer(
        id=lb_id,
        vips=tuple(
            Vip(ip_address(ip), str(port), str(subnet)) for ip, port, subnet in data["vips"]
        ),
        flavor=Flavor(**_typed(strict_json.decode_object(stored["flavor"]), _FLAVOR_FIELDS)),
        children=children,
        **_typed(data, _BALANCER_FIELDS | _PROXY_FIELDS),
    )
    for child in children.values():
        if (parent := parent_id(child)) and parent not in children:
            raise LookupError(f"{child.id} has no parent")
    request, deleted = None, frozenset[Ref]()
    if REQUEST in stored:
        data = strict_json.decode_object(stored[REQUEST])
        flags = _typed(data, {"doubtful": bool, "creates": bool})
        deleted = _refs(data["deleted"])
        request = Request(
            _refs(data["locked"]),
            deleted - {lb.ref},
            origin=Origin(**_typed(data, _ORIGIN_FIELDS)) if "action" in data else None,
            needs_resync=flags.get("doubtful", False),
            creates=flags.get("creates", False),
        )
    reported = {key: text for prefix, key, text in entries if f"{prefix}:" == _STATUS}
    return Record(lb, _state(stored, lb, deleted), request, reported)


def _state(stored: Stored, lb: LoadBalancer, deleted: frozenset[Ref]) -> State:
    """Derive the state from `request`, `deleting` and the VIPs. No key holds it."""
    if REQUEST not in stored:
        return State.CLEANING_UP if "deleting" in stored else State.REPORTED
    if "deleting" in stored:
        return State.DELETE_CONFIRMED if lb.ref in deleted else State.DELETE_ACCEPTED
    return State.ACCEPTED if lb.vips else State.RESERVED


@lru_cache(maxsize=_CACHED)
def _decode_child(prefix: str, key: str, text: str, subnets: frozenset[tuple[str, str]]) -> Child:
    cls, types = _FIELDS[prefix]
    data = strict_json.decode_object(text)
    fields = _typed(data, types)
    if cls is Member:
        fields["address"] = parse_address(data["address"])
        if address := data.get("monitor_address"):
            fields["monitor_address"] = parse_address(address)
        if subnet_id := data.get("subnet_id"):
            fields["subnet"] = _decode_subnet(subnet_id, dict(subnets)[subnet_id])
    elif cls is Listener:
        fields["allowed_cidrs"] = frozenset(map(ip_network, data["allowed_cidrs"]))
    if "options" in data:
        kind: type[Any] = ListenerOptions if cls is Listener else PoolOptions
        # msgspec leaves defaults on the class, and would leave them out of a digest.
        fields["options"] = replace(strict_json.decode(_json(data["options"]), kind))
    return cls(id=key, **fields)


@lru_cache(maxsize=_CACHED)
def _decode_subnet(subnet_id: str, text: str) -> Subnet:
    network_id, cidr, project_id = strict_json.decode(text, tuple[str, str, str | None])
    return Subnet(subnet_id, network_id, ip_network(cidr), str(project_id))


def _refs(pairs: Iterable[tuple[str, str]]) -> frozenset[Ref]:
    return frozenset(Ref(Kind(kind), str(object_id)) for kind, object_id in pairs)


def _pick(source: object, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(source, name)) is not None}


def _typed(data: Mapping[str, Any], types: Mapping[str, type]) -> dict[str, Any]:
    fields = {name: data[name] for name in types if name in data}
    for name, value in fields.items():
        if type(value) is not types[name]:
            raise TypeError(f"{name} is not of type {types[name].__name__}")
    return fields


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), sort_keys=True)
