"""Whether routers answer for a VIP, and carry packets from it to a member and back. Pure."""

from collections.abc import Collection, Iterator
from enum import IntEnum
from typing import NamedTuple

from ovn_lb_provider.cli.finding import Finding
from ovn_lb_provider.helper import routing
from ovn_lb_provider.helper.front_ends import is_external, is_routed
from ovn_lb_provider.helper.plan import Plan
from ovn_lb_provider.helper.routing import IS_HIDDEN
from ovn_lb_provider.helper.topology import (
    GATEWAYS_OF,
    GATEWAYS_ON,
    INTERFACES_ON,
    IS_DISABLED,
    PORT,
    Topology,
)
from ovn_lb_provider.model.objects import Address, LoadBalancer, Member, Subnet


class Arrives(IntEnum):
    NO = 0
    MAYBE = 1
    YES = 2


class Way(NamedTuple):
    """Of several ways, `max` picks the best."""

    arrives: Arrives
    router_id: str = ""
    """The last one that is known to get the packets."""


def routers_of_vip(lb: LoadBalancer, vip: Address, plan: Plan, topology: Topology) -> set[str]:
    """Return the routers that answer ARP for a VIP, or will once there is something to serve."""
    routers = {each for place in plan.attachments for each in place.routers}
    if not plan.rows:
        lookups = INTERFACES_ON, GATEWAYS_ON
        routers = {
            port.router_id for each in lookups for port in topology.find(each, lb.network_id)
        }
    return {each for each in routers if routing.delivers(each, vip, lb.network_id, topology)}


def without_router(lb: LoadBalancer, vips: Collection[Address], topology: Topology) -> Finding:
    subject, remedy = f"network {lb.network_id}", "Add the VIP's subnet to a router."
    if topology.first(IS_HIDDEN, lb.network_id):
        cause = (
            "Cannot tell whether it has a router, because it is another project's. Only a router "
            "answers ARP for a VIP."
        )
        return Finding(subject, cause, "If nobody is served, ask its owner.", harmless=True)
    which = "The VIP's network"
    if topology.find(INTERFACES_ON, lb.network_id):
        which = f"The subnet of {', '.join(map(str, vips))}"
    cause = f"{which} has no router, and only a router answers ARP for a VIP."
    return Finding(subject, cause, remedy)


def of_member(
    lb: LoadBalancer, member: Member, vip: Address, routers: Collection[str], topology: Topology
) -> Iterator[Finding]:
    """Judge the way to a member and back, for clients on the subnet of the VIP's `routers`."""
    subnet = member.subnet if member.subnet and member.address in member.subnet.cidr else None
    if subnet is None:
        if routers and not max(way(r, member.address, None, topology) for r in routers).arrives:
            cause = "No router connects the VIP with this address."
            yield Finding("", cause, "Correct the address, or give the VIP's router a route to it.")
        return
    if vip in subnet.cidr and subnet.network_id == lb.network_id:
        return
    if not routers and not topology.first(IS_HIDDEN, lb.network_id):
        return
    ways = (way(each, member.address, subnet.network_id, topology) for each in routers)
    there = max(ways, default=Way(Arrives.MAYBE))
    back = _way_back(lb, member, subnet, vip, there, topology)
    if not there.arrives or back == Way(Arrives.NO):
        cause = f"No router connects the VIP with the subnet {subnet.cidr}."
        remedy = "Add that subnet to the VIP's router"
        if not there.arrives and back.router_id:
            cause += f" The way ends at router {there.router_id}."
            remedy += ", or join the two routers and give each a route to the other's subnet"
        yield Finding("", cause, f"{remedy}.")
    elif not back.arrives:
        cause = f"Replies from the subnet {subnet.cidr} are lost at router {back.router_id}."
        yield Finding("", cause, "Give that router a route to the VIP's subnet, and the clients'.")
    elif off := _disabled_between(lb, member.address, subnet, vip, routers, topology):
        cause = f"The way to the subnet {subnet.cidr} and back passes the disabled {off}."
        yield Finding("", cause, "Enable that.")
    elif Arrives.MAYBE in (there.arrives, back.arrives):
        cause = (
            f"Cannot tell whether there is a route to the subnet {subnet.cidr} and back, because "
            "it would pass a router or a host that cannot be seen from here."
        )
        yield Finding("", cause, "If clients time out, ask whoever runs that.", harmless=True)


