"""Runs benchmarks, and prints their tables. docs/performance.md says what each one does."""

import argparse
from collections.abc import Callable
from pathlib import Path

from benchmarks import (
    adoption,
    alone,
    api,
    audit,
    chassis,
    controller,
    cost,
    crowd,
    multicluster,
    nodes,
    ovn,
    port_pools,
    proxies,
    report,
    rollouts,
    steering,
    waiting,
)

_COMPARED = {"alone": alone.main, "crowd": crowd.main, "api": api.main, "ovn": ovn.main}
_CHARTED = "alone", "crowd", "api"
_OTHERS: dict[str, Callable[[], None]] = {
    "audit": audit.main,
    "waiting": waiting.main,
    "chassis": chassis.main,
    "cost": cost.main,
    "controller": controller.main,
    "rollouts": rollouts.main,
    "adoption": adoption.main,
    "steering": steering.main,
    "nodes": nodes.main,
    "proxies": proxies.main,
    "port_pools": port_pools.main,
    "multicluster": multicluster.main,
}


def main() -> None:
    names = [*_COMPARED, *_OTHERS]
    parser = argparse.ArgumentParser("tools/benchmark", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"{', '.join(names)}. Default: all."
    )
    parser.add_argument("--ours-only", action="store_true", help="leave out the incumbent")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="draw the comparisons")
    arguments = parser.parse_args()
    chosen = arguments.names or names
    if unknown := set(chosen) - set(names):
        parser.error(f"there is no benchmark {', '.join(unknown)}; try {', '.join(names)}")
    if arguments.chart and (arguments.ours_only or not set(_CHARTED) & set(chosen)):
        parser.error(f"a chart needs the incumbent, and one of {', '.join(_CHARTED)}")
    if arguments.chart and not arguments.chart.parent.is_dir():
        parser.error(f"there is no folder {arguments.chart.parent}")
    pairs: dict[str, tuple[float, float]] = {}
    for name in chosen:
        print(f"\n== {name}", flush=True)
        if name in _COMPARED:
            pairs |= _COMPARED[name](not arguments.ours_only)
        else:
            _OTHERS[name]()
    if arguments.chart:
        arguments.chart.write_text(report.chart(pairs))


if __name__ == "__main__":
    main()
