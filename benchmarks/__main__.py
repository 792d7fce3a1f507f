"""Runs benchmarks, and prints their tables. docs/performance.md says what each one does."""

import argparse
import subprocess
import sys
from pathlib import Path

from benchmarks import alone, api, crowd, report

_COMPARED = {"alone": alone.main, "crowd": crowd.main, "api": api.main}
_HELPING = "databases", "report", "world"


def main() -> None:
    modules = sorted(each.stem for each in Path(__file__).parent.glob("[a-z]*.py"))
    names = [*_COMPARED, *(each for each in modules if each not in (*_COMPARED, *_HELPING))]
    parser = argparse.ArgumentParser("tools/benchmark", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"{', '.join(names)}. Default: all."
    )
    parser.add_argument("--ours-only", action="store_true", help="leave out the incumbent")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="draw the comparisons")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(names):
        parser.error(f"there is no benchmark {', '.join(unknown)}; try {', '.join(names)}")
    if arguments.chart and (
        arguments.ours_only or not {*_COMPARED} & {*(arguments.names or names)}
    ):
        parser.error(f"a chart needs the incumbent, and one of {', '.join(_COMPARED)}")
    pairs: dict[str, tuple[float, float]] = {}
    for name in arguments.names or names:
        print(f"\n== {name}", flush=True)
        if name in _COMPARED:
            pairs |= _COMPARED[name](not arguments.ours_only)
        else:
            subprocess.run([sys.executable, "-W", "ignore", "-m", f"benchmarks.{name}"], check=True)
    if arguments.chart:
        arguments.chart.write_text(report.chart(pairs))


if __name__ == "__main__":
    main()
