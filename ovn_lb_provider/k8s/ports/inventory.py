"""Where every port is. No I/O, no clock and no lock: `Pools` is its one owner.

A port has one entry, and an entry has one place: idle in its pool, held by one pod, or being
recycled. Only `_move` changes a place, and it keeps the indexes in step.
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
"""A bulk create takes Neutron time for each port, and has to end before the request times out."""


class PortState(enum.Enum):
    """The places other than a pod. All but the first count as being recycled."""

    IDLE = "idle"
    RETURNED = "returned"
    """To be looked at in Neutron before it is handed out again."""
    SUSPECT = "suspect"
    """Seen faulty once. The next clean-up decides."""
    TO_DELETE = "condemned"
    """To be deleted."""


Place = PortState | PodId
SPARE = PortState.IDLE, PortState.SUSPECT


@dataclass(frozen=True, eq=False)
class Entry:
    """Replaced on every change, so `is` tells whether a port was touched since it was read."""

    port: PoolPort
    place: Place


class FillOrder(NamedTuple):
    groups: Groups
    size: int


@dataclass
class PendingWork:
    """The work that changes have made necessary."""

    wake: set[PodId] = field(default_factory=set)
    fill: set[PoolKey] = field(default_factory=set)
    recycle: set[str] = field(default_factory=set)


@dataclass
class _Pool:
    limits: Limits
    groups: Groups
    """For new ports: those last asked for."""
    idle: dict[Groups | None, dict[str, None]] = field(default_factory=dict)
    """Port ids by their groups. The set that was used longest ago is first."""
    waiting: dict[PodId, Groups] = field(default_factory=dict)
    target: int = 0
    """Idle ports that an operator has asked for, until there are that many."""
    failure: str = ""
    exhausted: bool = False
    """Addresses or quota are running out, so a batch may fail where one port would not."""

    @property
    def size(self) -> int:
        return sum(map(len, self.idle.values()))

    @property
    def wanted(self) -> int:
        """How many ports to make now."""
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
        """The holder's port, which may have other groups. Without one, it waits to be woken."""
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
        """Does nothing the second time, even if the port has a new holder by then."""
        self._stop_waiting(pod_id)
        if port := self.port_of(pod_id):
            # An update that got no answer may yet take effect, under the next holder.
            unusable = port.fault or port.groups is None
            self._move(port, PortState.TO_DELETE if unusable else PortState.RETURNED)

    # What Neutron has done or said

    def restore(self, port: PoolPort, pod_id: PodId | None) -> None:
        """Enter a port that an earlier process left."""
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
        """Put a sound port to use: with the pod that has waited longest, or idle, or nowhere."""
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
        """Take a port out of use. A pod's own is released instead."""
        entry = self._entries.get(port.id)
        assert not entry or isinstance(entry.place, PortState), f"{port.id} is held"
        self._move(port, state)
        self._fill_if_short(entry.port.key if entry else port.key)

    def update_held(self, port: PoolPort) -> None:
        """Note what a held port is like now, unless it was lost meanwhile."""
        if (entry := self._entries.get(port.id)) and isinstance(entry.place, PodId):
            self._move(port, entry.place)

    def forget(self, port_id: str) -> None:
        """The port no longer exists."""
        if entry := self._entries.get(port_id):
            self._move(entry.port, None)
            self._fill_if_short(entry.port.key)

    def wake(self, pod_id: PodId) -> None:
        """Its port is no longer as it left it."""
        self._work.wake.add(pod_id)

    # Filling

    def begin_fill(self, key: PoolKey) -> FillOrder | None:
        """What to make, if anything. An order is answered by `filled` or `fill_failed`."""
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
        """Trying again is up to the caller: new pods do not cut its back-off short."""
        self._filling.remove(key)
        if pool := self._pools.get(key):
            pool.failure, pool.exhausted = failure, pool.exhausted or exhausted
            self._work.wake.update(pool.waiting)

    def deprioritize_groups(self, key: PoolKey, groups: Groups) -> None:
        """Let the pods that want other groups go first, so that the next fill has theirs."""
        if pool := self._pools.get(key):
            pool.waiting = dict(sorted(pool.waiting.items(), key=lambda each: each[1] == groups))

    # Upkeep

    def populate(self, key: PoolKey, groups: Groups, count: int) -> int:
        """Aim for `count` idle ports once. Returns the aim, which the maximum may have cut."""
        pool = self._open(key, groups)
        self._dropped -= groups
        maximum = pool.limits.maximum
        pool.target = count if maximum is None else min(count, maximum)
        pool.groups, pool.failure = groups, ""
        self._work.fill.add(key)
        return pool.target

    def close(self, key: PoolKey) -> None:
        """Delete a pool's idle ports, and the others as they return. A take opens it again."""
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

    # Questions

    def take_pending_work(self) -> PendingWork:
        """Each item is returned once."""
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
        """Why the pool's last fill failed, if it did."""
        return self._pools[key].failure if key in self._pools else ""

    def busy_pools(self) -> set[PoolKey]:
        """The pools with work under way, or yet to be tried."""
        short = {key for key, pool in self._pools.items() if pool.wanted and not pool.failure}
        busy = PortState.RETURNED, PortState.TO_DELETE
        return (
            short | self._filling | {e.port.key for e in self._entries.values() if e.place in busy}
        )

    def without_dropped(self, groups: Groups | None) -> Groups:
        return (groups or Groups()) - self._dropped

    def pool_counts(self) -> dict[PoolKey, Counter[str]]:
        """For each pool, the ports that are idle, held and recycling, and the pods waiting."""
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
