"""Cuts a load balancer's statuses into messages, by what they cost Octavia.

For each object that it deletes, Octavia loads the whole load balancer. So deleting a big one takes
minutes, while octavia-lib waits only 30 seconds for an answer.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from octavia_lib.common.constants import DELETED

from ovn_lb_provider.model.objects import Kind, Ref
from ovn_lb_provider.model.record import Status

BUDGET = 1000
"""What a message may cost, in plain statuses. That takes an idle Octavia about two seconds."""
_ORDER = (
    Kind.MEMBER,
    Kind.MONITOR,
    Kind.POOL,
    Kind.L7RULE,
    Kind.L7POLICY,
    Kind.LISTENER,
    Kind.LOAD_BALANCER,
)
"""Octavia's own. A pool that went first would take its members along, and leak their quota."""


def size_of(refs: Iterable[Ref]) -> int:
    """Weigh objects by what it takes Octavia to load them, in members.

    Each of the others costs it several queries: 9 ms, against a member's 0.3.
    """
    return sum(1 if ref.kind is Kind.MEMBER else 30 for ref in refs)


class StatusBatch(NamedTuple):
    statuses: Mapping[Ref, Status]
    cost: int
    is_last: bool


def status_batches(
    statuses: Mapping[Ref, Status], size: int, budget: Callable[[], float] = lambda: BUDGET
) -> Iterator[StatusBatch]:
    """Yield the messages in order. The load balancer's own status, which unlocks it, comes last.

    `size` is `size_of` the whole load balancer. `budget` is asked anew for each message.
    """
    batch: dict[Ref, Status] = {}
    spent = 0
    for ref in sorted(statuses, key=lambda ref: _ORDER.index(ref.kind)):
        cost = 1
        if statuses[ref].provisioning == DELETED:
            cost, size = 3 + size // 7, size - size_of([ref])
        if batch and spent + cost > budget():
            yield StatusBatch(batch, spent, is_last=False)
            batch, spent = {}, 0
        batch[ref] = statuses[ref]
        spent += cost
    if batch:
        yield StatusBatch(batch, spent, is_last=True)
