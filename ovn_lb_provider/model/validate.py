"""Which models OVN can serve. Each rule yields messages that say what to do instead."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from ipaddress import IPv6Address

from ovn_lb_provider.errors import Refused
from ovn_lb_provider.model.features import Feature, OvnVersion
from ovn_lb_provider.model.objects import LoadBalancer, Monitor, Pool
from ovn_lb_provider.model.policy import MAX_CHECK_SECONDS, MAX_PERSISTENCE_SECONDS, Policy

PROTOCOLS = ("TCP", "UDP", "SCTP")
ALGORITHMS = ("SOURCE_IP_PORT", "SOURCE_IP")
MONITOR_TYPES = {"TCP": "TCP", "UDP": "UDP-CONNECT"}
_LISTENER_COST = 20
_PINNED_MEMBER_COST = 10
"""Where OVN pins clients, it makes flows for each backend, and not only for each list."""
_MAX_SHOWN = 5


def check_change(
    before: LoadBalancer, after: LoadBalancer, ovn: OvnVersion, policy: Policy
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
    _refuse_new(_problems(before, ovn, policy), _problems(after, ovn, policy))


def cost(lb: LoadBalancer) -> int:
    """Roughly the entries in its rows, which ovn-northd goes through whenever it recomputes.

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


def _ranges(lb: LoadBalancer) -> int:
    return sum(map(len, {listener.allowed_cidrs for listener in lb.listeners.values()}))


def check_locations(before: LoadBalancer, after: LoadBalancer) -> None:
    _refuse_new(_location_problems(before), _location_problems(after))


def _refuse_new(before: Iterator[tuple[str, str]], after: Iterator[tuple[str, str]]) -> None:
    found = list(after)
    known = set(before) if found else set()
    new = list(dict.fromkeys(text for subject, text in found if (subject, text) not in known))
    if new:
        more = [f"({len(new) - _MAX_SHOWN} more problems.)"] if len(new) > _MAX_SHOWN else []
        raise Refused(" ".join(new[:_MAX_SHOWN] + more))


def _problems(lb: LoadBalancer, ovn: OvnVersion, policy: Policy) -> Iterator[tuple[str, str]]:
    """Pairs of an object's id and what is wrong with it."""
    if lb.flavor.cut_connections:
        needs = _needs(Feature.CONNECTION_FLUSH, ovn, "cut_connections", "Use another flavor.")
        yield from ((lb.id, text) for text in needs)
    for listener in lb.listeners.values():
        if listener.protocol not in PROTOCOLS:
            yield listener.id, _not_layer_4("Listener", listener.protocol)
    for pool in lb.pools.values():
        ipv6 = any(member.address.version == 6 for member in lb.members_of(pool.id))
        yield from ((pool.id, text) for text in _pool_problems(pool, ipv6, ovn, policy))
        if monitor := lb.monitor_of(pool.id):
            yield from ((monitor.id, text) for text in _monitor_problems(monitor, pool, ipv6, ovn))
    families = {vip.address.version for vip in lb.vips}
    for member in lb.members.values():
        address = member.address
        if address.version not in families:
            yield (
                member.id,
                f"Member {address} is IPv{address.version} and no VIP is: OVN does not translate "
                f"between families. Use a load balancer with an IPv{address.version} VIP.",
            )
        scoped = isinstance(address, IPv6Address) and address.scope_id is not None
        if scoped or address.is_multicast or address.is_unspecified or address.is_loopback:
            yield member.id, f"Member {address} is not a host that OVN can reach. Use its fixed IP."


def _pool_problems(pool: Pool, ipv6: bool, ovn: OvnVersion, policy: Policy) -> Iterator[str]:
    if pool.protocol not in PROTOCOLS:
        yield _not_layer_4("Pool", pool.protocol)
    if pool.algorithm == "ROUND_ROBIN":
        if not policy.round_robin:
            yield (
                "The algorithm ROUND_ROBIN is not supported, because OVN picks members by hash. "
                "Use SOURCE_IP_PORT, which spreads connections evenly. An operator can have "
                "ROUND_ROBIN served that way with the option [ovn] round_robin_by_hash."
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


def _monitor_problems(monitor: Monitor, pool: Pool, ipv6: bool, ovn: OvnVersion) -> Iterator[str]:
    wanted = MONITOR_TYPES.get(pool.protocol)
    if pool.protocol == "SCTP":
        yield "OVN cannot check SCTP members. Use the pool without a health monitor."
    elif wanted and monitor.type != wanted:
        yield (
            f"A health monitor of type {monitor.type} is not supported on a {pool.protocol} pool. "
            f"Use the type {wanted}."
        )
    if monitor.delay < 1 or monitor.timeout < 1:
        yield "Use a delay and a timeout of at least 1 second."
    for name, seconds in ("delay", monitor.delay), ("timeout", monitor.timeout):
        if seconds > MAX_CHECK_SECONDS:
            yield f"Use a {name} of {MAX_CHECK_SECONDS} seconds at most."
    if ipv6:
        yield from _needs(Feature.IPV6_CHECKS, ovn, "Checking IPv6 members", "Use no monitor.")


def _location_problems(lb: LoadBalancer) -> Iterator[tuple[str, str]]:
    networks = defaultdict(set)
    for member in lb.members.values():
        if member.subnet is None:
            yield (
                member.id,
                f"Member {member.address} is in no subnet of the VIP's network, nor in exactly one "
                "subnet that is routed to it. Give its subnet_id.",
            )
        elif member.address in member.subnet.cidr:
            networks[member.address].add(member.subnet.network_id)
    for address, network_ids in networks.items():
        if len(network_ids) > 1:
            yield (
                lb.id,
                f"Members on different networks have the address {address}, and OVN cannot tell "
                "them apart. Use one load balancer for each network.",
            )


def _not_layer_4(what: str, protocol: str) -> str:
    return (
        f"{what} protocol {protocol} is not supported: OVN works at layer 4. Use TCP, UDP or SCTP."
    )


def _needs(feature: OvnVersion, ovn: OvnVersion, what: str, advice: str) -> Iterator[str]:
    if not ovn.has(feature):
        yield f"{what} needs OVN {feature} or later, and this cloud runs {ovn}. {advice}"
