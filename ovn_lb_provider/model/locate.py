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
        """Those of the subnets that exist."""

    def subnets_on(self, network_id: str) -> list[Subnet]: ...

    def subnets_routed_to(self, network_id: str, project_id: str) -> list[Subnet]:
        """The project's subnets, and the external ones, that are one router from the network."""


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

    known = {each.subnet.id: each.subnet for each in earlier.values() if each.subnet}
    kept += _placed(new, lb, known, source)
    # Worth another look, but not worth failing a change that is about something else.
    with suppress(Unavailable):
        kept += _placed(lost, lb, known, source)
    return lb.with_children(kept)


def _placed(
    members: Collection[Member], lb: LoadBalancer, known: dict[str, Subnet], source: Subnets
) -> list[Member]:
    declared = {member.declared_subnet_id for member in members if member.declared_subnet_id}
    if missing := declared - known.keys():
        known |= {subnet.id: subnet for subnet in source.subnets(missing)}

    @cache
    def local() -> list[Subnet]:
        return source.subnets_on(lb.network_id)

    @cache
    def routed() -> list[Subnet]:
        return source.subnets_routed_to(lb.network_id, lb.project_id)

    def subnet_of(member: Member) -> Subnet | None:
        stated = known.get(member.declared_subnet_id or "")
        if stated and member.address in stated.cidr:
            return stated
        found = _holding(member, local()) or _holding(member, routed())
        return found.pop() if len(found) == 1 else stated

    return [replace(each, subnet=subnet_of(each)) for each in members]


def _holding(member: Member, subnets: Iterable[Subnet]) -> set[Subnet]:
    return {subnet for subnet in subnets if member.address in subnet.cidr}
