"""The provider alone on real OVSDB servers: create, replace a tenth of, and delete a big pool."""

from collections.abc import Mapping
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks import databases, parsers, report
from benchmarks.world import Site
from sandbox import peers

MEMBERS = 1000
_RUNS = 7
_STEPS = "create", "replace", "delete"


def _run(module: str, environment: Mapping[str, str], venv: Path | None = None) -> Any:
    with databases.servers() as (nb, sb):
        rows = databases.site_rows(Site(0), 1, MEMBERS + MEMBERS // 10)
        databases.transact(databases.endpoint(nb), rows)
        return databases.worker(
            module, "life_cycle", nb.tcp, sb.tcp, MEMBERS, venv=venv, environment=environment
        )


def main(peer: bool = True) -> dict[str, tuple[float, float]]:
    # By turns, so that a machine whose speed wanders treats both alike.
    runs = [{name: _run(name, {}) for name in ("ours", "bare")} for _ in range(_RUNS)]
    ours = {step: median(run["ours"][step] for run in runs) for step in _STEPS}
    (parser, environment), theirs = parsers.quickest(), dict.fromkeys(_STEPS, float("nan"))
    if peer:
        theirs = _run("incumbent", environment, peers.incumbent())
    report.table(
        f"CPU seconds for {MEMBERS:,} monitored members",
        ["Step", "Ours", f"Incumbent, {parser} parser", "Ratio"],
        [[step, ours[step], theirs[step], theirs[step] / ours[step]] for step in _STEPS],
    )
    print(f"A bare transaction: {report.figure(median(run['bare']['create'] for run in runs))}")
    return {f"Alone, 1,000 members: {s} (CPU)": (ours[s], theirs[s]) for s in _STEPS}
