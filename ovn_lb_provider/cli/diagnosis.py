"""Why one load balancer may carry no traffic. Pure."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from types import MappingProxyType

from ovn_lb_provider.cli import checks, paths, proxies, routes, security_groups
from ovn_lb_provider.cli.finding import Finding
from ovn_lb_provider.cli.ingress_rules import IngressRule
from ovn_lb_provider.helper.health import Health, dead_chassis_of
from ovn_lb_provider.helper.plan import Plan
from ovn_lb_provider.helper.probes import OFF_CHASSIS, port_of
from ovn_lb_provider.helper.routing import IS_HIDDEN
from ovn_lb_provider.helper.served_pools import ServedPool, served_pools
from ovn_lb_provider.helper.syntax import endpoint
from ovn_lb_provider.helper.topology import IS_DISABLED, PORT, SWITCH, SwitchPort, Topology
from ovn_lb_provider.model.objects import Address, Listener, LoadBalancer, Member

RulesByPort = Mapping[str, Collection[IngressRule]]
"""What security groups admit, by port id. A port that is not listed admits everything."""
Routers = Mapping[Address, Collection[str]]
"""The ids of those that answer for each VIP."""

_MOST_NAMED = 5


def findings(
    lb: LoadBalancer,
    plan: Plan,
    ingress_rules: RulesByPort,
    topology: Topology,
    reported: Mapping[str, str] = MappingProxyType({}),
) -> Iterator[Finding]:
    """`reported` has the operating statuses that Octavia shows."""
    if not lb.enabled:
        yield Finding("", "It is disabled.", "Enable it.", harmless=True)
        return
    if not lb.listeners:
        yield Finding("", "It has no listener.", "Create one, with a pool.")
    routers = {v.address: routes.routers_of_vip(lb, v.address, plan, topology) for v in lb.vips}
    yield from _of_routers(lb, plan, routers, topology)
    yield from _of_vips(lb, plan, topology)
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
    yield from checks.of_checkers(lb, plan.node_checks, reported, topology)
    yield from proxies.of_instances(lb, plan, topology)
    for served in served_pools(lb):
        yield from _of_pool(lb, served, plan.health)
        yield from _of_members(lb, served, plan, routers, ingress_rules, topology)


def port_ids(lb: LoadBalancer, plan: Plan, topology: Topology) -> set[str]:
    """Return the ports whose ingress rules `findings` needs."""
    ports = [port_of(member, topology) for member in lb.members.values()]
    checked = plan.node_checks.members.values()
    ports += (checks.probed_port(each, plan.node_checks, topology) for each in checked)
    return {port.id for port in ports if port}


def _of_routers(
    lb: LoadBalancer, plan: Plan, routers: Routers, topology: Topology
) -> Iterator[Finding]:
    unserved = [v.address for v in lb.vips if not routers[v.address] and v not in plan.lost_vips]
    if topology.first(SWITCH, lb.network_id) is None:
        remedy = (
            "Run Neutron's repair tool. A VLAN has no switch while Neutron's "
            "logical_switch_per_vlan_segment is on, so use another network then."
        )
        yield Finding(f"network {lb.network_id}", "The VIP's network is not in OVN.", remedy)
    elif unserved:
        yield routes.without_router(lb, unserved, topology)
    for router_id in sorted({each for found in routers.values() for each in found}):
        if topology.first(IS_DISABLED, router_id):
            cause = "It is disabled, so it does not answer for the VIP."
            yield Finding(f"router {router_id}", cause, "Enable it.")
            continue
        vips = (vip for vip in routers if router_id in routers[vip])
        for name in sorted({e for vip in vips for e in routes.disabled(router_id, vip, topology)}):
            cause = "It is disabled, so its router does not answer for the VIP."
            yield Finding(name, cause, "Enable it.")


def _of_vips(lb: LoadBalancer, plan: Plan, topology: Topology) -> Iterator[Finding]:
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
    elif listener.protocol == "PROMETHEUS" or lb.policies_of(listener.id):
        return
    elif listener.pool_id is None:
        yield Finding(subject, "It has no pool.", "Give it a default pool.")
    elif not lb.pools[listener.pool_id].enabled:
        yield Finding(subject, "Its pool is disabled.", "Enable the pool.", harmless=True)
    elif listener.allowed_cidrs:
        ranges = ", ".join(sorted(map(str, listener.allowed_cidrs)))
        remedy = "Add the client's address, as it is after any NAT, to allowed_cidrs."
        yield Finding(subject, f"It drops every source but {ranges}.", remedy, harmless=True)


def _of_pool(lb: LoadBalancer, served: ServedPool, health: Health) -> Iterator[Finding]:
    subject = f"pool {served.pool.id}"
    if not served.members:
        cause = "It has no member that is enabled and has a weight above 0."
        yield Finding(subject, cause, "Add a member, enable one, or give one a weight.")
        return
    by_ovn = lb.vips if served.pool.id not in lb.proxied_pool_ids else ()
    for family in sorted({vip.address.version for vip in by_ovn}):
        if not any(member.address.version == family for member in served.members):
            cause = f"It has no IPv{family} member, so the IPv{family} VIP serves nobody."
            yield Finding(subject, cause, "Add one.", harmless=True)
        elif any(member.backup for member in health.rotation(served, family)):
            yield Finding(subject, "No primary can serve, so the backups do.", "Restore a primary.")


def _of_members(
    lb: LoadBalancer,
    served: ServedPool,
    plan: Plan,
    routers: Routers,
    ingress_rules: RulesByPort,
    topology: Topology,
) -> Iterator[Finding]:
    """Yield the members' faults. One that a thousand members share is one finding."""
    clients = {f: security_groups.clients_of(lb, served, f, plan, topology) for f in (4, 6)}
    affected = defaultdict(list)
    for member in served.members:
        family, port = member.address.version, port_of(member, topology)
        found = list(_of_member(served, member, port, plan, topology))
        checked = plan.node_checks.members.get(member.id)
        if served.pool.id in lb.proxied_pool_ids:
            found += proxies.of_member(
                lb, member, ingress_rules.get(port.id) if port else None, topology
            )
        elif port and port.id in ingress_rules:
            rules, bypass = ingress_rules[port.id], bool(served.monitor and not checked)
            found += security_groups.findings(
                served, member, port, rules, clients[family], bypass, topology
            )
        probed = checked and checks.probed_port(checked, plan.node_checks, topology)
        if checked and served.monitor and probed and probed.id in ingress_rules:
            kind, rules = served.monitor.type, ingress_rules[probed.id]
            found += checks.of_security_groups(lb, checked, plan.node_checks, kind, rules, topology)
        for vip in (each for each in routers if each.version == family):
            found += routes.of_member(lb, member, vip, routers[vip], topology)
        for finding in dict.fromkeys(found):
            affected[finding].append(endpoint(member.address, member.port))
    for finding, names in affected.items():
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        yield finding._replace(subject=f"member {', '.join(sorted(names)[:_MOST_NAMED])}{more}")


