"""The provider alone on real OVSDB servers: create, replace a tenth of, and delete a big pool."""

from pathlib import Path
from statistics import median

from benchmarks import databases, report
from benchmarks.world import Site
from sandbox import peers

MEMBERS = 1000
_STEPS = "create", "replace", "delete"


def _run(module: str, times: int, venv: Path | None = None) -> dict[str, float]:
    runs = []
    for _ in range(times):
        with databases.servers() as (nb, sb):
            rows = databases.site_rows(Site(0), 1, MEMBERS + MEMBERS // 10)
            databases.transact(databases.endpoint(nb), rows)
            runs.append(databases.worker(module, "life_cycle", nb.tcp, sb.tcp, MEMBERS, venv=venv))
    return {step: median(run[step] for run in runs) for step in runs[0]}


def main(peer: bool = True) -> dict[str, tuple[float, float]]:
    ours, bare = _run("ours", 5), _run("bare", 5)["create"]
    theirs = (
        _run("incumbent", 1, peers.incumbent()) if peer else dict.fromkeys(_STEPS, float("nan"))
    )
    report.table(
        f"CPU seconds for {MEMBERS:,} monitored members",
        ["Step", "Ours", "Incumbent", "Bare transaction", "Incumbent / ours", "Ours / bare"],
        [[s, ours[s], theirs[s], bare, theirs[s] / ours[s], ours[s] / bare] for s in _STEPS],
    )
    return {f"Alone, 1,000 members: {step} (CPU)": (ours[step], theirs[step]) for step in _STEPS}
