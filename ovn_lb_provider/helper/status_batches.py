"""Cuts a load balancer's statuses into messages that Octavia can take in time.

To delete a member, Octavia loads the whole pool. So a big pool takes minutes, and octavia-lib waits
only 30 seconds for an answer.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from octavia_lib.common.constants import DELETED

from ovn_lb_provider.model.objects import Kind, Ref
from ovn_lb_provider.model.record import Status

MAX_COST = 2000
"""In plain statuses. It keeps a message well within that time."""


class StatusBatch(NamedTuple):
    statuses: Mapping[Ref, Status]
    cost: int


def status_batches(statuses: Mapping[Ref, Status]) -> Iterator[StatusBatch]:
    """In the order to send them. Whatever unlocks the load balancer is in the last."""
    rest = dict(statuses)
    while rest:
        members = [ref for ref in rest if ref.kind is Kind.MEMBER]
        deleted = [ref for ref in members if rest[ref].provisioning == DELETED]
        each = 3 + len(members) // 7
        if len(deleted) * each <= MAX_COST:
            yield StatusBatch(rest, len(rest) + len(deleted) * each)
            return
        yield StatusBatch(
            {ref: rest.pop(ref) for ref in deleted[: MAX_COST // each or 1]}, MAX_COST
        )
