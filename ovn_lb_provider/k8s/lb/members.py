"""A pool's members: which fit in it, and how they reach Octavia in requests that it takes."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from hashlib import blake2b
from typing import NamedTuple

from ovn_lb_provider.k8s.lb.model import Listener, LoadBalancer, Member
from ovn_lb_provider.openstack import Json

MAX_NAME = 255
MAX_REQUEST_BYTES = 114_688 - 1024
"""Octavia's default `max_request_body_size`, less some room. It answers 413 to more."""
_DEFAULTS = {"weight": 1, "admin_state_up": True, "backup": False, "monitor_port": None}
"""A batch update resets these unless it names them. It keeps a name and a subnet."""
_ROOM_FOR_NEW = 8000
_LARGE = 100
"""Octavia takes 10 ms for each member that a request names, so a larger pool gets only changes."""
_CHEAP_DELETIONS, _MOST_DELETIONS = 5000, 30_000
"""In deleted members times all members: Octavia reads all for each, and is locked meanwhile.

Up to the first, members are deleted at once. Beyond it they wait at weight 0 until changes pause,
and then go in writes of the second.
"""


def within_limit(lb: LoadBalancer) -> tuple[LoadBalancer, list[str]]:
    """Keep the members that fit: serving ones first, and always the same ones. Also warn."""
    listeners, warnings = [], []
    for listener in lb.listeners:
        found = [*(_with_backups if lb.node_check else _without_backups)(listener)]
        room = _room(lb, (str(each.address) for each in found))
        if len(found) > room:
            found.sort(key=_rank)
            if found[room].weight and not found[room].backup:
                warnings.append(f"A pool holds {room} members, so {listener} leaves some out.")
        listeners.append(replace(listener, members=frozenset(found[:room])))
    return replace(lb, listeners=tuple(listeners)), warnings


def _room(lb: LoadBalancer, addresses: Iterable[str]) -> int:
    """A request has to name every member that is to stay."""
    widest = {
        "address": max(addresses, key=len, default=""),
        "protocol_port": 65535,
        "backup": True,
    }
    each_bytes = size(widest | _checked_at(lb)) + 4
    return min(lb.max_members, (MAX_REQUEST_BYTES - _ROOM_FOR_NEW) // each_bytes)


def _with_backups(listener: Listener) -> Iterable[Member]:
    """A backup drains as well as weight 0 does, and unlike that, it is still checked."""
    return (replace(each, weight=1) if each.backup else each for each in listener.members)


def _without_backups(listener: Listener) -> Iterable[Member]:
    return (replace(e, backup=False) for e in listener.members if not (e.backup and e.weight))


def _rank(member: Member) -> tuple[bool, bool, bytes]:
    scatter = blake2b(f"{member.address} {member.port}".encode(), digest_size=8).digest()
    return member.backup, not member.weight, scatter


def bodies(lb: LoadBalancer, listener: Listener) -> list[Json]:
    ordered = sorted(listener.members, key=lambda m: (m.address.version, m.address, m.port))
    return [_body(lb, each) for each in ordered]


class Batching(NamedTuple):
    """How members may be written now."""

    additive: bool = True
    """Whether Octavia has a batch update that only adds and changes."""
    is_quiet: bool = True
    """Whether changes have paused, so that Octavia may be kept busy with deleting members."""


class Batch(NamedTuple):
    members: list[Json]
    changes: int
    """How many members are missing, wrong or extra now."""
    postponed: int = 0
    """How many changes are left for later batches."""
    additive: bool = False
    """Whether the members that it does not name stay."""


def next_batch(
    lb: LoadBalancer, wanted: Sequence[Json], present: Sequence[Json], batching: Batching
) -> Batch:
    """Build a batch update. If all do not fit, those that exist are only named, to keep them."""
    existing = {_key(each): each for each in present}
    lingering = _lingering(lb, wanted, existing, batching.is_quiet) if lb.drains else []
    wanted = [*wanted, *lingering]
    wrong = [each for each in wanted if not _is_right(each, existing.get(_key(each)))]
    extra = len(existing.keys() - {*map(_key, wanted)})
    additive = batching.additive and not extra and len(present) > _LARGE
    if not (additive or size(wanted) > MAX_REQUEST_BYTES):
        return Batch(wanted, len(wrong) + extra, len(lingering))
    batch = {_key(e): _brief(e) for e in wanted if _key(e) in existing and not additive}
    room, postponed = MAX_REQUEST_BYTES - size([*batch.values()]), len(lingering)
    for each in sorted(wrong, key=lambda e: (_key(e) in existing, e["backup"], not e["weight"])):
        if (room := room - size(each) + size(batch.get(_key(each), "")) - 4) >= 0:
            batch[_key(each)] = each
        else:
            postponed += 1
    return Batch([*batch.values()], len(wrong) + extra, postponed, additive)


def _lingering(
    lb: LoadBalancer,
    wanted: Sequence[Json],
    existing: Mapping[tuple[str, int], Json],
    is_quiet: bool,
) -> list[Json]:
    """Return members that are gone but stay at weight 0, so that no change waits for deletions."""
    gone = sorted(existing.keys() - {*map(_key, wanted)})
    total = max(len(existing), sum(len(each.members) for each in lb.listeners), 1)
    if len(gone) * total <= _CHEAP_DELETIONS:
        return []
    deleted = max(1, _MOST_DELETIONS // total) if is_quiet else 0
    room = _room(lb, [address for address, _ in (*gone, *map(_key, wanted))]) - len(wanted)
    drained = {"weight": 0, "backup": False} | _checked_at(lb)
    staying = gone[deleted:][: max(0, room)]
    return [{"address": address, "protocol_port": port, **drained} for address, port in staying]


def size(body: object) -> int:
    return len(json.dumps(body))


def _body(lb: LoadBalancer, member: Member) -> Json:
    assert member.subnet
    return {
        "name": member.name[:MAX_NAME],
        "address": str(member.address),
        "protocol_port": member.port,
        "subnet_id": member.subnet.id,
        "weight": member.weight,
        "admin_state_up": True,
        "backup": member.backup,
    } | _checked_at(lb)


def _checked_at(lb: LoadBalancer) -> Json:
    return {"monitor_port": lb.node_check.port} if lb.node_check else {}


def _brief(body: Json) -> Json:
    unusual = {key: body[key] for key, usual in _DEFAULTS.items() if body.get(key, usual) != usual}
    return {"address": body["address"], "protocol_port": body["protocol_port"], **unusual}


def _key(member: Json) -> tuple[str, int]:
    return member["address"], member["protocol_port"]


def _is_right(wanted: Json, present: Json | None) -> bool:
    if present is None or present["provisioning_status"] == "ERROR":
        return False
    return all(present.get(key) == value for key, value in (_DEFAULTS | wanted).items())
