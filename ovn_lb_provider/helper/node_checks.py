"""Which members nodes check, and from which subnet. `node_health` has what their verdicts mean.

The checks are written into a row, so every agent knows each node's whole work from its start.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from typing import NamedTuple

import msgspec

from ovn_lb_provider import strict_json
from ovn_lb_provider.helper import routing, syntax
from ovn_lb_provider.helper.front_ends import is_external
from ovn_lb_provider.helper.probes import port_of
from ovn_lb_provider.helper.served_pools import ServedPool
from ovn_lb_provider.helper.topology import (
    ANY_NODE,
    INTERFACES_ON,
    IS_DISABLED,
    PORT,
    PORTS_AT,
    ROWS,
    SubnetRoutes,
    SwitchPort,
    Topology,
)
from ovn_lb_provider.model.checks import Check, CheckSettings, PoolChecks
from ovn_lb_provider.model.objects import Address, LoadBalancer, Member
from ovn_lb_provider.model.policy import Policy
from ovn_lb_provider.model.validate import MONITOR_TYPES


class Source(NamedTuple):
    """The subnet that a member is probed from."""

    network_id: str
    subnet_id: str
    inside: Address
    """Any address in it."""


class CheckedMember(NamedTuple):
    member: Member
    port: SwitchPort | None
    subnet_id: str | None
    """None if the load balancer's proxies probe it."""
    check: Check


@dataclass(frozen=True)
class NodeChecks:
    members: Mapping[str, CheckedMember] = field(default_factory=dict)
    """By member id."""
    pools: Mapping[str, PoolChecks] = field(default_factory=dict)
    """By the subnet's id, a slash, and the pool's."""
    unknown_networks: frozenset[str] = frozenset()
    """Those whose subnets' routes Neutron has to be asked for."""

    def left_to_ovn(self, served_pools: Iterable[ServedPool]) -> list[ServedPool]:
        """Return the pools without the members that nodes check. One that has no other goes."""
        if not self.members:
            return list(served_pools)
        rest = ((p, tuple(m for m in p.members if m.id not in self.members)) for p in served_pools)
        return [replace(pool, members=left) for pool, left in rest if left or not pool.members]

    def marks(self) -> dict[str, str]:
        return {
            syntax.CHECKS + key: msgspec.json.encode(each).decode()
            for key, each in self.pools.items()
        }


def plan_node_checks(
    lb: LoadBalancer, served_pools: Iterable[ServedPool], policy: Policy, topology: Topology
) -> NodeChecks:
    members, pools, unknown = {}, {}, set()
    for served in served_pools:
        if served.monitor is None:
            continue
        settings, checks = served.monitor.settings, defaultdict(list)
        for member, port in _members_needing_nodes(served, topology):
            source = topology.first(ANY_NODE) and _source(lb, member, port, policy, topology)
            if source and not _would_pass_when_gone(member, port, source, settings):
                check = check_of(lb, member, port, source, settings, topology)
                members[member.id] = CheckedMember(member, port, source.subnet_id, check)
                checks[source.subnet_id].append((source, check))
        for subnet_id, found in checks.items():
            source, key = found[0][0], f"{subnet_id}/{served.pool.id}"
            if routing.subnet_routes(source.network_id, topology) is None:
                unknown.add(source.network_id)
            routes = _routes(lb.id, key, source, topology)
            pools[key] = PoolChecks(
                lb.project_id,
                source.network_id,
                subnet_id,
                str(source.inside),
                settings,
                tuple(check for _, check in found),
                routes,
                router_in(source, {via for _, via in routes or ()}, topology),
            )
    return NodeChecks(members, pools, frozenset(unknown))


def stored_checks(marks: Mapping[str, str]) -> Iterator[tuple[str, PoolChecks]]:
    """Read a row's checks, by their keys. One that was spoilt by hand is planned again."""
    for key, text in syntax.suffixed(marks, syntax.CHECKS).items():
        with suppress(ValueError):
            yield key, strict_json.decode(text, PoolChecks)


