"""Finds the subnet of each member, with a number of lookups that does not grow with members."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Protocol

from ovn_lb_provider.errors import Unavailable
from ovn_lb_provider.model.objects import LoadBalancer, Member, Subnet


class Subnets(Protocol):
    def subnets(self, ids: Collection[str]) -> list[Subnet]:
        """Return those of the subnets that exist."""

    def subnets_on(self, network_id: str) -> list[Subnet]: ...

    def subnets_routed_to(self, network_id: str, project_id: str) -> list[Subnet]:
        """Return the project's subnets, and the external ones, one router from the network."""


def locate(lb: LoadBalancer, previous: LoadBalancer | None, source: Subnets) -> LoadBalancer:
    """Give each member its subnet. One that `previous` has located stays where it is."""
    earlier = previous.members if previous else {}
    kept, lost, new = [], [], []
    for member in lb.members.values():
        old = earlier.get(member.id)
        if old is None or old.declared_subnet_id != member.declared_subnet_id:
            new.append(member)
        elif old.subnet is None:
            lost.append(member)
        elif member is not old and member.subnet != old.subnet:
            kept.append(replace(member, subnet=old.subnet))

    finder = _Finder(lb, source, (each.subnet for each in earlier.values() if each.subnet))
    kept += finder.place(new)
    # Worth another look, but not worth failing a change that is about something else.
    with suppress(Unavailable):
        kept += finder.place(lost)
    return lb.with_children(kept)


class _Finder:
    """Asks only when a member needs the answer, and keeps it for the others."""

    def __init__(self, lb: LoadBalancer, source: Subnets, known: Iterable[Subnet]) -> None:
        self._source = source
        self._known = {subnet.id: subnet for subnet in known}
        self._local = cache(lambda: source.subnets_on(lb.network_id))
        self._routed = cache(lambda: source.subnets_routed_to(lb.network_id, lb.project_id))

    def place(self, members: Collection[Member]) -> list[Member]:
        declared = {member.declared_subnet_id for member in members if member.declared_subnet_id}
        if missing := declared - self._known.keys():
            self._known |= {subnet.id: subnet for subnet in self._source.subnets(missing)}
        return [replace(each, subnet=self._subnet_of(each)) for each in members]

    def _subnet_of(self, member: Member) -> Subnet | None:
        stated = self._known.get(member.declared_subnet_id or "")
        if stated and member.address in stated.cidr:
            return stated
        found = _holding(member, self._local()) or _holding(member, self._routed())
        return found.pop() if len(found) == 1 else stated


def _holding(member: Member, subnets: Iterable[Subnet]) -> set[Subnet]:
    return {subnet for subnet in subnets if member.address in subnet.cidr}
