"""Cuts a load balancer's statuses into messages, by what they cost Octavia.

For each object that it deletes, Octavia loads the whole load balancer. So deleting a big one takes
minutes, while octavia-lib waits only 30 seconds for an answer. Each message has a process of its
own, so several can use several cores.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from octavia_lib.common.constants import DELETED

from ovn_lb_provider.model.objects import Kind, Ref
from ovn_lb_provider.model.record import Status

Statuses = Mapping[Ref, Status]

BUDGET = 1000
"""What a message may cost, in plain statuses. That takes an idle Octavia about two seconds."""
_WORTH_A_LANE = 150
"""A little more than what it costs Octavia to fork for a message."""
_DELETED_FIRST = Kind.L7RULE, Kind.L7POLICY, Kind.LISTENER, Kind.MONITOR
"""Once these are gone, each further deletion has less to load."""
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


def lanes(statuses: Statuses, size: int, most: int) -> list[Statuses]:
    """Deal out the deletions that take nothing else along, to be sent side by side and first.

    Return no lane if that would save no time.
    """
    deleted = _in_order({ref: it for ref, it in statuses.items() if it.provisioning == DELETED})
    leaves = {Kind.MEMBER, Kind.MONITOR}
    if not any(ref.kind is Kind.L7POLICY for ref in deleted):
        leaves.add(Kind.LISTENER)
    # One status at least stays behind, to end the report.
    free = [ref for ref in deleted if ref.kind in leaves][: len(statuses) - 1]
    cost = len(free) * _deletion_cost(size - size_of(free) // 2)
    count = min(most, len(free), cost // _WORTH_A_LANE)
    return [{ref: statuses[ref] for ref in free[n::count]} for n in range(count) if count > 1]


class StatusBatch(NamedTuple):
    statuses: Statuses
    cost: int
    is_last: bool


def status_batches(
    statuses: Statuses, size: int, budget: Callable[[], float] = lambda: BUDGET
) -> Iterator[StatusBatch]:
    """Yield the messages in order. The load balancer's own status, which unlocks it, comes last.

    `size` is `size_of` the whole load balancer. `budget` is asked anew for each message.
    """
    batch: dict[Ref, Status] = {}
    spent = 0
    for ref in _in_order(statuses):
        cost = 1
        if statuses[ref].provisioning == DELETED:
            cost, size = _deletion_cost(size), size - size_of([ref])
        if batch and spent + cost > budget():
            yield StatusBatch(batch, spent, is_last=False)
            batch, spent = {}, 0
        batch[ref] = statuses[ref]
        spent += cost
    if batch:
        yield StatusBatch(batch, spent, is_last=True)


def _deletion_cost(size: int) -> int:
    return 3 + size // 7


def _in_order(statuses: Statuses) -> list[Ref]:
    def rank(ref: Ref) -> tuple[int, int]:
        if statuses[ref].provisioning == DELETED and ref.kind in _DELETED_FIRST:
            return 0, _DELETED_FIRST.index(ref.kind)
        return 1, _ORDER.index(ref.kind)

    return sorted(statuses, key=rank)
