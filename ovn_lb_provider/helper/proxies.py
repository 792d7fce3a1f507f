"""What a load balancer's proxy instances are to run, and on which subnets they live."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from ipaddress import ip_network

import msgspec

from ovn_lb_provider import strict_json
from ovn_lb_provider.helper import routing, syntax
from ovn_lb_provider.helper.front_ends import is_external, is_private
from ovn_lb_provider.helper.node_checks import (
    CheckedMember,
    Source,
    check_of,
    router_in,
    routes_as_text,
)
from ovn_lb_provider.helper.probes import port_of
from ovn_lb_provider.helper.served_pools import ServedPool
from ovn_lb_provider.helper.topology import (
    GATEWAYS_ON,
    INTERFACES_OF,
    MTU,
    PORT,
    PROXY_SPEC,
    Topology,
)
from ovn_lb_provider.model.checks import PoolChecks
from ovn_lb_provider.model.objects import L7Policy, L7Rule, Listener, LoadBalancer, Pool
from ovn_lb_provider.model.policy import DEFAULT_INSTANCES, DEFAULT_MAX_CONNECTIONS, Policy
from ovn_lb_provider.model.proxy import (
    Backend,
    Decision,
    Frontend,
    Match,
    ProxyConfig,
    ProxySpec,
    Server,
)

_SAFE_MTU = 1280
_PROXY_VERSIONS = {"PROXY": 1, "PROXYV2": 2}


@dataclass(frozen=True)
class Proxy:
    spec: ProxySpec | None = None
    """None if there is nothing to proxy, or nowhere to put an instance."""
    checked: Mapping[str, CheckedMember] = field(default_factory=dict)
    """The monitored members, by id."""
    unknown_networks: frozenset[str] = frozenset()

    def marks(self) -> dict[str, str]:
        return {syntax.PROXY: msgspec.json.encode(self.spec).decode()} if self.spec else {}


def plan_proxy(
    lb: LoadBalancer, served_pools: Sequence[ServedPool], policy: Policy, topology: Topology
) -> Proxy:
    """Plan for the served pools that are proxied, and for the listeners that need no pool."""
    listeners = [each for each in lb.proxied_listeners if lb.enabled and each.enabled]
    if not listeners:
        return Proxy()
    before = next((each.spec for each in topology.find(PROXY_SPEC, lb.id)), None)
    if not (homes := _homes(lb, before, policy, topology)):
        return Proxy()
    network_id = homes[0].network_id
    known = routing.subnet_routes(network_id, topology)
    routes = before.routes if before and before.network_id == network_id else None
    if known is not None:
        routes = tuple((str(each.cidr), routes_as_text(each)) for each in known)
    next_hops = {via for _, listed in routes or () for _, via in listed}
    checked: dict[str, CheckedMember] = {}
    checks = []
    for served in served_pools:
        if served.monitor:
            members = {each.member.id: each for each in _checked(lb, served, homes[0], topology)}
            where = lb.project_id, network_id, homes[0].subnet_id, str(homes[0].inside)
            listed = tuple(each.check for each in members.values())
            router = router_in(homes[0], next_hops, topology)
            checks.append(PoolChecks(*where, served.monitor.settings, listed, (), router))
            checked |= members
    serving = {each.pool.id: each for each in served_pools}
    pool_ids = sorted({pool_id for each in listeners for pool_id in lb.pool_ids_of(each)})
    connections = lb.flavor.max_connections or DEFAULT_MAX_CONNECTIONS
    config = ProxyConfig(
        tuple(_frontend(lb, each) for each in listeners),
        tuple(_backend(lb.pools[each], serving.get(each), checked) for each in pool_ids),
        tuple(str(vip.address) for vip in lb.vips),
        connections,
        lb.flavor.memory_megabytes or 128 + connections // 10,
        tuple(checks),
    )
    addresses = (a for s in served_pools for m in s.members for a in (m.address, m.monitor_address))
    needed = {each.version for each in (*addresses, *(h.inside for h in homes)) if each}
    # Families are never given up, so that deleting a member replaces no instance.
    families = tuple(sorted(needed.union(before.families if before else ())))
    subnet_ids = tuple(each.subnet_id for each in homes)
    own_routes = [r for r in routes or () if any(h.inside in ip_network(r[0]) for h in homes)]
    spec = ProxySpec(
        lb.id,
        config,
        _digest(config),
        f"{_digest([subnet_ids, families, own_routes])}.{lb.failover}",
        lb.flavor.instances or DEFAULT_INSTANCES,
        lb.zone,
        network_id,
        subnet_ids,
        families,
        topology.first(MTU, network_id) or _SAFE_MTU,
        routes,
        lb.vips[0].port_id,
    )
    return Proxy(spec, checked, frozenset([network_id] * (known is None)))


def stored_spec(marks: Mapping[str, str]) -> ProxySpec | None:
    with suppress(KeyError, ValueError):
        return strict_json.decode(marks[syntax.PROXY], ProxySpec)
    return None


def _homes(
    lb: LoadBalancer, before: ProxySpec | None, policy: Policy, topology: Topology
) -> list[Source]:
    """Choose one subnet for each IP family, all on one network: the VIPs' own, as a rule.

    On an external network an instance would answer its clients past the router, and could reach no
    private member. So it then lives among the members, as one more of the project's machines.
    """
    found = [Source(lb.network_id, vip.subnet_id, vip.address) for vip in lb.vips]
    if is_external(lb.network_id, topology):
        subnets = {each.subnet for each in lb.members.values() if each.subnet}
        own = (
            each
            for each in subnets
            if each.project_id and policy.may_use(lb.project_id, each.project_id)
        )
        found = [
            Source(s.network_id, s.id, s.cidr[0]) for s in own if s.network_id != lb.network_id
        ]
        # An L7 policy can answer with no member at all.
        if lb.l7policies and not lb.members:
            found = list(_behind_own_routers(lb, topology))
        found.sort(key=lambda e: (not (before and e.subnet_id in before.subnet_ids), e.subnet_id))
    by_family: dict[int, Source] = {}
    for home in found:
        if home.network_id == found[0].network_id:
            by_family.setdefault(home.inside.version, home)
    return list(by_family.values())


def _behind_own_routers(lb: LoadBalancer, topology: Topology) -> Iterator[Source]:
    """Yield the project's private subnets that have a way out to the VIP's network."""
    for gateway in topology.find(GATEWAYS_ON, lb.network_id):
        for each in topology.find(INTERFACES_OF, gateway.router_id):
            is_own = any(port.project_id == lb.project_id for port in topology.find(PORT, each.id))
            is_plain = len(each.ips) == len(each.subnet_ids.split()) == 1
            if is_own and is_plain and is_private(lb, each.network_id, topology):
                yield Source(each.network_id, each.subnet_ids, *each.ips)


def _checked(
    lb: LoadBalancer, served: ServedPool, home: Source, topology: Topology
) -> Iterator[CheckedMember]:
    """A probe of the member's own port speaks the PROXY protocol and TLS, as traffic there does."""
    assert served.monitor
    pool, settings = served.pool, served.monitor.settings
    # A draining member still serves the clients that are pinned to it.
    for member in served.members + served.draining:
        port, same = port_of(member, topology), not (member.monitor_address or member.monitor_port)
        check = check_of(lb, member, port, home, settings, topology)
        version = _PROXY_VERSIONS.get(pool.protocol, 0) * same
        tls = pool.options.tls_enabled and same
        check_id = f"{check.id}{version}{_digest(pool.options) * tls}"
        check = replace(check, id=check_id, proxy_protocol=version, tls=tls)
        yield CheckedMember(member, port, None, check)


