"""ACLs: they drop the sources that `allowed_cidrs` leaves out, refuse for a dead pool, and let a
member answer itself.

Only the last overrides a security group, and only for a port's own packets. They are in port
groups, because Neutron's repair tool deletes ACLs that are directly on a switch. A group's ACLs
apply to every switch on which it has a port.

A packet is balanced by the first attached switch or router that it meets, and after that the VIP
is gone from it. So there are two groups. One filters what enters an attached switch. The other
filters what enters an attached router from any other switch, such as the external one. That names
the router's own port, and so leaves alone whoever else uses the same addresses there.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from ipaddress import collapse_addresses, ip_network, summarize_address_range
from itertools import product
from typing import Any
from uuid import UUID

from ovn_lb_provider.cidrs import Cidr
from ovn_lb_provider.helper import syntax
from ovn_lb_provider.helper.attachments import Attachments
from ovn_lb_provider.helper.front_ends import FrontEnd, endpoints
from ovn_lb_provider.helper.routing import ports_of
from ovn_lb_provider.helper.topology import (
    INTERFACES_ON,
    PORT,
    Acl,
    PortGroup,
    Topology,
)
from ovn_lb_provider.model.objects import Address, Listener, LoadBalancer

PRIORITY = 2000
"""Above Neutron's security groups, at 1001 and 1002."""
_HAIRPIN_PRIORITY = 1003
_EVERYONE = {4: ip_network("0.0.0.0/0"), 6: ip_network("::/0")}


def plan_acls(
    lb: LoadBalancer,
    listeners: Iterable[Listener],
    refusing: Iterable[Listener],
    filtered_networks: Collection[str],
    attachments: Attachments,
    topology: Topology,
) -> tuple[frozenset[PortGroup], Attachments]:
    """Return the port groups, and the attachments less any switch that they cannot filter."""
    ends = attachments.front_ends
    drops, refusals = list(_forbidden(listeners, ends)), list(_refused(refusing, ends))
    with_hairpins = [each for each in attachments.switches if each in filtered_networks]
    if not (drops or refusals or with_hairpins):
        return frozenset(), attachments

    def existing(port_ids: Iterable[str]) -> frozenset[UUID]:
        return frozenset(port.uuid for each in port_ids for port in topology.find(PORT, each))

    def router_ports(network_id: str) -> frozenset[UUID]:
        return existing(port.id for port in topology.find(INTERFACES_ON, network_id))

    def anchors_on(network_id: str) -> frozenset[UUID]:
        """Return ports that bring a group's ACLs to the switch: routers', or else idle VIPs'."""
        if (found := router_ports(network_id)) or network_id != lb.network_id:
            return found
        vip_ports = (port for each in ends for port in topology.find(PORT, each.vip.port_id))
        return frozenset(port.uuid for port in vip_ports if not port.up)

    switches, anchors = dict(attachments.switches), set[UUID]()
    port_groups, at_switches = [], [Acl("from-lport", PRIORITY, each, "drop") for each in drops]
    hairpins = frozenset(_hairpins(ends) if with_hairpins else ())
    for network_id in with_hairpins:
        if ports := router_ports(network_id):
            name = syntax.port_group(network_id, "hairpins")
            port_groups.append(PortGroup(name, ports, hairpins, is_shared=True))
        elif ports := anchors_on(network_id):
            at_switches += hairpins
            anchors |= ports
    for network_id in attachments.switches if drops else ():
        if ports := anchors_on(network_id):
            anchors |= ports
        else:
            del switches[network_id]
    # Routers may hand each other packets for some other host at the address. So filter at ours.
    has_transit = bool(drops) and any(
        len({port.router_id for port in topology.find(INTERFACES_ON, each)}) > 1
        for each in switches.keys() - {lb.network_id}
    )
    entrances = existing(
        port.id
        for router_id in attachments.routers
        for port in ports_of(router_id, topology)
        if has_transit or port.network_id not in switches
    )

    of_switches, of_routers = (
        syntax.port_group(lb.id + attachments.label, each) for each in ("switches", "routers")
    )
    inward = f"outport == @{of_routers}"
    for family, addresses in _by_family(ends) if has_transit else ():
        from_routers = f"inport == @{of_switches} && ip{family}.dst == {addresses}"
        at_switches.append(Acl("from-lport", PRIORITY + 1, from_routers, "allow"))
    at_routers = [
        *(Acl("to-lport", PRIORITY, f"{inward} && {each}", "drop") for each in drops),
        *(Acl("to-lport", PRIORITY - 1, f"{inward} && {each}", "reject") for each in refusals),
    ]
    port_groups += [
        PortGroup(of_switches, frozenset(anchors), frozenset(at_switches)),
        PortGroup(of_routers, entrances, frozenset(at_routers)),
    ]
    needed = frozenset(each for each in port_groups if each.ports and each.acls)
    return needed, attachments._replace(switches=switches)


