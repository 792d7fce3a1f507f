"""Decides which existing load balancer serves an owner, and what of it cannot be changed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ovn_lb_provider.k8s.lb import capabilities
from ovn_lb_provider.k8s.lb.errors import Problem
from ovn_lb_provider.k8s.lb.model import LoadBalancer, Vip
from ovn_lb_provider.k8s.lb.observed import ADOPTED_TAG, LEFT_TAG, ObservedLoadBalancer
from ovn_lb_provider.k8s.lb.sharing import SharedLoadBalancers
from ovn_lb_provider.k8s.lb.subnets import SubnetResolver
from ovn_lb_provider.k8s.lb.writer import Writer


@dataclass(frozen=True)
class Placement:
    all: Sequence[ObservedLoadBalancer]
    """Every load balancer on which the owner has something, or is about to."""
    current: ObservedLoadBalancer | None = None
    """None if a new one is needed."""
    is_fixed: bool = False
    """Whether it is adopted or another's, and so cannot be built again."""
    skipped: Sequence[str] = ()
    refusal: Problem | None = None
    """Why the owner has no place at all."""

    @property
    def others(self) -> list[ObservedLoadBalancer]:
        return [each for each in self.all if each != self.current]


def place(lb: LoadBalancer, writer: Writer, shared: SharedLoadBalancers) -> Placement:
    owned = writer.owned()
    joined, skipped = shared.joined(owned), list[str]()
    every = [*owned, *joined]
    alive = [each for each in owned if each.status != "PENDING_DELETE"]
    own_ids = [each.id for each in alive if LEFT_TAG not in each.tags]
    if lb.sharing and lb.sharing.only_when_new and own_ids:
        if lb.sharing.lb_id not in own_ids:
            skipped.append(
                f"It has a load balancer, so only share-with moves it to {lb.sharing.wish}."
            )
    elif lb.sharing:
        chosen, why = shared.choose(lb, joined, bool(own_ids))
        skipped += filter(None, [why])
        if chosen and writer.is_guest(chosen):
            return Placement(
                [*(e for e in every if e.id != chosen.id), chosen], chosen, True, skipped
            )
        # A Service that has a load balancer does not lose it by asking for another.
        if not (chosen or own_ids):
            return Placement(every, refusal=Problem("SharingRefused", why))
    if not lb.rebuilds_adopted and (adopted := [e for e in alive if ADOPTED_TAG in e.tags]):
        return Placement(every, adopted[0], True, skipped)
    served = replace(
        lb, vips=lb.vips[: 1 if writer.octavia.version < capabilities.ADDITIONAL_VIPS else 2]
    )
    if fitting := [each for each in alive if each.can_become(served)]:
        return Placement(every, fitting[0], skipped=skipped)
    if hosting := [each for each in alive if shared.guests(writer.outline(each))]:
        skipped.append("Other Services share the load balancer, so it keeps its provider and VIPs.")
        return Placement(every, hosting[0], True, skipped)
    return Placement(every, skipped=skipped)


def as_built(
    lb: LoadBalancer, found: ObservedLoadBalancer, subnets: SubnetResolver
) -> tuple[LoadBalancer, list[str]]:
    """Take over what Octavia cannot change. Also return a warning for each difference."""
    known = {vip.subnet.id: vip.subnet for vip in lb.vips}
    present = {
        family: Vip(known.get(vip.subnet_id) or subnets.subnet(vip.subnet_id), vip.address)
        for family, vip in found.by_family.items()
    }
    lacking = [f"VIP for IPv{vip.family}" for vip in lb.vips if vip.family not in present]
    lacking += [f"flavor {lb.flavor_id}"] * (lb.flavor_id not in (None, found.flavor_id))
    lacking += [f"availability zone {lb.zone}"] * (lb.zone not in (None, found.zone))
    vips = tuple(present[vip.family] for vip in lb.vips if vip.family in present)
    if not vips:
        raise Problem("UnknownSubnet", f"Load balancer {found.id} has no {lacking[0]}.")
    built = replace(
        lb, vips=vips, provider=found.provider, flavor_id=found.flavor_id, zone=found.zone
    )
    return built, [f"The load balancer was made with no {each}, and stays so." for each in lacking]
