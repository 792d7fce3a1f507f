"""What a reconcile needs, put together. The agent and `ovn-lb` both run on it."""

import gc
from dataclasses import dataclass

from oslo_config import cfg
from typing_extensions import Self

from ovn_lb_provider.agent.checkers import Checkers
from ovn_lb_provider.agent.handover import Handover
from ovn_lb_provider.agent.localnets import Localnets
from ovn_lb_provider.agent.octavia_sync import OctaviaSync
from ovn_lb_provider.agent.probe_ports import ProbePorts
from ovn_lb_provider.agent.progress import Requests
from ovn_lb_provider.agent.proxy_ports import ProxyPorts
from ovn_lb_provider.agent.reconcile import Reconciler
from ovn_lb_provider.agent.slow_calls import Calls
from ovn_lb_provider.agent.subnet_routes import SubnetRoutesCache
from ovn_lb_provider.config import Settings
from ovn_lb_provider.helper.topology import ACTIVE, HEALTH_KNOWN
from ovn_lb_provider.openstack.driver_agent import DriverAgentClient
from ovn_lb_provider.openstack.neutron import Neutron
from ovn_lb_provider.openstack.octavia import Octavia
from ovn_lb_provider.openstack.vip_ports import VipPorts
from ovn_lb_provider.ovsdb import facts
from ovn_lb_provider.ovsdb.database import Database
from ovn_lb_provider.ovsdb.index import Index
from ovn_lb_provider.takeover import adoption

LOCK = "ovn_lb_provider_agent"
_ALLOCATIONS_PER_COLLECTION = 50_000
"""At Python's default, a fifth of a start goes on looking for cycles in the databases' copies."""


@dataclass(frozen=True)
class Timing:
    """In seconds."""

    grace: float = 10
    """How long Octavia may take to commit, before a request counts as rolled back."""
    request_timeout: float = 20
    """How long a request may be refused something, before it ends in ERROR."""
    outage_timeout: float = 180
    """The same for a service or a proxy that does not answer. Ending an ERROR takes an admin."""
    collect_after: float = 30
    """How long an unused probe port that no request has released is kept."""
    check_interval: float = 10
    """The pause between two checks of each service and of northd, while metrics are served."""
    summary_interval: float = 10
    """How often the lines that were held back from the log are summed up."""


@dataclass(frozen=True)
class AgentContext:
    """The settings, and the clients for OpenStack."""

    settings: Settings
    neutron: Neutron
    octavia: Octavia
    driver_agent: DriverAgentClient
    timing: Timing = Timing()

    @classmethod
    def read(cls, conf: cfg.ConfigOpts) -> Self:
        return cls(
            Settings.read(conf), Neutron(conf), Octavia(conf), DriverAgentClient.from_config(conf)
        )


class Core:
    def __init__(self, context: AgentContext, index: Index, lock: str | None, calls: Calls) -> None:
        settings, timing = context.settings, context.timing
        self.nb = Database(settings.nb, adoption.NORTHBOUND, index, (ACTIVE,), lock)
        self.sb = Database(settings.sb, facts.SOUTHBOUND, index, (HEALTH_KNOWN,))
        self.octavia_sync = OctaviaSync(
            context.octavia, context.driver_agent, context.neutron, calls, timing.grace
        )
        self.probe_ports = ProbePorts(context.neutron, index)
        self.checkers = Checkers(context.neutron, self.nb, index)
        self.proxy_ports = ProxyPorts(context.neutron, self.nb, index)
        self.subnet_routes = SubnetRoutesCache(context.neutron, index)
        self.localnets = Localnets(self.nb, index)
        self.vip_ports = VipPorts(context.neutron)
        self.reconciler = Reconciler(
            index,
            self.nb,
            calls,
            self.octavia_sync,
            self.probe_ports,
            self.checkers,
            self.proxy_ports,
            self.subnet_routes,
            self.localnets,
            Handover(timing.grace),
            self.vip_ports,
            settings.policy,
            Requests(timing.request_timeout, timing.outage_timeout),
        )

    def start(self) -> None:
        """Connect in the background."""
        gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
        self.nb.start()
        self.sb.start()

    def stop(self) -> None:
        self.nb.stop()
        self.sb.stop()
