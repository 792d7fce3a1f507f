"""The values that the port pools deal in."""

from dataclasses import dataclass
from typing import NamedTuple

from ovn_lb_provider.k8s.lb.model import Address, Cidr

Groups = frozenset[str]
"""The ids of security groups."""

NOOP, NEUTRON, NESTED, MULTI = "noop", "neutron", "nested", "multi"


@dataclass(frozen=True, order=True)
class PoolKey:
    """All that cannot be changed on a port cheaply. Ports with one key can stand in for each other.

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
    """Port security. Pods get their network's setting, so never a port where it was changed."""

    def __str__(self) -> str:
        """Differs between any two keys, so that it can stand for one in a queue."""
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
    """Whether Services have added groups of their own, which are not among `groups`."""
    has_address_pairs: bool = False
    """Somebody has let its pod use further addresses, which the next pod must not inherit."""
    vlan: int | None = None
    active: bool = False
    fault: str = ""
    """Why it is not fit to be handed out, if it is not."""

    @property
    def plugged(self) -> bool:
        """Whether its host is known to have an interface on it. A subport is active regardless."""
        return self.active and not self.key.trunk_id


class PodId(NamedTuple):
    """One pod. Its namesakes have other UIDs."""

    key: str
    uid: str


@dataclass(frozen=True)
class Limits:
    """On the idle ports of one pool."""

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
    """Whose ports are made on it."""
    mtu: int
    subnets: tuple[PodSubnet, ...]
    default_groups: Groups
    secured: bool = True


@dataclass(frozen=True)
class Trunk:
    id: str
    mac: str
    addresses: frozenset[Address]
    active: bool
    """These three describe the parent port."""
