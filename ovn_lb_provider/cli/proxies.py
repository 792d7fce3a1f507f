"""What keeps a load balancer's proxies from serving. Pure."""

from collections.abc import Collection, Iterator

from ovn_lb_provider.cidrs import covers
from ovn_lb_provider.cli.finding import Finding
from ovn_lb_provider.cli.ingress_rules import IngressRule
from ovn_lb_provider.helper.instances import proxy_ports
from ovn_lb_provider.helper.placement import is_reachable
from ovn_lb_provider.helper.plan import Plan
from ovn_lb_provider.helper.routing import IS_HIDDEN
from ovn_lb_provider.helper.topology import Topology
from ovn_lb_provider.model.objects import LoadBalancer, Member
from ovn_lb_provider.model.wording import describe


def of_instances(lb: LoadBalancer, plan: Plan, topology: Topology) -> Iterator[Finding]:
    if not any(each.enabled for each in plan.instances.needed_by(lb)):
        return
    spec, ports = plan.proxy.spec, proxy_ports(lb.id, topology)
    count = sum(is_reachable(each, topology) for each in ports)
    remedy = (
        "Have a free address for each in the VIP's subnet, or with an external VIP a member in a "
        "subnet of the project's. If so, the operator must bring up nodes that have room."
    )
    for object_id, why in plan.instances.refused.items():
        subject = describe(lb.children[object_id].ref) if object_id in lb.children else object_id
        yield Finding(subject, f"HAProxy refuses it: {why}", "Delete it, and make it anew.")
    if topology.first(IS_HIDDEN, spec.network_id if spec else lb.network_id):
        return
    if not (spec and count):
        yield Finding("proxy", "No instance is known to run.", remedy)
    elif count < spec.instances:
        cause = f"Only {count} of its {spec.instances} instances can serve."
        yield Finding("proxy", cause, remedy, harmless=True)


def of_member(
    lb: LoadBalancer, member: Member, rules: Collection[IngressRule] | None, topology: Topology
) -> Iterator[Finding]:
    """A proxied member's clients are the instances. `rules` are its own, if they are known."""
    ports, family = proxy_ports(lb.id, topology), member.address.version
    networks = sorted(
        {a.network for p in ports for a in p.addresses if a.version == family}, key=str
    )
    if ports and not networks:
        cause = f"The proxy has no IPv{family} address."
        yield Finding("", cause, f"Add an IPv{family} subnet to its network, and fail it over.")
    elif networks and rules is not None:
        fitting = [each for each in rules if each.admits(family, "tcp", member.port)]
        if not covers([each.source for each in fitting if each.source], networks[:1]):
            remedy = f"Admit {networks[0]} to TCP port {member.port}."
            unreadable = any(each.unreadable for each in fitting)
            cause = "Its security groups do not admit the whole subnet of the proxy."
            yield Finding("", cause, remedy, harmless=unreadable)
