"""Our driver and agent, between a Neutron and an Octavia that answer at once."""

import threading
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, cast
from uuid import UUID

from typing_extensions import Self

from benchmarks import databases
from benchmarks.world import CIDR, PROJECT, Site, crowd_machines
from ovn_lb_provider.agent.core import AgentContext, Timing
from ovn_lb_provider.agent.service import Agent
from ovn_lb_provider.config import Settings
from ovn_lb_provider.driver import OvnProviderDriver
from ovn_lb_provider.helper import operations as ops
from ovn_lb_provider.helper.topology import ACTIVE, HEALTH_KNOWN, SubnetRoutes
from ovn_lb_provider.model import convert, names
from ovn_lb_provider.model.fields import FieldValidator
from ovn_lb_provider.model.objects import Kind, LoadBalancer, Ref, Subnet
from ovn_lb_provider.model.policy import Policy
from ovn_lb_provider.model.record import Record, Status
from ovn_lb_provider.openstack.neutron import Neutron, Port
from ovn_lb_provider.openstack.octavia import Listing
from ovn_lb_provider.ovsdb import records
from ovn_lb_provider.ovsdb.endpoint import Endpoint
from ovn_lb_provider.request_handler import RequestHandler

_NEVER = 10**9


def subnet(site: Site) -> Subnet:
    return Subnet(site.id("subnet"), site.id("network"), CIDR, PROJECT)


def crowd_model(site: Site, n: int, monitored: bool = True) -> LoadBalancer:
    wanted = site.load_balancer(n, crowd_machines(n))
    if not monitored:
        wanted.pools[0].healthmonitor = None
    lb = convert.load_balancer(wanted)
    return lb.with_children(replace(each, subnet=subnet(site)) for each in lb.members.values())


def crowd_records(site: Site, monitored: bool = True) -> list[ops.Operation]:
    """Write the records of a site's load balancers, from which the agent makes their rows."""
    lbs = (crowd_model(site, n, monitored) for n in range(site.load_balancers))
    return [each for lb in lbs for each in records.write(lb.id, None, Record(lb))[0]]


class QuickNeutron(Neutron):
    """Knows the first site, whose ports exist already. It inherits only to be type-checked."""

    def __init__(self, nb: Endpoint) -> None:
        self._nb = nb
        self.seconds = 0
        """How long a list of ports takes."""
        self.called = threading.Event()

    def subnets(self, ids: Collection[str]) -> list[Subnet]:
        return [subnet(Site(0))]

    def subnet_routes(self, network_ids: Collection[str]) -> dict[str, tuple[SubnetRoutes, ...]]:
        return dict.fromkeys(network_ids, (SubnetRoutes(CIDR, ()),))

    def physical_networks(self, network_id: str, subnet_id: str) -> frozenset[str]:
        return frozenset()

    def ports(self, **filters: object) -> list[Port]:
        self.called.set()
        time.sleep(self.seconds)
        site = Site(0)
        return [Port(site.id("vip", 0), names.vip_port(site.id("lb", 0)), site.id("network"), ())]

    def expected_ports(self, **filters: object) -> list[Port]:
        return self.ports()

    def delete_port(self, port_id: str) -> None:
        gone = ["ports", "delete", ops.encode(UUID(port_id))]
        mutate = {"op": "mutate", "table": "Logical_Switch", "where": [], "mutations": [gone]}
        databases.transact(self._nb, [mutate])


class QuickOctavia:
    def __init__(self) -> None:
        self.operating: dict[str, str | None] = {}
        self.messages = 0
        self.unlocked = threading.Event()
        self.unlocked_lb: dict[str, threading.Event] = defaultdict(threading.Event)
        self.slow = False
        """Take as long over a message as the real driver agent does on a busy host."""

    def status(self, lb_id: str) -> Status:
        return Status("PENDING_UPDATE")

    def load_balancers(self) -> Listing:
        return Listing({}, set())

    def send(self, statuses: Mapping[Ref, Status]) -> None:
        if self.slow:
            time.sleep(0.25 + 0.0011 * len(statuses))
        self.messages += 1
        self.operating |= {ref.id: status.operating for ref, status in statuses.items()}
        for ref, status in statuses.items():
            if ref.kind is Kind.LOAD_BALANCER and status.provisioning:
                self.unlocked_lb[ref.id].set()
                self.unlocked.set()


class Provider:
    def __init__(self, nb: str, sb: str, **more: Any) -> None:
        self.nb, self.sb = Endpoint("OVN_Northbound", (nb,)), Endpoint("OVN_Southbound", (sb,))
        settings = Settings(self.nb, self.sb, 60, FieldValidator(), Policy(), _NEVER, **more)
        self.neutron, self.octavia = QuickNeutron(self.nb), QuickOctavia()
        neutron, octavia = self.neutron, cast(Any, self.octavia)
        self.context = AgentContext(
            settings, neutron, octavia, octavia, Timing(collect_after=_NEVER)
        )
        self.driver = OvnProviderDriver(RequestHandler(settings, neutron, octavia))
        self.agent = Agent(self.context)

    def __enter__(self) -> Self:
        self.agent.__enter__()
        self.agent.index.wait_for(lambda now: now.first(ACTIVE) and now.first(HEALTH_KNOWN), None)
        return self

    def __exit__(self, *exception: object) -> None:
        self.agent.__exit__()

    def finish(self) -> None:
        """Wait for the end of one request."""
        if not self.octavia.unlocked.wait(120):
            raise TimeoutError("the request was not finished")
        self.octavia.unlocked.clear()
        self.idle()

    def idle(self) -> None:
        # The answer to this follows every earlier update, and with them the work that they cause.
        self.agent.core.nb.commit([{"op": "comment", "comment": "catch up"}])
        self.agent.queue.wait_until_idle(3600)
