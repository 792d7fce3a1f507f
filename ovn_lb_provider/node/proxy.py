"""Keeps one proxy instance running as its work says, and its members in step with their checks."""

import asyncio
import re
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

import msgspec
from oslo_log import log

from ovn_lb_provider.errors import Unavailable
from ovn_lb_provider.model.checks import scoped
from ovn_lb_provider.model.proxy import ProxyConfig, ProxyState, Statistics
from ovn_lb_provider.node import haproxy_config, metrics, refusals
from ovn_lb_provider.node.checks import Checks
from ovn_lb_provider.node.counters import Counters, increases
from ovn_lb_provider.node.haproxy import BadConfig, DidNotStart, Haproxy
from ovn_lb_provider.node.haproxy_config import Instance, digest, render, secret_file
from ovn_lb_provider.node.namespaces import Namespace, Namespaces
from ovn_lb_provider.node.secrets import SecretFiles
from ovn_lb_provider.node_protocol import ProxyWork

LOG = log.getLogger(__name__)

_LOOK_SECONDS = 1
_SILENCES = 2
"""After so many questions in a row without an answer, HAProxy is frozen."""
_FIRST_PROBE_SECONDS = 2
"""How long a new configuration waits for its new members' first probes."""
_FIRST_MEMBER_SECONDS = 20
"""How long a new instance waits for one member of each pool to pass."""
_RETIRE_AFTER = 3
"""Seconds for every chassis to stop sending it new connections."""
_SECRETS_SECONDS = 45
"""After so long, a listener or a pool whose secrets have not come holds up nothing else."""
_REFUSAL_SECONDS = 300
"""A refusal may have been the host's fault, so it is tried again."""
_SERVED, _COUNTERS = "served.json", "counters.json"
_MOST_LEFT_OUT = 20
"""That are reported, so that a report always fits."""


class _Refusal(NamedTuple):
    """A configuration of which HAProxy would take nothing."""

    digest: str = ""
    revision: str = ""
    why: str = ""
    until: float = 0


