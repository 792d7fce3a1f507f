"""A live copy of some tables of one database, kept in the index as facts.

This is not python-ovs's IDL, which is too slow and too big for a large cloud. Nor does it
replay a transaction after a conflict, as ovsdbapp would: we must plan again.
"""

import threading
import time
from collections.abc import Hashable, Mapping, Sequence
from concurrent import futures
from itertools import count
from typing import Any

import tenacity
from oslo_log import log

from ovn_lb_provider.errors import Rejected, Unavailable
from ovn_lb_provider.helper.operations import Operation
from ovn_lb_provider.helper.topology import Key
from ovn_lb_provider.ovsdb import client
from ovn_lb_provider.ovsdb.channel import Channel, Message
from ovn_lb_provider.ovsdb.facts import Table
from ovn_lb_provider.ovsdb.index import Facts, Index
from ovn_lb_provider.ovsdb.remotes import Endpoint
from ovn_lb_provider.ovsdb.tables import Tables

LOG = log.getLogger(__name__)

_CONNECT_SECONDS = 10
_NO_TRANSACTION = "00000000-0000-0000-0000-000000000000"


class DatabaseUnavailable(Unavailable):
    """A transaction got no answer."""


class TransactionRejected(Rejected):
    """The server refused a transaction, and not because of a guard."""


class Replica:
    """Connects in the background, and keeps reconnecting.

    The fact `live_key` is true while the copy is current and, if `lock` is given, this process
    holds that OVSDB lock. Locks are per server, so it then talks only to the cluster's leader.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        tables: Mapping[str, Table],
        index: Index,
        live_key: Key,
        lock: str | None = None,
    ) -> None:
        self.current = False
        """Whether the index shows what the server has, with or without the lock."""
        self._endpoint = endpoint
        self._tables = Tables(tables)
        self._index = index
        self._live_key = live_key
        self._lock = lock
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name=endpoint.database, daemon=True)
        self._channel: Channel | None = None
        self._synced = self._locked = self._live = False
        self._last_transaction = _NO_TRANSACTION
        self._ids = count()
        self._waiting: dict[int, futures.Future[Message]] = {}
        self._mutex = threading.Lock()
        """Keeps a transaction from being posted to a connection that has been written off."""

    @property
    def live(self) -> bool:
        """The fact `live_key`, without waiting for the index."""
        return self._live

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if channel := self._channel:
            channel.interrupt()
            self._thread.join(timeout=2)

    def commit(self, operations: Sequence[Operation]) -> list[dict[str, Any]]:
        """Run one transaction. When this returns, the index shows its effects."""
        database, number = self._endpoint.database, next(self._ids)
        with self._mutex:
            if not (self._synced and (channel := self._channel)):
                raise DatabaseUnavailable(f"{database} is not connected")
            reply = self._waiting[number] = futures.Future()
        channel.post({"id": number, "method": "transact", "params": [database, *operations]})
        try:
            return client.checked(client.result_of(reply.result(self._endpoint.timeout)))
        except futures.TimeoutError:
            channel.interrupt()
            raise DatabaseUnavailable(f"{database} did not answer in time") from None
        except Unavailable as error:
            raise DatabaseUnavailable(str(error)) from None
        except Rejected as error:
            raise TransactionRejected(str(error)) from None

    def _run(self) -> None:
        retrying = tenacity.Retrying(
            stop=tenacity.stop_when_event_set(self._stopping),
            wait=tenacity.wait_exponential(0.1, max=self._endpoint.max_backoff),
            sleep=self._stopping.wait,  # type: ignore[arg-type]
            before_sleep=_log_failure,
            retry_error_callback=lambda retry_state: None,
        )
        while not self._stopping.is_set():
            retrying(self._follow)

    def _follow(self) -> None:
        """One connection. Raises if it never got as far as the contents."""
        deadline = time.monotonic() + _CONNECT_SECONDS
        with client.connect(self._endpoint, deadline, bool(self._lock)) as connected:
            requests = self._tables.requests(connected.schema())
            self._channel = channel = connected.channel
            try:
                self._subscribe(channel, requests)
                while not self._stopping.is_set():
                    self._handle(self._next(channel))
            except Unavailable as error:
                if not self._synced:
                    raise
                LOG.info("%s: %s", self._endpoint.database, error)
            except Exception:
                # The copy may be half updated, so ask for all of it next time.
                self._last_transaction = _NO_TRANSACTION
                raise
            finally:
                self._write_off()

    def _subscribe(self, channel: Channel, requests: Mapping[str, Any]) -> None:
        status = {"Database": {"columns": ["name", "connected", "leader"]}}
        calls: dict[str, list[object]] = {
            "monitor": ["_Server", "server", status],
            "monitor_cond_since": [
                self._endpoint.database,
                "rows",
                requests,
                self._last_transaction,
            ],
        }
        if self._lock:
            calls["lock"] = [self._lock]
        for method, params in calls.items():
            channel.post({"id": method, "method": method, "params": params})

    def _next(self, channel: Channel) -> Message:
        """After a silence, ask for an echo. After another, give up."""
        probe = self._endpoint.probe_interval_ms / 1000 or float("inf")
        silence = probe if self._synced else self._endpoint.timeout
        if message := channel.receive(time.monotonic() + silence):
            return message
        channel.post({"id": "echo", "method": "echo", "params": []})
        if self._synced and (message := channel.receive(time.monotonic() + silence)):
            return message
        raise Unavailable(f"it has been silent for more than {silence:g} seconds")

    def _handle(self, message: Message) -> None:
        changed: dict[Hashable, Facts] = {}
        match message.get("method") or message["id"]:
            case int(number):
                self._waiting.pop(number).set_result(message)
            case "monitor_cond_since":
                caught_up, self._last_transaction, updates = client.result_of(message)
                changed, self._synced = self._tables.apply(updates, whole=not caught_up), True
            case "update3":
                _, self._last_transaction, updates = message["params"]
                changed = self._tables.apply(updates)
            case "monitor":
                self._check_server(client.result_of(message))
            case "update":
                self._check_server(message["params"][1])
            case "lock":
                self._locked = client.result_of(message)["locked"]
            case "locked" | "stolen" as event:
                self._locked = event == "locked"
        self._publish(changed)

    def _check_server(self, updates: Message) -> None:
        for row in updates.get("Database", {}).values():
            if row.get("new", {}).get("name") == self._endpoint.database:
                client.check_server(row["new"], leader_only=bool(self._lock))

    def _write_off(self) -> None:
        with self._mutex:
            self._channel, self._synced, self._locked = None, False, False
        self._publish({})
        while self._waiting:
            lost = Unavailable(f"The connection to {self._endpoint.database} was lost")
            self._waiting.popitem()[1].set_exception(lost)

    def _publish(self, changed: dict[Hashable, Facts]) -> None:
        live = self._synced and (self._locked or not self._lock)
        if live != self._live:
            LOG.info("%s: %s", self._endpoint.database, "active" if live else "not active")
            self._live, changed[self._live_key] = live, {self._live_key: True} if live else {}
        if changed:
            self._index.update(changed)
        self.current = self._synced


def _log_failure(retry_state: tenacity.RetryCallState) -> None:
    error = retry_state.outcome.exception() if retry_state.outcome else None
    if not isinstance(error, Unavailable):
        LOG.error("The copy of a database failed, and is loaded again", exc_info=error)
    elif retry_state.attempt_number % 30 == 1:
        LOG.warning("%s. Trying again.", error)
