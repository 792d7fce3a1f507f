"""The typed, immutable model of one load balancer."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import ClassVar, NamedTuple, TypeVar

from typing_extensions import Self

from ovn_lb_provider.cidrs import Cidr
from ovn_lb_provider.compat import StrEnum
from ovn_lb_provider.model.checks import CheckSettings
from ovn_lb_provider.model.options import ListenerOptions, PoolOptions
from ovn_lb_provider.model.policy import (
    DEFAULT_PERSISTENCE_SECONDS,
    MAX_PERSISTENCE_SECONDS,
    Flavor,
)

Address = IPv4Address | IPv6Address

HTTP_PROTOCOLS = "HTTP", "TERMINATED_HTTPS"
"""Of listeners whose requests are read."""

parse_address = lru_cache(maxsize=8192)(ip_address)
"""Parsing is slow, and the same addresses come again with every change."""


def transport_of(protocol: str) -> str:
    """Return OVN's name for what carries a protocol."""
    return protocol.lower() if protocol in ("UDP", "SCTP") else "tcp"


class Kind(StrEnum):
    """The kinds of object, by their names in Octavia's status messages."""

    LOAD_BALANCER = "loadbalancers"
    LISTENER = "listeners"
    POOL = "pools"
    MEMBER = "members"
    MONITOR = "healthmonitors"
    L7POLICY = "l7policies"
    L7RULE = "l7rules"


class Ref(NamedTuple):
    kind: Kind
    id: str


@dataclass(frozen=True)
class Object:
    kind: ClassVar[Kind]
    id: str

    @property
    def ref(self) -> Ref:
        return Ref(self.kind, self.id)


@dataclass(frozen=True)
class Subnet:
    id: str
    network_id: str
    cidr: Cidr
    project_id: str

    def __hash__(self) -> int:
        return hash(self.id)


@dataclass(frozen=True)
class Vip:
    address: Address
    port_id: str
    subnet_id: str


@dataclass(frozen=True)
class Listener(Object):
    kind = Kind.LISTENER
    protocol: str
    port: int
    pool_id: str | None = None
    enabled: bool = True
    allowed_cidrs: frozenset[Cidr] = frozenset()
    """Empty admits everyone."""
    options: ListenerOptions = field(default_factory=ListenerOptions)

    @property
    def transport(self) -> str:
        return transport_of(self.protocol)


@dataclass(frozen=True)
class Pool(Object):
    kind = Kind.POOL
    protocol: str
    algorithm: str = "SOURCE_IP_PORT"
    persistent: bool = False
    persistence_timeout: int | None = None
    enabled: bool = True
    options: PoolOptions = field(default_factory=PoolOptions)

    @property
    def transport(self) -> str:
        return transport_of(self.protocol)


@dataclass(frozen=True)
class Member(Object):
    kind = Kind.MEMBER
    pool_id: str
    address: Address
    port: int
    declared_subnet_id: str | None = None
    """What the user said. Octavia lets it be absent, or a subnet that only routes to the member."""
    subnet: Subnet | None = None
    """Where the member was found, or failing that, the declared subnet."""
    weight: int = 1
    backup: bool = False
    enabled: bool = True
    monitor_address: Address | None = None
    monitor_port: int | None = None
    """Both are None where they would only repeat the member's own."""

    def __hash__(self) -> int:
        return hash(self.id)


@dataclass(frozen=True)
class Monitor(Object):
    kind = Kind.MONITOR
    pool_id: str
    type: str
    delay: int
    timeout: int
    rise: int
    fall: int
    enabled: bool = True
    http_method: str | None = None
    url_path: str | None = None
    expected_codes: str | None = None
    http_version: float | None = None
    domain_name: str | None = None

    @property
    def settings(self) -> CheckSettings:
        given = {each.name: getattr(self, each.name) for each in fields(CheckSettings)}
        return CheckSettings(**{name: value for name, value in given.items() if value is not None})


@dataclass(frozen=True)
class L7Policy(Object):
    kind = Kind.L7POLICY
    listener_id: str
    action: str
    position: int
    pool_id: str | None = None
    url: str | None = None
    """The URL, or the prefix, to redirect to."""
    http_code: int | None = None
    enabled: bool = True


@dataclass(frozen=True)
class L7Rule(Object):
    kind = Kind.L7RULE
    policy_id: str
    type: str
    compare_type: str
    value: str
    key: str | None = None
    invert: bool = False
    enabled: bool = True


Child = Listener | Pool | Member | Monitor | L7Policy | L7Rule
C = TypeVar("C", bound=Child)


def parent_id(child: Child) -> str | None:
    """Return the child that this one cannot exist without, if there is one."""
    if isinstance(child, Member | Monitor):
        return child.pool_id
    if isinstance(child, L7Rule):
        return child.policy_id
    return child.listener_id if isinstance(child, L7Policy) else None


