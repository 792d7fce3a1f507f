"""The load balancer that an owner wants, as plain values."""

from collections.abc import Callable
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv6Address

from ovn_lb_provider.cidrs import Cidr

Address = IPv4Address | IPv6Address

MAX_MEMBERS = 1000
"""By default, the `ovn` provider refuses a larger pool, and so any change to it."""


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
    binding: bool = True
    """If not, this is only where a new load balancer goes. One that is elsewhere stays there."""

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
    backup: bool = False
    """A node that has no pod to send to. With a `NodeCheck`, it serves once it has one."""


@dataclass(frozen=True)
class Monitor:
    delay: int = 5
    timeout: int = 3
    max_retries: int = 1
    max_retries_down: int = 3


@dataclass(frozen=True)
class NodeCheck:
    """An HTTP monitor of the port on which kube-proxy says whether its node has a pod."""

    port: int
    monitor: Monitor


@dataclass(frozen=True)
class Proxying:
    """What only a proxy can do for the TCP ports."""

    protocol: str | None = None
    """PROXY or PROXYV2, towards the members."""
    forwarded_for: bool = False
    certificate_ref: str | None = None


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
    preferred: tuple[tuple[str, str | None], ...] | None = None
    """Networks with subnets to try for a new one. With these, one from elsewhere stays."""


@dataclass(frozen=True)
class Sharing:
    """Asks for a place on another's load balancer, by its id or by its owner's UID."""

    wish: str
    """What was asked for, in the user's words."""
    namespace: str
    lb_id: str | None = None
    owner_uid: str | None = None
    only_when_new: bool = False
    """Whether an owner that has a load balancer stays there."""
    consents: Callable[[str], bool | None] = field(default=lambda uid: None, compare=False)
    """Whether the owner of that UID admits this one. None if there is no such owner."""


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
    limits: tuple[tuple[str, int], ...] = ()
    """The time-outs and the connection limit of proxied listeners, by Octavia's names."""
    source_ranges: frozenset[Cidr] | None = None
    """None admits everybody."""
    manage_security_group: bool = False
    """Give the members' ports a security group that admits this traffic."""
    ranges_in_group: bool = False
    """Whether that group alone enforces the source ranges."""
    internal: bool = False
    """Whether it must have no floating IP, also where it would not allocate one."""
    proxying: Proxying | None = None
    node_check: NodeCheck | None = None
    """It takes the place of `monitor`."""
    flavor_id: str | None = None
    zone: str | None = None
    """Like the flavor, it counts only when the load balancer is created."""
    sharing: Sharing | None = None
    admits: Callable[[str], bool | None] = field(default=lambda uid: None, compare=False)
    """Whether the owner of that UID may be a guest. None if there is no such owner."""
    rebuilds_adopted: bool = False
    """Whether an adopted load balancer is replaced if its provider or VIPs differ, like another."""
    drains: bool = True
    """Whether the provider sends nothing to a member at weight 0."""
    max_members: int = MAX_MEMBERS

    @property
    def listener_ranges(self) -> frozenset[Cidr] | None:
        return None if self.ranges_in_group else self.source_ranges

    def vip(self, family: int) -> Vip | None:
        return next((vip for vip in self.vips if vip.family == family), None)
