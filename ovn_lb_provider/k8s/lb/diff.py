"""Computes the writes that bring an existing load balancer closer to the wanted one."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from ipaddress import ip_network

from ovn_lb_provider.cidrs import Cidr, covers
from ovn_lb_provider.k8s.lb import bodies, members
from ovn_lb_provider.k8s.lb.model import Listener, LoadBalancer
from ovn_lb_provider.k8s.lb.observed import ObservedChildren, ObservedLoadBalancer
from ovn_lb_provider.k8s.runtime.kube import Json

_TRIAL = "trial"
"""Names a disabled listener, which tries a certificate out before a port depends on it."""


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

    @property
    def key(self) -> str:
        """Equal for a write that is repeated."""
        return f"{self.method} {self.path} {self.body if self.method == 'POST' else self.subject}"


def diff(
    lb: LoadBalancer,
    found: ObservedLoadBalancer,
    children: ObservedChildren,
    tags: list[str],
    batching: members.Batching,
) -> list[Write]:
    """List the writes that can be made now. One that needs another's result is in a later diff.

    The pool with the most member changes goes first, so that a busy pool starves no other.
    """
    writes = _Diff(lb, found, children, tags, batching).writes()
    return sorted(writes, key=lambda write: (write.stage, -write.size))


def set_admin_state(collection: str, object_id: str, on: bool) -> Write:
    noun = collection.removesuffix("s")
    subject = f"{noun} {object_id}, now {'enabled' if on else 'disabled'}"
    body = {noun: {"admin_state_up": on}}
    return Write(Stage.BUILD, "PUT", f"{collection}/{object_id}", body, subject)


def set_tags(found: ObservedLoadBalancer, tags: set[str]) -> Write:
    body, path = {"loadbalancer": {"tags": sorted(tags)}}, f"loadbalancers/{found.id}"
    return Write(Stage.BUILD, "PUT", path, body, f"the tags of load balancer {found.id}")


def removal(collection: str, obj: Json, name: object) -> Write:
    subject = f"{collection.removesuffix('s')} {name}{', in ERROR' if _in_error(obj) else ''}"
    return Write(Stage.REMOVE, "DELETE", f"{collection}/{obj['id']}", None, subject)


def port_of(listener: Json) -> tuple[str, int]:
    """Return the transport and the number, as a Service has them."""
    protocol = listener["protocol"]
    return protocol if protocol in ("UDP", "SCTP") else "TCP", listener["protocol_port"]


def is_too_open(listener: Json, lb: LoadBalancer) -> bool:
    """Whether it admits a client that the wanted source ranges do not."""
    if (wanted := lb.listener_ranges) is None:
        return False
    present = listener.get("allowed_cidrs")
    return not (present and all(is_within(each, wanted) for each in present))


def is_within(prefix: str, ranges: Collection[Cidr]) -> bool:
    return covers(ranges, [ip_network(prefix, strict=False)])


@dataclass
class _Diff:
    lb: LoadBalancer
    found: ObservedLoadBalancer
    children: ObservedChildren
    tags: list[str]
    batching: members.Batching
    _claimed: set[str] = field(default_factory=set)
    """The ids of the listeners and pools that are still needed."""

    def writes(self) -> Iterator[Write]:
        listeners = {port_of(e): e for e in self.children.listeners if e["name"] != _TRIAL}
        for wanted in self.lb.listeners:
            yield from self._port(wanted, listeners.get((wanted.protocol, wanted.port)))
        for listener in self.children.listeners:
            if listener["id"] not in self._claimed:
                yield removal("listeners", listener, "{}:{}".format(*port_of(listener)))
        for pool in self.children.pools:
            if pool["id"] not in self._claimed:
                yield removal("pools", pool, pool["name"] or pool["id"])

    def _port(self, wanted: Listener, listener: Json | None) -> Iterator[Write]:
        pools = {each["id"]: each for each in self.children.pools if not _in_error(each)}
        pool = pools.get(listener["default_pool_id"]) if listener else None
        pool = self._claim(pool if pool and pool["id"] not in self._claimed else None)
        if listener is None:
            body = bodies.listener(self.lb, wanted, self.tags)
            if spare := self._spare_pool(wanted):
                body["default_pool_id"] = spare["id"]
            yield _post("listeners", body | {"loadbalancer_id": self.found.id}, wanted)
        elif not _in_error(listener):
            self._claim(listener)
            protocols = (
                bodies.listener_protocol(self.lb, wanted),
                bodies.pool_protocol(self.lb, wanted),
            )
            yield from self._ranges(wanted, listener)
            if pool:
                yield from self._pool(wanted, pool)
            if listener["protocol"] == protocols[0]:
                yield from self._listener(wanted, listener, has_own_pool=pool is not None)
            if (listener["protocol"], pool["protocol"] if pool else protocols[1]) != protocols:
                yield from self._change_protocol(wanted, listener, pool)
            elif not listener["default_pool_id"]:
                body = bodies.pool(self.lb, wanted, self.tags)
                yield _post("pools", body | {"listener_id": listener["id"]}, wanted)

    def _change_protocol(
        self, wanted: Listener, listener: Json, old: Json | None
    ) -> Iterator[Write]:
        """Octavia changes no protocol. What serves is given up only once its successor is built."""
        protocol = bodies.listener_protocol(self.lb, wanted)
        fits = old and old["protocol"] == bodies.pool_protocol(self.lb, wanted)
        pool = old if fits else self._spare_pool(wanted)
        if pool is None:
            body = bodies.pool(self.lb, wanted, self.tags) | {"loadbalancer_id": self.found.id}
            yield _post("pools", body, f"{wanted} for {body['protocol']}")
            return
        first = [*_put("pools", pool, {"name": str(wanted)}, wanted)]
        if protocol == "TERMINATED_HTTPS" != listener["protocol"]:
            first += self._trial(wanted)
        own = [] if fits else [*self._pool(wanted, pool)]
        yield from first + own
        # Members may never stop changing, so it is enough that it has some.
        filled = self.children.members[pool["id"]]
        if first or any(each.stage is not Stage.MEMBERS or not filled for each in own):
            return
        if listener["protocol"] == protocol:
            yield from _put("listeners", listener, {"default_pool_id": pool["id"]}, wanted)
        else:
            yield removal("listeners", listener, f"{wanted}, to make it anew for {protocol}")

    def _trial(self, wanted: Listener) -> Iterator[Write]:
        body = bodies.listener(self.lb, wanted, self.tags)
        certificate = bodies.certificate(self.lb, wanted)
        tried = (e for e in self.children.listeners if e["name"] == _TRIAL and not _in_error(e))
        if not self._claim(next((each for each in tried if _matches(certificate, each)), None)):
            present = *self.children.listeners, *self.children.others
            taken = {e.get("protocol_port") for e in present} | {e.port for e in self.lb.listeners}
            port = next(each for each in range(65535, 0, -1) if each not in taken)
            body |= {"name": _TRIAL, "protocol_port": port, "admin_state_up": False}
            yield _post(
                "listeners", body | {"loadbalancer_id": self.found.id}, "for a trial of TLS"
            )

    def _spare_pool(self, wanted: Listener) -> Json | None:
        used = {each["default_pool_id"] for each in self.children.listeners}
        fitting = {"name": str(wanted), "protocol": bodies.pool_protocol(self.lb, wanted)}
        spare = (e for e in self.children.pools if e["id"] not in used and not _in_error(e))
        return self._claim(next((each for each in spare if _matches(fitting, each)), None))

    def _claim(self, obj: Json | None) -> Json | None:
        self._claimed.update([obj["id"]] if obj else [])
        return obj

    def _ranges(self, wanted: Listener, listener: Json) -> Iterator[Write]:
        present = {ip_network(each, strict=False) for each in listener.get("allowed_cidrs") or ()}
        if (present or None) != self.lb.listener_ranges:
            stage = Stage.RESTRICT if is_too_open(listener, self.lb) else Stage.BUILD
            body = {"listener": {"allowed_cidrs": bodies.allowed_cidrs(self.lb)}}
            path = f"listeners/{listener['id']}"
            yield Write(stage, "PUT", path, body, f"the source ranges of {wanted}")

    def _listener(self, wanted: Listener, listener: Json, has_own_pool: bool) -> Iterator[Write]:
        options = bodies.listener_options(self.lb, wanted)
        settings = options | bodies.certificate(self.lb, wanted)
        if not is_too_open(listener, self.lb):
            settings["admin_state_up"] = True
        marks = {tag for tag in listener["tags"] if tag.startswith(bodies.SETS_TAG)}
        wanted_marks = {bodies.SETS_TAG + name for name in options}
        if marks != wanted_marks:
            settings["tags"] = sorted(set(listener["tags"]) - marks | wanted_marks)
            # Null asks for Octavia's default.
            settings |= {tag.removeprefix(bodies.SETS_TAG): None for tag in marks - wanted_marks}
        if not has_own_pool:
            settings["default_pool_id"] = None
        yield from _put("listeners", listener, settings, wanted)

    def _pool(self, wanted: Listener, pool: Json) -> Iterator[Write]:
        yield from _put("pools", pool, bodies.pool_settings(self.lb, wanted), wanted)
        present, monitor = self.children.members[pool["id"]], self.children.monitors.get(pool["id"])
        listed, subject = members.bodies(self.lb, wanted), f"the members of {wanted}"
        check, waits = self.lb.node_check, False
        if check and not (monitor and monitor["type"] == "HTTP"):
            # Until the monitor is there, it is only the controller that keeps traffic off a node.
            listed = [each for each in listed if not each["backup"]]
            subject += ", ahead of their monitor"
        if check:
            waits = any(each.get("monitor_port") != check.port for each in present)
        if (batch := members.next_batch(self.lb, listed, present, self.batching)).changes:
            subject += f", with {batch.postponed} to follow" if batch.postponed else ""
            path = f"pools/{pool['id']}/members" + "?additive_only=true" * batch.additive
            body = {"members": batch.members}
            yield Write(Stage.MEMBERS, "PUT", path, body, subject, batch.changes)
        if not waits:
            yield from self._monitor(wanted, pool["id"], monitor)

    def _monitor(self, wanted: Listener, pool_id: str, monitor: Json | None) -> Iterator[Write]:
        body = bodies.monitor(self.lb, wanted, self.tags)
        if monitor is None:
            if body:
                yield _post("healthmonitors", body | {"pool_id": pool_id}, wanted)
        elif body is None or _in_error(monitor) or monitor["type"] != body["type"]:
            yield removal("healthmonitors", monitor, wanted)
        else:
            settings = bodies.monitor_settings(self.lb, wanted)
            yield from _put("healthmonitors", monitor, settings, wanted)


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