class Proxy:
    """Calls `changed` when its `state` does, or it has counted something."""

    def __init__(
        self,
        work: ProxyWork,
        haproxy: Haproxy,
        version: tuple[int, int],
        namespaces: Namespaces,
        checks: Checks,
        changed: Callable[[], None],
    ) -> None:
        self.work, self.haproxy, self._version = work, haproxy, version
        self._namespaces, self._checks, self._changed = namespaces, checks, changed
        self.state: ProxyState | None = None
        self.counted: dict[str, Statistics] = {}
        """Since the last report."""
        self.wake = asyncio.Event()
        self.secrets = SecretFiles(haproxy)
        self._last = haproxy.read(_COUNTERS, Counters) or {}
        self._has_old_workers = True
        self._wanted: tuple[ProxyWork | None, str] = None, ""
        self._silences, self._retiring_since = 0, 0.0
        self._had_secrets_at = time.monotonic()
        self._refused = _Refusal()
        self._did_not_start = ""
        """The configuration that has had its first attempt."""

    async def run(self) -> None:
        while True:
            self.wake.clear()
            try:
                await self._step()
            except Exception as error:  # noqa: BLE001 - nothing may end its supervision
                LOG.warning("The proxy of load balancer %s: %r", self.work.lb_id, error)
            self._publish()
            waking = asyncio.get_running_loop().call_later(_LOOK_SECONDS, self.wake.set)
            await self.wake.wait()
            waking.cancel()

    async def _step(self) -> None:
        await self._look()
        if self.work.retiring:
            self._retire()
            return
        self.secrets.store(self.work.secrets)
        await self._namespaces.wait_until_ready(self.work.port_id, _LOOK_SECONDS)
        if namespace := self._namespaces.ready(self.work.port_id):
            if self.haproxy.pid and not self.haproxy.is_in(namespace.file):
                self.haproxy.kill()
            await self._configure(namespace)
        await self._steer()

    async def _look(self) -> None:
        """Count, which also shows whether HAProxy is well."""
        if self.haproxy.pid:
            try:
                self._count(await self.haproxy.counters(self._has_old_workers))
                self._silences = 0
            except Unavailable:
                self._silences += 1
                self.wake.set()
            if self._silences >= _SILENCES and not self._retiring_since:
                self.haproxy.kill()
        if not self.haproxy.pid and self.state and self.state.serving and not self._retiring_since:
            LOG.warning("The proxy of load balancer %s died or froze", self.work.lb_id)
            metrics.PROXY_RESTARTS.inc()
            self._publish()

    def _retire(self) -> None:
        self._retiring_since = self._retiring_since or time.monotonic()
        if time.monotonic() > self._retiring_since + _RETIRE_AFTER:
            self.haproxy.finish()

    async def _configure(self, namespace: Namespace) -> None:
        work, haproxy, now = self.work, self.haproxy, time.monotonic()
        addresses = [each.partition("/")[0] for each in namespace.wiring.addresses]
        instance = Instance(work.peer_name, addresses, work.peers, (), self._version)
        if self._wanted[0] is not work:
            # A large one takes a while, and other tenants' probes share this loop.
            self._wanted = work, await asyncio.to_thread(digest, work.config, instance)
        lacking = self.secrets.lacking(work.config)
        self._had_secrets_at = self._had_secrets_at if lacking else now
        wanted = " ".join([self._wanted[1], *lacking])
        # A new instance never does without: its predecessor has the secrets, and would retire.
        gives_up = haproxy.notes.get("applied") and now > self._had_secrets_at + _SECRETS_SECONDS
        is_refused = wanted == self._refused.digest and now < self._refused.until
        if wanted == haproxy.notes.get("applied") and haproxy.pid:
            if haproxy.notes.get("revision") != work.revision:
                haproxy.note(revision=work.revision)
        elif not is_refused and (gives_up or not lacking):
            await self._first_probes(work)
            instance = replace(instance, disabled=self._disabled(work))
            try:
                await self._apply(work, instance, namespace, lacking)
            except BadConfig as error:
                if isinstance(error, DidNotStart) and self._did_not_start != wanted:
                    self._did_not_start = wanted
                    raise
                LOG.warning("HAProxy refuses load balancer %s: %s", work.lb_id, error)
                why, until = _printable(str(error)), time.monotonic() + _REFUSAL_SECONDS
                self._refused = _Refusal(wanted, work.revision, why, until)
            else:
                self._has_old_workers, self._refused, self._did_not_start = True, _Refusal(), ""
                haproxy.note(applied=wanted, revision=work.revision, wiring=namespace.wiring)
        if not haproxy.pid and haproxy.notes.get("applied"):
            haproxy.start(haproxy.notes["megabytes"], namespace.file)
            haproxy.note(disabled=None)

    async def _apply(
        self, work: ProxyWork, instance: Instance, namespace: Namespace, lacking: Collection[str]
    ) -> None:
        """Serve all of the configuration that HAProxy will take."""
        haproxy, served = self.haproxy, self.haproxy.read(_SERVED, ProxyConfig)
        config = refusals.without(work.config, lacking, served) if lacking else work.config
        left_out = dict.fromkeys(lacking, "Octavia does not give its secrets. Was one deleted?")
        while True:
            lists = haproxy_config.certificate_lists(config)
            for name, text in lists.items():
                haproxy.write(name, text)
            text = await asyncio.to_thread(render, config, instance)
            try:
                await haproxy.apply(text, config.megabytes, namespace.file)
                break
            except BadConfig as error:
                blamed = refusals.blame(text, error.alerts)
                if (less := refusals.without(config, blamed, served)) == config:
                    raise
                config, left_out = less, blamed | left_out
        haproxy.write(_SERVED, msgspec.json.encode(config).decode())
        haproxy.note(
            disabled=instance.disabled,
            servers=haproxy_config.servers_of(config),
            megabytes=config.megabytes,
            left_out={k: _printable(v) for k, v in islice(left_out.items(), _MOST_LEFT_OUT)},
        )
        haproxy.keep_only({*lists, *map(secret_file, config.secret_refs | work.config.secret_refs)})

    async def _first_probes(self, work: ProxyWork) -> None:
        """Wait for new members' results. A new instance waits longer, as it would answer 503."""
        pools = [[scoped(work.port_id, c.id) for c in each.checks] for each in work.config.checks]
        deadline = time.monotonic() + _FIRST_MEMBER_SECONDS * (
            not self.haproxy.notes.get("applied")
        )
        with suppress(asyncio.TimeoutError):
            probed = self._checks.wait_until_probed(chain(*pools))
            await asyncio.wait_for(probed, _FIRST_PROBE_SECONDS)
        while time.monotonic() < deadline and any(map(self._is_undecided, pools)):
            await asyncio.sleep(0.1)

    def _is_undecided(self, check_ids: list[str]) -> bool:
        results = set(map(self._checks.passes, check_ids))
        return None in results and True not in results

    def _disabled(self, work: ProxyWork) -> list[str]:
        """Name the members that fail. With no result yet, a member stays as it is, or stays out."""
        notes = self.haproxy.notes
        enabled = set(notes.get("servers") or ()) - set(notes.get("disabled") or ())
        disabled = []
        for server in (each for backend in work.config.backends for each in backend.servers):
            passes = self._checks.passes(scoped(work.port_id, server.check_id))
            if server.check_id and not (server.id in enabled if passes is None else passes):
                disabled.append(server.id)
        return disabled

    async def _steer(self) -> None:
        """Enable and disable members at once, without a reload."""
        notes, disabled = self.haproxy.notes, self._disabled(self.work)
        if self.haproxy.pid and disabled != notes.get("disabled"):
            servers: dict[str, list[str]] = notes.get("servers") or {}
            before = notes.get("disabled")
            changed = servers.keys() if before is None else set(disabled) ^ set(before)
            for member_id in changed:
                verb = "disable" if member_id in disabled else "enable"
                for name in servers.get(member_id, ()):
                    await self.haproxy.ask(f"{verb} server {name}")
            self.haproxy.note(disabled=disabled)

    def _count(self, workers: Counters) -> None:
        """Add what each worker has counted since it was last asked, also by an earlier process."""
        more, self._last = increases(self._last, workers), workers
        self._has_old_workers = len(workers) > 1
        for listener_id, each in more.items():
            self.counted[listener_id] = self.counted.get(listener_id, Statistics()).plus(each)
        if more:
            self.haproxy.write(_COUNTERS, msgspec.json.encode(workers).decode())
            self._changed()

    def _publish(self) -> None:
        running = bool(self.haproxy.pid)
        state = ProxyState(
            serving=running and bool(self._namespaces.ready(self.work.port_id)),
            revision=self.haproxy.notes.get("revision", ""),
            left_out=tuple(self.haproxy.notes.get("left_out", {}).items()),
            refused_revision=self._refused.revision,
            error=self._refused.why,
            without_secrets=()
            if self.work.retiring
            else self.secrets.lacking(self.work.config)[:_MOST_LEFT_OUT],
            stopped=self.work.retiring and not running,
        )
        if state != self.state:
            self.state = state
            self._changed()


def _printable(alert: str) -> str:
    """Shorten an alert. Its cause is at the end."""
    text = re.sub(r"[^ -~]", "?", re.sub(r"^.*?\.cfg:\d+\] : ", "", alert))
    return text if len(text) <= 200 else f"...{text[-197:]}"
