"""One pass over one owner's load balancer.

Octavia locks a load balancer for each write. So a pass makes one and asks to be called again,
and no worker ever waits for the cloud. The cloud is the only state: `Memory` saves reads and paces
retries, and may be lost at any moment.
"""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from ovn_lb_provider.k8s.lb import abilities, diff
from ovn_lb_provider.k8s.lb.diff import Stage, Write
from ovn_lb_provider.k8s.lb.errors import Problem, Refused
from ovn_lb_provider.k8s.lb.firewall import Firewall
from ovn_lb_provider.k8s.lb.floating import FloatingIps
from ovn_lb_provider.k8s.lb.found import Found, FoundVip
from ovn_lb_provider.k8s.lb.model import Address, LoadBalancer
from ovn_lb_provider.k8s.lb.neutron import Neutron
from ovn_lb_provider.k8s.lb.octavia import Octavia
from ovn_lb_provider.k8s.lb.ownership import Owner
from ovn_lb_provider.k8s.runtime.kube import Json

_SHORTEST_POLL, _LONGEST_POLL = 0.2, 5
_PATIENCE = 600
"""Seconds after which a load balancer that is still PENDING_* is a problem."""
_PASSING = (409, 429, 502, 503, 504)
"""Statuses that say nothing about the request itself."""


@dataclass(frozen=True)
class Progress:
    id: str | None = None
    addresses: tuple[Address, ...] | None = None
    """What clients should use. None means whatever they were last told."""
    again: float | None = None
    """Seconds until the next pass."""
    problem: Problem | None = None
    """Without `again`, back off before the next pass."""

    @property
    def finished(self) -> bool:
        return self.again is None and not self.problem


@dataclass
class Memory:
    waiting_since: float | None = None
    written: set[str] = field(default_factory=set)
    """What was written for the present wish. A second need for it means that it did not hold."""
    members: dict[str, Sequence[Json]] = field(default_factory=dict)
    opened: bool = False
    front: tuple[object, tuple[Address, ...]] | None = None
    """The addresses, and what they were worked out from."""
    vips: tuple[Address, ...] = ()
    """Where it last was. Behind a floating IP or a host name, nothing else records that."""


