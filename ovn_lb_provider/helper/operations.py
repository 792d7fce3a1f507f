"""OVSDB operations (RFC 7047, section 5.2), as the JSON that the server takes."""

from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any
from uuid import UUID

Operation = dict[str, Any]
Mutation = list[Any]


def encode(value: object) -> Any:
    if isinstance(value, UUID):
        return ["uuid", str(value)]
    if isinstance(value, Mapping):
        return ["map", [[key, item] for key, item in sorted(value.items())]]
    if isinstance(value, Set | list | tuple):
        return ["set", [encode(item) for item in sorted(value)]]
    return value


def where(uuid: UUID) -> list[list[Any]]:
    return [["_uuid", "==", encode(uuid)]]


def insert(table: str, uuid: UUID | None, /, **columns: object) -> Operation:
    chosen = {"uuid": str(uuid)} if uuid else {}
    return {"op": "insert", "table": table, **chosen, "row": _row(columns)}


def update(table: str, uuid: UUID, /, **columns: object) -> Operation:
    return {"op": "update", "table": table, "where": where(uuid), "row": _row(columns)}


def delete(table: str, uuid: UUID) -> Operation:
    return {"op": "delete", "table": table, "where": where(uuid)}


def replace_named(
    table: str, name: str, column: str, children: Iterable[Operation], /, **columns: object
) -> Iterator[Operation]:
    """Put a new row in place of any with this name. `children` are inserts that it will own."""
    names = []
    for number, child in enumerate(children):
        names.append(["named-uuid", f"{name}_{number}"])
        yield child | {"uuid-name": names[-1][1]}
    yield delete_named(table, name)
    yield {
        "op": "insert",
        "table": table,
        "row": _row(columns) | {"name": name, column: ["set", names]},
    }


def delete_named(table: str, name: str) -> Operation:
    return {"op": "delete", "table": table, "where": [["name", "==", name]]}


def mutate(table: str, uuid: UUID, mutations: Iterable[Mutation]) -> Iterator[Operation]:
    """No operation at all, if there is nothing to change."""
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


def require(table: str, uuid: UUID, *conditions: tuple[str, str, object]) -> Operation:
    """A guard: the transaction fails unless the row exists and meets the conditions."""
    clauses = [[column, test, encode(value)] for column, test, value in conditions]
    return _wait(table, where(uuid) + clauses, "!=")


def require_absent(table: str, uuid: UUID) -> Operation:
    return _wait(table, where(uuid), "==")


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
