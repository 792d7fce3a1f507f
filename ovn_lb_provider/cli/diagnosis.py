"""Why one load balancer may carry no traffic. Pure."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from octavia_lib.common.constants import ERROR

from ovn_lb_provider.clients.neutron import Opening
from ovn_lb_provider.helper.attachments import attachments
from ovn_lb_provider.helper.health import Health
from ovn_lb_provider.helper.plan import faces_outside, floating_ips_of
from ovn_lb_provider.helper.probes import Probes, port_of
from ovn_lb_provider.helper.services import Service, services
from ovn_lb_provider.helper.syntax import endpoint
from ovn_lb_provider.helper.topology import (
    GATEWAYS_OF,
    INTERFACES_OF,
    PORT,
    SWITCH,
    Topology,
)
from ovn_lb_provider.model.objects import Listener, LoadBalancer, Member
from ovn_lb_provider.model.record import Record

Openings = Mapping[str, Collection[Opening]]
"""What security groups admit, by port id. A port that is not listed admits everything."""

_MOST_NAMED = 5


class Finding(NamedTuple):
    subject: str
    cause: str
    remedy: str
    harmless: bool = False
    """It keeps some traffic out, but is probably meant to."""


def findings(
    record: Record, probes: Probes, openings: Openings, topology: Topology
) -> Iterator[Finding]:
    lb, health = record.lb, Health(probes, topology, record.reported)
    if not lb.enabled:
        yield Finding("", "It is disabled.", "Enable it.", harmless=True)
        return
    if not lb.listeners:
        yield Finding("", "It has no listener.", "Create one, with a pool.")
    routers = attachments(lb, floating_ips_of(lb, topology), topology).routers
    reached = {
        port.network_id
        for router_id in routers
        for lookup in (INTERFACES_OF, GATEWAYS_OF)
        for port in topology.find(lookup, router_id)
    }
    yield from _of_vips(lb, reached, topology)
    for listener in lb.listeners.values():
        yield from _of_listener(lb, listener)
    for subnet in probes.lacking:
        yield Finding(
            f"subnet {subnet.id}",
            "It has no probe port, so its members are not checked.",
            "Free an address in it. The agent's log has Neutron's answer.",
        )
    for service in services(lb):
        yield from _of_pool(lb, service, health)
        # A fault that a thousand members share is one finding.
        sufferers = defaultdict(list)
        for member in service.members:
            for finding in _of_member(lb, service, member, reached, health, openings):
                sufferers[finding].append(endpoint(member.address, member.port))
        for finding, names in sufferers.items():
            more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
            yield finding._replace(subject=f"member {', '.join(sorted(names)[:_MOST_NAMED])}{more}")


def _of_vips(lb: LoadBalancer, reached: Collection[str], topology: Topology) -> Iterator[Finding]:
    subject = f"network {lb.network_id}"
    if topology.first(SWITCH, lb.network_id) is None:
        yield Finding(subject, "The VIP's network is not in OVN.", "Run Neutron's repair tool.")
    elif lb.network_id not in reached:
        cause = "The VIP's network has no router, and only a router answers ARP for a VIP."
        yield Finding(subject, cause, "Add the VIP's subnet to a router.")
    for vip in lb.vips:
        port, subject = topology.first(PORT, vip.port_id), f"VIP {vip.address}"
        if port is None:
            cause = "Its port is gone, so Neutron may give the address to another."
            yield Finding(subject, cause, "Create the load balancer again.")
        elif port.up:
            cause = "Its port is plugged into a machine, which answers in its place."
            yield Finding(subject, cause, "Detach the port.")
    if lb.has_security_groups:
        cause = "It has VIP security groups, which filter nothing."
        yield Finding("", cause, "Remove them, and use allowed_cidrs.")


def _of_listener(lb: LoadBalancer, listener: Listener) -> Iterator[Finding]:
    subject = f"listener {listener.protocol}:{listener.port}"
    if not listener.enabled:
        yield Finding(subject, "It is disabled.", "Enable it.", harmless=True)
    elif listener.pool_id is None:
        yield Finding(subject, "It has no pool.", "Give it a default pool.")
    elif not lb.pools[listener.pool_id].enabled:
        yield Finding(subject, "Its pool is disabled.", "Enable the pool.", harmless=True)
    elif listener.allowed_cidrs:
        ranges = ", ".join(sorted(map(str, listener.allowed_cidrs)))
        remedy = "Add the client's address, as it is after any NAT, to allowed_cidrs."
        yield Finding(subject, f"It drops every source but {ranges}.", remedy, harmless=True)


def _of_pool(lb: LoadBalancer, service: Service, health: Health) -> Iterator[Finding]:
    subject = f"pool {service.pool.id}"
    if not service.members:
        cause = "It has no member that is enabled and has a weight above 0."
        yield Finding(subject, cause, "Add a member, enable one, or give one a weight.")
        return
    for family in sorted({vip.address.version for vip in lb.vips}):
        if not any(member.address.version == family for member in service.members):
            cause = f"It has no IPv{family} member, so the IPv{family} VIP serves nobody."
            yield Finding(subject, cause, "Add one.", harmless=True)
        elif any(member.backup for member in health.rotation(service, family)):
            yield Finding(subject, "No primary can serve, so the backups do.", "Restore a primary.")


def _of_member(
    lb: LoadBalancer,
    service: Service,
    member: Member,
    reached: Collection[str],
    health: Health,
    openings: Openings,
) -> Iterator[Finding]:
    port = port_of(member, health.topology)
    if member.subnet and member.subnet.network_id not in {lb.network_id, *reached}:
        cause = f"No router connects the VIP with the subnet {member.subnet.cidr}."
        yield Finding("", cause, "Add that subnet to the VIP's router.")
    if port is None:
        cause = "No Neutron port has this address in the member's subnet"
        remedy = "Correct the address or the subnet."
        if service.monitor:
            cause += ", so it cannot be probed and gets no traffic."
            yield Finding("", cause, f"{remedy} For a host outside Neutron, use no monitor.")
        else:
            yield Finding("", f"{cause}.", f"{remedy} A host outside Neutron is fine.", True)
        return
    if not (port.enabled and port.up):
        yield Finding("", "Its port is down.", "Start the machine, or disable the member.")
    elif service.monitor and health.of(member, service) == ERROR:
        cause = "It fails its health check."
        yield Finding("", cause, "Have the server listen on that address and port.")
    if port.id in openings:
        yield from _of_security_groups(lb, service, member, openings[port.id], health.topology)


def _of_security_groups(
    lb: LoadBalancer,
    service: Service,
    member: Member,
    openings: Collection[Opening],
    topology: Topology,
) -> Iterator[Finding]:
    fitting = [
        each
        for each in openings
        if each.admits(member.address.version, service.protocol, member.port)
    ]
    ranges = {each.source for each in fitting if each.source}
    if any(each.prefixlen == 0 for each in ranges):
        return
    sources = sorted(map(str, ranges)) + sorted({f"group {e.group}" for e in fitting if e.group})
    cause = f"Its security groups admit {'only ' + ', '.join(sources) if sources else 'nobody'}"
    cause += f" to {service.protocol.upper()} port {member.port}."
    if service.monitor:
        cause += " Probes bypass them, so it can be ONLINE all the same."
    # Clients from outside are in no group.
    blocked = not fitting or (not ranges and faces_outside(lb, topology))
    remedy = "Add a rule for the clients' own addresses: OVN does not replace them."
    yield Finding("", cause, remedy, harmless=not blocked)
