"""ACLs: they drop the sources that `allowed_cidrs` leaves out, and refuse for a dead pool.

They never allow, so they cannot widen a security group. They are in port groups, because
Neutron's repair tool deletes ACLs that are directly on a switch. A group's ACLs apply to every
switch on which it has a port.

A packet is balanced by the first attached switch or router that it meets, and after that the VIP
is gone from it. So there are two groups. One filters what enters an attached switch. The other
filters what enters an attached router from any other switch, such as the external one. That names
the router's own port, and so leaves alone whoever else uses the same addresses there.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from ipaddress import collapse_addresses, ip_network, summarize_address_range
from typing import Any
from uuid import UUID, uuid5

from ovn_lb_provider.helper import syntax
from ovn_lb_provider.helper.attachments import Attachments
from ovn_lb_provider.helper.topology import (
    GATEWAYS_OF,
    INTERFACES_OF,
    INTERFACES_ON,
    PORT,
    Acl,
    Guard,
    Topology,
)
from ovn_lb_provider.model.objects import Address, Cidr, Listener, LoadBalancer

PRIORITY = 2000
"""Above Neutron's security groups, at 1001 and 1002."""
_EVERYONE = {4: ip_network("0.0.0.0/0"), 6: ip_network("::/0")}


def guard(
    lb: LoadBalancer,
    listeners: Iterable[Listener],
    refusing: Iterable[Listener],
    front_ends: Sequence[Address],
    attachments: Attachments,
    topology: Topology,
) -> tuple[frozenset[Guard], Attachments]:
    """The guards, and the attachments less any that cannot be guarded."""
    drops, refusals = list(_forbidden(listeners, front_ends)), list(_refused(refusing, front_ends))
    if not (drops or refusals):
        return frozenset(), attachments

    def existing(port_ids: Iterable[str]) -> set[UUID]:
        return {port.uuid for each in port_ids for port in topology.find(PORT, each)}

    switches, anchors = dict(attachments.switches), set()
    for network_id in attachments.switches if drops else []:
        vip_ports = [vip.port_id for vip in lb.vips if network_id == lb.network_id]
        router_ports = [port.id for port in topology.find(INTERFACES_ON, network_id)]
        if ports := existing(vip_ports + router_ports):
            anchors |= ports
        else:
            del switches[network_id]
    entrances = existing(
        port.id
        for router_id in attachments.routers
        for lookup in (INTERFACES_OF, GATEWAYS_OF)
        for port in topology.find(lookup, router_id)
        if port.network_id not in switches
    )

    name = f"ovn_lb_{uuid5(syntax.NAMESPACE, lb.id).hex}"
    inward = f"outport == @{name}_routers"
    at_switches = [Acl("from-lport", PRIORITY, each, "drop") for each in drops]
    at_routers = [
        *(Acl("to-lport", PRIORITY, f"{inward} && {each}", "drop") for each in drops),
        *(Acl("to-lport", PRIORITY - 1, f"{inward} && {each}", "reject") for each in refusals),
    ]
    guards = [
        Guard(f"{name}_switches", frozenset(anchors), frozenset(at_switches)),
        Guard(f"{name}_routers", frozenset(entrances), frozenset(at_routers)),
    ]
    return frozenset(e for e in guards if e.ports), Attachments(attachments.routers, switches)


def _refused(listeners: Iterable[Listener], front_ends: Sequence[Address]) -> Iterator[str]:
    """A router's own refusal would leave with the wrong source: Neutron's SNAT takes everything."""
    addresses = sorted((each for each in front_ends if each.version == 4), key=int)
    for listener in listeners if addresses else []:
        protocol = listener.protocol.lower()
        match = f"ip4.dst == {_set(addresses)} && {protocol}.dst == {listener.port}"
        yield f"{match} && tcp.flags == 0x002/0x012" if protocol == "tcp" else match


def _forbidden(listeners: Iterable[Listener], front_ends: Sequence[Address]) -> Iterator[str]:
    """Matches. A family that a listener names no range for is shut out altogether."""
    ports = defaultdict(list)
    for listener in listeners:
        if listener.allowed_cidrs:
            ports[listener.protocol.lower(), listener.allowed_cidrs].append(listener.port)
    for (protocol, allowed), numbers in ports.items():
        for family in {address.version for address in front_ends}:
            if others := complement(allowed, family):
                addresses = sorted((each for each in front_ends if each.version == family), key=int)
                to = f"ip{family}.dst == {_set(addresses)}"
                everyone = others == [_EVERYONE[family]]
                source = "" if everyone else f" && ip{family}.src == {_set(others)}"
                yield f"{to} && {protocol}.dst == {_set(sorted(numbers))}{source}"
                # A fragment shows no port, and the router would put it together and balance it.
                yield f"{to} && {protocol} && ip.is_frag{source}"


def complement(ranges: Collection[Cidr], family: int) -> list[Cidr]:
    """All other addresses. Never write `!=` instead: five ranges cost ovn-controller 4.6 GB."""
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
