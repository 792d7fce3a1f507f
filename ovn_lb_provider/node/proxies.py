"""This node's proxy instances: starts them, adopts an earlier process's, and removes them."""

import asyncio
import itertools
import ssl
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import BinaryIO

import msgspec
from oslo_log import log

from ovn_lb_provider.model.checks import scoped
from ovn_lb_provider.model.options import PoolOptions
from ovn_lb_provider.node import metrics
from ovn_lb_provider.node.checks import Checks
from ovn_lb_provider.node.haproxy import Haproxy, Program
from ovn_lb_provider.node.namespaces import Namespaces, Wiring
from ovn_lb_provider.node.proxy import Proxy
from ovn_lb_provider.node_protocol import ProxyWork

LOG = log.getLogger(__name__)


class Proxies:
    """Each has a folder that is named after its port, and whose group is its user's."""

    def __init__(
        self,
        program: Program,
        folder: Path,
        first_uid: int,
        namespaces: Namespaces,
        checks: Checks,
        changed: Callable[[str], None],
    ) -> None:
        self._program, self._folder, self._first_uid = program, folder, first_uid
        self._namespaces, self._checks, self._changed = namespaces, checks, changed
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o711)
        found = (each for each in folder.iterdir() if each.stat().st_gid >= first_uid)
        self._processes = {e.name: Haproxy(program, e, e.stat().st_gid) for e in found}
        self.running: dict[str, Proxy] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._by_check: dict[str, tuple[Proxy, PoolOptions]] = {}
        checks.observers.append(self._steer)
        checks.member_tls = self._member_tls
        metrics.PROXIES.set_function(lambda: len(self.running))

    def namespace(self, port_id: str) -> tuple[Wiring, BinaryIO] | None:
        """Open the namespace of an instance that an earlier process has left running."""
        haproxy = self._processes.get(port_id)
        if haproxy and "wiring" in haproxy.notes and (file := haproxy.namespace()):
            return msgspec.convert(haproxy.notes["wiring"], Wiring), file
        return None

    def update(self, works: Collection[ProxyWork]) -> None:
        for port_id in self._processes.keys() - {each.port_id for each in works}:
            self.running.pop(port_id, None)
            if task := self._tasks.pop(port_id, None):
                task.cancel()
            self._processes.pop(port_id).remove()
        for work in works:
            if (proxy := self.running.get(work.port_id)) is None:
                self._start(work)
            elif proxy.work != work:
                proxy.work = work
                proxy.wake.set()
        self._by_check = {
            scoped(work.port_id, server.check_id): (self.running[work.port_id], backend.options)
            for work in works
            for backend in work.config.backends
            for server in backend.servers
        }

    def close(self) -> None:
        """Stop looking after them. They go on serving."""
        for task in self._tasks.values():
            task.cancel()

    def _start(self, work: ProxyWork) -> None:
        port_id, taken = work.port_id, {each.uid for each in self._processes.values()}
        uid = next(each for each in itertools.count(self._first_uid) if each not in taken)
        new = Haproxy(self._program, self._folder / Path(port_id).name, uid)
        haproxy, changed = self._processes.setdefault(port_id, new), partial(self._changed, port_id)
        proxy = Proxy(work, haproxy, self._program.version, self._namespaces, self._checks, changed)
        self.running[port_id], self._tasks[port_id] = proxy, asyncio.create_task(proxy.run())

    def _steer(self, check_id: str) -> None:
        if check_id in self._by_check:
            self._by_check[check_id][0].wake.set()

    async def _member_tls(self, check_id: str) -> ssl.SSLContext | None:
        proxy, options = self._by_check[check_id]
        return await proxy.secrets.member_tls(options)
