"""OVSDB operations (RFC 7047, section 5.2), as the JSON that the server takes."""

from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from typing import Any
from uuid import UUID

Operation = dict[str, Any]
Mutation = list[Any]
Condition = tuple[str, str, object]
"""A column, a test such as "==", and a value."""


@dataclass(frozen=True)
class NewRow:
    """Stands for a row that this transaction inserts. The server chooses its UUID."""

    name: str


Reference = UUID | NewRow


def encode(value: object) -> Any:
    if isinstance(value, NewRow):
        return ["named-uuid", value.name]
    if isinstance(value, UUID):
        return ["uuid", str(value)]
    if isinstance(value, Mapping):
        return ["map", [[key, item] for key, item in sorted(value.items())]]
    if isinstance(value, Set | list | tuple):
        return ["set", [encode(item) for item in sorted(value, key=str)]]
    return value


def where(uuid: UUID | None) -> list[list[Any]]:
    """Select a row by its UUID, or with None, the only row of its table."""
    return [["_uuid", "==", encode(uuid)]] if uuid else []


def including(column: str, value: object) -> list[list[Any]]:
    return [[column, "includes", encode(value)]]


def select(table: str, conditions: list[list[Any]], *columns: str) -> Operation:
    return {"op": "select", "table": table, "where": conditions, "columns": columns}


def insert(table: str, uuid: Reference | None, /, **columns: object) -> Operation:
    chosen = {"uuid-name": uuid.name} if isinstance(uuid, NewRow) else {}
    chosen |= {"uuid": str(uuid)} if isinstance(uuid, UUID) else {}
    return {"op": "insert", "table": table, **chosen, "row": _row(columns)}


def update(table: str, uuid: UUID, /, **columns: object) -> Operation:
    return {"op": "update", "table": table, "where": where(uuid), "row": _row(columns)}


def delete(table: str, uuid: UUID) -> Operation:
    return {"op": "delete", "table": table, "where": where(uuid)}


def update_named(table: str, name: str, /, **columns: object) -> Iterator[Operation]:
    """Update a row by its name. The transaction fails unless there is one."""
    yield require_named(table, name)
    yield {"op": "update", "table": table, "where": _named(name), "row": _row(columns)}


def mutate_named(table: str, name: str, mutations: Iterable[Mutation]) -> Operation:
    return {"op": "mutate", "table": table, "where": _named(name), "mutations": [*mutations]}


def delete_named(table: str, name: str, *conditions: Condition) -> Operation:
    return {"op": "delete", "table": table, "where": _named(name) + _clauses(conditions)}


def mutate(table: str, uuid: UUID | None, mutations: Iterable[Mutation]) -> Iterator[Operation]:
    """Yield one operation, or none if there is nothing to change."""
    if changes := list(mutations):
        yield {"op": "mutate", "table": table, "where": where(uuid), "mutations": changes}


def map_changes(column: str, old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[Mutation]:
    changed = {key: value for key, value in new.items() if old.get(key) != value}
    # An insert keeps the value of a key that exists, so each changed key is deleted first.
    if stale := (old.keys() - new.keys()) | changed.keys():
        yield [column, "delete", encode(stale)]
    if changed:
        yield [column, "insert", encode(changed)]


def set_changes(column: str, old: Set[Any], new: Set[Any]) -> Iterator[Mutation]:
    if old - new:
        yield [column, "delete", encode(old - new)]
    if new - old:
        yield [column, "insert", encode(new - old)]


def require(table: str, uuid: UUID, *conditions: Condition) -> Operation:
    """Return a guard: the transaction fails unless the row exists and meets the conditions."""
    return _wait(table, where(uuid) + _clauses(conditions), "!=")


def require_named(table: str, name: str, exists: bool = True) -> Operation:
    return _wait(table, _named(name), "!=" if exists else "==")


def require_absent(table: str, uuid: UUID) -> Operation:
    return _wait(table, where(uuid), "==")


def require_none_with(table: str, external_ids: Mapping[str, str]) -> Operation:
    return _wait(table, [["external_ids", "includes", encode(external_ids)]], "==")


def _named(name: str) -> list[list[Any]]:
    return [["name", "==", name]]


def _clauses(conditions: Iterable[Condition]) -> list[list[Any]]:
    return [[column, test, encode(value)] for column, test, value in conditions]


def _wait(table: str, clauses: list[list[Any]], until: str) -> Operation:
    return {
        "op": "wait",
        "table": table,
        "where": clauses,
        "timeout": 0,
        "columns": [],
        "until": until,
        "rows": [],
    }


def _row(columns: Mapping[str, object]) -> dict[str, Any]:
    return {name: encode(value) for name, value in columns.items()}