def merged(groups: Iterable[PortGroup]) -> frozenset[PortGroup]:
    """Join the parts that a load balancer's front ends have in one network's group."""
    by_name: dict[str, PortGroup] = {}
    for group in groups:
        by_name[group.name] = replace(group, acls=group.acls | by_name.get(group.name, group).acls)
    return frozenset(by_name.values())


def _hairpins(ends: Iterable[FrontEnd]) -> Iterator[Acl]:
    """A member that is chosen for its own connection gets it from the VIP, which is in no group.

    A switch sets the flag only on a packet that returns to the port that sent it.
    """
    for family, addresses in _by_family(ends):
        match = f"flags.loopback == 1 && ip{family}.src == {addresses}"
        yield Acl("to-lport", _HAIRPIN_PRIORITY, match, "allow")


def _by_family(ends: Iterable[FrontEnd]) -> Iterator[tuple[int, str]]:
    addresses = {each.address for each in ends}
    for family in {each.version for each in addresses}:
        yield family, _set(sorted((each for each in addresses if each.version == family), key=int))


def _refused(listeners: Iterable[Listener], ends: Sequence[FrontEnd]) -> Iterator[str]:
    """Yield the matches to reject. A router's own refusal would get the wrong source by SNAT."""
    for listener in listeners:
        protocol = listener.transport
        for addresses, ports in _destinations([listener], ends, 4):
            match = f"ip4.dst == {_set(addresses)} && {protocol}.dst == {ports[0]}"
            yield f"{match} && tcp.flags == 0x002/0x012" if protocol == "tcp" else match


def _forbidden(listeners: Iterable[Listener], ends: Sequence[FrontEnd]) -> Iterator[str]:
    """Yield the matches to drop. A family that a listener names no range for is shut out."""
    alike = defaultdict(list)
    for listener in listeners:
        if listener.allowed_cidrs:
            alike[listener.transport, listener.allowed_cidrs].append(listener)
    for ((protocol, allowed), group), family in product(alike.items(), _EVERYONE):
        if others := complement(allowed, family):
            source = (
                "" if others == [_EVERYONE[family]] else f" && ip{family}.src == {_set(others)}"
            )
            for addresses, ports in _destinations(group, ends, family):
                to = f"ip{family}.dst == {_set(addresses)}"
                yield f"{to} && {protocol}.dst == {_set(ports)}{source}"
                # A fragment shows no port, and the router would put it together and balance it.
                yield f"{to} && {protocol} && ip.is_frag{source}"


def _destinations(
    listeners: Collection[Listener], ends: Sequence[FrontEnd], family: int
) -> Iterator[tuple[list[Address], list[int]]]:
    """Yield lists of addresses and ports, of which every pair leads to one of the listeners."""
    whole = [e.address for e in ends if e.address.version == family and not e.forwarding]
    if whole:
        yield sorted(whole, key=int), sorted(listener.port for listener in listeners)
    forwarded = [each for each in ends if each.address.version == family and each.forwarding]
    for listener in listeners:
        yield from (([address], [port]) for address, port in endpoints(forwarded, listener))


def complement(ranges: Collection[Cidr], family: int) -> list[Cidr]:
    """Return all other addresses. With `!=` instead, five ranges cost ovn-controller 4.6 GB."""
    everyone: Any = _EVERYONE[family]
    own: list[Any] = [each for each in ranges if each.version == family]
    taken = list(collapse_addresses(own))
    starts = [0, *(int(each[-1]) + 1 for each in taken)]
    ends = [*(int(each[0]) - 1 for each in taken), int(everyone[-1])]
    return [
        each
        for start, end in zip(starts, ends, strict=True)
        if start <= end
        for each in summarize_address_range(everyone[start], everyone[end])
    ]


def _set(values: Iterable[Address | Cidr | int]) -> str:
    return f"{{{', '.join(map(str, values))}}}"
