"""Copies a load balancer's rows in Octavia's database. Making each by the API would take hours."""

from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any
from uuid import NAMESPACE_OID, uuid5

import sqlalchemy

from sandbox.cloud import Cloud

_TABLES = "load_balancer", "vip", "pool", "listener", "member", "health_monitor", "tags"
_AT_ONCE = 5000

Renaming = dict[str, str]


def multiply(
    cloud: Cloud, total: int, rename: Callable[[int, Renaming], Renaming] = lambda number, ids: ids
) -> None:
    """Copy the only load balancer. `rename` gets each copy's new ids, and adds other values."""
    engine, schema = sqlalchemy.create_engine(cloud.mariadb.url("octavia")), sqlalchemy.MetaData()
    with engine.begin() as database:
        tables = [sqlalchemy.Table(name, schema, autoload_with=database) for name in _TABLES]
        rows = {table: database.execute(table.select()).mappings().all() for table in tables}
        ids = [row["id"] for each in rows.values() for row in each if "id" in row]
        renamings = [
            rename(number, {each: str(uuid5(NAMESPACE_OID, f"{each}/{number}")) for each in ids})
            for number in range(1, total)
        ]
        for table, originals in rows.items():
            copies = (_renamed(row, each) for each in renamings for row in originals)
            while some := [*islice(copies, _AT_ONCE)]:
                database.execute(table.insert(), some)
    engine.dispose()


def _renamed(row: Mapping[Any, Any], renaming: Renaming) -> dict[str, Any]:
    return {column: renaming.get(value, value) for column, value in row.items()}
