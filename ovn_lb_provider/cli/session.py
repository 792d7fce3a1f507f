"""One command's connection to the cloud."""

import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import cached_property
from ipaddress import ip_address
from itertools import product
from typing import TextIO, TypeVar

from oslo_log import log

from ovn_lb_provider.agent.core import LOCK, AgentContext, Core
from ovn_lb_provider.agent.slow_calls import Calls
from ovn_lb_provider.cli import lookup
from ovn_lb_provider.errors import NewerRecord, ProviderError, Unavailable
from ovn_lb_provider.helper.front_ends import addresses_of, forwarded
from ovn_lb_provider.helper.plan import Plan, plan
from ovn_lb_provider.helper.topology import (
    ACTIVE,
    HEALTH_KNOWN,
    RECORD,
    ROWS,
    STORED,
    Topology,
)
from ovn_lb_provider.model.objects import Address
from ovn_lb_provider.model.record import Record
from ovn_lb_provider.ovsdb import locks, records, rpc
from ovn_lb_provider.ovsdb.endpoint import Endpoint
from ovn_lb_provider.ovsdb.index import Index
from ovn_lb_provider.takeover import adoption

LOG = log.getLogger(__name__)

T = TypeVar("T")

_WORKERS = 3
"""With the agent's, about as many as Octavia's sockets take."""
_PROGRESS_SECONDS = 2
_ADDRESS_KEYS = "vip", "vip_fip", "additional_vips", "additional_vip_fips"


class Session(ExitStack):
    def __init__(self, context: AgentContext, progress: TextIO | None = None) -> None:
        super().__init__()
        self.context = context
        self._progress = progress
        self._index = Index()

    @cached_property
    def core(self) -> Core:
        """Loaded. It holds no lock: every write is guarded, so it can work beside an agent."""
        settings = self.context.settings
        self.ping(settings.nb)
        core = Core(self.context, self._index, lock=None, calls=Calls())
        self.callback(core.stop)
        core.nb.start()
        wanted = {ACTIVE: core.nb}
        try:
            self.ping(settings.sb)
        except Unavailable as error:
            LOG.warning("%s. Members' health is as last reported.", error)
        else:
            core.sb.start()
            wanted[HEALTH_KNOWN] = core.sb
        while not self._index.wait_for(
            lambda now: all(map(now.first, wanted)), settings.nb.timeout
        ):
            if not all(each.attached for each in wanted.values()):
                raise Unavailable("OVN's databases did not send their contents in time.")
            LOG.warning("Still loading OVN's databases. In a big cloud, that takes minutes.")
        core.localnets.catch_up()
        return core

    @property
    def index(self) -> Index:
        _ = self.core
        return self._index

    def view(self) -> AbstractContextManager[Topology]:
        return self.index.view()

    def ping(self, endpoint: Endpoint) -> None:
        with rpc.connect(endpoint, self.context.settings.api_timeout):
            pass

    def agent_is_active(self) -> bool:
        return self._locked(LOCK)

    def incumbent_is_active(self) -> bool:
        return self._locked(adoption.LOCK)

    def _locked(self, name: str) -> bool:
        return locks.is_locked(self.context.settings.nb, name, self.context.settings.api_timeout)

    def stored_ids(self) -> list[str]:
        """List the load balancers that OVN has a record or rows of."""
        found = {key[0] for each in STORED for key in self.index.scan(each)}
        return sorted(map(str, found))

    def record(self, lb_id: str) -> Record | None:
        """Return None if the record is missing or corrupt. Raise NewerRecord."""
        with self.view() as topology:
            stored = topology.first(RECORD, lb_id)
        return records.intact(lb_id, stored)

    def plan(self, record: Record, topology: Topology) -> Plan:
        if record.deleting or not record.lb.vips:
            return Plan(record.lb.id)
        return plan(record.lb, topology, self.context.settings.policy, record.reported)

    def learn_routes(self, record: Record) -> None:
        """Fetch the routes of shared networks. Without them, a plan leaves those as they are."""
        with self.view() as topology:
            unknown = self.plan(record, topology).unknown_networks
        self.core.subnet_routes.learn(unknown)

    @cached_property
    def names(self) -> dict[str, str]:
        """By id. Empty while Octavia's API is down."""
        with suppress(Unavailable):
            return self.context.octavia.names()
        return {}

    def resolve(self, text: str) -> str:
        if text in (stored := self.stored_ids()):
            return text
        return lookup.resolve(text, dict.fromkeys(stored, "") | self.names, self._holders)

    def _holders(self, address: Address) -> Iterator[lookup.Holder]:
        for lb_id in self.stored_ids():
            record = None
            with suppress(NewerRecord):
                record = self.record(lb_id)
            with self.view() as topology:
                holds = address in _addresses(lb_id, record, topology)
            if holds:
                yield lookup.Holder(lb_id, record.lb.project_id if record else "")

    def each(
        self, verb: str, ids: Collection[str], work: Callable[[str], T]
    ) -> Iterator[tuple[str, T | ProviderError]]:
        """Work on several at once, showing progress. One that fails does not stop the others."""

        def attempt(lb_id: str) -> T | ProviderError:
            try:
                return work(lb_id)
            except ProviderError as error:
                return error

        _ = self.core
        shown = began = time.monotonic()
        pool = ThreadPoolExecutor(_WORKERS)
        try:
            for done, result in enumerate(zip(ids, pool.map(attempt, ids), strict=True), 1):
                yield result
                last = done == len(ids) and shown != began
                if self._progress and (last or time.monotonic() - shown > _PROGRESS_SECONDS):
                    print(f"{verb} {done} of {len(ids)}", file=self._progress, flush=True)
                    shown = time.monotonic()
        finally:
            pool.shutdown(cancel_futures=True)


def _addresses(lb_id: str, record: Record | None, topology: Topology) -> Iterator[Address]:
    """Yield the addresses in the record, or else those in the rows, which may be inherited."""
    if record:
        yield from addresses_of(record.lb, topology)
        yield from (
            e.address for vip in record.lb.vips for e in forwarded(record.lb, vip, topology)
        )
        return
    for row, key in product(topology.find(ROWS, lb_id), _ADDRESS_KEYS):
        for text in row.maps["external_ids"].get(f"neutron:{key}", "").split(","):
            with suppress(ValueError):
                yield ip_address(text)
