"""`python -m benchmarks.workers.ours JOB NB SB SIZE`"""

import json
import resource
import sys
import time
from collections.abc import Callable

from benchmarks import databases, world
from benchmarks.workers.stand_ins import Provider, crowd_records
from benchmarks.world import PER_SITE, Site
from ovn_lb_provider.cli import hand_back
from ovn_lb_provider.cli.session import Session
from ovn_lb_provider.helper import operations as ops
from ovn_lb_provider.model.record import Record
from ovn_lb_provider.ovsdb import records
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


def populate_one_router(provider: Provider, size: int) -> object:
    return populate(provider, size, per_site=size)


def populate(provider: Provider, size: int, per_site: int = PER_SITE) -> object:
    """Write the records and the verdicts of a crowd, and let the agent make its rows."""
    for site in map(Site, range(size // per_site)):
        verdicts = [
            ops.insert("Service_Monitor", None, **_monitor(site, n, each), status="online")
            for n in range(per_site)
            for each in world.crowd_machines(n)
        ]
        databases.transact(provider.nb, crowd_records(site, per_site))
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


def under_load(provider: Provider, size: int) -> object:
    """Time a request during the first sweep, a dead host, and a request at a failover."""
    (member,) = Site(0).members(0, [20])

    def timed(active: Provider, call: Callable[[object], object]) -> float:
        began = time.monotonic()
        call(member)
        active.octavia.unlocked.wait()
        seconds = time.monotonic() - began
        active.finish()
        return seconds

    with provider:
        found = {"during_sweep": timed(provider, provider.driver.member_create)}
        found |= _dead_host(provider)
        standby = Provider(*provider.nb.remotes, *provider.sb.remotes)
        standby.agent.__enter__()
        wait_for(
            lambda: standby.agent.core.nb.current and standby.agent.core.sb.current, "a copy", 600
        )

    found["takeover"] = timed(standby, standby.driver.member_delete)
    return found


def member_changes(provider: Provider, size: int) -> object:
    with provider:
        provider.idle()
        return world.member_changes(provider.driver, provider.finish)


def _dead_host(provider: Provider) -> dict[str, float]:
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
    octavia, messages = provider.octavia, provider.octavia.messages
    octavia.slow, began = True, time.monotonic()
    for step in range(10):
        databases.transact(provider.sb, updates[step::10])
        time.sleep(max(0, began + (step + 1) / 10 - time.monotonic()))
    wait_for(lambda: octavia.operating.items() >= wanted.items(), "every status", 60)
    found = {
        "dead_host": time.monotonic() - began,
        "dead_host_messages": octavia.messages - messages,
    }
    octavia.slow = False
    databases.transact(provider.sb, [each | {"row": {"status": "online"}} for each in updates])
    provider.agent.core.sb.commit([{"op": "comment", "comment": "catch up"}])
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
        populate_one_router,
        under_load,
        member_changes,
        hand_over,
    )
}

if __name__ == "__main__":
    name, nb, sb, count = sys.argv[1:]
    print(json.dumps(JOBS[name](Provider(nb, sb), int(count))))
