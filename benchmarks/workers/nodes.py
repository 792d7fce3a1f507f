"""`python -m benchmarks.workers.nodes JOB ...`

serve COUNT NAMESPACE...      answer HTTP on the ports 1 to COUNT of each namespace
simulate PORT CA KEY,CERT...  be a node for each pair: the real channel, and every member is up
"""

import asyncio
import resource
import socket
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import aiohttp
from yarl import URL

from ovn_lb_provider import links
from ovn_lb_provider.model.checks import Vote
from ovn_lb_provider.node.channel import Channel
from ovn_lb_provider.node_protocol import Report, Work, tls_context
from ovn_lb_provider.ovsdb.endpoint import Tls


class _Member(asyncio.Protocol):
    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nok\n")
        self._transport.close()


async def serve(count: str, *namespaces: str) -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    for path in namespaces:
        with Path(path).open("rb") as file, links.own_namespace() as home, links.inside(file, home):
            sockets = [socket.create_server(("", port + 1)) for port in range(int(count))]
        for each in sockets:
            await asyncio.get_running_loop().create_server(_Member, sock=each)
    await asyncio.Event().wait()


class _Optimist:
    def __init__(self) -> None:
        self.revision, self.trouble, self.max_proxies = "", "", 0
        self._ids: set[str] = set()

    def start(self, work: Work) -> None:
        before, self.revision = self._ids, work.revision
        self._ids = {c.id for each in work.checkers for pool in each.pools for c in pool.checks}
        for check_id in self._ids - before:
            self._observer(check_id)

    def ids(self) -> Iterable[str]:
        return self._ids

    def fill(self, report: Report, ids: Iterable[str]) -> None:
        report.verdicts.update(dict.fromkeys(self._ids.intersection(ids), (Vote.UP, "")))

    def put_back(self, report: Report) -> None:
        pass

    def observe(self, observer: Callable[[str], None]) -> None:
        self._observer = observer


async def simulate(port: str, ca_cert: str, *pairs: str) -> None:
    channels = []
    for key, _, certificate in (each.partition(",") for each in pairs):
        context = tls_context(Tls(key, certificate, ca_cert), for_agent=False)
        http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=context))
        channels.append(Channel(URL(f"https://127.0.0.1:{port}"), http, _Optimist(), {}))
    await asyncio.gather(*(job() for each in channels for job in (each.poll, each.report)))


if __name__ == "__main__":
    job, *arguments = sys.argv[1:]
    asyncio.run(serve(*arguments) if job == "serve" else simulate(*arguments))