class Pass:
    def __init__(self, octavia: Octavia, neutron: Neutron, owner: Owner, memory: Memory) -> None:
        self._octavia, self._owner, self._memory = octavia, owner, memory
        self._floating, self._firewall = FloatingIps(neutron, owner), Firewall(neutron, owner)
        self._problems: list[Problem] = []

    def ensure(self, lb: LoadBalancer, former: Collection[Address]) -> Progress:
        """A replacement is built before its predecessor goes, unless both need one address."""
        found = self._octavia.find(self._owner)
        if lb.source_ranges is not None:
            if not lb.source_ranges:
                return self._shut(lb, found, "None of them is of an IP family that is served.")
            if self._octavia.version < abilities.SOURCE_RANGES:
                return self._shut(lb, found, "Octavia's API has them from version 2.12.")
        current = next((each for each in found if each.can_become(lb)), None)
        if current:
            self._memory.vips = tuple(vip.address for vip in current.vips)
        if current and current.busy:
            return self._wait(current)
        if current and current.status == "ERROR":
            return self._rescue(current)
        if lb.open_members and not self._memory.opened:
            with self._noting_problems():
                self._firewall.open(lb)
                self._memory.opened = True
        progress = self._update(lb, current, found) if current else self._create(lb, found, former)
        return replace(progress, problem=progress.problem or next(iter(self._problems), None))

    def release(self, keep_floating: bool | None) -> Progress:
        if found := self._octavia.find(self._owner):
            return self._remove(found)
        self._floating.release(keep_floating)
        self._firewall.narrow(None)
        return Progress(addresses=())

    def _create(self, lb: LoadBalancer, old: list[Found], former: Collection[Address]) -> Progress:
        # Waiting for one that is being deleted lets the new one have its address.
        if in_the_way := [o for o in old if o.obstructs(lb) or o.status == "PENDING_DELETE"]:
            self._octavia.check_provider(lb.provider)
            return self._remove(in_the_way)
        try:
            self._post(lb, () if old or lb.port_id else (*self._memory.vips, *former))
        except Refused as error:
            if lb.source_ranges and (old or error.status == 501):
                return self._shut(lb, old, str(error))
            raise
        return self._wrote("the load balancer")

    def _post(self, lb: LoadBalancer, former: Collection[Address]) -> None:
        vips = tuple(
            replace(
                vip, address=vip.address or next((a for a in former if a in vip.subnet.cidr), None)
            )
            for vip in lb.vips
        )
        if vips != lb.vips:
            try:
                return self._octavia.create(self._owner, replace(lb, vips=vips))
            except Refused as error:
                if error.status != 409:
                    raise
        return self._octavia.create(self._owner, lb)

    def _update(self, lb: LoadBalancer, current: Found, found: list[Found]) -> Progress:
        self._memory.waiting_since = None
        children = self._octavia.children(current, self._memory.members)
        self._memory.members = dict(children.members)
        writes = diff.diff(lb, current, children, self._owner.tags)
        progress = Progress()
        # A write that is refused, or does not hold, must not keep the others from their turn.
        for write in sorted(writes, key=lambda each: each.subject in self._memory.written):
            try:
                progress = self._write(write)
                break
            except Refused as error:
                unenforced = write.stage is Stage.RESTRICT and lb.source_ranges
                if unenforced and error.status not in _PASSING:
                    return self._shut(lb, found, str(error))
                self._problems.append(error)

        others = [each for each in found if each is not current]
        restricting = any(write.stage is Stage.RESTRICT for write in writes)
        if restricting or not current.enabled or (writes and others):
            return progress
        progress = replace(progress, id=None if others else current.id)
        with self._noting_problems():
            progress = replace(progress, addresses=self._front(lb, current, found))
            if others:
                return replace(self._remove(others), id=current.id, addresses=progress.addresses)
        if not (writes or others):
            with self._noting_problems():
                self._firewall.narrow(lb)
        return progress

    def _write(self, write: Write) -> Progress:
        if write.stage is Stage.MEMBERS:
            self._memory.members.pop(write.path.split("/")[1], None)
        self._octavia.write(self._owner, write)
        return self._wrote(write.subject)

    def _front(self, lb: LoadBalancer, current: Found, found: list[Found]) -> tuple[Address, ...]:
        inputs = current.id, lb.floating, lb.keep_floating
        if not self._memory.front or self._memory.front[0] != inputs:
            self._memory.front = None
            vips: dict[int, FoundVip] = {vip.address.version: vip for vip in current.vips}
            ports = {vip.port_id for each in found for vip in each.vips}
            target = vips.get(4, current.vips[0])
            floating = self._floating.ensure(lb, target, ports)
            served = (vips[vip.family] for vip in lb.vips)
            addresses = tuple((vip is target and floating) or vip.address for vip in served)
            self._memory.front = inputs, addresses
        return self._memory.front[1]

    def _rescue(self, broken: Found) -> Progress:
        """A failover keeps the VIP in service, but by default only administrators may ask."""
        self._owner.warn("LoadBalancerError", f"Load balancer {broken.id} is in ERROR.")
        attempt = f"a failover of {broken.id}"
        if attempt not in self._memory.written:
            try:
                self._octavia.fail_over(self._owner, broken)
                return self._wrote(attempt)
            except Refused as error:
                if error.status in _PASSING:
                    raise
        return self._remove([broken])

    def _shut(self, lb: LoadBalancer, found: list[Found], why: str) -> Progress:
        """Disable whatever would admit more than the source ranges do."""
        serving = False
        for each in found:
            if not each.enabled or each.status == "PENDING_DELETE":
                continue
            if all(diff.has_ranges(one, lb) for one in self._octavia.listeners(each)):
                serving = True
            elif each.status != "ACTIVE":
                # One in ERROR takes no update, but may still pass traffic.
                return self._wait(each) if each.busy else self._remove([each])
            else:
                self._octavia.write(self._owner, diff.switch(each, on=False))
        problem = Problem("SourceRangesNotEnforced", f"Cannot apply the source ranges. {why}")
        return Progress(addresses=None if serving else (), problem=problem)

    def _remove(self, doomed: list[Found]) -> Progress:
        for each in doomed:
            if not each.busy:
                self._octavia.delete(self._owner, each)
                return self._wrote(f"the deletion of {each.id}")
        return self._wait(doomed[0])

    def _wrote(self, subject: str) -> Progress:
        self._memory.waiting_since = time.monotonic()
        if subject in self._memory.written:
            return Progress(problem=Problem("NotApplied", f"Had to ask again for {subject}."))
        self._memory.written.add(subject)
        return Progress(again=_SHORTEST_POLL)

    def _wait(self, busy: Found) -> Progress:
        self._memory.waiting_since = self._memory.waiting_since or time.monotonic()
        waited = time.monotonic() - self._memory.waiting_since
        if waited > _PATIENCE:
            message = (
                f"Load balancer {busy.id} is stuck in {busy.status}. Ask the cloud's operator."
            )
            return Progress(problem=Problem("LoadBalancerStuck", message))
        return Progress(again=min(max(waited / 4, _SHORTEST_POLL), _LONGEST_POLL))

    @contextmanager
    def _noting_problems(self) -> Iterator[None]:
        try:
            yield
        except Problem as problem:
            self._problems.append(problem)
