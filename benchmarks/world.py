"""The work that both providers are given. It imports neither, so it runs in both environments."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from ipaddress import IPv4Address, IPv4Network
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


@cache
def ident(*parts: object) -> str:
    return str(uuid5(NAMESPACE_OID, repr(parts)))


@dataclass(frozen=True)
class Site:
    """A network with a router. All use the same addresses."""

    number: int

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


def crowd_machines(n: int) -> list[int]:
    return [(3 * n + each) % MACHINES_PER_SITE for each in range(3)]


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


def member_changes(driver: Any, finish: Finish) -> dict[str, float]:
    """Add a member to each load balancer of the first site, and remove it again."""
    cpu, wall = [], []
    for n in range(PER_SITE):
        (member,) = Site(0).members(n, [(3 * n + 5) % MACHINES_PER_SITE])
        for method in driver.member_create, driver.member_delete:
            began = time.monotonic()
            cpu.append(cpu_seconds(lambda: method(member), finish))  # noqa: B023 - called at once
            wall.append(time.monotonic() - began)
    return {"cpu": median(cpu), "add": median(wall[::2]), "remove": median(wall[1::2])}
