"""The HTTPS server that nodes poll. `node_protocol.py` says what goes over it."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, TypeVar

import msgspec
from aiohttp import web
from oslo_log import log

from ovn_lb_provider import node_protocol as protocol
from ovn_lb_provider.agent.metrics import Metrics
from ovn_lb_provider.agent.node_liveness import NodeLiveness
from ovn_lb_provider.agent.node_sessions import NodeSessions
from ovn_lb_provider.config import NodeApiSettings
from ovn_lb_provider.errors import BadConfiguration, Rejected
from ovn_lb_provider.helper import topology as t
from ovn_lb_provider.ovsdb.database import Database
from ovn_lb_provider.ovsdb.index import Index

LOG = log.getLogger(__name__)

T = TypeVar("T")

_PORTS_FOR: dict[object, t.Lookup[t.NodePort]] = {
    t.NODE_CHECKS: t.CHECKER_PORTS,
    **dict.fromkeys([t.PROXY_SPEC, t.PROXY_PORTS, t.SECRETS], t.PROXY_PORTS),
}
"""By what changes a node's work, where to find the ports that it concerns."""
_RETRY_SECONDS = 5
_GATHER_SECONDS = 0.05
"""A burst of changes reaches a node as one."""


class NodeApi:
    """Every agent listens. A standby holds a poll, and answers it if it takes over meanwhile."""

    def __init__(
        self,
        settings: NodeApiSettings,
        index: Index,
        nb: Database,
        liveness: NodeLiveness,
        sessions: NodeSessions,
        metrics: Metrics,
    ) -> None:
        self._settings, self._index, self._nb = settings, index, nb
        self._liveness, self._metrics = liveness, metrics
        self._sessions = sessions
        self._changed: dict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._loop = asyncio.new_event_loop()
        self._closed = asyncio.Event()
        self._warn = lru_cache(maxsize=1024)(partial(LOG.warning, "%s"))
        """Says each thing once. A node repeats its poll twice a second."""

    def run(self) -> None:
        """Serve until `close`. All but that and `notice` runs on this thread."""
        self._loop.run_until_complete(self._serve())
        self._loop.close()

    def close(self) -> None:
        self._soon(self._closed.set)

    def notice(self, keys: Iterable[t.Key]) -> None:
        """Wake the nodes whose work the changed facts concern."""
        for lookup, *values in keys:
            if lookup is t.CHECKERS_ON or lookup is t.PROXIES_ON:
                self._soon(self._wake, values[0])
            elif lookup in _PORTS_FOR:
                with self._index.view() as topology:
                    for port in topology.find(_PORTS_FOR[lookup], *values):
                        self._soon(self._wake, port.node)
            elif lookup is t.ACTIVE or lookup is t.CHECKERS_OWNER:
                self._soon(self._start_over)
            elif lookup is t.IS_ALIVE:
                self._soon(self._end_if_down, values[0])

    def _soon(self, *call: Any) -> None:
        with suppress(RuntimeError):  # The loop is closed.
            self._loop.call_soon_threadsafe(*call)

    def _wake(self, node: str) -> None:
        self._sessions.outdate(node)
        if changed := self._changed.get(node):
            changed.set()

    def _start_over(self) -> None:
        for node, changed in self._changed.items():
            self._sessions.end(node)
            changed.set()

    def _end_if_down(self, node: str) -> None:
        with self._index.view() as topology:
            if not topology.first(t.IS_ALIVE, node):
                self._sessions.end(node)

    async def _serve(self) -> None:
        app = web.Application(client_max_size=protocol.MAX_REQUEST_BYTES, middlewares=[self._count])
        app.router.add_post(protocol.POLL_PATH, self._poll)
        app.router.add_post(protocol.REPORT_PATH, self._report)
        runner = web.AppRunner(app, access_log=None, auto_decompress=False)
        await runner.setup()
        await self._listen(runner)
        await self._closed.wait()
        self._start_over()
        await runner.cleanup()

    async def _listen(self, runner: web.AppRunner) -> None:
        where, complaint = (self._settings.address, self._settings.port), ""
        while not self._closed.is_set():
            try:
                context = protocol.tls_context(self._settings.tls, for_agent=True)
                await web.TCPSite(runner, *where, ssl_context=context).start()
            except (BadConfiguration, OSError) as error:
                if complaint != str(error):
                    complaint = str(error)
                    LOG.error(
                        "Cannot serve nodes on %s, port %d, and keep trying: %s", *where, error
                    )
                await _wait(self._closed, _RETRY_SECONDS)
            else:
                LOG.info("Serving nodes on %s, port %d", *where)
                return

    @web.middleware
    async def _count(self, request: web.Request, handler: Any) -> Any:
        try:
            return await handler(request)
        except web.HTTPClientError:
            self._metrics.node_refusals.inc()
            raise
        except ConnectionError:
            raise web.HTTPBadRequest from None

    async def _poll(self, request: web.Request) -> web.Response:
        node, poll = self._node(request), await _read(request, protocol.Poll)
        if not (shared := set(poll.versions) & set(protocol.VERSIONS)):
            spoken = ", ".join(map(str, protocol.VERSIONS))
            raise web.HTTPBadRequest(text=f"This agent speaks only version {spoken}. Upgrade.")
        if poll.trouble:
            self._warn(f"No port works on node {node}, so it counts as down: {poll.trouble}")
        else:
            self._liveness.heard(node, poll.release, poll.max_proxies)
        changed, deadline = self._changed[node], self._loop.time() + protocol.POLL_SECONDS
        while True:
            changed.clear()
            asked = node, poll.session, poll.revision, max(shared)
            if self._nb.live and (work := self._sessions.work(*asked)):
                return web.Response(body=msgspec.json.encode(work), content_type="application/json")
            if woken := await _wait(changed, deadline - self._loop.time()):
                await asyncio.sleep(_GATHER_SECONDS)
            # The poll of a node that has since restarted would end the new one's session.
            if not woken or request.transport is None or self._closed.is_set():
                break
        if not self._nb.live:
            raise web.HTTPServiceUnavailable(text="This agent is not the active one.")
        return web.Response(status=web.HTTPNoContent.status_code)

    async def _report(self, request: web.Request) -> web.Response:
        node, report = self._node(request), await _read(request, protocol.Report)
        try:
            self._sessions.take(node, report)
        except Rejected as error:
            raise web.HTTPConflict(text=str(error)) from None
        return web.Response(status=web.HTTPNoContent.status_code)

    def _node(self, request: web.Request) -> str:
        """Return the chassis that the caller's certificate names. TLS has checked its signature."""
        subject = (request.get_extra_info("peercert") or {}).get("subject", ())
        name: str = next((v for part in subject for k, v in part if k == "commonName"), "")
        with self._index.view() as topology:
            if topology.first(t.HOST, name) or name in (topology.first(t.NODES) or ()):
                return name
            if not topology.first(t.HEALTH_KNOWN):
                raise web.HTTPServiceUnavailable(text="This agent does not know the chassis yet.")
        self._warn(f"A node is refused: its certificate is for {name!r}, and no chassis is.")
        raise web.HTTPForbidden(
            text=f"The certificate is for {name!r}, which is no chassis's name."
        )


async def _read(request: web.Request, kind: type[T]) -> T:
    try:
        return protocol.decode(await request.read(), kind)
    except Rejected as error:
        raise web.HTTPBadRequest(text=str(error)) from None


async def _wait(event: asyncio.Event, seconds: float) -> bool:
    with suppress(asyncio.TimeoutError):
        return await asyncio.wait_for(event.wait(), seconds)
    return False
