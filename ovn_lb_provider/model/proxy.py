"""What a load balancer's proxy instances are to run. It is stored in OVN, and sent to nodes.

The field names are therefore fixed, and a new field needs a default. It has no secret in it.
"""

from dataclasses import dataclass, field

from ovn_lb_provider.model.checks import PoolChecks
from ovn_lb_provider.model.options import ListenerOptions, PoolOptions


@dataclass(frozen=True)
class Server:
    id: str
    address: str
    port: int
    weight: int = 1
    backup: bool = False
    check_id: str = ""


@dataclass(frozen=True)
class Backend:
    id: str
    protocol: str = "HTTP"
    algorithm: str = "ROUND_ROBIN"
    by_source: bool = False
    """It has SOURCE_IP persistence."""
    options: PoolOptions = field(default_factory=PoolOptions)
    servers: tuple[Server, ...] = ()


@dataclass(frozen=True)
class Match:
    type: str
    compare_type: str
    value: str
    key: str = ""
    invert: bool = False
    id: str = ""
    """The L7 rule's."""


@dataclass(frozen=True)
class Decision:
    """An L7 policy. Its `target` is a pool's id, a URL or a prefix."""

    action: str
    matches: tuple[Match, ...]
    target: str = ""
    http_code: int = 302


@dataclass(frozen=True)
class Frontend:
    id: str
    protocol: str
    port: int
    pool_id: str = ""
    options: ListenerOptions = field(default_factory=ListenerOptions)
    allowed_cidrs: tuple[str, ...] = ()
    decisions: tuple[Decision, ...] = ()
    """The first that matches wins."""


@dataclass(frozen=True)
class ProxyConfig:
    frontends: tuple[Frontend, ...]
    backends: tuple[Backend, ...]
    vips: tuple[str, ...]
    max_connections: int
    megabytes: int
    checks: tuple[PoolChecks, ...] = ()

    @property
    def secrets_by_owner(self) -> dict[str, list[str]]:
        """The references that each listener and pool needs, by its id."""
        pools = (each for each in self.backends if each.options.tls_enabled)
        owners: list[Frontend | Backend] = [*self.frontends, *pools]
        return {each.id: each.options.secret_refs for each in owners}

    @property
    def secret_refs(self) -> set[str]:
        return {ref for refs in self.secrets_by_owner.values() for ref in refs}


@dataclass(frozen=True)
class ProxySpec:
    lb_id: str
    config: ProxyConfig
    revision: str
    """A digest of `config`."""
    generation: str
    """A digest of what an instance cannot change, a dot, and the last failover's token.

    An instance of another generation is replaced.
    """
    instances: int
    zone: str
    network_id: str
    subnet_ids: tuple[str, ...]
    families: tuple[int, ...]
    """Those that an instance needs an address in, if its network has them."""
    mtu: int
    routes: tuple[tuple[str, tuple[tuple[str, str], ...]], ...] | None
    """Each of the network's subnets with its routes, or None until Neutron has named them."""
    vip_port_id: str = ""
    """Instances get that port's QoS policy."""


@dataclass(frozen=True)
class ProxyState:
    """What a node says of an instance."""

    serving: bool = False
    revision: str = ""
    """The last that it has applied."""
    left_out: tuple[tuple[str, str], ...] = ()
    """The ids of the objects in that one which HAProxy would not take, each with why."""
    refused_revision: str = ""
    error: str = ""
    """Why HAProxy would take nothing of that one."""
    without_secrets: tuple[str, ...] = ()
    """The ids of the listeners and pools whose secrets it lacks."""
    stopped: bool = False
    """It was told to retire, and its last connection has ended."""


@dataclass(frozen=True)
class Statistics:
    """Of one listener. From a node, all but `active_connections` count since its last report."""

    active_connections: int = 0
    total_connections: int = 0
    bytes_in: int = 0
    bytes_out: int = 0
    request_errors: int = 0

    def plus(self, later: "Statistics") -> "Statistics":
        return Statistics(
            later.active_connections,
            self.total_connections + later.total_connections,
            self.bytes_in + later.bytes_in,
            self.bytes_out + later.bytes_out,
            self.request_errors + later.request_errors,
        )
