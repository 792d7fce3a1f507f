"""Which models OVN can serve. Each rule yields messages that say what to do instead."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from ipaddress import IPv4Address, IPv6Address
from itertools import chain

from ovn_lb_provider.errors import Refused
from ovn_lb_provider.model import validate_proxy
from ovn_lb_provider.model.checks import Node, status_codes
from ovn_lb_provider.model.features import Feature, OvnVersion
from ovn_lb_provider.model.objects import Address, LoadBalancer, Member, Monitor, Pool
from ovn_lb_provider.model.policy import MAX_CHECK_SECONDS, MAX_PERSISTENCE_SECONDS, Policy

PROTOCOLS = ("TCP", "UDP", "SCTP", "HTTPS")
ALGORITHMS = ("SOURCE_IP_PORT", "SOURCE_IP")
MONITOR_TYPES = {"tcp": "TCP", "udp": "UDP-CONNECT"}
"""The checks that OVN has, by protocol."""
NODE_MONITOR_TYPES = "HTTP", "HTTPS", "PING", "SCTP", "TCP", "TLS-HELLO", "UDP-CONNECT"
_ADD_NODES = "The cloud's operator can add nodes (ovn-lb-node), which run every kind of check."
NO_L7 = (
    "L7 policies and rules are not supported here: OVN does not read HTTP. Use a listener of the "
    "protocol HTTP, a listener for each pool, or the amphora provider."
)
_ADD_PROXIES = "The cloud's operator can add nodes (ovn-lb-node) with HAProxy, which serve it."
_BROADCAST = IPv4Address("255.255.255.255")
_LISTENER_COST = 20
_PINNED_MEMBER_COST = 10
"""Where OVN pins clients, it makes flows for each backend, and not only for each list."""
_MAX_SHOWN = 5


def check_change(
    before: LoadBalancer,
    after: LoadBalancer,
    ovn: OvnVersion,
    policy: Policy,
    nodes: Collection[Node] = (),
) -> None:
    """Refuse what can be judged before the members have been located.

    Only new problems count, so that a load balancer which has one can still be changed and mended.
    """
    for pool_id in after.pools:
        count = len(after.members_of(pool_id))
        if count > max(policy.max_members, len(before.members_of(pool_id))):
            raise Refused(
                f"A pool can have {policy.max_members} members at most, and this one would have "
                f"{count}. Spread them over several pools."
            )
    if (count := _ranges(after)) > max(policy.max_ranges, _ranges(before)):
        raise Refused(
            f"A load balancer can have {policy.max_ranges} ranges in allowed_cidrs at most, and "
            f"this one would have {count}. Merge ranges, or give listeners the same list, which "
            "counts once."
        )
    if (count := cost(after)) > policy.max_cost and count > cost(before):
        raise Refused(
            f"A load balancer may cost OVN {policy.max_cost} entries at most, and this one would "
            f"cost {count}. Each listener costs {_LISTENER_COST}, and 1 for each member or "
            f"{_PINNED_MEMBER_COST} with session persistence, on every VIP, and twice on an IPv4 "
            "VIP. Split it into several load balancers, or keep clients with their members by "
            "the algorithm SOURCE_IP."
        )
    _refuse_new(*(_problems(each, ovn, policy, nodes) for each in (before, after)))
    begins = after.proxied_listeners and not before.proxied_listeners
    if begins and (lack := validate_proxy.lack_of_room(after, nodes)):
        raise Refused(lack)


def with_proxy_marks(before: LoadBalancer, after: LoadBalancer, policy: Policy) -> LoadBalancer:
    """Mark the pools that this change gives an algorithm or a member which only a proxy serves."""
    exact = {"LEAST_CONNECTIONS", *([] if policy.round_robin else ["ROUND_ROBIN"])}
    pools = []
    for pool in (each for each in after.pools.values() if each.transport == "tcp"):
        old = before.pools.get(pool.id)
        kept = old.options.exact_algorithm if old and old.algorithm == pool.algorithm else None
        options = replace(
            pool.options,
            exact_algorithm=pool.algorithm in exact if kept is None else kept,
            other_family=any(
                each.id not in before.members or (old and old.options.other_family)
                for each in after.members_of_other_family(pool.id)
            ),
        )
        if options != pool.options:
            pools.append(replace(pool, options=options))
    return after.with_children(pools) if pools else after


def cost(lb: LoadBalancer) -> int:
    """Estimate the entries in its rows, which ovn-northd goes through whenever it recomputes.

    An IPv4 VIP counts twice, because Neutron can give it a floating IP without asking us.
    """
    front_ends = Counter(vip.address.version for vip in lb.vips)
    front_ends[4] *= 2
    backends: Counter[str | None] = Counter()
    for pool in lb.pools.values():
        entries = sum(front_ends[member.address.version] for member in lb.members_of(pool.id))
        backends[pool.id] = entries * (1 if lb.pin_seconds(pool) is None else _PINNED_MEMBER_COST)
    fixed = _LISTENER_COST * front_ends.total()
    return sum(fixed + backends[listener.pool_id] for listener in lb.listeners.values())


def needs_nodes(lb: LoadBalancer) -> bool:
    """Whether it has a type of monitor, or a monitor address or port, that OVN lacks."""
    monitors = ((lb.monitor_of(pool.id), pool.transport) for pool in lb.pools.values())
    return any(each and each.type != MONITOR_TYPES.get(over) for each, over in monitors) or any(
        each.monitor_address or each.monitor_port for each in lb.members.values()
    )


def _ranges(lb: LoadBalancer) -> int:
    return sum(map(len, {listener.allowed_cidrs for listener in lb.listeners.values()}))


def check_locations(before: LoadBalancer, after: LoadBalancer) -> None:
    """Refuse what can be judged only once the members have been located."""
    # An earlier member's subnet may have been found only now, and that is not this change's fault.
    added = (each for each in after.members.values() if each.id not in before.members)
    problems = chain(_location_problems(after), _reserved_addresses(added))
    _refuse_new(_location_problems(before), problems)


def _refuse_new(before: Iterator[tuple[str, str]], after: Iterator[tuple[str, str]]) -> None:
    found = list(after)
    known = set(before) if found else set()
    new = list(dict.fromkeys(text for subject, text in found if (subject, text) not in known))
    if new:
        more = [f"({len(new) - _MAX_SHOWN} more problems.)"] if len(new) > _MAX_SHOWN else []
        raise Refused(" ".join(new[:_MAX_SHOWN] + more))


def _problems(
    lb: LoadBalancer, ovn: OvnVersion, policy: Policy, nodes: Collection[Node]
) -> Iterator[tuple[str, str]]:
    """Yield pairs of an object's id and what is wrong with it."""
    has_nodes, can_proxy = bool(nodes), any(each.max_proxies for each in nodes)
    yield from validate_proxy.problems(lb) if can_proxy else _needs_proxies(lb)
    if lb.flavor.cut_connections:
        needs = _needs(Feature.CONNECTION_FLUSH, ovn, "cut_connections", "Use another flavor.")
        yield from ((lb.id, text) for text in needs)
    yield from _listener_problems(lb, can_proxy)
    for pool in lb.pools.values():
        ipv6 = any(member.address.version == 6 for member in lb.members_of(pool.id))
        if not (can_proxy and pool.id in lb.proxied_pool_ids):
            problems = _pool_problems(pool, ipv6, ovn, policy, can_proxy)
            yield from ((pool.id, text) for text in problems)
        if monitor := lb.monitor_of(pool.id):
            problems = _monitor_problems(monitor, pool, ipv6, ovn, has_nodes)
            yield from ((monitor.id, text) for text in problems)
    yield from _member_problems(lb, can_proxy)
    for member in lb.members.values():
        if member.monitor_address or member.monitor_port:
            yield from ((member.id, text) for text in _target_problems(lb, member, has_nodes))


