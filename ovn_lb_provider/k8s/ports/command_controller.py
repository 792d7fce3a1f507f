"""Carries out `ovn-lb-kube pools` commands. Each is a Kubernetes object, so RBAC guards it."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timezone

from oslo_log import log as logging

from ovn_lb_provider.errors import ApiError
from ovn_lb_provider.k8s import GROUP
from ovn_lb_provider.k8s.ports.errors import PortRequestError, refusal
from ovn_lb_provider.k8s.ports.inventory import Entry, state_label
from ovn_lb_provider.k8s.ports.model import NOOP, PodId, PoolKey
from ovn_lb_provider.k8s.ports.objects import Namespace, port_request
from ovn_lb_provider.k8s.ports.pods import PodController
from ovn_lb_provider.k8s.runtime.errors import NotFound
from ovn_lb_provider.k8s.runtime.kube import Json, Kind
from ovn_lb_provider.k8s.runtime.manager import Manager

LOG = logging.getLogger(__name__)

QUERY = Kind(f"{GROUP}/v1", "PortPoolQuery", "portpoolqueries")
REQUEST = Kind(f"{GROUP}/v1", "PortPoolRequest", "portpoolrequests")
ACTIONS = {QUERY: ("list", "show"), REQUEST: ("populate", "free", "drop-group")}
"""There are two kinds, so that RBAC can allow reading without allowing changes."""

LIFETIME = 900
"""Seconds after which an object is removed, answered or not."""
_POLL = 0.1
_MAX_PORTS = 3000
"""The most ports in an answer, which has to fit into etcd."""


@dataclass
class _Command:
    pools: set[PoolKey] = field(default_factory=set)
    problems: list[str] = field(default_factory=list)
    settled: set[PoolKey] = field(default_factory=set)
    """The pools that were seen at rest once. In a busy cluster, they never all are at once."""


class PoolCommandController:
    """Answers the objects of one kind. A change is answered once it has been carried out."""

    def __init__(self, manager: Manager, kind: Kind, pods: PodController) -> None:
        self._kube, self._kind, self._pods = manager.kube, kind, pods
        self._options, self._pools, self._resolver = pods.options, pods.pools, pods.resolver
        self._begun: dict[str, _Command] = {}
        self._objects = manager.informer(kind, dict)
        self._queue = manager.controller(kind.plural, self._reconcile, max_backoff=5)
        self._objects.subscribe(self._changed)

    def _changed(self, name: str, old: Json | None, new: Json | None) -> None:
        if old and not new:
            self._begun.pop(old["metadata"]["uid"], None)
        self._queue.add(name)

    def _reconcile(self, name: str) -> float | None:
        if not (obj := self._objects.get(name)):
            return None
        meta, spec = obj["metadata"], obj["spec"]
        created = datetime.strptime(meta["creationTimestamp"], "%Y-%m-%dT%H:%M:%S%z")
        age = datetime.now(timezone.utc) - created
        if (left := LIFETIME - age.total_seconds()) <= 0:
            self._kube.delete(self._kind, name, meta["uid"])
            return None
        if "status" in obj:
            return left
        if not self._pods.started:
            return _POLL
        if not (command := self._begun.get(meta["uid"])):
            command = self._begun[meta["uid"]] = self._begin(spec)
        if self._kind is REQUEST:
            with self._pools.inventory() as inventory:
                command.settled |= command.pools - inventory.busy_pools()
            if command.settled != command.pools:
                return _POLL
        with suppress(NotFound):
            self._kube.patch(self._kind, name, {"status": self._answer(spec, command)}, "status")
        return left

    def _begin(self, spec: Json) -> _Command:
        action, named = spec["action"], spec.get("nodes")
        if self._kind is REQUEST:
            LOG.info("An operator asks for %r", spec)
        nodes = self._pods.nodes.snapshot()
        with self._pools.inventory() as inventory:
            keys = {key for key in inventory.pool_counts() if not named or key.node in named}
        unknown = sorted({*(named or ())} - nodes.keys() - {key.node for key in keys})
        if unknown:
            return _Command(problems=[f"there is no node {name}" for name in unknown])
        if action == "populate":
            return self._populate(named or sorted(nodes), spec)

        command = _Command({key for key in keys if spec.get("networkID") in (None, key.network_id)})
        with self._pools.inventory() as inventory:
            if action == "free":
                for key in command.pools:
                    inventory.close(key)
            elif action == "drop-group":
                inventory.drop_group(spec["securityGroupID"])
        return command

    def _populate(self, names: list[str], spec: Json) -> _Command:
        command = _Command()
        count = spec.get("count") or max(self._options.limits.minimum, self._options.limits.batch)
        name = spec.get("namespace")
        if not (namespace := self._pods.namespaces.get(name) if name else Namespace("")):
            return _Command(problems=[f"there is no namespace {name}"])
        for node in filter(None, map(self._pods.nodes.get, names)):
            try:
                request = port_request(self._options, namespace)
                groups = self._resolver.groups(request)
                key = self._resolver.key(node, request.subnet_ids)
            except (PortRequestError, ApiError) as error:
                if isinstance(error, ApiError) and not refusal(error):
                    raise
                command.problems.append(str(error))
                continue
            if key.driver == NOOP:
                if spec.get("nodes") or not self._options.by_label:
                    command.problems.append(
                        f"the driver of {key.node} is noop, which keeps no pool"
                    )
                continue
            with self._pools.inventory() as inventory:
                if (target := inventory.populate(key, groups, count)) < spec.get("count", 0):
                    command.problems.append(f"[ports] pool_max allows only {target} idle ports")
            command.pools.add(key)
        return command

    def _answer(self, spec: Json, command: _Command) -> Json:
        with self._pools.inventory() as inventory:
            counts, entries = inventory.pool_counts(), inventory.entries().values()
            failures = {key: inventory.failure(key) for key in command.pools}
        problems, action = [*command.problems], spec["action"]
        shown = [entry for entry in entries if entry.port.key in command.pools]
        if action == "populate":
            problems += [f"{key.node}: {why}" for key, why in sorted(failures.items()) if why]
        if action == "drop-group":
            shown = [each for each in shown if spec["securityGroupID"] in (each.port.groups or ())]
        elif action != "show":
            shown = []
        if len(shown) > _MAX_PORTS:
            problems.append(f"only {_MAX_PORTS} of {len(shown)} ports are shown; name some nodes")
        shown.sort(key=lambda entry: (entry.port.key, state_label(entry.place), entry.port.id))
        return {
            "pools": [
                _pool(k, counts.get(k, Counter()), failures[k]) for k in sorted(command.pools)
            ],
            "ports": [_port(entry) for entry in shown[:_MAX_PORTS]],
            "problems": [*dict.fromkeys(problems)],
        }


def _pool(key: PoolKey, counts: Counter[str], failure: str) -> Json:
    return {
        "node": key.node,
        "driver": key.driver,
        "projectID": key.project_id,
        "networkID": key.network_id,
        "subnetIDs": key.subnet_ids,
        "trunkID": key.trunk_id or None,
        **{name: counts[name] for name in ("idle", "held", "recycling", "waiting")},
        "failure": failure or None,
    }


def _port(entry: Entry) -> Json:
    port = entry.port
    return {
        "node": port.key.node,
        "portID": port.id,
        "state": state_label(entry.place),
        "pod": entry.place.key if isinstance(entry.place, PodId) else None,
        "addresses": [str(address) for address in port.addresses],
        "vlanID": port.vlan,
        "securityGroupIDs": sorted(port.groups or ()),
    }
