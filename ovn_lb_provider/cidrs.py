"""Compares sets of address ranges, of either IP family or both."""

from collections.abc import Iterable
from ipaddress import IPv4Network, IPv6Network, collapse_addresses

Cidr = IPv4Network | IPv6Network


def collapsed(ranges: Iterable[Cidr]) -> list[Cidr]:
    """Return the fewest ranges with the same addresses, in order."""
    listed = list(ranges)
    ipv4 = collapse_addresses(each for each in listed if isinstance(each, IPv4Network))
    return [*ipv4, *collapse_addresses(each for each in listed if isinstance(each, IPv6Network))]


def covers(outer: Iterable[Cidr], inner: Iterable[Cidr]) -> bool:
    """Whether every address of `inner` is in `outer`."""
    whole = collapsed(outer)
    return all(any(each[0] in one and each[-1] in one for one in whole) for each in inner)