def _needs_proxies(lb: LoadBalancer) -> Iterator[tuple[str, str]]:
    """Yield what only a proxy could serve, besides protocols and algorithms."""
    if lb.zone or lb.flavor.proxy:
        what = "An availability zone" if lb.zone else "The flavor key proxy"
        yield lb.id, f"{what} is not supported: OVN serves on every chassis. {_ADD_PROXIES}"
    for pool in lb.pools.values():
        if pool.options.cookie_type:
            text = "Session persistence by cookie is not supported. Use the type SOURCE_IP."
            yield pool.id, f"{text} {_ADD_PROXIES}"
        if pool.options.tls_enabled or pool.options.secret_refs:
            text = (
                "tls_enabled is not supported: OVN starts no TLS. Use TCP, with TLS on the members."
            )
            yield pool.id, f"{text} {_ADD_PROXIES}"
    for policy_id in lb.l7policies:
        yield policy_id, f"{NO_L7} {_ADD_PROXIES}"


def _listener_problems(lb: LoadBalancer, can_proxy: bool) -> Iterator[tuple[str, str]]:
    known = (*PROTOCOLS, *validate_proxy.LISTENER_PROTOCOLS * can_proxy)
    on_port: dict[tuple[str, int], set[str]] = defaultdict(set)
    for listener in lb.listeners.values():
        on_port[listener.transport, listener.port].add(listener.protocol)
    for listener in lb.listeners.values():
        if listener.protocol not in known:
            yield listener.id, _not_layer_4("Listener", listener.protocol)
        elif len(rivals := on_port[listener.transport, listener.port]) > 1:
            first, *_, last = sorted(rivals, reverse=True)
            text = f"A {first} and an {last} listener cannot both have port {listener.port}."
            yield listener.id, f"{text} Use another."