def _frontend(lb: LoadBalancer, listener: Listener) -> Frontend:
    decisions = (
        _decision(lb, each)
        for each in lb.policies_of(listener.id)
        if each.enabled and (each.pool_id is None or lb.pools[each.pool_id].enabled)
    )
    return Frontend(
        listener.id,
        listener.protocol,
        listener.port,
        listener.pool_id or "",
        listener.options,
        tuple(sorted(map(str, listener.allowed_cidrs))),
        tuple(
            each for each in decisions if each.matches and (each.target or each.action == "REJECT")
        ),
    )


def _decision(lb: LoadBalancer, policy: L7Policy) -> Decision:
    matches = tuple(
        Match(rule.type, rule.compare_type, _value(rule), rule.key or "", rule.invert, rule.id)
        for rule in lb.rules_of(policy.id)
        if rule.enabled
    )
    target = policy.pool_id or policy.url or ""
    return Decision(policy.action, matches, target, policy.http_code or 302)


def _value(rule: L7Rule) -> str:
    """Octavia takes a header's value that has a space only in quotes, which are no part of it."""
    is_quoted = len(rule.value) > 2 and rule.value[0] == rule.value[-1] == '"'
    is_text = rule.type == "HEADER" and rule.compare_type != "REGEX"
    return rule.value[1:-1] if is_quoted and is_text else rule.value


def _backend(
    pool: Pool, served: ServedPool | None, checked: Mapping[str, CheckedMember]
) -> Backend:
    members = sorted(served.members + served.draining, key=lambda m: m.id) if served else ()
    servers = tuple(
        Server(
            each.id,
            str(each.address),
            each.port,
            each.weight,
            each.backup,
            checked[each.id].check.id if each.id in checked else "",
        )
        for each in members
    )
    return Backend(pool.id, pool.protocol, pool.algorithm, pool.persistent, pool.options, servers)


def _digest(value: object) -> str:
    return blake2b(msgspec.json.encode(value), digest_size=8).hexdigest()
