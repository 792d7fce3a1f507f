"""The provider alone on real OVSDB servers: create, replace a tenth of, and delete a big pool."""

from pathlib import Path
from statistics import median
from typing import Any

from benchmarks import databases, report
from benchmarks.world import Site
from sandbox import peers

MEMBERS = 1000
_RUNS = 7
_STEPS = "create", "replace", "delete"


def _run(module: str, venv: Path | None = None) -> Any:
    with databases.servers() as (nb, sb):
        rows = databases.site_rows(Site(0), 1, MEMBERS + MEMBERS // 10)
        databases.transact(databases.endpoint(nb), rows)
        return databases.worker(module, "life_cycle", nb.tcp, sb.tcp, MEMBERS, venv=venv)


def main(peer: bool = True) -> dict[str, tuple[float, float]]:
    # By turns, so that a machine whose speed wanders treats both alike.
    runs = [(_run("ours"), _run("bare")) for _ in range(_RUNS)]
    ours = {step: median(run[step] for run, _ in runs) for step in _STEPS}
    bare = median(run["create"] for _, run in runs)
    theirs = _run("incumbent", peers.incumbent()) if peer else dict.fromkeys(_STEPS, float("nan"))
    report.table(
        f"CPU seconds for {MEMBERS:,} monitored members",
        ["Step", "Ours", "Incumbent", "Bare transaction", "Incumbent / ours", "Ours / bare"],
        [[s, ours[s], theirs[s], bare, theirs[s] / ours[s], ours[s] / bare] for s in _STEPS],
    )
    return {f"Alone, 1,000 members: {step} (CPU)": (ours[step], theirs[step]) for step in _STEPS}
