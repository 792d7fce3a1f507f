"""The state of every pool port. No I/O, no clock and no lock: only `PortPools` uses it.

Each port is in exactly one place: idle in its pool, held by one pod, or being recycled. Only
`_move` changes a place, and it keeps the indexes in step.
"""

import enum
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ovn_lb_provider.k8s.ports.model import (
    NOOP,
    UNPOOLED,
    Groups,
    Limits,
    PodId,
    PoolKey,
    PoolPort,
)

_MAX_FILL = 50
"""The most ports to make up in one request. A larger bulk create might time out."""


class PortState(enum.Enum):
    """The state of a port that no pod holds. All but IDLE are reported as `recycling`."""

    IDLE = "idle"
    RETURNED = "returned"
    """To be checked in Neutron before it is handed out again."""
    SUSPECT = "suspect"
    """Found faulty once. The next clean-up decides whether to delete it."""
    TO_DELETE = "condemned"


Place = PortState | PodId
SPARE = PortState.IDLE, PortState.SUSPECT


@dataclass(frozen=True, eq=False)
class Entry:
    """A port and its place. Each change makes a new entry, so `is` detects any change."""

    port: PoolPort
    place: Place


class FillOrder(NamedTuple):
    groups: Groups
    size: int


@dataclass
class PendingWork:
    """The pods to reconcile, pools to fill and ports to recycle after the latest changes."""

    wake: set[PodId] = field(default_factory=set)
    fill: set[PoolKey] = field(default_factory=set)
    recycle: set[str] = field(default_factory=set)


@dataclass
class _Pool:
    limits: Limits
    groups: Groups
    """The groups for new ports: those that were last requested."""
    idle: dict[Groups | None, dict[str, None]] = field(default_factory=dict)
    """Port ids by their groups, with the least recently used groups first."""
    waiting: dict[PodId, Groups] = field(default_factory=dict)
    target: int = 0
    """The number of idle ports that `pools populate` asked for, until it is reached."""
    failure: str = ""
    exhausted: bool = False
    """Whether addresses or quota are running out. One port may then succeed where a batch fails."""

    @property
    def size(self) -> int:
        return sum(map(len, self.idle.values()))

    @property
    def wanted(self) -> int:
        """How many ports to create now."""
        limits, room = self.limits, len(self.waiting) - self.size
        shortfall = max(limits.minimum, self.target) + room
        if shortfall <= 0:
            return 0
        if self.exhausted:
            return 1
        count = min(shortfall, _MAX_FILL)
        if self.target <= limits.minimum:
            count = max(count, limits.batch)
        return count if limits.maximum is None else min(count, limits.maximum + room)


