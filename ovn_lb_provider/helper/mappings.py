"""`ip_port_mappings`, reference-counted per load balancer.

On a checked VIP, OVN sends nothing to a backend whose address has no mapping. The column is keyed
by address alone, while one address can be several members: in other pools, or on other ports.
So an entry has to stay for as long as any of them needs it.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ovn_lb_provider.helper.syntax import host
from ovn_lb_provider.model.objects import Address, Member


class Target(NamedTuple):
    """How OVN probes an address."""

    port_id: str
    subnet_id: str
    source: Address
    source_port_id: str


class PortMappings:
    """Built anew for each plan from the members to probe. No count is stored or incremented."""

    def __init__(self, probed: Iterable[tuple[Member, Target]] = ()) -> None:
        self._entries: dict[Address, tuple[Target, set[str]]] = {}
        self._held: dict[str, Target] = {}
        for member, target in probed:
            self._held[member.id], holders = self._entries.setdefault(
                member.address, (target, set())
            )
            holders.add(member.id)

    def __iter__(self) -> Iterator[Address]:
        return iter(self._entries)

    def holders(self, address: Address) -> frozenset[str]:
        """Return the ids of the members that need this address mapped: its reference count."""
        return frozenset(self._entries[address][1] if address in self._entries else ())

    def target(self, member: Member) -> Target | None:
        return self._held.get(member.id)

    def column(self, members: Iterable[Member]) -> dict[str, str]:
        """Return the entries for a row that serves these members."""
        return {
            host(member.address): f"{target.port_id}:{host(target.source)}"
            for member in members
            if (target := self.target(member))
        }
