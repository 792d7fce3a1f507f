"""Whether a member's security groups admit a load balancer's clients. Pure.

OVN keeps a client's own address, and its probes bypass the groups. `checks` has the nodes'.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from ipaddress import ip_network

from ovn_lb_provider.cidrs import Cidr, collapsed, covers
from ovn_lb_provider.cli.finding import Finding
from ovn_lb_provider.cli.ingress_rules import IngressRule
from ovn_lb_provider.helper import routing
from ovn_lb_provider.helper.front_ends import endpoints, is_external, is_routed
from ovn_lb_provider.helper.plan import Plan
from ovn_lb_provider.helper.routing import IS_HIDDEN, overlap
from ovn_lb_provider.helper.served_pools import ServedPool
from ovn_lb_provider.helper.topology import INTERFACES_OF, INTERFACES_ON, SwitchPort, Topology
from ovn_lb_provider.model.objects import Address, LoadBalancer, Member

_EVERYONE = {4: ip_network("0.0.0.0/0"), 6: ip_network("::/0")}


@dataclass(frozen=True)
class Clients:
    """Where the clients of one pool can come from, in one IP family."""

    allowed: Collection[Cidr]
    """What its listeners let through."""
    inside: Collection[Cidr]
    """The subnets of the routers that lead to a VIP."""
    floating_ips: Collection[Address]
    vips: Collection[Address]
    from_outside: bool
    only_inside: bool
    """No other source can reach a VIP at all."""


def clients_of(
    lb: LoadBalancer, served: ServedPool, family: int, plan: Plan, topology: Topology
) -> Clients:
    ends = [e for each in plan.attachments for e in each.front_ends if e.address.version == family]
    floating = [each for each in ends if each.router_id]
    floating_ips = {ip for each in served.listeners for ip, _ in endpoints(floating, each)}
    routers = {each for place in plan.attachments for each in place.routers}
    ports = [port for each in routers for port in topology.find(INTERFACES_OF, each)]
    inside = [cidr for port in ports for cidr in port.cidrs if cidr.version == family]
    ranges = (r for each in served.listeners for r in each.allowed_cidrs or _EVERYONE.values())
    allowed = collapsed(each for each in ranges if each.version == family)
    routed = is_external(lb.network_id, topology) or is_routed(routers, family, topology)
    from_outside = bool(floating_ips) or (routed and plan.faces_outside and family == 4)
    more_routes = any(
        topology.find(IS_HIDDEN, port.router_id)
        or topology.find(IS_HIDDEN, port.network_id)
        or {peer.router_id for peer in topology.find(INTERFACES_ON, port.network_id)} - routers
        or routing.routes_through(port, topology)
        for port in ports
    )
    return Clients(
        allowed,
        inside,
        sorted(floating_ips, key=int),
        [vip.address for vip in lb.vips],
        from_outside and not covers(inside, allowed),
        only_inside=bool(inside) and family == 4 and not (floating_ips or routed or more_routes),
    )


def findings(
    served: ServedPool,
    member: Member,
    port: SwitchPort,
    ingress_rules: Collection[IngressRule],
    clients: Clients,
    probes_bypass: bool,
    topology: Topology,
) -> Iterator[Finding]:
    family = member.address.version
    fitting = [each for each in ingress_rules if each.admits(family, served.protocol, member.port)]
    ranges = collapsed(each.source for each in fitting if each.source)
    if covers(ranges, clients.allowed):
        return
    where = f"{served.protocol.upper()} port {member.port}"
    remedy = "Add a rule for the clients' own addresses: OVN does not replace them."
    if topology.first(IS_HIDDEN, port.id) or any(each.unreadable for each in fitting):
        cause = f"Cannot tell who is admitted to {where}: a group is another project's."
        yield Finding("", cause, remedy, harmless=True)
        return
    groups = sorted({f"group {each.group}" for each in fitting if each.group})
    sources = ", ".join([*map(str, ranges), *groups])
    cause = f"Its security groups admit {'only ' + sources if sources else 'nobody'} to {where}."
    own = [ip_network(each) for each in (*clients.vips, *clients.floating_ips)]
    others = [each for each in ranges if each not in own]
    useful = [each for each in others if _meets(each, clients.allowed)]
    blocked = True
    if not fitting:
        pass
    elif not (others or groups):
        cause += " That is the load balancer's own address, and no client comes from it."
    elif not (useful or groups):
        cause += " The listener's allowed_cidrs drop those."
    elif clients.from_outside and not any(_is_for_outside(each, clients) for each in useful):
        through = " or ".join(map(str, clients.floating_ips)) or "a gateway"
        cause += f" That shuts out the clients that come through {through}."
    elif clients.only_inside and not (groups or any(_meets(e, clients.inside) for e in useful)):
        cause += " No such client can reach the VIP."
    else:
        blocked = False
    if probes_bypass:
        cause += " Probes bypass them, so it can be ONLINE all the same."
    yield Finding("", cause, remedy, harmless=not blocked)


def _is_for_outside(admitted: Cidr, clients: Clients) -> bool:
    """Whether a rule is meant for outside clients. One around the inside subnets usually is not."""
    if covers(clients.inside, [admitted]):
        return False
    return (
        not (clients.floating_ips and _meets(admitted, clients.inside))
        or any(each in admitted for each in clients.floating_ips)
        or any(
            each.prefixlen and overlap(each, admitted) and not _meets(each, clients.inside)
            for each in clients.allowed
        )
    )


def _meets(cidr: Cidr, others: Iterable[Cidr]) -> bool:
    return any(overlap(cidr, each) for each in others)
