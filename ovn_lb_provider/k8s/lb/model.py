"""The load balancer that an owner wants, as plain values."""

from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network

Address = IPv4Address | IPv6Address
Cidr = IPv4Network | IPv6Network


@dataclass(frozen=True)
class Subnet:
    id: str
    network_id: str
    cidr: Cidr


@dataclass(frozen=True)
class Vip:
    subnet: Subnet
    address: Address | None = None
    """None leaves the choice to Neutron."""

    @property
    def family(self) -> int:
        return self.subnet.cidr.version


@dataclass(frozen=True)
class Member:
    address: Address
    port: int
    name: str = ""
    weight: int = 1
    """At 0 the member drains: it gets no new connections, and keeps the established ones."""
    subnet: Subnet | None = None
    """None stands for the subnet of the VIP of its IP family, from which it is routed to."""


@dataclass(frozen=True)
class Monitor:
    delay: int = 5
    timeout: int = 3
    max_retries: int = 1
    max_retries_down: int = 3


@dataclass(frozen=True)
class Listener:
    """A listener with its own pool. No two members may share both address and port."""

    protocol: str
    port: int
    members: frozenset[Member] = frozenset()

    def __str__(self) -> str:
        return f"{self.protocol}:{self.port}"


@dataclass(frozen=True)
class FloatingIp:
    """The floating IP for the IPv4 VIP: the one that has `address`, or else a new one."""

    network_id: str | None = None
    subnet_id: str | None = None
    address: Address | None = None


@dataclass(frozen=True)
class LoadBalancer:
    name: str
    vips: tuple[Vip, ...]
    """One for each IP family. If Octavia supports only one, the first is kept."""
    listeners: tuple[Listener, ...]
    provider: str = "ovn"
    port_id: str | None = None
    """The user's own port for the first VIP."""
    floating: FloatingIp | None = None
    keep_floating: bool = False
    """Whether a floating IP that is no longer needed stays in the project, unreleased."""
    algorithm: str | None = None
    """None is the provider's default."""
    affinity: int | None = None
    """Seconds for which a client stays with its member. Octavia takes them for UDP and SCTP."""
    monitor: Monitor | None = None
    timeouts: tuple[tuple[str, int], ...] = ()
    """Pairs of Octavia's name for a listener timeout and its milliseconds."""
    source_ranges: frozenset[Cidr] | None = None
    """None admits everybody."""
    manage_security_group: bool = False
    """Give the members' ports a security group that admits this traffic."""

    def vip(self, family: int) -> Vip | None:
        return next((vip for vip in self.vips if vip.family == family), None)
