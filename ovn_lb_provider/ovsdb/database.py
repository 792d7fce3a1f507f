"""One of OVN's databases, through ovsdbapp: its rows go into the index, and transactions go out."""

import json
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any
from uuid import UUID

import tenacity
from oslo_log import log
from ovs.poller import Poller
from ovsdbapp.backend.ovs_idl import command, connection, transaction
from ovsdbapp.exceptions import TimeoutException

from ovn_lb_provider.compat import ovs as compat
from ovn_lb_provider.errors import Rejected, RevisionConflict, Unavailable
from ovn_lb_provider.helper.operations import Operation
from ovn_lb_provider.helper.topology import Key
from ovn_lb_provider.ovsdb import rpc
from ovn_lb_provider.ovsdb.endpoint import Endpoint
from ovn_lb_provider.ovsdb.facts import Table
from ovn_lb_provider.ovsdb.idl import Idl
from ovn_lb_provider.ovsdb.index import Index
from ovn_lb_provider.ovsdb.translator import Translator

LOG = log.getLogger(__name__)

_CONNECT_SECONDS = 10


class DatabaseUnavailable(Unavailable):
    """A transaction got no answer."""


class TransactionRejected(Rejected):
    """The server refused a transaction, and not because of a guard."""


class Database:
    """Connects in the background, and stays connected.

    The fact `live_key` is true while the copy is current and, if `lock` is given, this process
    holds that OVSDB lock.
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
        self.live = False
        """The fact `live_key`, without waiting for the index."""
        self._endpoint, self._tables, self._lock = endpoint, tables, lock
        self._index, self._live_key = index, live_key
        self._translator = Translator(tables)
        self._connection: Any = None
        self.attached = False
        """Whether a server is sending its rows, or has."""
        self._attach_seconds = _CONNECT_SECONDS
        self._changed = threading.Condition()
        self._committing = threading.Lock()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name=endpoint.database, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        with self._changed:
            self._stopping.set()
            self._changed.notify_all()
        if self._connection:
            self._thread.join(timeout=2)

    def commit(self, operations: Sequence[Operation]) -> None:
        """Run one transaction. When this returns, the index shows its effects."""
        try:
            if not compat.IDL_TAKES_OPERATIONS:
                # The transaction below is then a dry run, which only waits for the updates.
                self.query(operations)
            with self._committing:
                used = self._current_connection()
                txn = transaction.Transaction(used, used, check_error=True, log_errors=False)
                txn.add(_Commit(used, operations))
                txn.commit()
        except (Unavailable, TimeoutException) as error:
            raise DatabaseUnavailable(str(error)) from None
        except Rejected as error:
            raise TransactionRejected(str(error)) from None

    def query(self, operations: Sequence[Operation]) -> list[dict[str, Any]]:
        """Return the results of a transaction on the server that our copy is from."""
        server = replace(self._endpoint, remotes=(self._current_connection().idl.session_name(),))
        try:
            return rpc.transact(server, server.timeout, operations)
        except Unavailable as error:
            raise DatabaseUnavailable(str(error)) from None

    def _current_connection(self) -> Any:
        if not (self.current and (found := self._connection)):
            raise DatabaseUnavailable(f"{self._endpoint.database} is not connected")
        return found

    def _run(self) -> None:
        retrying = tenacity.Retrying(
            stop=tenacity.stop_when_event_set(self._stopping),
            wait=tenacity.wait_exponential(0.1, max=self._endpoint.max_backoff),
            sleep=self._stopping.wait,  # type: ignore[arg-type]
            before_sleep=_log_failure,
            retry_error_callback=lambda retry_state: None,
        )
        while not self._stopping.is_set():
            retrying(self._connect)
            self._wait_for(lambda: not self.attached, None)
        self._disconnect()

    def _connect(self) -> None:
        """Wait for the IDL to reconnect by itself, or else replace it.

        It is worth waiting for in a cluster, which then sends only what has changed. But it would
        not notice a host name's new address, nor accept a cluster that was made anew.
        """
        with rpc.connect(self._endpoint, _CONNECT_SECONDS, bool(self._lock)) as server:
            schema = server.call("get_schema", self._endpoint.database)
        seconds = _CONNECT_SECONDS if self._connection and not server.is_standalone else 0
        if self._wait_for(lambda: self.attached, seconds):
            return
        self._disconnect()
        idl = Idl(self._endpoint, schema, self._tables, self._lock, self._publish)
        self._connection = connection.Connection(idl, self._endpoint.timeout)
        self._connection.start()
        if not self._wait_for(lambda: self.attached, self._attach_seconds):
            # The IDL gives a slow server more time at each attempt, so let it have more attempts.
            self._attach_seconds *= 2
            raise Unavailable(f"{self._endpoint.database} answers, but cannot be monitored")
        self._attach_seconds = _CONNECT_SECONDS

    def _disconnect(self) -> None:
        if old := self._connection:
            self._connection = None
            old.idl.retired = True
            with self._committing:
                old.stop()
            self._publish(old.idl, set())

    def _wait_for(self, condition: Callable[[], bool], timeout: float | None) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: condition() or self._stopping.is_set(), timeout)

    def _publish(self, idl: Idl, changed: set[UUID]) -> None:
        """Bring the index up to date, in one step. The connection's thread calls this."""
        with self._changed:
            self.attached = idl.is_attached
            self._changed.notify_all()
        if idl.is_current and not self.current:
            # When the IDL loads everything anew, it does not say which rows have gone.
            changed |= idl.uuids() ^ self._translator.uuids
        facts = self._translator.translate(changed, idl.read(changed)) if changed else {}
        live = idl.is_current and (idl.has_lock or not self._lock)
        self.current = self.current or idl.is_current
        if live != self.live:
            LOG.info("%s: %s", self._endpoint.database, "active" if live else "not active")
            self.live, facts[self._live_key] = live, {self._live_key: True} if live else {}
        if facts:
            self._index.update(facts)
        self.current = idl.is_current


class _Commit(command.BaseCommand):  # type: ignore[misc]
    """Sends a plan's operations, once.

    Left to itself, ovsdbapp would send them again after a conflict or a lost connection. But they
    were planned from rows that have changed by then.
    """

    def __init__(self, api: Any, operations: Sequence[Operation]) -> None:
        super().__init__(api)
        self._operations = operations

    def __str__(self) -> str:
        return f"{len(self._operations)} operations"

    def run_idl(self, txn: Any) -> None:
        idl, deadline = self.api.idl, time.monotonic() + self.api.timeout
        compat.add_operations(txn, self._operations)
        while (status := txn.commit()) == txn.INCOMPLETE and idl.is_current:
            if time.monotonic() > deadline:
                idl.force_reconnect()
            poller = Poller()
            idl.wait(poller)
            poller.timer_wait(1000)
            poller.block()
            idl.run()
        if status == txn.NOT_LOCKED:
            raise RevisionConflict("this agent is not the active one")
        if status == txn.TRY_AGAIN and idl.is_current:
            raise RevisionConflict("a guard failed")
        if status == txn.ERROR:
            with suppress(ValueError):
                raise rpc.transaction_error(json.loads(txn.get_error()))
        if status not in (txn.SUCCESS, txn.UNCHANGED):
            raise Unavailable(f"{idl.session_name()} did not answer a transaction")


def _log_failure(retry_state: tenacity.RetryCallState) -> None:
    error = retry_state.outcome.exception() if retry_state.outcome else None
    if not isinstance(error, Unavailable):
        LOG.error("Connecting to a database failed", exc_info=error)
    elif retry_state.attempt_number % 30 == 1:
        LOG.warning("%s. Trying again.", error)
