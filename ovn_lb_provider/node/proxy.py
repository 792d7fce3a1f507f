"""Keeps one proxy instance running as its work says, and its members in step with their checks."""

import asyncio
import re
import ssl
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import astuple, replace
from functools import lru_cache, partial
from itertools import islice
from typing import NamedTuple

import msgspec
from oslo_log import log

from ovn_lb_provider.errors import Unavailable
from ovn_lb_provider.model.checks import scoped
from ovn_lb_provider.model.options import PoolOptions
from ovn_lb_provider.model.proxy import ProxyConfig, ProxyState, Statistics
from ovn_lb_provider.node import haproxy_config, member_tls, metrics, refusals
from ovn_lb_provider.node.checks import Checks
from ovn_lb_provider.node.haproxy import BadConfig, Haproxy
from ovn_lb_provider.node.haproxy_config import Instance, secret_file
from ovn_lb_provider.node.namespaces import Namespace, Namespaces
from ovn_lb_provider.node_protocol import ProxyWork

LOG = log.getLogger(__name__)

_LOOK_SECONDS = 1
_SILENCES = 2
"""After so many questions in a row without an answer, HAProxy is frozen."""
_FIRST_PROBE_SECONDS = 2
"""How long a new configuration waits for its new members' first probes."""
_RETIRE_AFTER = 3
"""Seconds for every chassis to stop sending it new connections."""
_SERVED = "served.json"
_MOST_LEFT_OUT = 20
"""That are reported, so that a report always fits."""


class _Refusal(NamedTuple):
    """A configuration of which HAProxy would take nothing."""

    digest: str = ""
    revision: str = ""
    why: str = ""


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
        self._namespace: Namespace | None = None
        self._last: dict[int, Mapping[str, Statistics]] | None = None if haproxy.pid else {}
        self._has_old_workers = True
        self._wanted: tuple[ProxyWork | None, str] = None, ""
        self._silences, self._retiring_since = 0, 0.0
        self._refused = _Refusal()
        self._got_secret = asyncio.Event()
        self._member_tls = lru_cache(partial(member_tls.context, folder=haproxy.folder))

    async def run(self) -> None:
        while True:
            self.wake.clear()
            try:
                await self._step()
            except (OSError, Unavailable) as error:
                LOG.warning("The proxy of load balancer %s: %s", self.work.lb_id, error)
            waking = asyncio.get_running_loop().call_later(_LOOK_SECONDS, self.wake.set)
            await self.wake.wait()
            waking.cancel()

    async def _step(self) -> None:
        await self._look()
        if self.work.retiring:
            self._retire()
            return
        self._store_secrets()
        await self._namespaces.wait_until_ready(self.work.port_id, _LOOK_SECONDS)
        if namespace := self._namespaces.ready(self.work.port_id):
            if self._namespace not in (None, namespace):
                self.haproxy.kill()
            self._namespace = namespace
            await self._configure(namespace)
        self._publish()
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
        self._publish()

    def _store_secrets(self) -> None:
        for ref, pem in self.work.secrets.items():
            if not self.haproxy.has(secret_file(ref)):
                self.haproxy.write(secret_file(ref), pem)
                self._got_secret.set()
                self._got_secret.clear()

    def _lacks_secrets(self) -> bool:
        return not all(self.haproxy.has(secret_file(ref)) for ref in self.work.config.secret_refs)

    async def _configure(self, namespace: Namespace) -> None:
        work, haproxy = self.work, self.haproxy
        addresses = [each.partition("/")[0] for each in namespace.wiring.addresses]
        instance = Instance(work.peer_name, addresses, work.peers, (), self._version)
        if self._wanted[0] is not work:
            self._wanted = work, haproxy_config.digest(work.config, instance)
        wanted = self._wanted[1]
        if wanted == haproxy.notes.get("applied") and haproxy.pid:
            if haproxy.notes.get("revision") != work.revision:
                haproxy.note(revision=work.revision)
            return
        if wanted != self._refused.digest and not self._lacks_secrets():
            await self._first_probes(work)
            try:
                await self._apply(work, replace(instance, disabled=self._disabled(work)), namespace)
            except BadConfig as error:
                LOG.warning("HAProxy refuses load balancer %s: %s", work.lb_id, error)
                self._refused = _Refusal(wanted, work.revision, _printable(str(error)))
            else:
                self._has_old_workers, self._refused = True, _Refusal()
                haproxy.note(applied=wanted, revision=work.revision)
        if not haproxy.pid and haproxy.notes.get("applied"):
            haproxy.start(haproxy.notes["megabytes"], namespace.file)
            haproxy.note(disabled=None)

    async def _apply(self, work: ProxyWork, instance: Instance, namespace: Namespace) -> None:
        """Serve all of the configuration that HAProxy will take."""
        config, haproxy, left_out = work.config, self.haproxy, dict[str, str]()
        while True:
            lists = haproxy_config.certificate_lists(config)
            for name, text in lists.items():
                haproxy.write(name, text)
            text = haproxy_config.render(config, instance)
            try:
                await haproxy.apply(text, config.megabytes, namespace.file)
                break
            except BadConfig as error:
                blamed = refusals.blame(text, error.alerts)
                if (less := refusals.without(config, blamed, self._served())) == config:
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

    def _served(self) -> ProxyConfig | None:
        with suppress(FileNotFoundError):
            text = (self.haproxy.folder / _SERVED).read_bytes()
            return msgspec.json.decode(text, type=ProxyConfig)
        return None

    async def member_tls(self, options: PoolOptions) -> ssl.SSLContext | None:
        """Return what to probe a pool's members with, once its secrets are here."""
        while not all(self.haproxy.has(secret_file(ref)) for ref in options.secret_refs):
            await self._got_secret.wait()
        # HAProxy refuses the same, and says why.
        with suppress(OSError):
            return self._member_tls(options)
        return None

    async def _first_probes(self, work: ProxyWork) -> None:
        ids = [scoped(work.port_id, c.id) for pool in work.config.checks for c in pool.checks]
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._checks.wait_until_probed(ids), _FIRST_PROBE_SECONDS)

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

    def _count(self, workers: dict[int, Mapping[str, Statistics]]) -> None:
        """Add what each worker has counted since it was last asked."""
        last, self._last = workers if self._last is None else self._last, workers
        self._has_old_workers = len(workers) > 1
        for frontend in self.work.config.frontends:
            now, before = (
                {pid: astuple(each.get(frontend.id, Statistics())) for pid, each in seen.items()}
                for seen in (workers, last)
            )
            if now != before:
                more = (
                    sum(
                        max(0, values[n] - before.get(pid, [0] * 5)[n])
                        for pid, values in now.items()
                    )
                    for n in range(1, 5)
                )
                counted = Statistics(sum(each[0] for each in now.values()), *more)
                self.counted[frontend.id] = self.counted.get(frontend.id, Statistics()).plus(
                    counted
                )
                self._changed()

    def _publish(self) -> None:
        running = bool(self.haproxy.pid)
        state = ProxyState(
            serving=running and bool(self._namespaces.ready(self.work.port_id)),
            revision=self.haproxy.notes.get("revision", ""),
            left_out=tuple(self.haproxy.notes.get("left_out", {}).items()),
            refused_revision=self._refused.revision,
            error=self._refused.why,
            lacks_secrets=self._lacks_secrets() and not self.work.retiring,
            stopped=self.work.retiring and not running,
        )
        if state != self.state:
            self.state = state
            self._changed()


def _printable(alert: str) -> str:
    return re.sub(r"[^ -~]", "?", alert)[-200:]
