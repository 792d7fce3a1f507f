"""What the helper may know of OVN's databases: plain facts, each found through a named index."""

from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field
from ipaddress import IPv4Interface, IPv6Interface
from typing import Any, Generic, NamedTuple, TypeVar
from uuid import UUID

from ovn_lb_provider.cidrs import Cidr
from ovn_lb_provider.model.checks import Node, NodeVerdict, PoolChecks
from ovn_lb_provider.model.features import OvnVersion
from ovn_lb_provider.model.objects import Address, Subnet
from ovn_lb_provider.model.proxy import ProxySpec, ProxyState


@dataclass(frozen=True, slots=True)
class Datapath:
    """A switch or a router: what a load balancer is attached to."""

    table: str
    uuid: UUID
    name: str


@dataclass(frozen=True, slots=True)
class SwitchConfig:
    uuid: UUID
    other_config: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class RouterPort:
    id: str
    """Also the id of its peer on the switch."""
    router_id: str
    network_id: str
    cidrs: frozenset[Cidr]
    ips: frozenset[Address] = frozenset()
    subnet_ids: str = ""
    """With spaces between."""

    def is_on_link(self, address: Address) -> bool:
        return any(address in cidr for cidr in self.cidrs)


@dataclass(frozen=True, slots=True)
class Route:
    destination: Cidr
    next_hop: Address | None
    """None discards."""


@dataclass(frozen=True, slots=True)
class SubnetRoutes:
    """What Neutron tells the machines in a subnet: its gateway, and its host routes."""

    cidr: Cidr
    routes: tuple[Route, ...]


@dataclass(frozen=True, slots=True)
class SwitchPort:
    uuid: UUID
    id: str
    ips: tuple[Address, ...]
    enabled: bool = True
    up: bool = False
    published: tuple[str, ...] = ()
    """The `addresses` column, for which the switch answers ARP."""
    hidden: tuple[str, tuple[str, ...]] | None = None
    """The load balancer that emptied that column, and what the column held."""
    project_id: str = ""
    type: str = ""
    has_security_groups: bool = False

    @property
    def needs_hiding(self) -> bool:
        """As a VIP's port: it answers ARP, and no machine is behind it."""
        return bool(self.published) and not self.up

    @property
    def mac(self) -> str:
        """The MAC address that OVN answers ARP with, if it does and a machine is behind it."""
        is_plain = len(self.published) == 1 and " " in self.published[0] and not self.type
        return self.published[0].partition(" ")[0] if is_plain else ""


@dataclass(frozen=True, slots=True)
class NodePort:
    """The port of a checker, or of a proxy instance."""

    id: str
    network_id: str
    key: str
    """The id of a checker's subnet, or of an instance's load balancer."""
    mac: str
    addresses: tuple[IPv4Interface | IPv6Interface, ...]
    """Among them one in each SLAAC subnet of the network, in any order."""
    label: str
    """The project whose members a checker probes, or an instance's generation."""
    node: str
    owner_id: str
    """The project that the port is in."""


class StoredSpec(NamedTuple):
    spec: ProxySpec
    token: str
    """Known to nobody who cannot read OVN's database: the UUID of the row."""


@dataclass(frozen=True, slots=True)
class SubnetChecks:
    """All that one load balancer has nodes probe from one subnet."""

    project_id: str
    network_id: str
    pools: tuple[PoolChecks, ...]


@dataclass(frozen=True, slots=True)
class Host:
    """A chassis, as Neutron binds ports to it."""

    name: str
    physnets: frozenset[str] = frozenset()
    zones: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class ProbePort:
    id: str
    network_id: str
    ips: tuple[Address, ...]
    advertised: bool = False
    """It answers ARP, and cannot be used until that is changed."""
    project_id: str = ""

    def source_in(self, subnet: Subnet) -> Address | None:
        return None if self.advertised else self.address_in(subnet)

    def address_in(self, subnet: Subnet) -> Address | None:
        ips = self.ips if self.network_id == subnet.network_id else ()
        return next((address for address in ips if address in subnet.cidr), None)


@dataclass(frozen=True, slots=True)
class FloatingIp:
    uuid: UUID
    router_id: str
    port_id: str
    address: Address
    fixed_address: Address
    logical_port: str | None = None
    external_mac: str | None = None
    external_ids: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Forwarding:
    """A floating IP's port forwarding, which Neutron keeps in a `Load_Balancer` row of its own."""

    row: UUID
    protocol: str
    address: Address
    port: int
    fixed_port: int


