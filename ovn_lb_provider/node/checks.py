"""Runs each check on its schedule, and keeps this node's verdicts."""

import asyncio
import random
import ssl
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field

from oslo_log import log

from ovn_lb_provider.model.checks import Check, CheckSettings, PoolChecks, Vote
from ovn_lb_provider.node import metrics
from ovn_lb_provider.node.namespaces import Namespaces
from ovn_lb_provider.node.probes import Evidence, Result, probe
from ovn_lb_provider.node.tally import Tally
from ovn_lb_provider.node.timing import Pacer, Stalls

LOG = log.getLogger(__name__)

_LONGEST_FIRST_WAIT = 5
"""Seconds, for a port to be ready, and after a probe that was discarded."""
_STARTS_PER_SECOND = 500
"""Many new checks are spread out, but over no more than their delay."""
_SETTLING_SECONDS = 3
"""After a port is plugged in, other chassis may not know the way back to it for so long."""
_TOLERATED_STALL = 0.25
"""The share of a timeout for which this process may have been held up."""
_TLS_COST = 10
_NEW_CAUSE_SECONDS = 30
"""How often a failing member's cause may change. Each change is a write to OVN."""
_PING = CheckSettings("PING", delay=1, timeout=1, rise=1, fall=1)
_PING_LASTS = 0.2
"""Seconds for which one ping of the router serves all the checks that ask."""


@dataclass
class _Running:
    check: Check
    pool: PoolChecks
    port_id: str
    tally: Tally
    cause: str = ""
    announced_at: float = 0
    last_passed: bool | None = None
    probed: asyncio.Event = field(default_factory=asyncio.Event)
    task: asyncio.Task[None] | None = None


