"""Cuts a load balancer's statuses into messages, by what they cost Octavia.

For each object that it deletes, Octavia loads the whole load balancer. So deleting a big one takes
minutes, while octavia-lib waits only 30 seconds for an answer.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from octavia_lib.common.constants import DELETED

from ovn_lb_provider.model.objects import Kind, Ref
from ovn_lb_provider.model.record import Status

BUDGET = 1000
"""What a message may cost, in plain statuses. That takes an idle Octavia about two seconds."""
_ORDER = Kind.MEMBER, Kind.MONITOR, Kind.POOL, Kind.LISTENER, Kind.LOAD_BALANCER
"""Octavia's own. A pool that went first would take its members along, and leak their quota."""


class StatusBatch(NamedTuple):
    statuses: Mapping[Ref, Status]
    cost: int
    is_last: bool


def status_batches(
    statuses: Mapping[Ref, Status], size: int, budget: Callable[[], float] = lambda: BUDGET
) -> Iterator[StatusBatch]:
    """Yield the messages in order. The load balancer's own status, which unlocks it, comes last.

    `size` is how many objects the load balancer has. `budget` is asked anew for each message.
    """
    batch: dict[Ref, Status] = {}
    spent = 0
    for ref in sorted(statuses, key=lambda ref: _ORDER.index(ref.kind)):
        cost = 1
        if statuses[ref].provisioning == DELETED:
            cost, size = 3 + size // 7, size - 1
        if batch and spent + cost > budget():
            yield StatusBatch(batch, spent, is_last=False)
            batch, spent = {}, 0
        batch[ref] = statuses[ref]
        spent += cost
    if batch:
        yield StatusBatch(batch, spent, is_last=True)
