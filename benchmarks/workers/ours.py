"""`python -m benchmarks.workers.ours JOB NB SB SIZE`"""

import json
import resource
import sys
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from timeit import timeit

from benchmarks import databases, world
from benchmarks.workers.stand_ins import Provider, crowd_records
from benchmarks.world import PER_SITE, Site
from ovn_lb_provider.cli import hand_back
from ovn_lb_provider.cli.session import Session
from ovn_lb_provider.helper import operations as ops
from ovn_lb_provider.model.record import Record
from ovn_lb_provider.ovsdb import records
from ovn_lb_provider.ovsdb.store import RecordStore
from sandbox.waiting import wait_for


def life_cycle(provider: Provider, size: int) -> object:
    def mapped() -> set[str]:
        select = {"op": "select", "table": "Load_Balancer", "where": []}
        (found,) = databases.transact(provider.nb, [select])
        return {key for row in found["rows"] for key, _ in row["ip_port_mappings"][1]}

    # What create_vip_port leaves behind. The port itself is there already.
    lb_id = Site(0).id("lb", 0)
    databases.transact(provider.nb, records.write(lb_id, None, Record.reservation(lb_id))[0])
    with provider:
        return world.life_cycle(provider.driver, provider.finish, mapped, size)


def populate(provider: Provider, size: int) -> object:
    """Write the records and the verdicts of a crowd, and let the agent make its rows."""
    for site in map(Site, range(size // PER_SITE)):
        verdicts = [
            ops.insert("Service_Monitor", None, **_monitor(site, n, each), status="online")
            for n in range(PER_SITE)
            for each in world.crowd_machines(n)
        ]
        databases.transact(provider.nb, crowd_records(site))
        databases.transact(provider.sb, verdicts)
    with provider:
        provider.idle()
    return None


def _monitor(site: Site, n: int, machine: int) -> dict[str, object]:
    return {
        "logical_port": site.id("machine", machine),
        "ip": str(site.machine(machine)),
        "port": 8000 + n,
    }


def start(provider: Provider, size: int) -> object:
    """From the start until every load balancer has been looked at."""
    began = time.monotonic()
    with provider:
        loaded = time.monotonic() - began
        provider.idle()
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        return {
            "seconds": time.monotonic() - began,
            "loaded": loaded,
            "megabytes": megabytes,
            "messages": provider.octavia.messages,
        }


def interrupt(provider: Provider, size: int) -> object:
    """A request that arrives as the sweep begins."""
    (member,) = Site(0).members(0, [20])
    with provider:
        began = time.monotonic()
        provider.driver.member_create(member)
        provider.octavia.unlocked.wait()
        answered = time.monotonic() - began
        provider.finish()
        swept = time.monotonic() - began
        provider.driver.member_delete(member)
        provider.finish()
    return {"answered": answered, "swept": swept - answered}


def member_changes(provider: Provider, size: int) -> object:
    with provider:
        provider.idle()
        return world.member_changes(provider.driver, provider.finish)


def lookups(provider: Provider, size: int) -> object:
    """Seconds for an API worker to find the load balancer of a pool that it has not met."""
    store = RecordStore(provider.nb, 60)
    pools = [Site(0).id("pool", n) for n in range(PER_SITE)]
    return median(timeit(partial(store.owner_of_pool, each), number=1) for each in pools)


def dead_host(provider: Provider, size: int) -> object:
    """One member each of 500 load balancers goes offline, in ten transactions over a second."""
    victims = [(Site(s), n, world.crowd_machines(n)[0]) for s in range(50) for n in range(PER_SITE)]
    wanted = {site.id("member", n, machine): "ERROR" for site, n, machine in victims}
    for kind in "pool", "listener", "lb":
        wanted |= {site.id(kind, n): "DEGRADED" for site, n, _ in victims}
    offline = {"op": "update", "table": "Service_Monitor", "row": {"status": "offline"}}
    updates = [
        offline | {"where": [[key, "==", value] for key, value in _monitor(*each).items()]}
        for each in victims
    ]
    with provider:
        provider.idle()
        octavia = provider.octavia
        octavia.slow, began = True, time.monotonic()
        for step in range(10):
            databases.transact(provider.sb, updates[step::10])
            time.sleep(max(0, began + (step + 1) / 10 - time.monotonic()))
        wait_for(lambda: octavia.operating == wanted, "every status", 60)
        found = {"seconds": time.monotonic() - began, "messages": octavia.messages}
        provider.idle()
        return found


def hand_over(provider: Provider, size: int) -> object:
    """Rewrite the crowd in the incumbent's format."""
    with Session(provider.context) as session:
        return len(
            list(session.each("", session.stored_ids(), lambda i: hand_back.one(session, i)))
        )


JOBS: dict[str, Callable[[Provider, int], object]] = {
    job.__name__: job
    for job in (
        life_cycle,
        populate,
        start,
        interrupt,
        member_changes,
        lookups,
        dead_host,
        hand_over,
    )
}

if __name__ == "__main__":
    name, nb, sb, count = sys.argv[1:]
    print(json.dumps(JOBS[name](Provider(nb, sb), int(count))))
