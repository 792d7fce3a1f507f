"""Why one load balancer may carry no traffic. Pure."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from ovn_lb_provider.cli import paths
from ovn_lb_provider.cli.finding import Finding
from ovn_lb_provider.clients.neutron import Opening
from ovn_lb_provider.helper.health import Health, dead_chassis_of
from ovn_lb_provider.helper.plan import Plan
from ovn_lb_provider.helper.probes import OFF_CHASSIS, port_of
from ovn_lb_provider.helper.routing import has_route, ports_of
from ovn_lb_provider.helper.services import Service, services
from ovn_lb_provider.helper.syntax import endpoint
from ovn_lb_provider.helper.topology import INTERFACES_ON, PORT, SWITCH, Port, Topology
from ovn_lb_provider.model.objects import Listener, LoadBalancer, Member

Openings = Mapping[str, Collection[Opening]]
"""What security groups admit, by port id. A port that is not listed admits everything."""

_MOST_NAMED = 5


def findings(
    lb: LoadBalancer, plan: Plan, openings: Openings, topology: Topology
) -> Iterator[Finding]:
    if not lb.enabled:
        yield Finding("", "It is disabled.", "Enable it.", harmless=True)
        return
    if not lb.listeners:
        yield Finding("", "It has no listener.", "Create one, with a pool.")
    routers = {each for place in plan.attachments for each in place.routers}
    reached = {port.network_id for each in routers for port in ports_of(each, topology)}
    yield from _of_vips(lb, plan, reached, topology)
    if plan.lost_vips == lb.vips:
        return
    yield from paths.findings(lb, plan, topology)
    for listener in lb.listeners.values():
        yield from _of_listener(lb, listener)
    for lacking in plan.probes.lacking:
        yield Finding(
            f"subnet {lacking.id}",
            "It has no probe port, so its members are not checked.",
            "Free an address in it. The agent's log has Neutron's answer.",
        )
    for service in services(lb):
        yield from _of_pool(lb, service, plan.health)
        # A fault that a thousand members share is one finding.
        sufferers = defaultdict(list)
        for member in service.members:
            found = list(_of_member(service, member, plan, openings, topology))
            if (subnet := member.subnet) and subnet.network_id not in {lb.network_id, *reached}:
                routed = any(has_route(each, member.address, topology) for each in routers)
                cause = f"No router connects the VIP with the subnet {subnet.cidr}."
                found += [Finding("", cause, "Add that subnet to the VIP's router.")] * (not routed)
            for finding in found:
                sufferers[finding].append(endpoint(member.address, member.port))
        for finding, names in sufferers.items():
            more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
            yield finding._replace(subject=f"member {', '.join(sorted(names)[:_MOST_NAMED])}{more}")


def _of_vips(
    lb: LoadBalancer, plan: Plan, reached: Collection[str], topology: Topology
) -> Iterator[Finding]:
    subject = f"network {lb.network_id}"
    if topology.first(SWITCH, lb.network_id) is None:
        remedy = (
            "Run Neutron's repair tool. A VLAN has no switch while Neutron's "
            "logical_switch_per_vlan_segment is on, so use another network then."
        )
        yield Finding(subject, "The VIP's network is not in OVN.", remedy)
    elif lb.network_id not in reached and (
        plan.rows or not topology.find(INTERFACES_ON, lb.network_id)
    ):
        cause = "The VIP's network has no router, and only a router answers ARP for a VIP."
        yield Finding(subject, cause, "Add the VIP's subnet to a router.")
    for vip in lb.vips:
        port, subject = topology.first(PORT, vip.port_id), f"VIP {vip.address}"
        if vip in plan.lost_vips:
            cause = "It is not served, because no port of the load balancer's project holds it."
            remedy = "Create the load balancer again, or see the option trusted_projects."
            yield Finding(subject, cause, remedy)
        elif port is None:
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
    service: Service, member: Member, plan: Plan, openings: Openings, topology: Topology
) -> Iterator[Finding]:
    port = port_of(member, topology)
    if member.address in plan.member_ports.bypassing:
        cause = (
            "It has a distributed floating IP, so it gets no client that comes through a gateway."
        )
        remedy = (
            "Remove that floating IP. One of the same project is centralised once a VIP has one."
        )
        yield Finding("", cause, remedy, harmless=not plan.faces_outside)
    if port is None:
        cause = "No Neutron port has this address in the member's subnet"
        remedy = "Correct the address or the subnet."
        if service.monitor:
            cause += ", so it cannot be probed and gets no traffic."
            yield Finding("", cause, f"{remedy} For a host outside Neutron, use no monitor.")
        else:
            yield Finding("", f"{cause}.", f"{remedy} A host outside Neutron is fine.", True)
        return
    if member.id in plan.probes.exempt:
        yield _of_exempt(port)
    if chassis := dead_chassis_of(port, topology):
        cause = f"Its chassis {chassis} does not answer."
        yield Finding("", cause, "Restore that host or its ovn-controller, or move the machine.")
    elif not (port.enabled and (port.up or port.type in OFF_CHASSIS)):
        yield Finding("", "Its port is down.", "Start the machine, or disable the member.")
    elif plan.health.fails(member):
        cause = "It fails its health check."
        yield Finding("", cause, "Have the server listen on that address and port.")
    if port.id in openings:
        yield from _of_security_groups(service, member, openings[port.id], plan.faces_outside)


def _of_exempt(port: Port) -> Finding:
    if port.type in OFF_CHASSIS:
        cause = f"It is served unchecked, because OVN cannot probe a port of type {port.type}."
        return Finding("", cause, "Disable the member when it fails.", harmless=True)
    cause = "It is served unchecked, because its port belongs to another project."
    return Finding("", cause, "See the option trusted_projects.", harmless=True)


def _of_security_groups(
    service: Service, member: Member, openings: Collection[Opening], faces_outside: bool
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
    blocked = not fitting or (not ranges and faces_outside)
    remedy = "Add a rule for the clients' own addresses: OVN does not replace them."
    yield Finding("", cause, remedy, harmless=not blocked)
