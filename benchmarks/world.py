"""The work that both providers are given. It imports neither, so it runs in both environments."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from ipaddress import IPv4Address, IPv4Network
from itertools import pairwise
from statistics import median
from typing import Any
from uuid import NAMESPACE_OID, uuid5

from octavia_lib.api.drivers import data_models as lib

PROJECT = "project"
CIDR = IPv4Network("10.0.0.0/16")
PROBE_ADDRESS = CIDR[2]
PER_SITE = 10
"""Load balancers on each network of a crowd."""
MACHINES_PER_SITE = 29
"""With the VIP ports and the probe port, four ports for each load balancer."""
BIG_ROUTERS = 10


@cache
def ident(*parts: object) -> str:
    return str(uuid5(NAMESPACE_OID, repr(parts)))


@dataclass(frozen=True)
class Site:
    """A network with a router. All use the same addresses."""

    number: int
    load_balancers: int = PER_SITE
    """How many it has in a crowd."""

    @property
    def machines(self) -> int:
        return MACHINES_PER_SITE * self.load_balancers // PER_SITE

    def id(self, *parts: object) -> str:
        return ident(self.number, *parts)

    @staticmethod
    def vip(n: int) -> IPv4Address:
        return CIDR[10 + n if n < 200 else 8192 + n]

    @staticmethod
    def machine(n: int) -> IPv4Address:
        return CIDR[256 + n]

    def members(self, n: int, machines: Iterable[int]) -> list[Any]:
        return [
            lib.Member(
                member_id=self.id("member", n, each),
                pool_id=self.id("pool", n),
                address=str(self.machine(each)),
                protocol_port=8000 + n,
                subnet_id=self.id("subnet"),
                admin_state_up=True,
                weight=1,
                backup=False,
            )
            for each in machines
        ]

    def load_balancer(self, n: int, machines: Iterable[int]) -> Any:
        """With one listener, and one monitored pool."""
        common = {"admin_state_up": True, "project_id": PROJECT}
        below = {"loadbalancer_id": self.id("lb", n), "protocol": "TCP", **common}
        pool = lib.Pool(
            pool_id=self.id("pool", n),
            listener_id=self.id("listener", n),
            lb_algorithm="SOURCE_IP_PORT",
            session_persistence=None,
            members=self.members(n, machines),
            healthmonitor=lib.HealthMonitor(
                healthmonitor_id=self.id("monitor", n),
                pool_id=self.id("pool", n),
                type="TCP",
                delay=5,
                timeout=3,
                max_retries=2,
                max_retries_down=3,
                **common,
            ),
            **below,
        )
        listener = lib.Listener(
            listener_id=pool.listener_id,
            protocol_port=80,
            default_pool_id=pool.pool_id,
            default_pool=pool,
            allowed_cidrs=None,
            **below,
        )
        return lib.LoadBalancer(
            loadbalancer_id=self.id("lb", n),
            vip_address=str(self.vip(n)),
            vip_network_id=self.id("network"),
            vip_subnet_id=self.id("subnet"),
            vip_port_id=self.id("vip", n),
            additional_vips=[],
            listeners=[listener],
            pools=[pool],
            **common,
        )


def crowd(size: int) -> list[Site]:
    """Half of the load balancers are in tens, and from 200 on, the others are on ten routers."""
    each = size // 2 // BIG_ROUTERS // PER_SITE * PER_SITE
    small = [Site(n) for n in range((size - each * BIG_ROUTERS) // PER_SITE)]
    return small + [Site(-n, each) for n in range(1, BIG_ROUTERS + 1) if each]


def crowd_machines(n: int) -> list[int]:
    first = n // PER_SITE * MACHINES_PER_SITE
    return [first + (3 * n + each) % MACHINES_PER_SITE for each in range(3)]


Finish = Callable[[], None]
"""Waits until the provider has nothing left to do."""


def cpu_seconds(call: Callable[[], object], finish: Finish) -> float:
    began = time.process_time()
    call()
    finish()
    return time.process_time() - began


def life_cycle(
    driver: Any, finish: Finish, mapped: Callable[[], set[str]], size: int
) -> dict[str, float]:
    """Create, replace a tenth, and delete. `mapped` reads OVN, to prove that the work was done."""
    site, first, second = Site(0), range(size), range(size // 10, size + size // 10)
    created, changed = site.load_balancer(0, first), site.load_balancer(0, second)
    pool = changed.pools[0]
    steps: dict[str, tuple[Callable[[], object], range]] = {
        "create": (lambda: driver.loadbalancer_create(created), first),
        "replace": (lambda: driver.member_batch_update(pool.pool_id, pool.members), second),
        "delete": (lambda: driver.loadbalancer_delete(changed, cascade=True), range(0)),
    }
    seconds = {}
    for name, (call, machines) in steps.items():
        seconds[name] = cpu_seconds(call, finish)
        if mapped() != {str(site.machine(each)) for each in machines}:
            raise RuntimeError(f"after the {name}, OVN maps {len(mapped())} addresses")
    return seconds


def _member_calls(driver: Any, site: Site, count: int) -> Iterator[Callable[[], object]]:
    """Add a member to each of a site's first load balancers, and remove it again."""
    for n in range(count):
        (member,) = site.members(n, [(3 * n + 5) % MACHINES_PER_SITE])
        yield partial(driver.member_create, member)
        yield partial(driver.member_delete, member)


def member_changes(driver: Any, finish: Finish, site: Site) -> dict[str, float]:
    cpu, wall = [], []
    for call in _member_calls(driver, site, PER_SITE):
        began = time.monotonic()
        cpu.append(cpu_seconds(call, finish))
        wall.append(time.monotonic() - began)
    return {"cpu": median(cpu), "add": median(wall[::2]), "remove": median(wall[1::2])}


def northd_seconds(driver: Any, finish: Finish, pid: int) -> float:
    """Return the median of the CPU seconds that one member change costs ovn-northd."""

    def at_rest() -> float:
        """Wait until it has done nothing for half a second, and read its clock."""
        before, clock = -1.0, ~pid << 3 | 2
        while (now := time.clock_gettime(clock)) - before > 0.001:
            before = now
            time.sleep(0.5)
        return now

    readings = [at_rest()]
    for call in _member_calls(driver, Site(0), 4):
        call()
        finish()
        readings.append(at_rest())
    return median(after - before for before, after in pairwise(readings))
