"""What keeps nodes from probing a load balancer's members. Pure."""

from collections.abc import Collection, Iterator, Mapping
from ipaddress import ip_address, ip_network

from octavia_lib.common.constants import ERROR

from ovn_lb_provider.cidrs import covers
from ovn_lb_provider.cli.finding import Finding
from ovn_lb_provider.cli.ingress_rules import IngressRule
from ovn_lb_provider.helper.node_checks import CheckedMember, NodeChecks
from ovn_lb_provider.helper.node_health import live_nodes
from ovn_lb_provider.helper.placement import CHECKERS, address_of, checker_ports
from ovn_lb_provider.helper.routing import IS_HIDDEN
from ovn_lb_provider.helper.topology import PORTS_AT, SwitchPort, Topology
from ovn_lb_provider.model.checks import ECHO_REQUEST
from ovn_lb_provider.model.objects import LoadBalancer

_PROTOCOLS = {"SCTP": "sctp", "UDP-CONNECT": "udp", "PING": "icmp"}


def of_checkers(
    lb: LoadBalancer, node_checks: NodeChecks, reported: Mapping[str, str], topology: Topology
) -> Iterator[Finding]:
    for pool_id in sorted({each.member.pool_id for each in node_checks.members.values()}):
        if (monitor := lb.monitor_of(pool_id)) and reported.get(monitor.id) == ERROR:
            cause = "No node gives verdicts for it, so members stay as they were last seen."
            remedy = "The operator can see in the nodes' logs and metrics why they give none."
            yield Finding(f"health monitor {monitor.id}", cause, remedy)
    for subnet_id, network_id in sorted(
        {(each.subnet_id, each.network_id) for each in node_checks.pools.values()}
    ):
        count, subject = len(live_nodes(subnet_id, lb.project_id, topology)), f"subnet {subnet_id}"
        remedy = "Have two free addresses in it. If it has, the operator must bring two nodes up."
        if count >= CHECKERS or topology.first(IS_HIDDEN, network_id):
            continue
        if count:
            yield Finding(subject, "Only one node checks members from it.", remedy, harmless=True)
        else:
            cause = "No node checks members from it, so they stay as they were last seen."
            yield Finding(subject, cause, remedy)


def probed_port(
    checked: CheckedMember, node_checks: NodeChecks, topology: Topology
) -> SwitchPort | None:
    """Return the port that a member's probes go to, if that can be told."""
    if checked.member.monitor_address is None:
        return checked.port
    networks = {each.network_id for each in node_checks.pools.values()}
    ports = (topology.first(PORTS_AT, n, checked.member.monitor_address) for n in sorted(networks))
    return next(filter(None, ports), None)


def of_security_groups(
    lb: LoadBalancer,
    checked: CheckedMember,
    node_checks: NodeChecks,
    monitor_type: str,
    rules: Collection[IngressRule],
    topology: Topology,
) -> Iterator[Finding]:
    """Yield a finding unless the rules admit the whole subnet that the probes come from."""
    family, protocol = (
        ip_address(checked.check.address).version,
        _PROTOCOLS.get(monitor_type, "tcp"),
    )
    where = f"{protocol.upper()} port {checked.check.port}"
    fitting = [each for each in rules if each.admits(family, protocol, checked.check.port)]
    if monitor_type == "PING":
        where, fitting = "ICMP echo", [each for each in rules if _admits_ping(each, family)]
    ranges = [each.source for each in fitting if each.source]
    addresses = [
        address
        for port in checker_ports(checked.subnet_id or "", topology)
        if port.label == lb.project_id and (address := address_of(port, node_checks.pools.values()))
    ]
    if not addresses or covers(ranges, [addresses[0].network]):
        return
    remedy = f"Admit {addresses[0].network} to {where}. A checker can get any address in it."
    if shut_out := [str(e.ip) for e in addresses if not covers(ranges, [ip_network(e.ip)])]:
        unreadable = any(each.unreadable for each in fitting)
        cause = f"Its security groups do not admit the probes from {', '.join(sorted(shut_out))}."
        yield Finding("", cause, remedy, harmless=unreadable)
    else:
        cause = "Its security groups admit the checkers' present addresses, but not their subnet."
        yield Finding("", cause, remedy, harmless=True)


def _admits_ping(rule: IngressRule, family: int) -> bool:
    is_icmp = rule.protocol in (None, "icmp", "ipv6-icmp", "icmpv6", "1", "58")
    return rule.family == family and is_icmp and rule.icmp_type in (None, ECHO_REQUEST[family])
