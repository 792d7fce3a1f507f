"""Single requests with a deadline, on python-ovs's JSON-RPC. All else goes through ovsdbapp.

ovsdbapp cannot do these:

- Read or write one row without a copy of its table. An API worker holds no copy.
- Fetch a schema with a deadline, and say why no server could be used.
- Ask whether somebody holds a lock, or select by a column that is too big to monitor.
- Before python-ovs 3.5, choose a new row's UUID, or require that no row matches.
"""

import errno
import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from functools import partial
from typing import Any

from ovs import jsonrpc
from ovs.poller import Poller
from ovs.stream import Stream

from ovn_lb_provider.background import in_background
from ovn_lb_provider.errors import Rejected, RevisionConflict, Unavailable
from ovn_lb_provider.ovsdb import parser, streams
from ovn_lb_provider.ovsdb.endpoint import Endpoint

Json = dict[str, Any]

_HEAD_START = 0.25
"""Seconds for which one address is tried alone, before the next is tried beside it."""

_last_good: dict[Endpoint, str] = {}

parser.register()
streams.register()


class Server:
    """A connection to a server that is serving the database. `deadline` is monotonic."""

    def __init__(
        self, endpoint: Endpoint, address: str, deadline: float, leader_only: bool
    ) -> None:
        self.address, self._database, self._deadline = address, endpoint.database, deadline
        self._rpc = jsonrpc.Connection(_open_stream(endpoint, address, deadline))
        try:
            status = self._status(leader_only)
        except Unavailable:
            self.close()
            raise
        self.is_leader: bool = status["leader"]
        """A standalone server counts as one, and a relay does not."""
        self.is_standalone: bool = status["model"] == "standalone"

    def close(self) -> None:
        self._rpc.close()

    def transact(self, operations: Sequence[Json]) -> list[Json]:
        results: list[Json] = self.call("transact", self._database, *operations)
        for result in results:
            if result and "error" in result:
                raise transaction_error(result)
        return results

    def call(self, method: str, *params: object) -> Any:
        request = jsonrpc.Message.create_request(method, list(params))
        error = self._rpc.send(request)
        while error in (0, errno.EAGAIN):
            self._rpc.run()
            error, reply = self._rpc.recv()
            if reply and reply.id == request.id:
                if reply.error:
                    raise Unavailable(f"it answered: {reply.error}")
                return reply.result
            if error == errno.EAGAIN:
                self._wait()
        raise Unavailable(os.strerror(error) if error > 0 else "it closed the connection")

    def _status(self, leader_only: bool) -> Json:
        where, columns = [["name", "==", self._database]], ["connected", "leader", "model"]
        select = {"op": "select", "table": "Database", "where": where, "columns": columns}
        rows: list[Json] = self.call("transact", "_Server", select)[0].get("rows")
        if not rows:
            raise Unavailable(f"it does not serve {self._database}")
        if not rows[0]["connected"]:
            raise Unavailable("it is cut off from its cluster, and would answer with old data")
        if leader_only and not rows[0]["leader"]:
            raise Unavailable("it is not the leader")
        return rows[0]

    def _wait(self) -> None:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise Unavailable("it did not answer in time")
        poller = Poller()
        self._rpc.wait(poller)
        self._rpc.recv_wait(poller)
        poller.timer_wait(int(left * 1000) + 1)
        poller.block()


def connect(endpoint: Endpoint, timeout: float, leader_only: bool = False) -> closing[Server]:
    """Connect to whichever server is first to answer. All that follows shares the `timeout`."""
    deadline, reasons = time.monotonic() + timeout, []
    addresses = sorted(endpoint.addresses(), key=lambda each: each != _last_good.get(endpoint))
    attempts: dict[Future[Server], str] = {}

    def finished() -> Iterator[Future[Server]]:
        while addresses or attempts:
            if addresses:
                attempt = partial(Server, endpoint, addresses[0], deadline, leader_only)
                attempts[in_background(attempt)] = addresses.pop(0)
            yield from wait(attempts, _HEAD_START if addresses else None, FIRST_COMPLETED).done

    for future in finished():
        address = attempts.pop(future)
        if not isinstance(error := future.exception(), Unavailable):
            _last_good[endpoint] = address
            for other in attempts:
                other.add_done_callback(_close_if_open)
            return closing(future.result())
        reasons.append(f"{address}: {error}")
    why = "; ".join(reasons) or f"{', '.join(endpoint.remotes)}: the host name is unknown"
    raise Unavailable(f"Cannot reach {endpoint.database} ({why})")


def transact(endpoint: Endpoint, timeout: float, operations: Sequence[Json]) -> list[Json]:
    with connect(endpoint, timeout) as server:
        return server.transact(operations)


def transaction_error(result: Json) -> Exception:
    """Return the exception for the result of an operation that failed."""
    # A guard that fails at once has "timed out".
    if result["error"] in ("timed out", "duplicate uuid"):
        return RevisionConflict(result["error"])
    if result["error"] in ("cluster error", "I/O error", "not leader"):
        return Unavailable(f"{result['error']}: {result.get('details')}")
    return Rejected(f"OVSDB refused a transaction: {result['error']}: {result.get('details')}")


def _close_if_open(attempt: Future[Server]) -> None:
    if attempt.exception() is None:
        attempt.result().close()


def _open_stream(endpoint: Endpoint, address: str, deadline: float) -> Any:
    try:
        with endpoint.using_tls_files():
            opening = Stream.open(address)
    except OSError:
        opening = errno.EPERM, None
    error, stream = Stream.open_block(opening, max(0, int((deadline - time.monotonic()) * 1000)))
    if endpoint.tls and address.startswith("ssl:") and error == errno.EPERM:
        raise Unavailable(f"TLS failed: {endpoint.tls.advice()}")
    if error:
        raise Unavailable(os.strerror(error))
    return stream
