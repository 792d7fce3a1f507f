"""ovsdbapp's IDL, told which columns to monitor, and made to say when its copy is current."""

import gc
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import contextmanager, nullcontext
from typing import Any
from uuid import UUID

from ovs.jsonrpc import Message
from ovsdbapp.backend.ovs_idl import connection, idlutils

from ovn_lb_provider.background import in_background
from ovn_lb_provider.errors import Unavailable
from ovn_lb_provider.helper.operations import encode
from ovn_lb_provider.ovsdb.endpoint import Endpoint
from ovn_lb_provider.ovsdb.facts import Row, Table

_MANY_ROWS = 1000


class Idl(connection.OvsdbIdl):  # type: ignore[misc]
    """Calls `on_run` after each `run`, with the UUIDs of the rows that came, changed or went.

    A run takes in only whole transactions. With `lock`, it talks only to the cluster's leader,
    because each server has its own locks.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        schema: dict[str, Any],
        tables: Mapping[str, Table],
        lock: str | None,
        on_run: Callable[["Idl", set[UUID]], None],
    ) -> None:
        remotes, helper = ",".join(endpoint.addresses()), _schema_helper(schema, tables)
        super().__init__(remotes, helper, endpoint.probe_interval_ms, leader_only=bool(lock))
        self._endpoint, self._on_run = endpoint, on_run
        self._changed: set[UUID] = set()
        self.retired = False
        """Set this, and it counts as disconnected for good."""
        self._connected, self._loading = False, True
        self._pinged_at = 0.0
        for name, table in tables.items():
            # The IDL's tables and columns delegate these, which would cost a sixth of a load.
            self.tables[name].name = name
            for column in self.tables[name].columns.values():
                column.name, column.type = column.name, column.type
            if table.where:
                self.cond_change(name, [[*test, encode(value)] for *test, value in table.where])
        # The first monitor request has the conditions. Until then, the flag makes the IDL spin.
        self.cond_changed = False
        self.set_lock(lock)

    @property
    def is_attached(self) -> bool:
        """Whether a server has been found fit, and asked for its rows."""
        asked = self.state > self.IDL_S_SERVER_MONITOR_REQUESTED
        return self._connected and asked and not self.retired

    @property
    def is_current(self) -> bool:
        return self.is_attached and self.state == self.IDL_S_MONITORING

    def uuids(self) -> set[UUID]:
        return set().union(*(table.rows.data for table in self.tables.values()))

    def read(self, uuids: Set[UUID]) -> Iterator[tuple[str, UUID, Row]]:
        """Yield the table and the plain values of each of these rows that exists."""
        for name, table in self.tables.items():
            for uuid in table.rows.data.keys() & uuids:
                row = table.rows[uuid]
                yield name, uuid, {column: getattr(row, column) for column in table.columns}

    # What python-ovs and ovsdbapp call

    def run(self) -> bool:
        was_current = self.is_current
        self._loading = not was_current
        changed: bool = super().run() if self._connected else self._run_disconnected()
        self._connected = self._ping()
        if self.is_current and not was_current:
            # Have the server hang up when its schema changes. It would otherwise only cancel the
            # monitor, and python-ovs 2.17 would go on with a copy that no longer changes.
            self.send_request(Message.create_request("set_db_change_aware", [False]))
        uuids, self._changed = self._changed, set()
        with self._pinging() if len(uuids) > _MANY_ROWS else nullcontext():
            self._on_run(self, uuids)
        return changed

    def notify(self, event: str, row: Any, updates: Any = None) -> None:
        self._changed.add(row.uuid)

    def cooperative_yield(self) -> None:
        """Show the server a sign of life. It drops a client that is busy for ten seconds."""
        if time.monotonic() - self._pinged_at > 1:
            self._ping()
            if self._loading:
                # In a big cloud, one search of all rows for garbage would outlast that.
                gc.freeze()

    def has_ever_connected(self) -> bool:
        """Keep `Connection.start` from blocking. `is_current` says when there are rows."""
        return True

    def close(self) -> None:
        super().close()
        # Frozen rows are not freed as part of a cycle.
        for table in self.tables.values():
            table.rows.data.clear()

    @contextmanager
    def _pinging(self) -> Iterator[None]:
        """Lend the connection to another thread, which keeps it alive while the block runs."""
        done = threading.Event()

        def keep_pinging() -> None:
            while not done.wait(1):
                self.cooperative_yield()

        pinging = in_background(keep_pinging)
        try:
            yield
        finally:
            done.set()
            pinging.result()

    def _run_disconnected(self) -> bool:
        try:
            with self._endpoint.using_tls_files():
                return bool(super().run())
        except OSError:
            # A TLS file cannot be read, which `Database` logs. The IDL would try again at once.
            time.sleep(1)
            return False

    def _ping(self) -> bool:
        """Send a message that has no effect and no answer. Return whether there is a connection.

        The IDL has no other public way to tell: its `state` outlasts a connection.
        """
        self._pinged_at = time.monotonic()
        return bool(self.send_request(Message.create_notify("cancel", ["nothing"])) == 0)


def _schema_helper(schema: dict[str, Any], tables: Mapping[str, Table]) -> Any:
    helper = idlutils.create_schema_helper(schema)
    for name, table in tables.items():
        try:
            for column in table.columns.split():
                _simplify(schema["tables"][name]["columns"][column]["type"])
        except KeyError as error:
            raise Unavailable(f"{schema['name']} is too old: {name} lacks {error}") from None
        helper.register_columns(name, table.columns.split())
    return helper


def _simplify(column_type: Any) -> None:
    """Reduce a column's keys and values to their atomic types.

    A reference then reads as a UUID, even if we do not monitor its row. And a value that only a
    later schema allows is not dropped.
    """
    for side in ("key", "value") if isinstance(column_type, dict) else ():
        if isinstance(column_type.get(side), dict):
            column_type[side] = column_type[side]["type"]
