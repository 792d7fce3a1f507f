"""Connecting to an OVSDB server, and single requests that are bound by a deadline."""

import errno
import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import tenacity
from ovs import stream

from ovn_lb_provider.errors import Rejected, RevisionConflict, Unavailable
from ovn_lb_provider.helper.operations import Operation
from ovn_lb_provider.ovsdb.channel import Channel, Message
from ovn_lb_provider.ovsdb.remotes import Endpoint

_CONNECT_SECONDS = 1.5
"""For each of several remotes, so that a dead one leaves time for the others."""

_last_good: dict[Endpoint, str] = {}


class Client:
    def __init__(self, database: str, channel: Channel, deadline: float) -> None:
        self.channel = channel
        self._database = database
        self._deadline = deadline

    def schema(self) -> dict[str, Any]:
        schema: dict[str, Any] = self._call("get_schema", [self._database])
        return schema

    def transact(self, operations: Sequence[Operation]) -> list[dict[str, Any]]:
        return checked(self._call("transact", [self._database, *operations]))

    def is_locked(self, name: str) -> bool:
        """If nobody has the lock, this connection gets it until it closes."""
        return not self._call("lock", [name])["locked"]

    def is_leader(self) -> bool:
        """A server that is in no cluster counts as one."""
        return bool(self._status()["leader"])

    def check_serving(self, leader_only: bool) -> None:
        """A RAFT member that is cut off from its cluster would answer with old data."""
        check_server(self._status(), leader_only)

    def _status(self) -> Message:
        where, columns = [["name", "==", self._database]], ["connected", "leader"]
        select = {"op": "select", "table": "Database", "where": where, "columns": columns}
        rows: list[Message] = self._call("transact", ["_Server", select])[0].get("rows")
        if not rows:
            raise Unavailable(f"it does not serve {self._database}")
        return rows[0]

    def _call(self, method: str, params: list[Any]) -> Any:
        self.channel.post({"id": method, "method": method, "params": params})
        message = self.channel.receive(self._deadline)
        if message is None:
            raise Unavailable("it did not answer in time")
        return result_of(message)


def check_server(row: Message, leader_only: bool) -> None:
    """For a row of `_Server`'s table `Database`."""
    if not row["connected"]:
        raise Unavailable("it is cut off from its cluster")
    if leader_only and not row["leader"]:
        raise Unavailable("it is not the leader")


def result_of(reply: Message) -> Any:
    if reply.get("error") or "result" not in reply:
        raise Unavailable(f"it answered: {reply.get('error')}")
    return reply["result"]


def checked(results: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A transaction's results, unless one is an error."""
    for result in results:
        if result and "error" in result:
            raise _failure(result)
    return results


@contextmanager
def connect(endpoint: Endpoint, deadline: float, leader_only: bool = False) -> Iterator[Client]:
    """A connection to the first remote that serves the database. `deadline` is monotonic."""
    reasons = []
    for remote in sorted(endpoint.remotes, key=lambda each: each != _last_good.get(endpoint)):
        limit = deadline
        if len(endpoint.remotes) > 1:
            limit = min(deadline, time.monotonic() + _CONNECT_SECONDS)
        try:
            opened = _open(endpoint, remote, limit, leader_only)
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


def is_locked(endpoint: Endpoint, name: str, timeout: float) -> bool:
    """Whether somebody holds a lock. Each member of a cluster has its own, so all are asked.

    Agents lock on the leader. One address may stand for several members, so the answer is no only
    once the leader has given it.
    """
    deadline = time.monotonic() + timeout
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_result(lambda answer: answer is None),
        stop=tenacity.stop_after_delay(timeout * 0.9),
        wait=tenacity.wait_fixed(0.05),
    )
    try:
        return bool(retrying(_ask_for_lock, endpoint, name, deadline))
    except tenacity.RetryError:
        raise Unavailable(f"Only followers of {endpoint.database}'s cluster answer.") from None


def _ask_for_lock(endpoint: Endpoint, name: str, deadline: float) -> bool | None:
    """None if only followers have answered, and all with no."""

    def ask(remote: str) -> bool | None:
        with connect(replace(endpoint, remotes=(remote,)), deadline) as one:
            return one.is_locked(name) or (False if one.is_leader() else None)

    with ThreadPoolExecutor(len(endpoint.remotes)) as pool:
        asked = [pool.submit(ask, each) for each in endpoint.remotes]
    answered = [each for each in asked if not isinstance(each.exception(), Unavailable)]
    answers = {each.result() for each in answered or asked} - {None}
    return any(answers) if answers else None


def _open(endpoint: Endpoint, remote: str, deadline: float, leader_only: bool) -> Channel:
    left = max(0, int((deadline - time.monotonic()) * 1000))
    error, opened = stream.Stream.open_block(stream.Stream.open(endpoint.stream_name(remote)), left)
    if endpoint.tls and remote.startswith("ssl:") and error in (errno.EPERM, errno.ENOKEY):
        raise Unavailable(f"TLS failed: {endpoint.tls.advice()}")
    if error:
        raise Unavailable(os.strerror(error))
    channel = Channel(opened)
    try:
        Client(endpoint.database, channel, deadline).check_serving(leader_only)
    except Unavailable:
        channel.close()
        raise
    return channel


def _failure(result: dict[str, Any]) -> Exception:
    """The exception for an operation's error."""
    # A guard that fails at once has "timed out".
    if result["error"] in ("timed out", "duplicate uuid"):
        return RevisionConflict(result["error"])
    if result["error"] in ("cluster error", "I/O error", "not leader"):
        return Unavailable(f"{result['error']}: {result.get('details')}")
    return Rejected(f"OVSDB refused a transaction: {result['error']}: {result.get('details')}")