class PortInventory:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._entries: dict[str, Entry] = {}
        self._pools: dict[PoolKey, _Pool] = {}
        self._held: dict[PodId, str] = {}
        self._waiting: dict[PodId, PoolKey] = {}
        self._filling: set[PoolKey] = set()
        self._dropped: set[str] = set()
        self._work = PendingWork()

    # Pods

    def take(self, pod_id: PodId, key: PoolKey, groups: Groups) -> PoolPort | None:
        """Return a port for the pod, maybe with other groups. If none is idle, queue the pod."""
        self._dropped -= groups
        if port := self.port_of(pod_id):
            return port
        if self._waiting.get(pod_id) != key:
            self._stop_waiting(pod_id)
        pool = self._open(key, groups)
        pool.groups = groups
        if groups in pool.idle:
            pool.idle[groups] = pool.idle.pop(groups)
        if ids := pool.idle.get(groups) or next(iter(pool.idle.values()), None):
            self._move(self._entries[next(iter(ids))].port, pod_id)
        else:
            pool.waiting[pod_id], self._waiting[pod_id] = groups, key
        self._fill_if_short(key)
        return self.port_of(pod_id)

    def release(self, pod_id: PodId) -> None:
        """Take back a pod's port. A second call does nothing, even if another pod has it now."""
        self._stop_waiting(pod_id)
        if port := self.port_of(pod_id):
            # An update that got no answer may yet take effect, under the next pod.
            unusable = port.fault or port.groups is None
            self._move(port, PortState.TO_DELETE if unusable else PortState.RETURNED)

    # Changes in Neutron

    def restore(self, port: PoolPort, pod_id: PodId | None) -> None:
        """Add a port that an earlier process created."""
        if not port.fault:
            self._open(port.key, port.groups or Groups())
        if pod_id and pod_id not in self._held:
            self._move(port, pod_id)
        elif port.fault:
            self._move(port, PortState.SUSPECT)
        elif port.plugged or port.has_service_groups or port.has_address_pairs:
            self._move(port, PortState.RETURNED)
        else:
            self.make_available(port)
        self._fill_if_short(port.key)

    def make_available(self, port: PoolPort) -> None:
        """Give a usable port to the pod that has waited longest, or else keep or delete it."""
        pool = self._pools.get(port.key)
        if pool and pool.waiting:
            pod_id = next(iter(pool.waiting))
            self._stop_waiting(pod_id)
            self._move(port, pod_id)
            self._work.wake.add(pod_id)
        elif not pool or (pool.limits.maximum is not None and pool.size >= pool.limits.maximum):
            self._move(port, PortState.TO_DELETE)
        elif port.groups != self.without_dropped(port.groups):
            self._move(port, PortState.RETURNED)
        else:
            self._move(port, PortState.IDLE)

    def withdraw(self, port: PoolPort, state: PortState) -> None:
        """Take a port that no pod holds out of use."""
        entry = self._entries.get(port.id)
        assert not entry or isinstance(entry.place, PortState), f"{port.id} is held"
        self._move(port, state)
        self._fill_if_short(entry.port.key if entry else port.key)

    def update_held(self, port: PoolPort) -> None:
        """Record a held port's new fields, unless the port was lost meanwhile."""
        if (entry := self._entries.get(port.id)) and isinstance(entry.place, PodId):
            self._move(port, entry.place)

    def forget(self, port_id: str) -> None:
        """Remove a port that no longer exists."""
        if entry := self._entries.get(port_id):
            self._move(entry.port, None)
            self._fill_if_short(entry.port.key)

    def wake(self, pod_id: PodId) -> None:
        """Have a pod reconciled, because its port has changed."""
        self._work.wake.add(pod_id)

    # Filling

    def begin_fill(self, key: PoolKey) -> FillOrder | None:
        """Return what to create, if anything. Then call `filled` or `fill_failed`."""
        pool = self._pools.get(key)
        if not pool or key in self._filling:
            return None
        if not pool.wanted:
            pool.target, pool.failure, pool.exhausted = 0, "", False
            return None
        self._filling.add(key)
        return FillOrder(next(iter(pool.waiting.values()), pool.groups), pool.wanted)

    def filled(self, key: PoolKey, ports: Iterable[PoolPort]) -> None:
        self._filling.remove(key)
        for port in ports:
            self.make_available(port)
        if pool := self._pools.get(key):
            pool.failure = ""
            if not pool.wanted:
                pool.target, pool.exhausted = 0, False
        self._fill_if_short(key)

    def fill_failed(self, key: PoolKey, failure: str, exhausted: bool) -> None:
        """Record a failed fill. The caller retries, so new pods do not shorten its back-off."""
        self._filling.remove(key)
        if pool := self._pools.get(key):
            pool.failure, pool.exhausted = failure, pool.exhausted or exhausted
            self._work.wake.update(pool.waiting)

    def deprioritize_groups(self, key: PoolKey, groups: Groups) -> None:
        """Move the pods that want these groups to the back, so that the next fill serves others."""
        if pool := self._pools.get(key):
            pool.waiting = dict(sorted(pool.waiting.items(), key=lambda each: each[1] == groups))

    # Operators' commands

    def populate(self, key: PoolKey, groups: Groups, count: int) -> int:
        """Fill a pool once to `count` idle ports. Return that number, capped by the maximum."""
        pool = self._open(key, groups)
        self._dropped -= groups
        maximum = pool.limits.maximum
        pool.target = count if maximum is None else min(count, maximum)
        pool.groups, pool.failure = groups, ""
        self._work.fill.add(key)
        return pool.target

    def close(self, key: PoolKey) -> None:
        """Delete a pool's idle ports, and the others as they return. `take` reopens the pool."""
        for entry in list(self._entries.values()):
            if entry.port.key == key and entry.place in SPARE:
                self._move(entry.port, PortState.TO_DELETE)
        if pool := self._pools.pop(key, None):
            for pod_id in pool.waiting:
                del self._waiting[pod_id]
            self._work.wake.update(pool.waiting)

    def drop_group(self, group: str) -> None:
        """Keep a security group off all ports but held ones, until a pod asks for it again."""
        self._dropped.add(group)
        for pool in self._pools.values():
            pool.groups -= {group}
        for entry in list(self._entries.values()):
            if group in (entry.port.groups or ()) and entry.place in SPARE:
                self._move(entry.port, PortState.RETURNED)

    # Queries

    def take_pending_work(self) -> PendingWork:
        """Return the pending work, and clear it."""
        work, self._work = self._work, PendingWork()
        return work

    def entry(self, port_id: str) -> Entry | None:
        return self._entries.get(port_id)

    def entries(self) -> dict[str, Entry]:
        return dict(self._entries)

    def port_of(self, pod_id: PodId) -> PoolPort | None:
        return self._entries[self._held[pod_id]].port if pod_id in self._held else None

    def open_pools(self) -> list[PoolKey]:
        return sorted(self._pools)

    def filling(self) -> set[PoolKey]:
        return set(self._filling)

    def failure(self, key: PoolKey) -> str:
        """Return why the pool's last fill failed, or "" if it did not."""
        return self._pools[key].failure if key in self._pools else ""

    def busy_pools(self) -> set[PoolKey]:
        """Return the pools with a fill, a recycling or a deletion that is running or due."""
        short = {key for key, pool in self._pools.items() if pool.wanted and not pool.failure}
        busy = PortState.RETURNED, PortState.TO_DELETE
        return (
            short | self._filling | {e.port.key for e in self._entries.values() if e.place in busy}
        )

    def without_dropped(self, groups: Groups | None) -> Groups:
        return (groups or Groups()) - self._dropped

    def pool_counts(self) -> dict[PoolKey, Counter[str]]:
        """Count each pool's idle, held and recycling ports, and its waiting pods."""
        counts = {key: Counter(waiting=len(pool.waiting)) for key, pool in self._pools.items()}
        for entry in self._entries.values():
            counts.setdefault(entry.port.key, Counter())[state_label(entry.place)] += 1
        return counts

    def _open(self, key: PoolKey, groups: Groups) -> _Pool:
        if key not in self._pools:
            self._pools[key] = _Pool(UNPOOLED if key.driver == NOOP else self._limits, groups)
        return self._pools[key]

    def _fill_if_short(self, key: PoolKey) -> None:
        if (pool := self._pools.get(key)) and pool.wanted and not pool.failure:
            self._work.fill.add(key)

    def _stop_waiting(self, pod_id: PodId) -> None:
        if key := self._waiting.pop(pod_id, None):
            del self._pools[key].waiting[pod_id]

    def _move(self, port: PoolPort, place: Place | None) -> None:
        if old := self._entries.pop(port.id, None):
            if isinstance(old.place, PodId):
                del self._held[old.place]
            elif old.place is PortState.IDLE:
                idle = self._pools[old.port.key].idle
                del idle[old.port.groups][port.id]
                if not idle[old.port.groups]:
                    del idle[old.port.groups]
        if place is None:
            return
        self._entries[port.id] = Entry(port, place)
        if isinstance(place, PodId):
            self._held[place] = port.id
        elif place is PortState.IDLE:
            idle = self._pools[port.key].idle
            idle[port.groups] = idle.pop(port.groups, {}) | {port.id: None}
        elif place is not PortState.SUSPECT:
            self._work.recycle.add(port.id)


def state_label(place: Place) -> str:
    if isinstance(place, PodId):
        return "held"
    return "idle" if place is PortState.IDLE else "recycling"