def _members_needing_nodes(
    served: ServedPool, topology: Topology
) -> Iterator[tuple[Member, SwitchPort | None]]:
    """Yield the members that OVN cannot probe as the monitor asks, with their ports."""
    assert served.monitor
    ovn_has_type = served.monitor.type == MONITOR_TYPES.get(served.protocol)
    for member in served.members:
        port = port_of(member, topology)
        if not (ovn_has_type and port) or member.monitor_address or member.monitor_port:
            yield member, port


def _source(
    lb: LoadBalancer, member: Member, port: SwitchPort | None, policy: Policy, topology: Topology
) -> Source | None:
    """Choose the member's own subnet, or a VIP's if the project could have no machine there.

    So a probe gets nowhere that the project's own packets could not.
    """
    family, subnet = (member.monitor_address or member.address).version, member.subnet
    if subnet and subnet.cidr.version == family:
        owners = subnet.project_id, *([port.project_id] if port else [])
        # The port of a router's gateway has no owner.
        if any(each and policy.may_use(lb.project_id, each) for each in owners):
            return Source(subnet.network_id, subnet.id, subnet.cidr.network_address)
    if is_external(lb.network_id, topology) and lb.project_id not in policy.trusted_projects:
        return None
    vips = (each for each in lb.vips if each.address.version == family)
    return next((Source(lb.network_id, vip.subnet_id, vip.address) for vip in vips), None)


def _would_pass_when_gone(
    member: Member, port: SwitchPort | None, source: Source, settings: CheckSettings
) -> bool:
    """Whether it is a deleted machine behind a router, which is as silent as a sound UDP server."""
    if port or member.monitor_address or settings.type != "UDP-CONNECT" or not member.subnet:
        return False
    return member.address in member.subnet.cidr and member.subnet.id != source.subnet_id


def check_of(
    lb: LoadBalancer,
    member: Member,
    port: SwitchPort | None,
    source: Source,
    settings: CheckSettings,
    topology: Topology,
) -> Check:
    address, number = member.monitor_address or member.address, member.monitor_port or member.port
    # A verdict on the machine that had the address says nothing of the next one.
    alike = lb.project_id, source.subnet_id, str(address), number, port and port.id
    digest = blake2b(json.dumps([*alike, *vars(settings).values()]).encode(), digest_size=12)
    neighbour = topology.first(PORTS_AT, source.network_id, address)
    return Check(digest.hexdigest(), str(address), number, neighbour.mac if neighbour else "")


def _routes(
    lb_id: str, key: str, source: Source, topology: Topology
) -> tuple[tuple[str, str], ...] | None:
    """Return the subnet's routes. Until Neutron has answered, they stay as the row has them."""
    for subnet in routing.subnet_routes(source.network_id, topology) or ():
        if source.inside in subnet.cidr:
            return routes_as_text(subnet)
    marks = (row.maps["external_ids"] for row in topology.find(ROWS, lb_id))
    return next((old.routes for ids in marks for k, old in stored_checks(ids) if k == key), None)


def routes_as_text(subnet: SubnetRoutes) -> tuple[tuple[str, str], ...]:
    return tuple((str(each.destination), str(each.next_hop)) for each in subnet.routes)


def router_in(source: Source, next_hops: Collection[str], topology: Topology) -> str:
    """Choose among those that the subnet's owner names. Any other could be made to stay silent."""
    addresses = [
        address
        for port in topology.find(INTERFACES_ON, source.network_id)
        if not topology.first(IS_DISABLED, port.router_id)
        if all(peer.enabled for peer in topology.find(PORT, port.id))
        for cidr in port.cidrs
        for address in port.ips
        if source.inside in cidr and address in cidr and str(address) in next_hops
    ]
    return min(map(str, addresses), default="")
