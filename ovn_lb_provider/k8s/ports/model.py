"""The port pools' plain values."""

from dataclasses import dataclass
from typing import NamedTuple

from ovn_lb_provider.cidrs import Cidr
from ovn_lb_provider.k8s.lb.model import Address

Groups = frozenset[str]
"""The ids of security groups."""

NOOP, NEUTRON, NESTED, MULTI = "noop", "neutron", "nested", "multi"


@dataclass(frozen=True, order=True)
class PoolKey:
    """Identifies a pool by what is costly to change on a port. Its ports are interchangeable.

    A port is bound to `host` or is a subport of `trunk_id`, never both.
    """

    node: str
    driver: str
    project_id: str
    network_id: str
    subnet_ids: tuple[str, ...]
    host: str = ""
    trunk_id: str = ""
    secured: bool = True
    """Port security. Pods get their network's setting, so a port that differs is not reused."""

    def __str__(self) -> str:
        """Return a unique string for this key, for use in a work queue."""
        place = self.node, self.driver, self.host or self.trunk_id, self.project_id
        return "/".join([*place, *self.subnet_ids]) + ("" if self.secured else "/unsecured")


@dataclass(frozen=True)
class PoolPort:
    id: str
    key: PoolKey
    mac: str
    addresses: tuple[Address, ...]
    groups: Groups | None
    """None after an update whose outcome is unknown."""
    name: str = ""
    has_service_groups: bool = False
    """Whether Services have added their own security groups, which `groups` leaves out."""
    has_address_pairs: bool = False
    """Whether it has allowed address pairs, which the next pod must not inherit."""
    vlan: int | None = None
    active: bool = False
    fault: str = ""
    """Why the port cannot be handed out, or "" if it can."""

    @property
    def plugged(self) -> bool:
        """Whether its host is known to have an interface on it. A subport is active regardless."""
        return self.active and not self.key.trunk_id


class PodId(NamedTuple):
    """Identifies a pod. A later pod of the same name has another UID."""

    key: str
    uid: str


@dataclass(frozen=True)
class Limits:
    """The limits on one pool's idle ports."""

    minimum: int
    maximum: int | None
    batch: int


UNPOOLED = Limits(minimum=0, maximum=0, batch=1)


@dataclass(frozen=True)
class PodSubnet:
    id: str
    prefix: Cidr
    gateway: Address | None
    routes: tuple[tuple[Cidr, Address], ...] = ()


@dataclass(frozen=True)
class PodNetwork:
    """A network with those of its subnets that a pod gets an address in."""

    id: str
    project_id: str
    """The project in which to create ports on it."""
    mtu: int
    subnets: tuple[PodSubnet, ...]
    default_groups: Groups
    secured: bool = True


@dataclass(frozen=True)
class Trunk:
    """A trunk's id, with the MAC, addresses and status of its parent port."""

    id: str
    mac: str
    addresses: frozenset[Address]
    active: bool
