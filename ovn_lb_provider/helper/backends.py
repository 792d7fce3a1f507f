"""The list of backends for a VIP. OVN has no weights, but a backend may be listed many times."""

from collections import Counter
from collections.abc import Iterable
from math import gcd

from ovn_lb_provider.helper.syntax import endpoint
from ovn_lb_provider.model.objects import Member

MAX_BUCKETS = 800
"""Weights never grow a list beyond this. Open vSwitch 3.1 misbehaves from 1,024 buckets."""


def backends(members: Iterable[Member]) -> str:
    ordered = sorted(members, key=lambda member: (member.address, member.port))
    copies = _copies(Counter(member.weight for member in ordered))
    return ",".join(
        endpoint(member.address, member.port)
        for member in ordered
        for _ in range(copies[member.weight])
    )


def _copies(members_by_weight: Counter[int]) -> dict[int, int]:
    """How often to list a member of each weight: exactly if that fits, and at least once."""
    heaviest = max(members_by_weight, default=1)
    for most in range(heaviest // (gcd(*members_by_weight) or 1), 1, -1):
        copies = {weight: max(1, round(weight * most / heaviest)) for weight in members_by_weight}
        if sum(copies[weight] * n for weight, n in members_by_weight.items()) <= MAX_BUCKETS:
            return copies
    return dict.fromkeys(members_by_weight, 1)