class Checks:
    """Calls each of `observers` with a check's id when its vote changes, or may `passes`."""

    def __init__(self, namespaces: Namespaces, pacer: Pacer) -> None:
        self.observers: list[Callable[[str], None]] = []
        self.member_tls: Callable[[str], Awaitable[ssl.SSLContext | None]] | None = None
        """Gives the TLS that a proxy speaks to the member of a check."""
        self._namespaces, self._pacer, self._stalls = namespaces, pacer, Stalls()
        self._running: dict[str, _Running] = {}
        self._pings: dict[str, asyncio.Task[Result]] = {}
        metrics.CHECKS.set_function(lambda: len(self._running))

    @property
    def ids(self) -> Iterable[str]:
        return self._running.keys()

    def verdict(self, check_id: str) -> tuple[Vote, str] | None:
        found = self._running.get(check_id)
        return (found.tally.vote, found.cause) if found and found.tally.vote else None

    def passes(self, check_id: str) -> bool | None:
        """Whether a proxy should use the member: by the vote, or else by the last probe."""
        if (found := self._running.get(check_id)) is None:
            return None
        vote = found.tally.vote
        return vote is Vote.UP if vote in (Vote.UP, Vote.DOWN) else found.last_passed

    async def wait_until_probed(self, check_ids: Iterable[str]) -> None:
        for each in filter(None, map(self._running.get, check_ids)):
            await each.probed.wait()

    def update(self, pools: Iterable[tuple[str, PoolChecks]]) -> None:
        """Start the new checks, and stop those that have gone. The others keep their counts.

        Each pool comes with the id of the port to probe from.
        """
        wanted = {c.id: (c, pool, port_id) for port_id, pool in pools for c in pool.checks}
        spread = len(wanted.keys() - self._running.keys()) / _STARTS_PER_SECOND
        for check_id in self._running.keys() - wanted.keys():
            if task := self._running.pop(check_id).task:
                task.cancel()
        for check_id, (check, pool, port_id) in wanted.items():
            if running := self._running.get(check_id):
                running.pool, running.port_id = pool, port_id
            else:
                tally = Tally(pool.settings.rise, pool.settings.fall)
                running = self._running[check_id] = _Running(check, pool, port_id, tally)
                running.task = asyncio.create_task(self._repeat(running, spread))

    async def watch(self) -> None:
        await self._stalls.watch(after_freeze=self._withdraw_all)

    def _withdraw_all(self) -> None:
        LOG.warning("This process was held up for seconds, so its verdicts are out of date")
        for running in self._running.values():
            running.tally.withdraw()
            self._announce(running)

    async def _repeat(self, running: _Running, spread: float) -> None:
        settings = running.pool.settings
        cost = _TLS_COST if settings.type in ("HTTPS", "TLS-HELLO") or running.check.tls else 1
        delay = max(1, settings.delay)
        await asyncio.sleep(random.uniform(0, min(delay, spread)))
        # Otherwise a new checker's first verdict would come a whole delay later.
        await self._namespaces.wait_until_ready(running.port_id, _LONGEST_FIRST_WAIT)
        # Python's `wait_for` can swallow a cancellation.
        while self._running.get(running.check.id) is running:
            if wait := self._pacer.delay(running.pool.project_id, cost, time.monotonic()):
                await asyncio.sleep(wait)
            began, before = time.monotonic(), (running.tally.vote, self.passes(running.check.id))
            try:
                passed, cause = await self._probe(running)
            except Exception:
                LOG.exception("A probe of %s failed in this node", running.check.address)
                passed, cause = None, ""
            metrics.PROBES[passed].inc()
            running.tally.count(passed)
            running.last_passed = running.last_passed if passed is None else passed
            running.probed.set()
            is_due = began > running.announced_at + _NEW_CAUSE_SECONDS
            new_cause = before[0] is Vote.DOWN and passed is False and cause != running.cause
            if before != (running.tally.vote, self.passes(running.check.id)) or (
                new_cause and is_due
            ):
                running.cause = cause if running.tally.vote is Vote.DOWN else ""
                self._announce(running)
            pause = delay if passed is not None else min(delay, _LONGEST_FIRST_WAIT)
            await asyncio.sleep(began + pause - time.monotonic())

    async def _probe(self, running: _Running) -> tuple[bool | None, str]:
        """Return whether the member passed, or None if the fault may be this node's."""
        check, settings, port_id = running.check, running.pool.settings, running.port_id
        tls = await self.member_tls(check.id) if check.tls and self.member_tls else None
        namespace = self._namespaces.ready(port_id)
        if namespace is None:
            return None, ""
        if check.address in namespace.addresses:
            return False, "Neutron gave its address to a checker"
        began, stalled, timeout = time.monotonic(), self._stalls.seconds, max(1, settings.timeout)
        result = await probe(settings, check, namespace.open_socket, timeout, tls)
        if result.evidence is Evidence.SILENCE:
            sound = (
                began > namespace.ready_since + _SETTLING_SECONDS
                and self._stalls.seconds - stalled < timeout * _TOLERATED_STALL
                and await self._router_answers(running)
            )
            return (result.passed if sound else None), result.cause
        return (result.passed if result.evidence is Evidence.ANSWER else None), result.cause

    async def _router_answers(self, running: _Running) -> bool:
        """Whether this chassis's own flows still answer for the subnet's router, if it has one."""
        port_id, router = running.port_id, running.pool.router
        namespace = self._namespaces.ready(port_id)
        if not (namespace and router):
            return bool(namespace)
        if port_id not in self._pings:
            ping = probe(_PING, Check("", router, 0), namespace.open_socket, _PING.timeout)
            self._pings[port_id] = asyncio.create_task(ping)
            self._pings[port_id].add_done_callback(
                lambda task: task.get_loop().call_later(
                    _PING_LASTS, lambda: self._pings.pop(port_id)
                )
            )
        return (await asyncio.shield(self._pings[port_id])).passed

    def _announce(self, running: _Running) -> None:
        check, vote, running.announced_at = running.check, running.tally.vote, time.monotonic()
        LOG.debug("%s port %d is %s %s", check.address, check.port, vote, running.cause)
        for observer in self.observers:
            observer(check.id)
