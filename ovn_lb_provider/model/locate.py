"""Finds the subnet of each member, with a number of lookups that does not grow with members."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cache
from typing import Protocol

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
    kept, new = [], []
    for member in lb.members.values():
        old = earlier.get(member.id)
        if old is None or old.subnet is None or old.declared_subnet_id != member.declared_subnet_id:
            new.append(member)
        elif member is not old and member.subnet != old.subnet:
            kept.append(replace(member, subnet=old.subnet))

    known = {each.subnet.id: each.subnet for each in earlier.values() if each.subnet}
    declared = {member.declared_subnet_id for member in new if member.declared_subnet_id}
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

    return lb.with_children(kept + [replace(each, subnet=subnet_of(each)) for each in new])


def _holding(member: Member, subnets: Iterable[Subnet]) -> set[Subnet]:
    return {subnet for subnet in subnets if member.address in subnet.cidr}
