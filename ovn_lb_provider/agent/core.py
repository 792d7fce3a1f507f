"""What a reconcile needs, put together. The agent and `ovn-lb` both run on it."""

import gc
from dataclasses import dataclass

from oslo_config import cfg
from typing_extensions import Self

from ovn_lb_provider.agent.authority import Authority
from ovn_lb_provider.agent.localnets import Localnets
from ovn_lb_provider.agent.probe_ports import ProbePorts
from ovn_lb_provider.agent.reconcile import Reconciler
from ovn_lb_provider.agent.subnet_routes import SubnetRoutesCache
from ovn_lb_provider.clients.neutron import Neutron
from ovn_lb_provider.clients.octavia import Octavia
from ovn_lb_provider.clients.sockets import Sockets
from ovn_lb_provider.clients.vip_ports import VipPorts
from ovn_lb_provider.config import Settings
from ovn_lb_provider.helper.topology import ACTIVE, HEALTH_KNOWN
from ovn_lb_provider.ovsdb import facts
from ovn_lb_provider.ovsdb.index import Index
from ovn_lb_provider.ovsdb.replica import Replica
from ovn_lb_provider.takeover import adoption

LOCK = "ovn_lb_provider_agent"
_ALLOCATIONS_PER_COLLECTION = 50_000
"""At Python's default, a fifth of a start goes on looking for cycles in the databases' copies."""


@dataclass(frozen=True)
class Timing:
    """In seconds."""

    grace: float = 10
    """How long Octavia may take to commit, before a request counts as rolled back."""
    patience: float = 20
    """How long Neutron may fail, before a request ends in ERROR."""
    collect_after: float = 30
    """How long an unused probe port that no request has released is kept."""
    check_interval: float = 10
    """The pause between two checks of each service and of northd, while metrics are served."""
    summary_interval: float = 10
    """How often the lines that were held back from the log are summed up."""


@dataclass(frozen=True)
class Surroundings:
    settings: Settings
    neutron: Neutron
    octavia: Octavia
    sockets: Sockets
    timing: Timing = Timing()

    @classmethod
    def read(cls, conf: cfg.ConfigOpts) -> Self:
        return cls(Settings.read(conf), Neutron(conf), Octavia(conf), Sockets(conf))


class Core:
    def __init__(self, around: Surroundings, index: Index, lock: str | None) -> None:
        settings, timing = around.settings, around.timing
        self.nb = Replica(settings.nb, adoption.NORTHBOUND, index, (ACTIVE,), lock)
        self.sb = Replica(settings.sb, facts.SOUTHBOUND, index, (HEALTH_KNOWN,))
        self.authority = Authority(around.octavia, around.sockets, around.neutron, timing.grace)
        self.probe_ports = ProbePorts(around.neutron, index)
        self.subnet_routes = SubnetRoutesCache(around.neutron, index)
        self.localnets = Localnets(self.nb, index)
        self.reconciler = Reconciler(
            index,
            self.nb,
            self.authority,
            self.probe_ports,
            self.subnet_routes,
            self.localnets,
            VipPorts(around.neutron),
            settings.policy,
            timing.patience,
        )

    def start(self) -> None:
        """Connects in the background."""
        gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
        self.nb.start()
        self.sb.start()

    def stop(self) -> None:
        self.nb.stop()
        self.sb.stop()