def way(router_id: str, address: Address, network_id: str | None, topology: Topology) -> Way:
    """Return the best way from a router to an address, on that network or else on any."""
    ends = routing.follow(router_id, address, topology)
    return max(
        (Way(_arrives(end, address, network_id, topology), end.router_id) for end in ends),
        default=Way(Arrives.NO, router_id),
    )


def disabled(router_id: str, address: Address, topology: Topology) -> Iterator[str]:
    """Name the disabled routers and router ports on the way from a router to an address."""
    for each, exits in routing.passed(router_id, address, topology).items():
        if topology.first(IS_DISABLED, each):
            yield f"router {each}"
        ports = (topology.first(PORT, port.id) for port in exits)
        yield from (f"port {port.id}" for port in ports if port and not port.enabled)


def _disabled_between(
    lb: LoadBalancer,
    address: Address,
    subnet: Subnet,
    vip: Address,
    routers: Collection[str],
    topology: Topology,
) -> str:
    """Name what blocks every way to a member, or every way back, except the VIP's routers."""
    interfaces = topology.find(INTERFACES_ON, subnet.network_id)
    of_member = [port.router_id for port in interfaces if port.is_on_link(address)]
    found: set[str] = set()
    for starts, to in (routers, (address, subnet.network_id)), (of_member, (vip, lb.network_id)):
        leading = (each for each in starts if way(each, *to, topology).arrives)
        blocks = [set(disabled(each, to[0], topology)) for each in leading]
        if all(blocks):
            found.update(*blocks)
    found.difference_update(*(disabled(each, vip, topology) for each in routers))
    return " and ".join(sorted(found))


def _arrives(
    end: routing.End, address: Address, network_id: str | None, topology: Topology
) -> Arrives:
    if end.networks:
        return Arrives.YES if network_id in (None, *end.networks) else Arrives.NO
    if end.handed_on or topology.first(IS_HIDDEN, end.router_id):
        return Arrives.MAYBE
    if topology.find(GATEWAYS_OF, end.router_id) and _is_exposed(network_id, address, topology):
        return Arrives.MAYBE
    return Arrives.NO


def _is_exposed(network_id: str | None, address: Address, topology: Topology) -> bool:
    """Whether routers outside the cloud may lead to it."""
    if network_id is None or topology.first(IS_HIDDEN, network_id):
        return True
    routers = {port.router_id for port in topology.find(INTERFACES_ON, network_id)}
    return (
        is_external(network_id, topology)
        or is_routed(routers, address.version, topology)
        or any(topology.first(IS_HIDDEN, each) for each in routers)
    )


def _way_back(
    lb: LoadBalancer, member: Member, subnet: Subnet, vip: Address, there: Way, topology: Topology
) -> Way:
    """Return the way of a member's replies. It names no router if the subnet has none."""
    network_id = subnet.network_id
    if any(port.network_id == network_id for port in topology.find(GATEWAYS_OF, there.router_id)):
        # Behind SNAT, the member replies to the gateway's own address.
        return there
    ways: dict[str | None, Way] = {
        port.router_id: way(port.router_id, vip, lb.network_id, topology)
        for port in topology.find(INTERFACES_ON, network_id)
        if port.is_on_link(member.address)
    }
    unseen = topology.first(IS_HIDDEN, network_id) or is_external(network_id, topology)
    best = max([*ways.values(), Way(Arrives.MAYBE if unseen else Arrives.NO)])
    told = [
        each
        for each in routing.subnet_routes(network_id, topology) or ()
        if each.cidr == subnet.cidr
    ]
    first = routing.first_routers(network_id, told, vip, topology)
    if first and not any(each in ways and ways[each].arrives is Arrives.YES for each in first):
        # The subnet's gateway is not the way, though the machine may have routes of its own.
        to_a_host = None in first and there.arrives is Arrives.MAYBE
        return best._replace(arrives=Arrives.MAYBE if best.arrives or to_a_host else Arrives.NO)
    return best