def _member_problems(lb: LoadBalancer, can_proxy: bool) -> Iterator[tuple[str, str]]:
    vips = {vip.address for vip in lb.vips}
    families = {address.version for address in vips}
    # Octavia compares addresses as text, which is enough for IPv4.
    ipv6: Counter[tuple[str, Address, int]] = Counter(
        (each.pool_id, each.address, each.port)
        for each in lb.members.values()
        if each.address.version == 6
    )
    for member in lb.members.values():
        address = member.address
        if special := _special_purpose(address):
            yield member.id, _not_a_host(address, special)
        elif address.version not in families and not (
            can_proxy and member.pool_id in lb.proxied_pool_ids
        ):
            yield (
                member.id,
                f"Member {address} is IPv{address.version} and no VIP is: OVN does not translate "
                f"between families. Use a load balancer with an IPv{address.version} VIP.",
            )
        elif address in vips:
            yield member.id, f"Member {address} is this load balancer's own VIP. Use a server's IP."
        elif ipv6[member.pool_id, address, member.port] > 1:
            yield (
                member.id,
                f"The pool would have member {address} port {member.port} twice, in two spellings "
                "of the address. Use one.",
            )


def _target_problems(lb: LoadBalancer, member: Member, has_nodes: bool) -> Iterator[str]:
    address = member.monitor_address
    if not has_nodes:
        yield (
            f"{'monitor_address' if address else 'monitor_port'} is not supported: OVN probes the "
            f"member's own address and port. Leave it out. {_ADD_NODES}"
        )
    elif address and (special := _special_purpose(address)):
        yield f"The monitor_address {address} is {special}. Use the address of a host."
    elif (
        address
        and address.version != member.address.version
        and all(vip.address.version != address.version for vip in lb.vips)
    ):
        yield (
            f"The monitor_address {address} is IPv{address.version} and no VIP is. Use an address "
            "of the member's own family."
        )


def _special_purpose(address: Address) -> str | None:
    """Say what the address is, if no subnet can give it to a host."""
    if isinstance(address, IPv6Address):
        if address.scope_id is not None:
            return "an address with a zone"
        if address.ipv4_mapped is not None:
            return f"the IPv4-mapped form of {address.ipv4_mapped}"
    if address.is_unspecified:
        return "the unspecified address"
    if address.is_loopback:
        return "a loopback address"
    if address.is_link_local:
        return "a link-local address"
    if address.is_multicast:
        return "a multicast address"
    return "the broadcast address" if address == _BROADCAST else None


