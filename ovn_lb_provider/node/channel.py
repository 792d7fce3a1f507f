"""The node's side of the channel to one agent. With one to each, it follows a failover."""

import asyncio
import itertools
import re
import time
from collections.abc import Callable, Iterable
from http import HTTPStatus
from importlib.metadata import version
from typing import Protocol

import aiohttp
import msgspec
from oslo_log import log
from yarl import URL

from ovn_lb_provider import node_protocol as protocol
from ovn_lb_provider.errors import Rejected

LOG = log.getLogger(__name__)

_RELEASE = version("ovn-lb-provider")
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=3, sock_read=protocol.POLL_SECONDS + 5, total=60)
_RETRY_SECONDS = 0.5
_QUIET_SECONDS = 60
_PAUSE_SECONDS = 0.02
"""Between two requests. Verdicts that come meanwhile share a report."""
_FAILURES = aiohttp.ClientError, asyncio.TimeoutError, OSError, Rejected


class Worker(Protocol):
    """What a channel hands work to, and takes verdicts from."""

    revision: str
    max_proxies: int

    @property
    def trouble(self) -> str: ...

    def start(self, work: protocol.Work) -> None: ...

    def ids(self) -> Iterable[str]:
        """Return those of all checks and proxies."""

    def fill(self, report: protocol.Report, ids: Iterable[str]) -> None: ...

    def put_back(self, report: protocol.Report) -> None:
        """Take back the statistics of a report that the agent has refused."""

    def observe(self, observer: Callable[[str], None]) -> None: ...


class Channel:
    def __init__(
        self, url: URL, http: aiohttp.ClientSession, worker: Worker, by_agent: dict[str, "Channel"]
    ) -> None:
        """All channels share `by_agent`."""
        self._by_agent = by_agent
        self._url, self._http, self._worker = url, http, worker
        self._session = ""
        self._state, self._reason, self._logged_at = "", "", 0.0
        self._unsent: set[str] = set()
        self._has_unsent = asyncio.Event()
        worker.observe(lambda check_id: self._queue([check_id]))

    @property
    def connected(self) -> bool:
        return bool(self._session)

    async def poll(self) -> None:
        while True:
            try:
                self._note(await self._poll())
            except _FAILURES as error:
                # An answer may have been lost, and with it which verdicts the agent has dropped.
                self._session = ""
                self._note("cannot be used", _explain(error))
                await asyncio.sleep(_RETRY_SECONDS)
            await asyncio.sleep(_PAUSE_SECONDS)

    async def report(self) -> None:
        for sequence in itertools.count():
            await self._has_unsent.wait()
            ids = list(itertools.islice(self._unsent, protocol.MAX_VERDICTS))
            self._unsent.difference_update(ids)
            if not self._unsent:
                self._has_unsent.clear()
            report = protocol.Report(self._session, sequence, {})
            self._worker.fill(report, ids if self._session else ())
            try:
                if report.verdicts or report.proxies:
                    await self._post(protocol.REPORT_PATH, report)
            except _FAILURES as error:
                # Usually the work has just changed, and the next poll says so.
                LOG.debug("The agent at %s took no report: %s", self._url.authority, error)
                self._queue(ids)
                # After any other failure the agent may have counted them.
                if isinstance(error, Rejected | aiohttp.ClientConnectorError):
                    self._worker.put_back(report)
                await asyncio.sleep(_RETRY_SECONDS / 5)
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _poll(self) -> str:
        state = self._session, self._worker.revision, self._worker.max_proxies
        trouble = re.sub(r"[^ -~]", "?", self._worker.trouble)[:100]
        poll = protocol.Poll([*protocol.VERSIONS], _RELEASE, *state, trouble)
        status, body = await self._post(protocol.POLL_PATH, poll, HTTPStatus.SERVICE_UNAVAILABLE)
        if status == HTTPStatus.SERVICE_UNAVAILABLE:
            self._session = ""
            return "stands by"
        if status == HTTPStatus.OK:
            work = protocol.decode(body, protocol.Work)
            other = self._by_agent.get(work.agent, self)
            if other is not self and other.connected:
                # Two channels to one agent would end each other's sessions without a pause.
                self._session = ""
                self._note("is passed over", f"it is also at {other._url.authority}")
                await asyncio.sleep(_QUIET_SECONDS)
                return self._state
            self._by_agent[work.agent] = self
            self._worker.start(work)
            if work.session != self._session:
                self._session = work.session
                self._queue(self._worker.ids())
        return "is active"

    def _note(self, state: str, reason: str = "") -> None:
        """Log a change of state. Its reason can vary, so that is logged again only now and then."""
        is_news = reason != self._reason and time.monotonic() > self._logged_at + _QUIET_SECONDS
        if state != self._state or is_news:
            level, text = (log.WARNING, f"{state}: {reason}") if reason else (log.INFO, state)
            LOG.log(level, "The agent at %s %s", self._url.authority, text)
            self._state, self._reason, self._logged_at = state, reason, time.monotonic()

    def _queue(self, check_ids: Iterable[str]) -> None:
        if self._session:
            self._unsent.update(check_ids)
            self._has_unsent.set()

    async def _post(self, path: str, message: object, *expected: int) -> tuple[int, bytes]:
        url, data = self._url.with_path(path), msgspec.json.encode(message)
        async with self._http.post(url, data=data, timeout=_TIMEOUT) as response:
            body = await response.read()
        if not (response.ok or response.status in expected):
            raise Rejected(f"it answered {response.status}: {body[:300].decode(errors='replace')}")
        return response.status, body


def _explain(error: BaseException) -> str:
    if isinstance(error, asyncio.TimeoutError):
        return "it does not answer"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"its certificate is not accepted: {error.certificate_error}"
    if isinstance(error, aiohttp.ClientConnectorError):
        return str(error.os_error) or "it hung up"
    # In TLS 1.3 a client learns that its certificate was refused only when the server hangs up.
    if isinstance(error, aiohttp.ClientConnectionError):
        return "it hung up. If that lasts, it does not accept this node's certificate."
    return str(error)
