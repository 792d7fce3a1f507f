"""The list of backends for a VIP.

OVN has no weights, but a backend may be listed many times. Its hash picks a position in the list,
so a backend that keeps its position keeps its clients.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from math import gcd

from ovn_lb_provider.helper.syntax import endpoint
from ovn_lb_provider.model.objects import Member

MAX_BUCKETS = 800
"""Weights never grow a list beyond this. Open vSwitch 3.1 misbehaves from 1,024 buckets."""
MAX_WEIGHTED_ENTRIES = 10_000
"""Nor do they grow all the lists of one load balancer beyond this."""


def backends(
    members: Collection[Member], previous: Sequence[str] = (), lists: int = 1
) -> list[str]:
    """List the members by weight. One that stays keeps its place, and others fill the gaps.

    `lists` is how many such lists the load balancer has.
    """
    room = min(MAX_BUCKETS, MAX_WEIGHTED_ENTRIES // lists)
    copies = _copies(Counter(member.weight for member in members), room)
    ordered = sorted(members, key=lambda member: (int(member.address), member.port))
    unplaced = Counter({endpoint(each.address, each.port): copies[each.weight] for each in ordered})
    places: list[str | None] = [None] * unplaced.total()
    for position, backend in enumerate(previous[: len(places)]):
        if unplaced[backend]:
            unplaced[backend] -= 1
            places[position] = backend
    rest = unplaced.elements()
    return [backend or next(rest) for backend in places]


def _copies(members_by_weight: Counter[int], room: int) -> dict[int, int]:
    """Return how often to list a member of each weight: exactly if that fits, and at least once."""
    heaviest = max(members_by_weight, default=1)
    for most in range(heaviest // (gcd(*members_by_weight) or 1), 1, -1):
        copies = {weight: max(1, round(weight * most / heaviest)) for weight in members_by_weight}
        if sum(copies[weight] * n for weight, n in members_by_weight.items()) <= room:
            return copies
    return dict.fromkeys(members_by_weight, 1)