@dataclass(frozen=True)
class LoadBalancer(Object):
    kind = Kind.LOAD_BALANCER
    project_id: str = ""
    network_id: str = ""
    vips: tuple[Vip, ...] = ()
    """The main VIP comes first. Empty while the ports are being made."""
    enabled: bool = True
    has_security_groups: bool = False
    """Octavia adds VIP security groups in an update without asking the driver."""
    flavor: Flavor = field(default_factory=Flavor)
    children: Mapping[str, Child] = field(default_factory=dict)
    zone: str = ""
    """The chassis' availability zone in which its proxies run."""
    failover: str = ""
    """A token that each failover changes, and with it all proxy instances."""

    @cached_property
    def listeners(self) -> dict[str, Listener]:
        return self._all(Listener)

    @cached_property
    def pools(self) -> dict[str, Pool]:
        return self._all(Pool)

    @cached_property
    def members(self) -> dict[str, Member]:
        return self._all(Member)

    @cached_property
    def l7policies(self) -> dict[str, L7Policy]:
        return self._all(L7Policy)

    @cached_property
    def proxied_pool_ids(self) -> frozenset[str]:
        """The pools that OVN cannot serve as they ask, or that a listener reads HTTP for."""
        return frozenset(
            pool.id
            for pool in self.pools.values()
            if pool.transport == "tcp"
            if self.flavor.proxy
            or pool.protocol in ("PROXY", "PROXYV2")
            or pool.options.need_proxy
            or any(each.protocol in HTTP_PROTOCOLS for each in self.listeners_of(pool.id))
        )

    @cached_property
    def proxied_listeners(self) -> list[Listener]:
        return [
            each
            for each in self.listeners.values()
            if each.protocol in (*HTTP_PROTOCOLS, "PROMETHEUS")
            or each.pool_id in self.proxied_pool_ids
        ]

    @cached_property
    def refs(self) -> frozenset[Ref]:
        return frozenset([self.ref, *(child.ref for child in self.children.values())])

    @property
    def has_secrets(self) -> bool:
        owners = (each for each in self.children.values() if isinstance(each, Listener | Pool))
        return any(each.options.secret_refs for each in owners)

    def members_of(self, pool_id: str) -> list[Member]:
        return self._members_by_pool.get(pool_id, [])

    def members_of_other_family(self, pool_id: str) -> list[Member]:
        families = {vip.address.version for vip in self.vips}
        return [each for each in self.members_of(pool_id) if each.address.version not in families]

    def monitor_of(self, pool_id: str) -> Monitor | None:
        return self._monitor_by_pool.get(pool_id)

    def listeners_of(self, pool_id: str) -> list[Listener]:
        """List those that have it as their default pool, or redirect to it."""
        return self._listeners_by_pool.get(pool_id, [])

    def pool_ids_of(self, listener: Listener) -> set[str]:
        users: list[Listener | L7Policy] = [listener, *self.policies_of(listener.id)]
        return {each.pool_id for each in users if each.pool_id}

    def policies_of(self, listener_id: str) -> list[L7Policy]:
        own = (each for each in self.l7policies.values() if each.listener_id == listener_id)
        return sorted(own, key=lambda each: each.position)

    def rules_of(self, policy_id: str) -> list[L7Rule]:
        return self._rules_by_policy.get(policy_id, [])

    def persistence_of(self, pool: Pool) -> int | None:
        """Return for how many seconds a client stays with its member."""
        seconds = pool.persistence_timeout or self.flavor.persistence_timeout
        return max(1, min(seconds, MAX_PERSISTENCE_SECONDS)) if pool.persistent else None

    def pin_seconds(self, pool: Pool) -> int | None:
        """Return for how long OVN pins a client, which costs that client its first packet.

        A pool that hashes by source, and asks for no timeout, keeps its clients without pins.
        """
        timed = pool.persistence_timeout or (
            self.flavor.persistence_timeout != DEFAULT_PERSISTENCE_SECONDS
        )
        return self.persistence_of(pool) if timed or pool.algorithm != "SOURCE_IP" else None

    def with_children(self, children: Iterable[Child]) -> Self:
        """Add the children, replacing any with the same id."""
        return replace(self, children={**self.children, **{each.id: each for each in children}})

    def with_policy(self, policy: L7Policy) -> Self:
        """Put an L7 policy at its position, and number the listener's policies as Octavia does."""
        policies = [each for each in self.policies_of(policy.listener_id) if each.id != policy.id]
        policies.insert(policy.position - 1, policy)
        return self.with_children(replace(p, position=n) for n, p in enumerate(policies, 1))

    def without(self, ids: Iterable[str]) -> Self:
        """Remove children. Each takes its own along. What merely uses a pool is left without."""
        gone = set(ids)
        gone |= {each.id for each in self.l7policies.values() if each.listener_id in gone}
        children: dict[str, Child] = {}
        for child in self.children.values():
            if child.id in gone or parent_id(child) in gone:
                continue
            if isinstance(child, Listener | L7Policy) and child.pool_id in gone:
                child = replace(child, pool_id=None)
            children[child.id] = child
        rest = replace(self, children=children)
        for listener_id in {p.listener_id for p in self.l7policies.values() if p.id in gone}:
            policies = enumerate(rest.policies_of(listener_id), 1)
            rest = rest.with_children(replace(each, position=n) for n, each in policies)
        return rest

    def _all(self, cls: type[C]) -> dict[str, C]:
        # Sorted, so that nothing derived from a model depends on the order it was built in.
        found = {each.id: each for each in self.children.values() if isinstance(each, cls)}
        return dict(sorted(found.items()))

    @cached_property
    def _members_by_pool(self) -> dict[str, list[Member]]:
        grouped = defaultdict(list)
        for member in self.members.values():
            grouped[member.pool_id].append(member)
        return grouped

    @cached_property
    def _listeners_by_pool(self) -> dict[str, list[Listener]]:
        grouped = defaultdict(list)
        for listener in self.listeners.values():
            for pool_id in self.pool_ids_of(listener):
                grouped[pool_id].append(listener)
        return grouped

    @cached_property
    def _rules_by_policy(self) -> dict[str, list[L7Rule]]:
        grouped = defaultdict(list)
        for rule in self._all(L7Rule).values():
            grouped[rule.policy_id].append(rule)
        return grouped

    @cached_property
    def _monitor_by_pool(self) -> dict[str, Monitor]:
        return {monitor.pool_id: monitor for monitor in self._all(Monitor).values()}