class Override(NamedTuple):
    """A forwarding that we serve in Neutron's place."""

    row: UUID
    vip: str


@dataclass(frozen=True, slots=True)
class Chassis:
    name: str
    nb_cfg: int
    """The last value of `NB_Global.nb_cfg` that it has acknowledged."""
    answered_at: float = 0
    """When it did, by its own clock. Never later than we learned of it."""


@dataclass(frozen=True, slots=True)
class StoredRow:
    """A `Load_Balancer` row as it is in the database."""

    uuid: UUID
    name: str
    sets: Mapping[str, frozenset[Any]]
    maps: Mapping[str, Mapping[str, str]]

    @property
    def protocol(self) -> str:
        return str(next(iter(self.sets["protocol"]), "tcp"))


@dataclass(frozen=True, slots=True)
class StoredCheck:
    vip: str
    options: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Acl:
    direction: str
    priority: int
    match: str
    action: str


@dataclass(frozen=True, slots=True)
class PortGroup:
    """A port group with its ACLs."""

    name: str
    ports: frozenset[UUID]
    acls: frozenset[Acl | None]
    """None stands for one that is not ours."""
    is_shared: bool = False
    """The group is a network's, and `acls` are one load balancer's part of it."""


@dataclass(frozen=True, slots=True)
class StoredPortGroup:
    name: str
    ports: frozenset[UUID]
    acls: frozenset[UUID]


@dataclass(frozen=True, slots=True)
class SharedAcl:
    uuid: UUID
    group: str
    acl: Acl


F = TypeVar("F")
Key = tuple[Hashable, ...]
"""A `Lookup`, followed by the values to look up."""


@dataclass(frozen=True, eq=False)
class Lookup(Generic[F]):
    """An index of facts of type F. The text names the values that it is keyed by."""

    by: str
    distinct: bool = False
    """Equal facts count as one, so that nobody is woken when one of many comes or goes."""


ACTIVE = Lookup[bool]("")
"""There while this agent holds the lock, and its copy of the northbound database is current."""
OVN_VERSION = Lookup[OvnVersion]("")
SAMPLES_DROPS = Lookup[bool]("")
"""There while OVN is set to sample the packets that it drops."""
SWITCH = Lookup[Datapath]("network id")
SWITCH_CONFIG = Lookup[SwitchConfig]("network id")
IS_EXTERNAL = Lookup[bool]("network id", distinct=True)
"""There while some router has its gateway on it."""
PROJECTS_ON = Lookup[str]("network id", distinct=True)
SECURITY_GROUPS_ON = Lookup[tuple[str, ...]]("network id", distinct=True)
IS_STATELESS = Lookup[bool]("security group id", distinct=True)
ROUTER = Lookup[Datapath]("router id")
INTERFACES_ON = Lookup[RouterPort]("network id")
INTERFACES_OF = Lookup[RouterPort]("router id")
GATEWAYS_OF = Lookup[RouterPort]("router id")
GATEWAYS_ON = Lookup[RouterPort]("network id")
HAS_SNAT = Lookup[bool]("a gateway's address", distinct=True)
IS_DISABLED = Lookup[bool]("router id")
ROUTES_OF = Lookup[tuple[UUID, ...]]("router id")
ROUTE = Lookup[Route]("uuid")
PORT = Lookup[SwitchPort]("port id")
PORTS_AT = Lookup[SwitchPort]("network id, address")
ALL_LOCALNETS = Lookup[UUID]("")
LOCALNETS_OF = Lookup[UUID]("network id")
"""Not monitored: `agent/localnets.py` looks them up."""
PROBE_PORTS = Lookup[ProbePort]("subnet id")
IS_BEING_DELETED = Lookup[bool]("probe port id")
FLOATING_IPS = Lookup[FloatingIp]("port id")
FLOATING_IPS_AT = Lookup[FloatingIp]("router id, fixed address")
FORWARDINGS = Lookup[tuple[Forwarding, ...]]("router id, fixed address")

# OVN's databases do not have these. The agent asks Neutron when a plan needs them.
SUBNET_ROUTES = Lookup[tuple[SubnetRoutes, ...]]("network id")
SERVICE_PROJECT = Lookup[str]("")

