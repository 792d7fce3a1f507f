"""Answers operators. A request is a Kubernetes object, so RBAC says who may make one."""

import logging
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timezone

from ovn_lb_provider.k8s import GROUP
from ovn_lb_provider.k8s.ports.drivers import Drivers
from ovn_lb_provider.k8s.ports.errors import Refused, Unplaceable
from ovn_lb_provider.k8s.ports.ledger import Entry, state
from ovn_lb_provider.k8s.ports.model import NOOP, Holder, PoolKey
from ovn_lb_provider.k8s.ports.options import Options
from ovn_lb_provider.k8s.ports.pods import PodController
from ovn_lb_provider.k8s.ports.pools import Pools
from ovn_lb_provider.k8s.ports.wishes import Namespace, wish
from ovn_lb_provider.k8s.runtime.errors import NotFound
from ovn_lb_provider.k8s.runtime.kube import Json, Kind
from ovn_lb_provider.k8s.runtime.manager import Manager

LOG = logging.getLogger(__name__)

QUERY = Kind(f"{GROUP}/v1", "PortPoolQuery", "portpoolqueries")
REQUEST = Kind(f"{GROUP}/v1", "PortPoolRequest", "portpoolrequests")
ACTIONS = {QUERY: ("list", "show"), REQUEST: ("populate", "free", "drop-group")}
"""Two kinds, so that looking can be allowed without changing."""

LIFETIME = 900
"""Seconds after which an object is removed, answered or not."""
_POLL = 0.1
_MOST_PORTS = 3000
"""An object has to fit into etcd."""


@dataclass
class _Work:
    pools: set[PoolKey] = field(default_factory=set)
    problems: list[str] = field(default_factory=list)
    settled: set[PoolKey] = field(default_factory=set)
    """Each pool has to come to rest once. In a busy cluster they never all do at one time."""


class Upkeep:
    """For one of the two kinds. A change is answered once it has been carried out."""

    def __init__(
        self,
        manager: Manager,
        kind: Kind,
        options: Options,
        pools: Pools,
        drivers: Drivers,
        pods: PodController,
    ) -> None:
        self._kube, self._kind = manager.kube, kind
        self._options, self._pools, self._drivers, self._pods = options, pools, drivers, pods
        self._begun: dict[str, _Work] = {}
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
        if not (work := self._begun.get(meta["uid"])):
            work = self._begun[meta["uid"]] = self._begin(spec)
        if self._kind is REQUEST:
            with self._pools.ledger() as ledger:
                work.settled |= work.pools - ledger.unsettled()
            if work.settled != work.pools:
                return _POLL
        with suppress(NotFound):
            self._kube.patch(self._kind, name, {"status": self._answer(spec, work)}, "status")
        return left

    def _begin(self, spec: Json) -> _Work:
        action, named = spec["action"], spec.get("nodes")
        if self._kind is REQUEST:
            LOG.info("An operator asks for %r", spec)
        nodes = self._pods.nodes.snapshot()
        with self._pools.ledger() as ledger:
            keys = {key for key in ledger.census() if not named or key.node in named}
        unknown = sorted({*(named or ())} - nodes.keys() - {key.node for key in keys})
        if unknown:
            return _Work(problems=[f"there is no node {name}" for name in unknown])
        if action == "populate":
            return self._populate(named or sorted(nodes), spec)

        work = _Work({key for key in keys if spec.get("networkID") in (None, key.network_id)})
        with self._pools.ledger() as ledger:
            if action == "free":
                for key in work.pools:
                    ledger.close(key)
            elif action == "drop-group":
                ledger.drop_group(spec["securityGroupID"])
        return work

    def _populate(self, names: list[str], spec: Json) -> _Work:
        work = _Work()
        count = spec.get("count") or max(self._options.limits.minimum, self._options.limits.batch)
        name = spec.get("namespace")
        if not (namespace := self._pods.namespaces.get(name) if name else Namespace("")):
            return _Work(problems=[f"there is no namespace {name}"])
        for node in filter(None, map(self._pods.nodes.get, names)):
            try:
                wished = wish(self._options, namespace)
                groups = self._drivers.groups(wished)
                key = self._drivers.key(node, wished.subnet_ids)
            except (Unplaceable, Refused) as error:
                work.problems.append(str(error))
                continue
            if key.driver == NOOP:
                if spec.get("nodes") or not self._options.by_label:
                    work.problems.append(f"the driver of {key.node} is noop, which keeps no pool")
                continue
            with self._pools.ledger() as ledger:
                if (goal := ledger.populate(key, groups, count)) < spec.get("count", 0):
                    work.problems.append(f"[ports] pool_max allows only {goal} idle ports")
            work.pools.add(key)
        return work

    def _answer(self, spec: Json, work: _Work) -> Json:
        with self._pools.ledger() as ledger:
            census, entries = ledger.census(), ledger.entries().values()
            failures = {key: ledger.failure(key) for key in work.pools}
        problems, action = [*work.problems], spec["action"]
        shown = [entry for entry in entries if entry.port.key in work.pools]
        if action == "populate":
            problems += [f"{key.node}: {why}" for key, why in sorted(failures.items()) if why]
        if action == "drop-group":
            shown = [each for each in shown if spec["securityGroupID"] in (each.port.groups or ())]
        elif action != "show":
            shown = []
        if len(shown) > _MOST_PORTS:
            problems.append(f"only {_MOST_PORTS} of {len(shown)} ports are shown; name some nodes")
        shown.sort(key=lambda entry: (entry.port.key, state(entry.place), entry.port.id))
        return {
            "pools": [_pool(k, census.get(k, Counter()), failures[k]) for k in sorted(work.pools)],
            "ports": [_port(entry) for entry in shown[:_MOST_PORTS]],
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
        "state": state(entry.place),
        "pod": entry.place.key if isinstance(entry.place, Holder) else None,
        "addresses": [str(address) for address in port.addresses],
        "vlanID": port.vlan,
        "securityGroupIDs": sorted(port.groups or ()),
    }
