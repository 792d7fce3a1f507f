"""Lets an API worker find a pool's record without a scan. Octavia names only a member's pool.

A pointer is a `Load_Balancer_Health_Check` row whose UUID follows from the pool's id. The record
refers to it, so the server deletes it with the record. A record has no VIPs, so OVN ignores it.
In a big cloud, the agent adds pointers whenever it writes a record. A pool that has none is found
by a scan.
"""

from collections.abc import Iterator, Mapping
from typing import Any
from uuid import UUID, uuid5

from ovn_lb_provider.helper import operations as ops
from ovn_lb_provider.helper.diff import HEALTH_CHECK, LOAD_BALANCER
from ovn_lb_provider.helper.syntax import NAMESPACE
from ovn_lb_provider.helper.topology import ANY_RECORD, POOL_POINTERS
from ovn_lb_provider.model.objects import LoadBalancer
from ovn_lb_provider.ovsdb import records
from ovn_lb_provider.ovsdb.index import Index

MANY_RECORDS = 100
"""With fewer, a scan is as quick, and OVN is spared the rows."""
_OWNER = "ovn-lb:record"


def write(lb: LoadBalancer, index: Index) -> Iterator[ops.Operation]:
    """Yield the operations that leave one pointer for each pool."""
    with index.view() as topology:
        present = topology.first(POOL_POINTERS, lb.id) or frozenset()
    if not present and index.count(ANY_RECORD) < MANY_RECORDS:
        return
    wanted = {_uuid(pool_id) for pool_id in lb.pools}
    for uuid in wanted - present:
        yield ops.insert(HEALTH_CHECK, uuid, external_ids={_OWNER: lb.id})
    changes = ops.set_changes("health_check", present, wanted)
    yield from ops.mutate(LOAD_BALANCER, records.row_uuid(lb.id), changes)


def select(pool_id: str) -> ops.Operation:
    return ops.select(HEALTH_CHECK, ops.where(_uuid(pool_id)), "external_ids")


def owner(selected: Mapping[str, Any]) -> str | None:
    """Return the load balancer's id from the result of `select`."""
    return next((dict(row["external_ids"][1]).get(_OWNER) for row in selected["rows"]), None)


def _uuid(pool_id: str) -> UUID:
    return uuid5(NAMESPACE, f"{pool_id}/pointer")