RECORD = Lookup[Mapping[str, str]]("load balancer id")
ANY_RECORD = Lookup[bool]("", distinct=True)
POOL_POINTERS = Lookup[frozenset[UUID]]("load balancer id")
"""The rows by which an API worker finds a pool's record. See `ovsdb/pool_pointers.py`."""
ROWS_NAMED = Lookup[StoredRow]("name")
ROWS = Lookup[StoredRow]("load balancer id")
CHECK = Lookup[StoredCheck]("uuid")
ANY_MAPPING = Lookup[bool]("", distinct=True)
"""There while any row has something for OVN to probe."""
PORT_GROUPS = Lookup[StoredPortGroup]("load balancer id")
SHARED_GROUP_PORTS = Lookup[frozenset[UUID]]("the group's name")
SHARED_ACLS = Lookup[SharedAcl]("load balancer id")
STORED: tuple[Lookup[Any], ...] = RECORD, ROWS, PORT_GROUPS, SHARED_ACLS
"""Whatever OVN can hold under a load balancer's id."""
ACL = Lookup[Acl]("uuid")
ATTACHED_TO = Lookup[Datapath]("row uuid")
HIDDEN_BY = Lookup[SwitchPort]("load balancer id")
CENTRALISED_BY = Lookup[FloatingIp]("load balancer id")
OVERRIDDEN_BY = Lookup[tuple[Override, UUID]]("load balancer id")
"""With the UUID of the check that does it."""
STATELESS_FOR = Lookup[SwitchConfig]("load balancer id")
PROBE_USERS = Lookup[bool]("subnet id, probe port id or None for any", distinct=True)
VIP_USERS = Lookup[str]("port id")
VIP_PORTS = Lookup[SwitchPort]("the load balancer id in their names")

HEALTH_KNOWN = Lookup[bool]("")
"""There while the copy of the southbound database is current."""
VERDICT = Lookup[bool]("port id, address, L4 port, protocol")
BOUND_TO = Lookup[UUID]("port id")
CHASSIS_NAME = Lookup[str]("uuid")
ALL_CHASSIS = Lookup[Chassis]("")
NB_CFG = Lookup[int]("")
SB_CFG = Lookup[int]("")
"""The last `NB_CFG` that northd has passed on."""
IS_DEAD = Lookup[bool]("chassis name")
DEAD_CHASSIS = Lookup[Mapping[str, str]]("")
"""By name, the `nb_cfg` at which each fell silent."""
CANARY_GROUP = Lookup[StoredPortGroup]("")
HAS_CANARY_SET = Lookup[bool]("")

HOST = Lookup[Host]("chassis name")
NODES = Lookup[Mapping[str, Node]]("")
ANY_NODE = Lookup[bool]("")
CAN_PROXY = Lookup[bool]("")
IS_ALIVE = Lookup[bool]("node name")
NODE_CHECKS = Lookup[SubnetChecks]("subnet id")
CHECKER_PORTS = Lookup[NodePort]("subnet id")
CHECKERS_ON = Lookup[NodePort]("node name")
CHECKERS_OWNER = Lookup[str]("")
MTU = Lookup[int]("network id")
PROXY_SPEC = Lookup[StoredSpec]("load balancer id")
PROXY_PORTS = Lookup[NodePort]("load balancer id")
PROXIES_ON = Lookup[NodePort]("node name")

# Only the active agent has these, from the nodes and from Octavia.
PROXY_STATE = Lookup[ProxyState]("load balancer id, port id")
SECRETS = Lookup[Mapping[str, str]]("load balancer id")
NODE_VERDICT = Lookup[NodeVerdict]("node name, check id")


class Topology:
    """A consistent view of the facts, taken at the Unix time `now`."""

    def __init__(self, get: Callable[[Key], Collection[Any]], now: float = 0) -> None:
        self._get = get
        self.now = now

    @property
    def ovn(self) -> OvnVersion:
        return self.first(OVN_VERSION) or OvnVersion.parse(None)

    def find(self, lookup: Lookup[F], *values: Hashable) -> Collection[F]:
        return self._get((lookup, *values))

    def first(self, lookup: Lookup[F], *values: Hashable) -> F | None:
        return next(iter(self.find(lookup, *values)), None)
