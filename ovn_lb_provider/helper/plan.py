"""The plan: everything that OVN should hold for a load balancer, as a pure function."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from ovn_lb_provider.helper import syntax
from ovn_lb_provider.helper.acls import merged, plan_acls
from ovn_lb_provider.helper.attachments import AttachmentPlanner, Attachments
from ovn_lb_provider.helper.front_ends import (
    FrontEnd,
    faces_outside,
    front_ends,
    is_private,
)
from ovn_lb_provider.helper.health import Health, assess_health
from ovn_lb_provider.helper.instances import Instances, assess_instances
from ovn_lb_provider.helper.localnets import untracked
from ovn_lb_provider.helper.member_ports import MemberPorts, member_ports
from ovn_lb_provider.helper.node_checks import NodeChecks, plan_node_checks
from ovn_lb_provider.helper.node_health import with_node_verdicts
from ovn_lb_provider.helper.probes import Probes, plan_probes
from ovn_lb_provider.helper.proxies import Proxy, plan_proxy
from ovn_lb_provider.helper.rows import Row, RowPlanner, node_row
from ovn_lb_provider.helper.served_pools import served_pools
from ovn_lb_provider.helper.topology import (
    CAN_PROXY,
    GATEWAYS_OF,
    IS_STATELESS,
    ROWS,
    SECURITY_GROUPS_ON,
    SWITCH,
    Datapath,
    Override,
    PortGroup,
    Topology,
)
from ovn_lb_provider.model.features import Feature
from ovn_lb_provider.model.objects import Listener, LoadBalancer, Vip
from ovn_lb_provider.model.policy import Policy
from ovn_lb_provider.model.validate import PROTOCOLS


@dataclass(frozen=True)
class Plan:
    """With only an id, the plan that leaves nothing of a load balancer."""

    lb_id: str
    rows: tuple[Row, ...] = ()
    port_groups: frozenset[PortGroup] = frozenset()
    vip_port_ids: frozenset[str] = frozenset()
    """Ports that must not answer ARP, so that the router does."""
    overrides: frozenset[Override] = frozenset()
    """Neutron's port forwardings to a VIP. OVN translates a packet once, so our rows serve them."""
    stateless_networks: frozenset[str] = frozenset()
    """Those whose switch must balance for clients with a stateless security group."""
    member_ports: MemberPorts = field(default_factory=MemberPorts)
    probes: Probes = field(default_factory=Probes)
    node_checks: NodeChecks = field(default_factory=NodeChecks)
    proxy: Proxy = field(default_factory=Proxy)
    instances: Instances = field(default_factory=Instances)
    health: Health = field(default_factory=Health)
    attachments: tuple[Attachments, ...] = ()
    faces_outside: bool = False
    unknown_networks: frozenset[str] = frozenset()
    """Shared or checked networks, for which the plan needs the subnets' routes from Neutron."""
    lost_vips: tuple[Vip, ...] = ()
    """Not served, because the address is, or can become, another project's."""
    multihomed_routers: frozenset[str] = frozenset()
    """They balance from outside, and a reply may leave by another gateway, untranslated."""
    lacks_switch: bool = False
    """OVN has no switch for the VIP's network, so clients there are not served."""

    @property
    def datapaths(self) -> frozenset[Datapath]:
        return frozenset(each for row in self.rows for each in row.datapaths)


