"""Runs the incumbent with either of python-ovs's JSON parsers. pip installs only the Python one."""

import sys
from importlib.machinery import EXTENSION_SUFFIXES

from sandbox import releases

VARIABLE = "BENCHMARK_C_PARSER"
_RELEASE_FOR_PYTHON = {11: "23.03", 13: "25.03"}
"""Whose Debian packages were built for that minor version of Python."""


def available() -> dict[str, dict[str, str]]:
    """Return the environment for each parser. The C one is from Debian's python3-openvswitch."""
    found: dict[str, dict[str, str]] = {"Python": {}}
    if version := _RELEASE_FOR_PYTHON.get(sys.version_info.minor):
        root = releases.fetched(version).folder / "root"
        for module in root.glob(f"usr/lib/python3/dist-packages/ovs/_json{EXTENSION_SUFFIXES[0]}"):
            libraries = ":".join(map(str, root.glob("**/lib/*-linux-*")))
            found["C"] = {VARIABLE: str(module.parent), "LD_LIBRARY_PATH": libraries}
    return found


def quickest() -> tuple[str, dict[str, str]]:
    return [*available().items()][-1]
