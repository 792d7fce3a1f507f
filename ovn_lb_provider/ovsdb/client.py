"""Single requests to an OVSDB server, bound by a deadline. It keeps no copy of the database.

python-ovs's blocking calls have no time limit, and an API call must fail within seconds.
"""

import errno
import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from ovs import poller, stream

from ovn_lb_provider.errors import Outdated, Rejected, Unavailable
from ovn_lb_provider.helper.operations import Operation
from ovn_lb_provider.ovsdb.remotes import Endpoint

_CONNECT_SECONDS = 1.5
"""For each of several remotes, so that a dead one leaves time for the others."""

_last_good: dict[Endpoint, str] = {}


class Client:
    def __init__(self, database: str, opened: Any, deadline: float) -> None:
        self._database = database
        self._stream = opened
        self._deadline = deadline
        self._input = b""

    def schema(self) -> dict[str, Any]:
        schema: dict[str, Any] = self._call("get_schema", [self._database])
        return schema

    def transact(self, operations: Sequence[Operation]) -> list[dict[str, Any]]:
        results: list[dict[str, Any]] = self._call("transact", [self._database, *operations])
        for result in results:
            if result and "error" in result:
                raise failure(result)
        return results

    def _check_serving(self) -> None:
        """A RAFT member that is cut off from its cluster would answer with old data."""
        where = [["name", "==", self._database]]
        select = {"op": "select", "table": "Database", "where": where, "columns": ["connected"]}
        rows = self._call("transact", ["_Server", select])[0].get("rows")
        if not rows:
            raise Unavailable(f"it does not serve {self._database}")
        if not rows[0]["connected"]:
            raise Unavailable("it is cut off from its cluster")

    def _call(self, method: str, params: list[Any]) -> Any:
        self._send({"id": method, "method": method, "params": params})
        while (message := self._receive()).get("method") == "echo":
            self._send({"id": message["id"], "result": message["params"], "error": None})
        if message.get("error"):
            raise Unavailable(f"{self._database} answered: {message['error']}")
        return message["result"]

    def _send(self, message: object) -> None:
        data = json.dumps(message).encode()
        while data:
            sent = self._stream.send(data)
            if sent == -errno.EAGAIN:
                self._wait(self._stream.send_wait)
            elif sent < 0:
                raise Unavailable(os.strerror(-sent))
            else:
                data = data[sent:]

    def _receive(self) -> dict[str, Any]:
        while True:
            # Messages are not framed. One can be complete only where the input ends in a brace.
            if self._input.rstrip().endswith(b"}"):
                text = self._input.decode().lstrip()
                with suppress(ValueError):
                    message, end = json.JSONDecoder().raw_decode(text)
                    self._input = text[end:].encode()
                    return dict(message)
            error, data = self._stream.recv(1 << 20)
            if error == errno.EAGAIN:
                self._wait(self._stream.recv_wait)
            elif error or not data:
                raise Unavailable(os.strerror(error) if error else "the connection was closed")
            else:
                self._input += data

    def _wait(self, register: Any) -> None:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise Unavailable("it did not answer in time")
        waiter = poller.Poller()
        register(waiter)
        waiter.timer_wait(int(left * 1000) + 1)
        waiter.block()


@contextmanager
def connect(endpoint: Endpoint, deadline: float) -> Iterator[Client]:
    """A connection to the first remote that serves the database. `deadline` is monotonic."""
    reasons = []
    for remote in sorted(endpoint.remotes, key=lambda each: each != _last_good.get(endpoint)):
        limit = deadline
        if len(endpoint.remotes) > 1:
            limit = min(deadline, time.monotonic() + _CONNECT_SECONDS)
        try:
            opened = _open(endpoint, remote, limit)
        except Unavailable as error:
            reasons.append(f"{remote}: {error}")
            continue
        _last_good[endpoint] = remote
        try:
            yield Client(endpoint.database, opened, deadline)
        finally:
            opened.close()
        return
    raise Unavailable(f"Cannot reach {endpoint.database} ({'; '.join(reasons)})")


def _open(endpoint: Endpoint, remote: str, deadline: float) -> Any:
    left = max(0, int((deadline - time.monotonic()) * 1000))
    error, opened = stream.Stream.open_block(stream.Stream.open(endpoint.stream_name(remote)), left)
    if error:
        tls = remote.startswith("ssl:") and error in (errno.EPERM, errno.ENOKEY)
        raise Unavailable(
            "TLS failed: check the key and certificates" if tls else os.strerror(error)
        )
    try:
        Client(endpoint.database, opened, deadline)._check_serving()
    except Unavailable:
        opened.close()
        raise
    return opened


def failure(result: dict[str, Any]) -> Exception:
    """The exception for an operation's error."""
    # A guard that fails at once has "timed out".
    if result["error"] in ("timed out", "duplicate uuid"):
        return Outdated(result["error"])
    if result["error"] in ("cluster error", "I/O error", "not leader"):
        return Unavailable(f"{result['error']}: {result.get('details')}")
    return Rejected(f"OVSDB refused a transaction: {result['error']}: {result.get('details')}")
