"""Among thousands of load balancers: a member change, the agent's start, and a host's death."""

from typing import Any

from benchmarks import databases, report
from benchmarks.world import MACHINES_PER_SITE, PER_SITE, Site
from sandbox import peers

SIZES = 10, 500, 5000
_COSTS = {"cpu": "CPU", "add": "wall to add", "remove": "wall to remove"}
_PROVIDERS = {"member_changes": "Ours", "theirs": "Incumbent"}


def _measure(size: int, peer: bool) -> dict[str, Any]:
    with databases.servers() as (nb, sb):

        def ours(job: str) -> Any:
            return databases.worker("ours", job, nb.tcp, sb.tcp, size)

        def versions() -> object:
            select = {
                "op": "select",
                "table": "Load_Balancer",
                "where": [],
                "columns": ["_version"],
            }
            (found,) = databases.transact(databases.endpoint(nb), [select])
            return {row["_version"][1] for row in found["rows"]}

        for site in map(Site, range(size // PER_SITE)):
            rows = databases.site_rows(site, PER_SITE, MACHINES_PER_SITE)
            databases.transact(databases.endpoint(nb), rows)
        ours("populate")
        before = versions()
        found = {"start": ours("start")}
        found["start"]["wrote"] = versions() != before
        found |= {job: ours(job) for job in ("interrupt", "member_changes", "lookups")}
        if size == SIZES[-1]:
            found["dead_host"] = ours("dead_host")
        found["theirs"] = dict.fromkeys(_COSTS, float("nan"))
        if peer:
            ours("hand_over")
            # Over TCP, the server drops a client that is busy loading for more than ten seconds.
            arguments = "member_changes", nb.unix, sb.unix, size
            found["theirs"] = databases.worker("incumbent", *arguments, venv=peers.incumbent())
        return found


def main(peer: bool = True) -> dict[str, tuple[float, float]]:
    found = {size: _measure(size, peer) for size in SIZES}
    report.table(
        "Milliseconds for one member change: the medians of ten that add and ten that remove",
        ["Load balancers", *(f"{p}, {c}" for p in _PROVIDERS.values() for c in _COSTS.values())],
        [
            [size, *(1000 * each[provider][cost] for provider in _PROVIDERS for cost in _COSTS)]
            for size, each in found.items()
        ],
    )
    report.table(
        "Of an add, finding the pool's load balancer: the median of ten",
        ["Load balancers", "Milliseconds"],
        [[size, 1000 * each["lookups"]] for size, each in found.items()],
    )
    columns = "seconds", "loaded", "megabytes", "wrote", "messages"
    report.table(
        "The agent's start, with nothing changed",
        [
            "Load balancers",
            "Seconds",
            "Of them loading",
            "Peak MB",
            "Wrote",
            "Messages",
            "A request meanwhile, s",
            "The sweep after it, s",
        ],
        [
            [size, *(each["start"][column] for column in columns), *each["interrupt"].values()]
            for size, each in found.items()
        ],
    )
    most = found[SIZES[-1]]
    report.table(
        "A host with 500 monitored members dies",
        ["Seconds until all 2,000 statuses are right", "Messages"],
        [[most["dead_host"]["seconds"], most["dead_host"]["messages"]]],
    )
    return {
        "One member among 5,000 LBs (CPU)": (most["member_changes"]["cpu"], most["theirs"]["cpu"])
    }