def plan(lb: LoadBalancer, topology: Topology, policy: Policy, reported: Mapping[str, str]) -> Plan:
    """Derive what OVN should hold. `reported` has the members' last known operating statuses."""
    proxy, instances = Proxy(), Instances()
    can_proxy = topology.first(CAN_PROXY) if lb.proxied_listeners or lb.proxied_pool_ids else False
    if can_proxy:
        proxied = [each for each in served_pools(lb) if each.pool.id in lb.proxied_pool_ids]
        proxy = plan_proxy(lb, proxied, policy, topology)
        instances = assess_instances(lb.id, proxy.spec, topology)
        lb = instances.as_members(lb, topology)
    serving = [each for each in served_pools(lb) if each.listeners[0].protocol in PROTOCOLS]
    ends = front_ends(lb, policy, topology)
    held = {each.vip for each in ends}
    vip_port_ids = frozenset(vip.port_id for vip in held)
    lost = tuple(vip for vip in lb.vips if vip not in held)
    if not (serving and ends):
        return Plan(lb.id, vip_port_ids=vip_port_ids, lost_vips=lost)

    attachment_planner = AttachmentPlanner(lb, topology)
    places = attachment_planner.attachments(ends)
    outside = faces_outside(lb, ends, {r for each in places for r in each.routers}, topology)
    node_checks = plan_node_checks(lb, serving, policy, topology)
    left_to_ovn = node_checks.left_to_ovn(serving)
    probes = plan_probes(lb, left_to_ovn, policy, topology)
    health = assess_health(lb.id, left_to_ovn, probes, reported, topology)
    by_nodes = {**node_checks.members, **proxy.checked}
    health = with_node_verdicts(health, lb, by_nodes, instances.live, reported, topology)
    listeners = [listener for served in serving for listener in served.listeners]
    refusing = [
        listener
        for served in serving
        if outside and policy.refuses_fast(lb.flavor) and health.is_all_down(served, 4)
        # Only in TCP can an ACL tell a new connection from one that is draining.
        if served.protocol == "tcp" or not served.draining
        for listener in served.listeners
    ]
    ports = member_ports(lb, serving, places, outside, policy, topology)
    filtered = [
        plan_acls(lb, listeners, refusing, ports.filtered_networks, each, topology)
        for each in places
    ]
    places = [place for _, place in filtered]
    groups = [*(each for groups, _ in filtered for each in groups), *untracked(places, topology)]
    planner = RowPlanner(
        lb, serving, places, outside, probes, node_checks, health, ports, policy, topology
    )
    for_nodes = {**node_checks.marks(), **health.node_marks, **proxy.marks(), **instances.marks}
    return Plan(
        lb_id=lb.id,
        rows=(*planner.rows(), *node_row(lb.id, for_nodes)),
        port_groups=merged(groups),
        vip_port_ids=vip_port_ids,
        overrides=frozenset(_overrides(ends, listeners)),
        stateless_networks=frozenset(
            network_id
            for place in (places if topology.ovn.has(Feature.STATELESS_CLIENTS) else ())
            for network_id in place.switches
            # The option also lets invalid packets through, which only the project can accept.
            if has_stateless_clients(network_id, topology) and is_private(lb, network_id, topology)
        ),
        member_ports=ports,
        probes=probes,
        node_checks=node_checks,
        proxy=proxy,
        instances=instances,
        health=health,
        attachments=tuple(places),
        faces_outside=outside,
        unknown_networks=node_checks.unknown_networks
        | proxy.unknown_networks
        | attachment_planner.unknown_networks,
        lost_vips=lost,
        lacks_switch=not topology.find(SWITCH, lb.network_id),
        multihomed_routers=frozenset(
            router_id
            for place in (places if outside else ())
            for router_id in place.routers
            if len(topology.find(GATEWAYS_OF, router_id)) > 1
        ),
    )


def gives_up_probed_members(wanted: Plan, topology: Topology) -> bool:
    """Whether it drops a member that OVN probes now, while others still lack their probe port."""
    rows = topology.find(ROWS, wanted.lb_id)
    mapped = {address for row in rows for address in row.maps["ip_port_mappings"]}
    kept = {address for row in wanted.rows for address in row.ip_port_mappings}
    return bool(wanted.probes.lacking and mapped - kept)


def has_stateless_clients(network_id: str, topology: Topology) -> bool:
    lists = topology.find(SECURITY_GROUPS_ON, network_id)
    return any(topology.first(IS_STATELESS, each) for groups in lists for each in groups)


def _overrides(ends: Iterable[FrontEnd], listeners: Iterable[Listener]) -> Iterator[Override]:
    for each in ends:
        if (to := each.forwarding) and any(map(each.port_of, listeners)):
            yield Override(to.row, syntax.endpoint(to.address, to.port))
