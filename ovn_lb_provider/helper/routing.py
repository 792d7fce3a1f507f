"""Where Neutron takes the packets for an address: by routers' routes, and by subnets' gateways."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from ovn_lb_provider.cidrs import Cidr
from ovn_lb_provider.helper.topology import (
    GATEWAYS_OF,
    INTERFACES_OF,
    INTERFACES_ON,
    ROUTE,
    ROUTES_OF,
    SUBNET_ROUTES,
    Lookup,
    Route,
    RouterPort,
    SubnetRoutes,
    Topology,
)
from ovn_lb_provider.model.objects import Address, Subnet

# Only a topology that was read from Neutron's API has this.
IS_HIDDEN = Lookup[bool]("network, router or port id")
"""There if its ports, its routes or its security groups' rules are not all known."""


class End(NamedTuple):
    """The last router that packets reach. Unless it says otherwise, they go to its gateway."""

    router_id: str
    networks: frozenset[str] = frozenset()
    """Those that it delivers them on."""
    handed_on: bool = False
    """A static route sends them to a host that is no router of Neutron's."""


def ports_of(router_id: str, topology: Topology) -> list[RouterPort]:
    return [*topology.find(INTERFACES_OF, router_id), *topology.find(GATEWAYS_OF, router_id)]


def delivers(router_id: str, address: Address, network_id: str, topology: Topology) -> bool:
    """Whether a router puts packets for the address straight onto that network."""
    ports, next_hops = _decision(router_id, address, topology)
    return not next_hops and {port.network_id for port in ports} == {network_id}


def follow(router_id: str, address: Address, topology: Topology) -> Iterator[End]:
    """Yield where packets for the address end up, by any way that is not a loop."""
    seen, waiting = {router_id}, [router_id]
    while waiting:
        ports, next_hops = _decision(current := waiting.pop(), address, topology)
        onward = {each for each in _next_routers(current, address, topology) if each}
        interfaces = topology.find(INTERFACES_OF, current)
        if not onward:
            inward = any(hop and p.is_on_link(hop) for hop in next_hops for p in interfaces)
            handed_on = any(next_hops) and (inward or has_route(current, address, topology))
            yield End(current, frozenset(port.network_id for port in ports), handed_on)
        waiting += onward - seen
        seen |= onward


def passed(router_id: str, address: Address, topology: Topology) -> dict[str, list[RouterPort]]:
    """Return each router that packets for the address come to, and the ports they leave by."""
    exits: dict[str, list[RouterPort]] = {}
    waiting = [router_id]
    while waiting:
        ports, hops = _decision(current := waiting.pop(), address, topology)
        own = ports_of(current, topology)
        exits[current] = ports or [p for p in own if any(h and p.is_on_link(h) for h in hops)]
        waiting += filter(None, _next_routers(current, address, topology) - exits.keys())
    return exits


def routes_through(port: RouterPort, topology: Topology) -> list[Route]:
    """Return the static routes whose next hop is on a router port's link."""
    routes = _routes(port.router_id, topology)
    return [each for each in routes if each.next_hop and port.is_on_link(each.next_hop)]


def has_route(router_id: str, address: Address, topology: Topology) -> bool:
    """Whether a router knows the address by more than its default route."""
    return any(port.is_on_link(address) for port in ports_of(router_id, topology)) or any(
        route.destination.prefixlen and address in route.destination
        for route in _routes(router_id, topology)
    )


def has_way_to(router_id: str, subnet: Subnet, topology: Topology) -> bool:
    """Whether a router is on a subnet's network, or has more than its default route into it."""
    if any(port.network_id == subnet.network_id for port in ports_of(router_id, topology)):
        return True
    return not has_twin_of(router_id, subnet, topology) and any(
        route.destination.prefixlen and overlap(route.destination, subnet.cidr)
        for route in _routes(router_id, topology)
    )


def has_twin_of(router_id: str, subnet: Subnet, topology: Topology) -> bool:
    """Whether a router has another network that uses some of a subnet's addresses."""
    return any(
        port.network_id != subnet.network_id and overlap(cidr, subnet.cidr)
        for port in topology.find(INTERFACES_OF, router_id)
        for cidr in port.cidrs
    )


