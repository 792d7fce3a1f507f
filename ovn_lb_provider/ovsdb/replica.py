"""A live copy of some tables of one database, kept in the index as facts."""

import json
import threading
import time
from collections.abc import Hashable, Mapping, Sequence
from typing import Any
from uuid import UUID

import tenacity
from oslo_log import log
from ovs.db import idl
from ovsdbapp import exceptions
from ovsdbapp.backend.ovs_idl import connection, transaction

from ovn_lb_provider.errors import Outdated, Rejected, Unavailable
from ovn_lb_provider.helper.operations import Operation, encode
from ovn_lb_provider.helper.topology import Key
from ovn_lb_provider.ovsdb import client
from ovn_lb_provider.ovsdb.facts import Table
from ovn_lb_provider.ovsdb.index import Facts, Index
from ovn_lb_provider.ovsdb.remotes import Endpoint

LOG = log.getLogger(__name__)

_SCHEMA_SECONDS = 10


class Replica:
    """Connects in the background, and keeps reconnecting.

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
        self._endpoint = endpoint
        self._feed = _Feed(endpoint.database, tables, index, live_key)
        self._lock = lock
        self._stopping = threading.Event()
        self._connection: Any = None
        self._starter = threading.Thread(target=self._connect, name=endpoint.database, daemon=True)

    def start(self) -> None:
        self._starter.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._connection:
            self._connection.stop(timeout=2)

    def commit(self, operations: Sequence[Operation]) -> None:
        """Run one transaction. When this returns, the index shows its effects."""
        if self._connection is None:
            raise Unavailable(f"{self._endpoint.database} is not connected")
        try:
            error = _Transaction(self._connection, operations).commit()
        except exceptions.TimeoutException:
            raise Unavailable(f"{self._endpoint.database} did not answer in time") from None
        if error:
            raise error

    def _connect(self) -> None:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type((Unavailable, exceptions.TimeoutException)),
            stop=tenacity.stop_when_event_set(self._stopping),
            wait=tenacity.wait_exponential(0.1, max=self._endpoint.max_backoff),
            sleep=self._stopping.wait,  # type: ignore[arg-type]
            before_sleep=_log_failure,
            retry_error_callback=lambda state: None,
        )
        self._connection = retrying(self._open)
        if self._stopping.is_set():
            self.stop()

    def _open(self) -> Any:
        endpoint = self._endpoint
        with client.connect(endpoint, time.monotonic() + _SCHEMA_SECONDS) as first:
            schema = idl.SchemaHelper(schema_json=first.schema())
        for name, table in self._feed.tables.items():
            schema.register_columns(name, table.columns.split())
        copy = _Idl(endpoint, schema, self._feed, leader_only=self._lock is not None)
        if self._lock:
            copy.set_lock(self._lock)
        opened = connection.Connection(copy, endpoint.timeout)
        # The first contents arrive inside start(), and with them the first work for commit().
        self._connection = opened
        try:
            opened.start()
        except exceptions.TimeoutException:
            copy.close()
            raise
        return opened


def _log_failure(state: tenacity.RetryCallState) -> None:
    if state.outcome and state.attempt_number % 30 == 1:
        LOG.warning("%s. Trying again.", state.outcome.exception())


class _Feed:
    """Turns the rows that changed into facts, one whole transaction at a time."""

    def __init__(self, name: str, tables: Mapping[str, Table], index: Index, live_key: Key) -> None:
        self.tables = tables
        self.dirty: set[tuple[str, UUID]] = set()
        self._name = name
        self._index = index
        self._live_key = live_key
        self._known: set[tuple[str, UUID]] = set()
        self._synced = self._live = False

    def flush(self, copy: Any, synced: bool, live: bool) -> None:
        if synced and not self._synced:
            # A row that was deleted while we were away raises no event.
            self.dirty |= self._known
        updates: dict[Hashable, Facts] = {}
        for source in self.dirty:
            table, uuid = source
            if (row := copy.tables[table].rows.get(uuid)) is None:
                self._known.discard(source)
                updates[source] = {}
            else:
                self._known.add(source)
                updates[source] = dict(self.tables[table].facts(uuid, _plain(row)))
        if live != self._live:
            LOG.info("%s: %s", self._name, "active" if live else "connection or lock lost")
            updates[self._live_key] = {self._live_key: True} if live else {}
        self.dirty.clear()
        self._synced, self._live = synced, live
        if updates:
            self._index.update(updates)


def _plain(row: Any) -> dict[str, Any]:
    # A row's attributes copy every value twice, and follow references into unmonitored tables.
    plain: dict[str, Any] = {}
    for name in row._table.columns:
        datum = row._data[name]
        if datum.type.is_map():
            plain[name] = {key.value: value.value for key, value in datum.values.items()}
        else:
            values = [atom.value for atom in datum.values]
            plain[name] = values[0] if datum.type.is_scalar() else values
    return plain


class _Idl(connection.OvsdbIdl):  # type: ignore[misc]
    def __init__(self, endpoint: Endpoint, schema: Any, feed: _Feed, leader_only: bool) -> None:
        # OVSDB locks are per server, so the lock means something only if all ask the leader.
        remotes = ",".join(map(endpoint.stream_name, endpoint.remotes))
        super().__init__(remotes, schema, endpoint.probe_interval_ms, leader_only)
        longest = int(endpoint.max_backoff * 1000)
        self._session.reconnect.set_backoff(min(250, longest), longest)
        self._feed = feed
        for name, table in feed.tables.items():
            if table.only_with:
                self.cond_change(name, [["external_ids", "includes", encode(table.only_with)]])

    def notify(self, event: str, row: Any, updates: Any = None) -> None:
        self._feed.dirty.add((row._table.name, row.uuid))

    def run(self) -> bool:
        changed: bool = super().run()
        synced = (
            self._session.is_connected()
            and self._session.get_seqno() == self._last_seqno
            and self.state == self.IDL_S_MONITORING
        )
        self._feed.flush(self, synced, synced and (self.has_lock or not self.lock_name))
        return changed


class _Transaction(transaction.Transaction):  # type: ignore[misc]
    """Sends its operations once. ovsdbapp would replay them, where we must plan again."""

    def __init__(self, opened: Any, operations: Sequence[Operation]) -> None:
        super().__init__(api=None, ovsdb_connection=opened, check_error=True, log_errors=False)
        self._operations = operations

    def do_commit(self) -> Exception | None:
        txn = idl.Transaction(self.ovsdb_connection.idl)
        for operation in self._operations:
            txn.add_op(operation)
        status = txn.commit_block()
        if status in (txn.SUCCESS, txn.UNCHANGED):
            return None
        if status != txn.ERROR:
            return Outdated(status)
        try:
            return client.failure(json.loads(txn.get_error()))
        except (KeyError, TypeError, ValueError):
            return Rejected(f"OVSDB refused a transaction: {txn.get_error()}")
