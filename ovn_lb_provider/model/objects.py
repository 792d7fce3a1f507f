"""The typed, immutable model of one load balancer."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address
from typing import ClassVar, NamedTuple, TypeVar

from typing_extensions import Self

from ovn_lb_provider.compat import StrEnum
from ovn_lb_provider.model.checks import CheckSettings
from ovn_lb_provider.model.policy import (
    DEFAULT_PERSISTENCE_SECONDS,
    MAX_PERSISTENCE_SECONDS,
    Flavor,
)

Address = IPv4Address | IPv6Address
Cidr = IPv4Network | IPv6Network

parse_address = lru_cache(maxsize=8192)(ip_address)
"""Parsing is slow, and the same addresses come again with every change."""


def transport_of(protocol: str) -> str:
    """Return OVN's name for a protocol. HTTPS passes through as TCP, still encrypted."""
    return "tcp" if protocol == "HTTPS" else protocol.lower()


class Kind(StrEnum):
    """The kinds of object, by their names in Octavia's status messages."""

    LOAD_BALANCER = "loadbalancers"
    LISTENER = "listeners"
    POOL = "pools"
    MEMBER = "members"
    MONITOR = "healthmonitors"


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


Child = Listener | Pool | Member | Monitor
C = TypeVar("C", bound=Child)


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
    def refs(self) -> frozenset[Ref]:
        return frozenset([self.ref, *(child.ref for child in self.children.values())])

    def members_of(self, pool_id: str) -> list[Member]:
        return self._members_by_pool.get(pool_id, [])

    def monitor_of(self, pool_id: str) -> Monitor | None:
        return self._monitor_by_pool.get(pool_id)

    def listeners_of(self, pool_id: str) -> list[Listener]:
        return [each for each in self.listeners.values() if each.pool_id == pool_id]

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

    def without(self, ids: Iterable[str]) -> Self:
        """Remove children. A pool takes its members and monitor along, and leaves its listeners."""
        gone = set(ids)
        children: dict[str, Child] = {}
        for child in self.children.values():
            if child.id in gone:
                continue
            if isinstance(child, Pool) or child.pool_id not in gone:
                children[child.id] = child
            elif isinstance(child, Listener):
                children[child.id] = replace(child, pool_id=None)
        return replace(self, children=children)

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
    def _monitor_by_pool(self) -> dict[str, Monitor]:
        return {monitor.pool_id: monitor for monitor in self._all(Monitor).values()}