def _pool_problems(
    pool: Pool, ipv6: bool, ovn: OvnVersion, policy: Policy, can_proxy: bool
) -> Iterator[str]:
    if pool.protocol not in PROTOCOLS and not (can_proxy and pool.protocol == "HTTP"):
        yield _not_layer_4("Pool", pool.protocol)
    if pool.algorithm == "ROUND_ROBIN":
        if not policy.round_robin:
            yield (
                "The algorithm ROUND_ROBIN is not supported, because OVN picks members by hash. "
                "Use SOURCE_IP_PORT, which spreads connections evenly. The operator has chosen "
                "not to serve ROUND_ROBIN that way, with the option [ovn] round_robin_by_hash."
            )
    elif pool.algorithm not in ALGORITHMS:
        yield (
            f"The algorithm {pool.algorithm} is not supported, because OVN picks members by hash. "
            "Use SOURCE_IP_PORT, which spreads connections evenly, or SOURCE_IP."
        )
    if pool.algorithm == "SOURCE_IP" and ipv6:
        yield from _needs(Feature.IPV6_HASH, ovn, "SOURCE_IP on IPv6", "Use SOURCE_IP_PORT.")
    if pool.persistent:
        yield from _needs(Feature.PERSISTENCE, ovn, "Persistence", "Use the algorithm SOURCE_IP.")
        if not 0 < (pool.persistence_timeout or 1) <= MAX_PERSISTENCE_SECONDS:
            yield f"Use a persistence_timeout of 1 to {MAX_PERSISTENCE_SECONDS} seconds."


def _monitor_problems(
    monitor: Monitor, pool: Pool, ipv6: bool, ovn: OvnVersion, has_nodes: bool
) -> Iterator[str]:
    wanted = MONITOR_TYPES.get(pool.transport)
    if has_nodes:
        if monitor.type not in NODE_MONITOR_TYPES:
            yield f"Use a health monitor of one of the types {', '.join(NODE_MONITOR_TYPES)}."
        if not status_codes(monitor.settings.expected_codes):
            yield "expected_codes names no status. Write it as 200, as 200,204 or as 200-299."
    elif pool.protocol == "SCTP":
        yield f"OVN cannot check SCTP members. Use the pool without a health monitor. {_ADD_NODES}"
    elif wanted and monitor.type != wanted:
        yield (
            f"A health monitor of type {monitor.type} is not supported on {pool.protocol} pools. "
            f"Use the type {wanted}. {_ADD_NODES}"
        )
    if monitor.delay < 1 or monitor.timeout < 1:
        yield "Use a delay and a timeout of at least 1 second."
    for name, seconds in ("delay", monitor.delay), ("timeout", monitor.timeout):
        if seconds > MAX_CHECK_SECONDS:
            yield f"Use a {name} of {MAX_CHECK_SECONDS} seconds at most."
    if ipv6 and monitor.type == wanted:
        yield from _needs(Feature.IPV6_CHECKS, ovn, "Checking IPv6 members", "Use no monitor.")


def _location_problems(lb: LoadBalancer) -> Iterator[tuple[str, str]]:
    networks = defaultdict(set)
    for member in lb.members.values():
        # A proxy reaches any address that its subnet's routes lead to.
        if member.subnet is None and member.pool_id not in lb.proxied_pool_ids:
            yield (
                member.id,
                f"Member {member.address} is in no subnet of the VIP's network, nor in exactly one "
                "subnet that is routed to it. Give its subnet_id.",
            )
        elif member.subnet and member.address in member.subnet.cidr:
            networks[member.address].add(member.subnet.network_id)
    for address, network_ids in networks.items():
        if len(network_ids) > 1:
            yield (
                lb.id,
                f"Members on different networks have the address {address}, and OVN cannot tell "
                "them apart. Use one load balancer for each network.",
            )


def _reserved_addresses(members: Iterable[Member]) -> Iterator[tuple[str, str]]:
    for member in members:
        # In a /31 or a /127, and in anything smaller, every address is a host's.
        if member.subnet is None or (cidr := member.subnet.cidr).num_addresses <= 2:
            continue
        if member.address == cidr.network_address:
            yield member.id, _not_a_host(member.address, f"the network address of {cidr}")
        elif cidr.version == 4 and member.address == cidr.broadcast_address:
            yield member.id, _not_a_host(member.address, f"the broadcast address of {cidr}")


def _not_a_host(address: Address, what: str) -> str:
    return f"Member {address} is {what}, and not a host that OVN can reach. Use its fixed IP."


def _not_layer_4(what: str, protocol: str) -> str:
    return (
        f"{what} protocol {protocol} is not supported: OVN works at layer 4. Use TCP, UDP or SCTP, "
        f"or HTTPS with TLS on the members. {_ADD_PROXIES}"
    )


def _needs(feature: OvnVersion, ovn: OvnVersion, what: str, advice: str) -> Iterator[str]:
    if not ovn.has(feature):
        yield f"{what} needs OVN {feature} or later, and this cloud runs {ovn}. {advice}"
