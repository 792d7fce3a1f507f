"""Rows, kept up to date from `monitor_cond` updates. See "table-updates2" in ovsdb-server(7)."""

from collections.abc import Hashable, Iterator, Mapping
from sys import intern
from typing import Any, NamedTuple
from uuid import UUID

from ovn_lb_provider.errors import Unavailable
from ovn_lb_provider.helper.operations import encode
from ovn_lb_provider.ovsdb.facts import Peer, Row, Table
from ovn_lb_provider.ovsdb.index import Facts

_DEFAULTS = {"string": "", "integer": 0, "real": 0.0, "boolean": False, "uuid": None}


class _Column(NamedTuple):
    default: Any
    """A dict for a map, a list for a set or an optional value, or else an atom."""
    holds_many: bool

    def changed(self, old: Any, change: Any) -> Any:
        """Never changes `old`, which facts may refer to."""
        if isinstance(self.default, dict):
            if not old:
                return {intern(key): value for key, value in change[1]}
            new = dict(old)
            for key, value in change[1]:
                if new.pop(key, None) != value:
                    new[key] = value
            return new
        if not isinstance(self.default, list):
            return _atom(change)
        atoms = change[1] if isinstance(change, list) and change[0] == "set" else [change]
        values = [_atom(each) for each in atoms]
        return list(set(old) ^ set(values)) if self.holds_many and old else values


def _atom(value: Any) -> Any:
    return UUID(value[1]) if isinstance(value, list) else value


def _column(declared: Any) -> _Column:
    kind = declared if isinstance(declared, dict) else {"key": declared}
    most = kind.get("max", 1)
    if "value" in kind:
        return _Column({}, True)
    if (kind.get("min", 1), most) != (1, 1):
        return _Column([], most != 1)
    return _Column(_DEFAULTS[k["type"] if isinstance(k := kind["key"], dict) else k], False)


class _Pairs:
    """Joins the rows of one table with their peers."""

    def __init__(self, table: str, peer: Peer) -> None:
        self._table = table
        self._peer = peer
        self._uuids: dict[str, str] = {}
        self._peers: dict[str, dict[str, Row]] = {}
        self._touched: set[str] = set()

    def notice(self, table: str, uuid: str, old: Row | None, new: Row | None) -> None:
        """In one update, a row may take over the name of one that goes, in either order."""
        if table == self._table:
            if old and self._uuids.get(old["name"]) == uuid:
                del self._uuids[old["name"]]
            if new:
                self._uuids[new["name"]] = uuid
                self._touched.add(new["name"])
        elif table == self._peer.table:
            if old and (name := self._peer.peer_of(old)):
                del self._peers[name][uuid]
                if not self._peers[name]:
                    del self._peers[name]
                self._touched.add(name)
            if new and (name := self._peer.peer_of(new)):
                self._peers.setdefault(name, {})[uuid] = new
                self._touched.add(name)

    def take_changed(self) -> Iterator[tuple[str, Row | None]]:
        """The UUID and the peer of each row of which either has changed."""
        while self._touched:
            if (name := self._touched.pop()) in self._uuids:
                yield self._uuids[name], next(iter(self._peers.get(name, {}).values()), None)


class Tables:
    def __init__(self, wanted: Mapping[str, Table]) -> None:
        self._wanted = wanted
        self._columns: dict[str, dict[str, _Column]] = {}
        self._rows: dict[str, Row] = {}
        self._pairs = self._no_pairs()

    def requests(self, schema: Mapping[str, Any]) -> dict[str, Any]:
        """What to monitor."""
        requests = {}
        for name, table in self._wanted.items():
            try:
                declared = schema["tables"][name]["columns"]
                columns = {each: _column(declared[each]["type"]) for each in table.columns.split()}
            except KeyError as error:
                raise Unavailable(f"its schema is too old: {name} lacks {error}") from None
            self._columns[name] = columns
            where = [[column, test, encode(value)] for column, test, value in table.where]
            requests[name] = [{"columns": list(columns), "where": where}]
        return requests

    def apply(self, updates: dict[str, Any], whole: bool = False) -> dict[Hashable, Facts]:
        """The facts of each row that changed. With `whole`, a row that is not mentioned is gone."""
        changed: dict[Hashable, Facts] = {}
        if whole:
            changed = {uuid: {} for uuid in self._rows}
            self._rows, self._pairs = {}, self._no_pairs()
        for name, rows in updates.items():
            columns, facts = self._columns[name], self._wanted[name].facts
            blank = {key: column.default for key, column in columns.items()}
            # Emptied as it goes, so that the whole database is never held twice.
            while rows:
                uuid, update = rows.popitem()
                ((action, values),) = update.items()
                old, row = self._rows.pop(uuid, None), None
                if action != "delete":
                    self._rows[uuid] = row = dict(old if old and action == "modify" else blank)
                    for key, change in values.items():
                        row[key] = columns[key].changed(row[key], change)
                for pairs in self._pairs.values():
                    pairs.notice(name, uuid, old, row)
                is_whole = name not in self._pairs
                changed[uuid] = dict(facts(UUID(uuid), row)) if row and is_whole else {}
        for name, pairs in self._pairs.items():
            for uuid, peer in pairs.take_changed():
                joined = {**self._rows[uuid], "peer": peer}
                changed[uuid] = dict(self._wanted[name].facts(UUID(uuid), joined))
        return changed

    def _no_pairs(self) -> dict[str, _Pairs]:
        return {name: _Pairs(name, each.peer) for name, each in self._wanted.items() if each.peer}
