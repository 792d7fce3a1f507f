"""Records as an API worker sees them: read one, change it, and write it back under its guard."""

import time
from collections.abc import Callable, Collection
from functools import lru_cache
from typing import Any, NamedTuple
from uuid import UUID

import tenacity

from ovn_lb_provider.errors import RevisionConflict, Unavailable
from ovn_lb_provider.helper import operations as ops
from ovn_lb_provider.helper.diff import LOAD_BALANCER
from ovn_lb_provider.model.checks import Node
from ovn_lb_provider.model.features import OvnVersion
from ovn_lb_provider.model.record import Record
from ovn_lb_provider.ovsdb import nodes, pool_pointers, records, rpc
from ovn_lb_provider.ovsdb.endpoint import Endpoint
from ovn_lb_provider.ovsdb.records import Stored

_LONGEST_PAUSE = 0.5


class Abilities(NamedTuple):
    """What decides whether this cloud can serve a change."""

    ovn: OvnVersion
    nodes: Collection[Node]


class RecordStore:
    """Each exchange with the database, retries included, ends within `timeout` seconds."""

    def __init__(self, nb: Endpoint, timeout: float) -> None:
        self._nb = nb
        self._timeout = timeout
        # A pool never moves. A miss raises, and so is not cached.
        self.owner_of = lru_cache(maxsize=16384)(self._owner_of)

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(RevisionConflict),
        stop=tenacity.stop_after_attempt(10),
        wait=tenacity.wait_random(0, 0.05),
        reraise=True,
    )
    def change(self, lb_id: str, edit: Callable[[Stored | None, Abilities], Record | None]) -> None:
        """Store what `edit` makes of a record. After a conflict, it is called again."""
        found, settings = self._transact(
            ops.select(LOAD_BALANCER, ops.where(records.row_uuid(lb_id)), "external_ids"),
            ops.select("NB_Global", [], "options", "external_ids"),
        )
        stored = _map(found, "external_ids")
        version = (_map(settings, "options") or {}).get("northd_internal_version")
        known = nodes.read(_map(settings, "external_ids") or {})
        abilities = Abilities(OvnVersion.parse(version), known.values())
        operations, _ = records.write(lb_id, stored, edit(stored, abilities))
        self._transact(*operations)

    def _owner_of(self, pool_id: str) -> str:
        """Find a pool's load balancer, or that of an L7 policy or its listener.

        Raise KeyError if no record does."""
        if lb_id := pool_pointers.owner(*self._transact(pool_pointers.select(pool_id))):
            return lb_id
        holding = ops.including("external_ids", records.pool_entry(pool_id))
        (found,) = self._transact(ops.select(LOAD_BALANCER, holding, "_uuid", "name"))
        for row in found["rows"]:
            if lb_id := records.owner(UUID(row["_uuid"][1]), row["name"], {}):
                return lb_id
        raise KeyError(pool_id)

    def _transact(self, *operations: ops.Operation) -> list[dict[str, Any]]:
        # Sending a write twice is safe: if the first arrived, the guard stops the second.
        deadline = time.monotonic() + self._timeout
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Unavailable),
            stop=lambda retry_state: time.monotonic() + _LONGEST_PAUSE >= deadline,
            wait=tenacity.wait_exponential(0.1, max=_LONGEST_PAUSE),
            reraise=True,
        )
        try:
            return retrying(lambda: rpc.transact(self._nb, deadline - time.monotonic(), operations))
        except Unavailable as error:
            raise Unavailable("OVN's northbound database is not answering.") from error


def _map(result: dict[str, Any], column: str) -> dict[str, str] | None:
    return dict(result["rows"][0][column][1]) if result["rows"] else None