def _of_member(
    served: ServedPool, member: Member, port: SwitchPort | None, plan: Plan, topology: Topology
) -> Iterator[Finding]:
    if member.address in plan.member_ports.bypassing:
        cause = (
            "It has a distributed floating IP, so it gets no client that comes through a gateway."
        )
        remedy = (
            "Remove that floating IP. One of the same project is centralised once a VIP has one."
        )
        yield Finding("", cause, remedy, harmless=not plan.faces_outside)
    if port is None:
        checked = _by_nodes(member, plan)
        if checked and plan.health.fails(member):
            yield _of_failing(member, plan, " No Neutron port has this address.")
        else:
            yield _of_portless(bool(served.monitor) and not checked, member, plan, topology)
        return
    if member.id in plan.probes.exempt:
        yield _of_exempt(port)
    if chassis := dead_chassis_of(port, topology):
        cause = f"Its chassis {chassis} does not answer."
        yield Finding("", cause, "Restore that host or its ovn-controller, or move the machine.")
    elif not port.enabled:
        yield Finding("", "Its port is disabled.", "Enable the port, or disable the member.")
    elif not (port.up or port.type in OFF_CHASSIS):
        yield Finding("", "Its port is down.", "Start the machine, or disable the member.")
    elif plan.health.fails(member):
        yield _of_failing(member, plan)


def _by_nodes(member: Member, plan: Plan) -> bool:
    return member.id in plan.node_checks.members or member.id in plan.proxy.checked


def _of_failing(member: Member, plan: Plan, more: str = "") -> Finding:
    if not _by_nodes(member, plan):
        return Finding(
            "", "It fails its health check.", "Have the server listen on that address and port."
        )
    why = plan.health.causes.get(member.id, "").removeprefix("probes fail: ")
    cause = f"It fails its health check{why and ': '}{why}.{more}"
    return Finding("", cause, "Have the server answer as the monitor expects.")


def _of_portless(unprobed: bool, member: Member, plan: Plan, topology: Topology) -> Finding:
    remedy, health = "Correct the address or the subnet.", plan.health
    hidden = member.subnet and topology.first(IS_HIDDEN, member.subnet.network_id)
    if hidden and not health.fails(member):
        cause = "Cannot tell whether it is up and open: no port of this project has its address."
        return Finding("", cause, "If clients time out, ask its owner.", harmless=True)
    if hidden:
        cause = "It is in ERROR and gets no traffic, and no port of this project has its address."
        return Finding("", cause, f"{remedy} If the machine is another project's, ask its owner.")
    cause = "No Neutron port has this address in the member's subnet"
    if member.subnet is None:
        cause = "No subnet near the VIP has this address"
    if unprobed:
        cause += ", so it cannot be probed and gets no traffic."
        remedy += " For a host outside Neutron, use no monitor, or have the operator add nodes."
        return Finding("", cause, remedy)
    cause += "." if member.subnet else ", so only a router's routes can lead to it."
    return Finding("", cause, f"{remedy} A host outside Neutron is fine.", harmless=True)


def _of_exempt(port: SwitchPort) -> Finding:
    if port.type in OFF_CHASSIS:
        cause = f"It is served unchecked, because OVN cannot probe a port of type {port.type}."
        return Finding("", cause, "Disable the member when it fails.", harmless=True)
    cause = "It is served unchecked, because its port belongs to another project."
    return Finding("", cause, "See the option trusted_projects.", harmless=True)
