"""Computes the writes that bring an existing load balancer closer to the wanted one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from ipaddress import ip_network

from ovn_lb_provider.k8s.lb import bodies
from ovn_lb_provider.k8s.lb.model import Listener, LoadBalancer
from ovn_lb_provider.k8s.lb.observed import ObservedChildren, ObservedLoadBalancer
from ovn_lb_provider.k8s.runtime.kube import Json


class Stage(IntEnum):
    """The order of writes. Members come last, because they may never stop changing."""

    RESTRICT = 0
    REMOVE = 1
    BUILD = 2
    MEMBERS = 3


@dataclass(frozen=True)
class Write:
    stage: Stage
    method: str
    path: str
    body: Json | None
    subject: str
    """What is written, in words for an Event."""
    size: int = 0


def diff(
    lb: LoadBalancer, found: ObservedLoadBalancer, children: ObservedChildren, tags: list[str]
) -> list[Write]:
    """List the writes that can be made now. One that needs another's result is in a later diff.

    The pool with the most member changes goes first, so that a busy pool starves no other.
    """
    writes = list(_Diff(lb, found, children, tags).writes())
    if not found.enabled and all(has_ranges(each, lb) for each in children.listeners):
        writes.append(set_admin_state(found, on=True))
    return sorted(writes, key=lambda write: (write.stage, -write.size))


def set_admin_state(found: ObservedLoadBalancer, on: bool) -> Write:
    body = {"loadbalancer": {"admin_state_up": on}}
    subject = f"load balancer {found.id}, now {'enabled' if on else 'disabled'}"
    return Write(Stage.BUILD, "PUT", f"loadbalancers/{found.id}", body, subject)


def has_ranges(listener: Json, lb: LoadBalancer) -> bool:
    present = {ip_network(each, strict=False) for each in listener.get("allowed_cidrs") or ()}
    return (present or None) == lb.source_ranges


@dataclass(frozen=True)
class _Diff:
    lb: LoadBalancer
    found: ObservedLoadBalancer
    children: ObservedChildren
    tags: list[str]

    def writes(self) -> Iterator[Write]:
        listeners = {(o["protocol"], o["protocol_port"]): o for o in self.children.listeners}
        unclaimed = {pool["id"]: pool for pool in self.children.pools}
        for wanted in self.lb.listeners:
            listener = listeners.pop((wanted.protocol, wanted.port), None)
            if listener is None:
                body = bodies.listener(self.lb, wanted, self.tags)
                yield _post("listeners", body | {"loadbalancer_id": self.found.id}, wanted)
                continue
            pool = unclaimed.pop(listener.get("default_pool_id"), None)
            if _in_error(listener):
                yield _delete("listeners", listener, wanted)
                continue
            yield from self._listener(wanted, listener, has_own_pool=pool is not None)
            if pool:
                yield from self._pool(wanted, pool)
            elif not listener.get("default_pool_id"):
                body = bodies.pool(self.lb, wanted, self.tags)
                yield _post("pools", body | {"listener_id": listener["id"]}, wanted)
        for (protocol, port), listener in listeners.items():
            yield _delete("listeners", listener, f"{protocol}:{port}")
        for pool in unclaimed.values():
            yield _delete("pools", pool, pool["name"] or pool["id"])

    def _listener(self, wanted: Listener, listener: Json, has_own_pool: bool) -> Iterator[Write]:
        if not has_ranges(listener, self.lb):
            body = {"listener": {"allowed_cidrs": bodies.allowed_cidrs(self.lb)}}
            path = f"listeners/{listener['id']}"
            yield Write(Stage.RESTRICT, "PUT", path, body, f"the source ranges of {wanted}")

        timeouts = bodies.listener_timeouts(self.lb, wanted)
        settings = {"admin_state_up": True, **timeouts}
        marks = {tag for tag in listener["tags"] if tag.startswith(bodies.TIMEOUT_TAG)}
        wanted_marks = {bodies.TIMEOUT_TAG + name for name in timeouts}
        if marks != wanted_marks:
            settings["tags"] = sorted(set(listener["tags"]) - marks | wanted_marks)
            # Null asks for Octavia's default.
            settings |= {tag.removeprefix(bodies.TIMEOUT_TAG): None for tag in marks - wanted_marks}
        if not has_own_pool:
            settings["default_pool_id"] = None
        yield from _put("listeners", listener, settings, wanted)

    def _pool(self, wanted: Listener, pool: Json) -> Iterator[Write]:
        if _in_error(pool) or pool["protocol"] != wanted.protocol:
            yield _delete("pools", pool, wanted)
            return
        yield from _put("pools", pool, bodies.pool_settings(self.lb, wanted), wanted)
        yield from self._monitor(wanted, pool["id"])

        members = bodies.members(wanted)
        if behind := _count_member_changes(members, self.children.members[pool["id"]]):
            path, subject = f"pools/{pool['id']}/members", f"the members of {wanted}"
            yield Write(Stage.MEMBERS, "PUT", path, {"members": members}, subject, behind)

    def _monitor(self, wanted: Listener, pool_id: str) -> Iterator[Write]:
        body = bodies.monitor(self.lb, wanted, self.tags)
        monitor = self.children.monitors.get(pool_id)
        if monitor is None:
            if body:
                yield _post("healthmonitors", body | {"pool_id": pool_id}, wanted)
        elif body is None or _in_error(monitor) or monitor["type"] != body["type"]:
            yield _delete("healthmonitors", monitor, wanted)
        else:
            settings = bodies.monitor_settings(self.lb, wanted)
            yield from _put("healthmonitors", monitor, settings, wanted)


def _count_member_changes(wanted: Sequence[Json], present: Sequence[Json]) -> int:
    extra = {(each["address"], each["protocol_port"]): each for each in present}
    wrong = 0
    for body in wanted:
        member = extra.pop((body["address"], body["protocol_port"]), None)
        wrong += member is None or _in_error(member) or not _matches(body, member)
    return wrong + len(extra)


def _matches(wanted: object, present: object) -> bool:
    if isinstance(wanted, Mapping) and isinstance(present, Mapping):
        return all(_matches(value, present.get(name)) for name, value in wanted.items())
    return wanted == present


def _in_error(obj: Json) -> bool:
    return bool(obj["provisioning_status"] == "ERROR")


def _post(collection: str, body: Json, name: object) -> Write:
    noun = collection.removesuffix("s")
    return Write(Stage.BUILD, "POST", collection, {noun: body}, f"{noun} {name}")


def _put(collection: str, obj: Json, settings: Json, name: object) -> Iterator[Write]:
    noun = collection.removesuffix("s")
    if changes := {k: v for k, v in settings.items() if not _matches(v, obj.get(k))}:
        subject = f"{', '.join(changes)} of {noun} {name}"
        yield Write(Stage.BUILD, "PUT", f"{collection}/{obj['id']}", {noun: changes}, subject)


def _delete(collection: str, obj: Json, name: object) -> Write:
    subject = f"{collection.removesuffix('s')} {name}{', in ERROR' if _in_error(obj) else ''}"
    return Write(Stage.REMOVE, "DELETE", f"{collection}/{obj['id']}", None, subject)