def upstream(
    routers: Collection[str],
    address: Address,
    topology: Topology,
    admits: Callable[[str], bool] = lambda _: True,
) -> set[str]:
    """Return the other routers whose static routes for the address lead to one of these.

    The search neither returns nor passes a router that `admits` turns down.
    """
    reached, waiting = set(routers), list(routers)
    while waiting:
        for port in topology.find(INTERFACES_OF, waiting.pop()):
            for peer in topology.find(INTERFACES_ON, port.network_id):
                if peer.router_id in reached or not topology.find(ROUTES_OF, peer.router_id):
                    continue
                hops = _next_routers(peer.router_id, address, topology)
                if hops and hops <= reached and admits(peer.router_id):
                    reached.add(peer.router_id)
                    waiting.append(peer.router_id)
    return reached - set(routers)


def leading_to(address: Address, network_id: str, topology: Topology) -> set[str]:
    """Return the routers whose packets for the address end up on that network."""
    on_network = {port.router_id for port in topology.find(INTERFACES_ON, network_id)}
    direct = {each for each in on_network if delivers(each, address, network_id, topology)}
    return direct | upstream(direct, address, topology)


def subnet_routes(network_id: str, topology: Topology) -> Collection[SubnetRoutes] | None:
    """Return a network's routes, or None if Neutron has not been asked since its newest subnet."""
    subnets = topology.first(SUBNET_ROUTES, network_id)
    if subnets is None:
        return None
    seen = {cidr for port in topology.find(INTERFACES_ON, network_id) for cidr in port.cidrs}
    return subnets if seen <= {subnet.cidr for subnet in subnets} else None


def first_routers(
    network_id: str, subnets: Iterable[SubnetRoutes], address: Address, topology: Topology
) -> set[str | None]:
    """Return the routers that a network's machines send to. None stands for any other host."""
    found: set[str | None] = set()
    for subnet in subnets:
        if address in subnet.cidr:
            return {None}
        for route in _longest(subnet.routes, address):
            found.add(_router_at(route.next_hop, [network_id], topology))
    return found


def gateway_routers(
    network_id: str, subnets: Iterable[SubnetRoutes], topology: Topology
) -> set[str | None]:
    """Return the routers that are some subnet's default gateway."""
    defaults = (r for subnet in subnets for r in subnet.routes if not r.destination.prefixlen)
    return {_router_at(route.next_hop, [network_id], topology) for route in defaults}


def _next_routers(router_id: str, address: Address, topology: Topology) -> set[str | None]:
    interfaces = topology.find(INTERFACES_OF, router_id)
    return {
        _router_at(hop, (p.network_id for p in interfaces if hop and p.is_on_link(hop)), topology)
        for hop in _decision(router_id, address, topology)[1]
    }


def _decision(
    router_id: str, address: Address, topology: Topology
) -> tuple[list[RouterPort], list[Address | None]]:
    """Return the ports on whose link the address is, or the next hops. The longest prefix wins."""
    linked = [
        (cidr.prefixlen, port)
        for port in ports_of(router_id, topology)
        for cidr in port.cidrs
        if address in cidr
    ]
    longest = max((length for length, _ in linked), default=-1)
    routes = _longest(_routes(router_id, topology), address)
    if routes and routes[0].destination.prefixlen > longest:
        return [], [route.next_hop for route in routes]
    return [port for length, port in linked if length == longest], []


def _routes(router_id: str, topology: Topology) -> Iterator[Route]:
    for uuid in topology.first(ROUTES_OF, router_id) or ():
        yield from topology.find(ROUTE, uuid)


def _longest(routes: Iterable[Route], address: Address) -> list[Route]:
    fitting = [route for route in routes if address in route.destination]
    longest = max((route.destination.prefixlen for route in fitting), default=0)
    return [route for route in fitting if route.destination.prefixlen == longest]


def _router_at(address: Address | None, networks: Iterable[str], topology: Topology) -> str | None:
    ports = (port for each in networks for port in topology.find(INTERFACES_ON, each))
    return next((port.router_id for port in ports if address in port.ips), None)


def overlap(one: Cidr, other: Cidr) -> bool:
    return one[0] in other or other[0] in one
