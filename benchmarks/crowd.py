"""Among thousands of load balancers: one change, the agent's start, a failover, a dead host."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from benchmarks import databases, parsers, report
from benchmarks.world import MACHINES_PER_SITE, PER_SITE, Site
from ovn_lb_provider.helper import operations as ops
from sandbox import peers
from sandbox.ovsdb import OvsdbServer

SIZES = 10, 500, 5000
_MOST = SIZES[-1]
_COSTS = "cpu", "add", "remove"
_START = {
    "seconds": "Seconds",
    "loaded": "Of them loading",
    "megabytes": "Peak MB",
    "worker": "Peak MB of an API worker",
    "wrote": "Wrote",
    "messages": "Messages",
}


@contextmanager
def populated(size: int, per_site: int) -> Iterator[tuple[OvsdbServer, OvsdbServer]]:
    with databases.servers() as (nb, sb):
        for site in map(Site, range(size // per_site)):
            rows = databases.site_rows(site, per_site, MACHINES_PER_SITE)
            databases.transact(databases.endpoint(nb), rows)
        quickest = [*parsers.available().values()][-1]
        job = "populate" if per_site == PER_SITE else "populate_one_router"
        databases.worker("ours", job, nb.tcp, sb.tcp, size, environment=quickest)
        yield nb, sb


def _versions(nb: OvsdbServer) -> set[str]:
    (found,) = databases.transact(
        databases.endpoint(nb), [ops.select("Load_Balancer", [], "_version")]
    )
    return {row["_version"][1] for row in found["rows"]}


def _spread_out(size: int, peer: bool) -> dict[str, Any]:
    """Return the results by parser, and the incumbent's under "Incumbent, PARSER"."""
    found: dict[str, Any] = {}
    with populated(size, PER_SITE) as (nb, sb):
        for name, environment in parsers.available().items():
            ours = partial(databases.worker, "ours", environment=environment)
            before = _versions(nb)
            found[name] = ours("start", nb.tcp, sb.tcp, size)
            found[name]["wrote"] = _versions(nb) != before
            for job in "member_changes", *["under_load"] * (size == _MOST):
                found[name] |= ours(job, nb.tcp, sb.tcp, size)
        if peer and size == _MOST:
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


def _on_one_router() -> dict[str, Any]:
    with populated(_MOST, _MOST) as (nb, sb):
        return {
            name: databases.worker("ours", "member_changes", nb.tcp, sb.tcp, _MOST, environment=env)
            for name, env in parsers.available().items()
        }


def main(peer: bool = True) -> dict[str, tuple[float, float]]:
    found = {f"{size:,}": _spread_out(size, peer) for size in SIZES}
    most = found[f"{_MOST:,}"]
    report.table(
        "The agent's start, with nothing changed",
        ["Load balancers", "Parser", *_START.values()],
        [[k, p, *(r.get(c, "") for c in _START)] for k, v in found.items() for p, r in v.items()],
    )
    columns = "during_sweep", "takeover", "dead_host", "dead_host_messages"
    report.table(
        f"Seconds among {_MOST:,}",
        ["Parser", "A request during the start", "At a failover", "A dead host", "Its messages"],
        [[name, *(most[name][each] for each in columns)] for name in parsers.available()],
    )
    found[f"{_MOST:,} on one router"] = _on_one_router()
    report.table(
        "Milliseconds for one member change: the medians of ten that add and ten that remove",
        ["Load balancers", "Parser", "CPU", "Wall to add", "Wall to remove"],
        [[k, p, *(1000 * r[c] for c in _COSTS)] for k, v in found.items() for p, r in v.items()],
    )
    if not peer:
        return {}
    ours, theirs = most["Python"], most["Incumbent, Python"]
    return {"One member among 5,000 LBs (CPU)": (ours["cpu"], theirs["cpu"])}
