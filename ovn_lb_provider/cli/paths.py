"""The ways in which a machine at the VIP's address could be reached, and the VIP cannot. Pure."""

from collections.abc import Iterator

from ovn_lb_provider.cli.finding import Finding
from ovn_lb_provider.helper import routing
from ovn_lb_provider.helper.front_ends import can_override, forwarded, is_external
from ovn_lb_provider.helper.plan import Plan, has_stateless_clients
from ovn_lb_provider.helper.topology import INTERFACES_OF, Topology
from ovn_lb_provider.model.features import Feature
from ovn_lb_provider.model.objects import Address, LoadBalancer, Subnet


def findings(lb: LoadBalancer, plan: Plan, topology: Topology) -> Iterator[Finding]:
    if not plan.rows:
        return
    yield from dict.fromkeys(_of_routes(lb, plan, topology))
    for router_id in sorted(plan.multihomed_routers):
        cause = (
            "It has several gateways, and OVN translates a reply only where its request came in."
        )
        yield Finding(f"router {router_id}", cause, "Use a router with one gateway.")
    attached = {each for place in plan.attachments for each in place.switches}
    for network_id in sorted(attached - plan.stateless_networks):
        if has_stateless_clients(network_id, topology):
            cause = (
                "Clients with a stateless security group are balanced only from OVN "
                f"{Feature.STATELESS_CLIENTS}, on an overlay network with this project alone."
            )
            yield Finding(f"network {network_id}", cause, "Give them stateful groups.", True)
    if not can_override(topology) and any(any(forwarded(lb, vip, topology)) for vip in lb.vips):
        cause = "A port forwarding leads to it, and cannot be served while OVN samples drops."
        yield Finding("", cause, "Give the VIP a floating IP of its own.")


def _of_routes(lb: LoadBalancer, plan: Plan, topology: Topology) -> Iterator[Finding]:
    """Find routers with no route to a member. A client's own switch picks the member."""
    subnets = {member.subnet for member in lb.members.values() if member.subnet}
    for place in plan.attachments:
        for vip in (each.address for each in place.front_ends if not each.router_id):
            leading = routing.leading_to(vip, lb.network_id, topology)
            for router_id in sorted(leading):
                ports = topology.find(INTERFACES_OF, router_id)
                networks = {port.network_id for port in ports} - {lb.network_id}
                missing = sorted(
                    str(subnet.cidr)
                    for subnet in subnets
                    if subnet.cidr.version == vip.version
                    and routing.has_route(router_id, vip, topology)
                    and not _reaches(router_id, subnet, topology)
                )
                if missing and networks and len(leading | place.routers.keys()) > 1:
                    cause = (
                        f"It has a route to the VIP, but none to members in {', '.join(missing)}."
                    )
                    remedy = "Add that route, if there are clients behind it."
                    yield Finding(
                        f"router {router_id}", cause, remedy, router_id not in place.routers
                    )
                elif not missing:
                    yield from _of_shared(sorted(networks - place.switches.keys()), vip)


def _reaches(router_id: str, subnet: Subnet, topology: Topology) -> bool:
    return (
        routing.has_way_to(router_id, subnet, topology)
        or is_external(subnet.network_id, topology)
        or router_id in routing.leading_to(subnet.cidr[0], subnet.network_id, topology)
        or _ends_unseen(router_id, subnet, topology)
    )


def _ends_unseen(router_id: str, subnet: Subnet, topology: Topology) -> bool:
    ends = routing.follow(router_id, subnet.cidr[0], topology)
    return any(topology.first(routing.IS_HIDDEN, each.router_id) for each in ends)


def _of_shared(network_ids: list[str], vip: Address) -> Iterator[Finding]:
    for network_id in network_ids:
        cause = f"It is shared, and its gateway does not lead to {vip}, so nobody on it is served."
        remedy = "If clients are there, give its subnets a host route to the VIP's router."
        yield Finding(f"network {network_id}", cause, remedy, harmless=True)
