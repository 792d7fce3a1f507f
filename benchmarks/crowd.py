"""Among thousands of load balancers: one change, the agent's start, a failover, a dead host."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from benchmarks import databases, parsers, report, world
from benchmarks.workers.stand_ins import crowd_records
from benchmarks.world import Site
from ovn_lb_provider.helper import operations as ops
from sandbox import peers
from sandbox.ovsdb import OvsdbServer

SIZES = 10, 500, 5000, 50_000
_COMPARED = 5000
"""The size at which the incumbent runs too, and the agent fails over."""
_COSTS = "cpu", "add", "remove"
_START = {
    "seconds": "Seconds",
    "loaded": "Of them loading",
    "megabytes": "Peak MB",
    "worker": "Peak MB of an API worker",
    "server": "Peak MB of the northbound server",
    "transactions": "Transactions",
    "messages": "Messages",
}
_UNDER_LOAD = {
    "during_sweep": "A request during the start",
    "takeover": "At a failover",
    "dead_host": "A dead host",
    "dead_host_messages": "Its messages",
}


@contextmanager
def populated(sites: Sequence[Site]) -> Iterator[tuple[OvsdbServer, OvsdbServer]]:
    """Yield the servers, with each site's ports, records, rows and verdicts."""
    with databases.servers() as (nb, sb):
        for site in sites:
            ports = databases.site_rows(site, site.load_balancers, site.machines)
            databases.transact(databases.endpoint(nb), ports + crowd_records(site))
            databases.transact(databases.endpoint(sb), _verdicts(site))
        databases.worker("ours", "build_rows", nb.tcp, sb.tcp, 0)
        yield nb, sb


def _verdicts(site: Site) -> list[ops.Operation]:
    return [
        ops.insert("Service_Monitor", None, **databases.monitor_of(site, n, each), status="online")
        for n in range(site.load_balancers)
        for each in world.crowd_machines(n)
    ]


def _measure(size: int, peer: bool) -> dict[str, Any]:
    """Return the results under "Ours", and under "Incumbent, PARSER"."""
    print(f"{size:,} load balancers", flush=True)
    with populated(world.crowd(size)) as (nb, sb):
        ours = partial(databases.worker, "ours")
        found = {"Ours": ours("start", nb.tcp, sb.tcp, size) | {"server": nb.peak_megabytes}}
        if size == _COMPARED:
            found["Ours"] |= ours("under_load", nb.tcp, sb.tcp, size)
        if peer and size == _COMPARED:
            ours("hand_over", nb.tcp, sb.tcp, size)
            for name, environment in parsers.available().items():
                theirs = partial(
                    databases.worker, "incumbent", venv=peers.incumbent(), environment=environment
                )
                # Over TCP, the server drops a client that is busy for more than ten seconds.
                arguments = nb.unix, sb.unix, size
                results = theirs("start", *arguments) | theirs("member_changes", *arguments)
                found[f"Incumbent, {name}"] = results
    return found


def main(peer: bool = True) -> dict[str, tuple[float, float]]:
    found = {size: _measure(size, peer) for size in SIZES}
    runs = [(f"{size:,}", name, each) for size in SIZES for name, each in found[size].items()]
    report.table(
        "The agent's start, with nothing changed",
        ["Load balancers", "Provider", *_START.values()],
        [[*key, *(each.get(column, "") for column in _START)] for *key, each in runs],
    )
    compared = found[_COMPARED]
    report.table(
        f"Seconds among {_COMPARED:,}",
        [*_UNDER_LOAD.values()],
        [[compared["Ours"][each] for each in _UNDER_LOAD]],
    )
    report.table(
        "Milliseconds for one member change: the medians of ten that add and ten that remove",
        ["Load balancers", "Provider", "Router", "CPU", "Wall to add", "Wall to remove"],
        [
            [size, name, router, *(1000 * each[router][cost] for cost in _COSTS)]
            for size, name, each in runs
            for router in ("small", "big")
            if router in each
        ],
    )
    if not peer:
        return {}
    ours, theirs = (compared[name]["small"]["cpu"] for name in ("Ours", [*compared][-1]))
    return {f"One member among {_COMPARED:,} LBs (CPU)": (ours, theirs)}
