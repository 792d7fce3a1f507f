"""Older releases of OpenStack, each in a virtualenv that holds the libraries of its release day.

python -m sandbox.series NAME    make one with Octavia and this clone, and print its path
"""

import configparser
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from sandbox import programs
from sandbox.errors import SandboxError
from sandbox.programs import CACHE, Argument, cache_lock

OCTAVIA_VARIABLE, NEUTRON_VARIABLE = "SANDBOX_OCTAVIA", "SANDBOX_NEUTRON"

_REPOSITORY = Path(__file__).resolve().parent.parent
_UV = Path(sys.prefix) / "bin/uv"
_TEST_TOOLS = "hypothesis", "pytest", "pytest-timeout"


@dataclass(frozen=True)
class Series:
    name: str
    day: str
    python: str
    octavia: int
    pins: tuple[str, ...]
    """Where the release's upper constraints held a library below the newest of that day."""

    def with_provider(self) -> Path:
        """Octavia and this clone. Fails if the clone asks for another version of any library."""
        needed = [
            each.replace(">=", "==") if self is OLDEST else each.partition(">=")[0]
            for each in _requirements()
        ]
        packages = [f"octavia=={self.octavia}.0.0", *needed, *_TEST_TOOLS]
        return self._virtualenv("octavia", packages, clone=True)

    def with_incumbent(self) -> Path:
        """Octavia and the ovn-octavia-provider of the release."""
        packages = f"octavia=={self.octavia}.0.0", f"ovn-octavia-provider=={self.octavia - 8}.0.0"
        return self._virtualenv("incumbent", list(packages))

    def with_neutron(self) -> Path:
        return self._virtualenv("neutron", [f"neutron=={self.octavia + 10}.0.0"])

    def _virtualenv(self, kind: str, packages: list[str], clone: bool = False) -> Path:
        with cache_lock("series"):
            return self._install(CACHE / f"{kind}-{self.name}", packages, clone)

    def _install(self, venv: Path, packages: list[str], clone: bool) -> Path:
        stamp = venv / "installed.stamp"
        wanted = f"{venv} {self} {packages} {(_REPOSITORY / 'setup.cfg').read_text() * clone}"
        if stamp.exists() and stamp.read_text() == wanted:
            return venv

        def pip(verb: str, *arguments: Argument) -> None:
            programs.run(_UV, "pip", verb, f"--python={venv}", *arguments)

        programs.run(_UV, "venv", "--clear", f"--python={_python(self.python)}", venv)
        of_the_day = f"--exclude-newer={self.day}", *packages, *self.pins, "pymysql", "dnspython"
        # OpenStack does not constrain it, and an earlier one cannot decode a frozen dataclass.
        later = f"--exclude-newer-package=msgspec={max(self.day, '2023-10-06')}"
        pip("install", "--compile-bytecode", later, *of_the_day)
        pip("install", "--no-deps", "pyuwsgi", *[f"--editable={_REPOSITORY}"] * clone)
        pip("check")
        stamp.write_text(wanted)
        return venv


ALL = {
    each.name: each
    for each in (
        Series("2023.1", "2023-03-22", "3.10", 12, ("sqlalchemy<2", "ovs<3", "tenacity<7")),
        Series("2024.1", "2024-04-03", "3.11", 14, ("sqlalchemy<2", "ovs<3.2")),
        Series("2025.1", "2025-04-02", "3.12", 16, ()),
        Series("2025.2", "2025-10-01", "3.12", 17, ("ovs<3.6",)),
        Series("2026.1", "2026-04-01", "3.13", 18, ()),
    )
}
OLDEST = ALL["2023.1"]
"""It gets exactly the lowest versions that setup.cfg declares."""


def chosen(name: str | None, variable: str) -> Series | None:
    """By the argument, or else the variable. None is the newest release, which .venv holds."""
    name = name or os.environ.get(variable)
    if name and name not in ALL:
        raise SandboxError(f"the sandbox has no OpenStack {name!r}: choose {', '.join(ALL)}")
    return ALL[name] if name else None


def _requirements() -> list[str]:
    setup = configparser.ConfigParser()
    setup.read(_REPOSITORY / "setup.cfg")
    return setup["options"]["install_requires"].split()


def _python(version: str) -> Path:
    """One that the host has, or else conda-forge's."""
    find = [
        str(_UV),
        "python",
        "find",
        "--no-project",
        "--no-python-downloads",
        "--system",
        version,
    ]
    if found := subprocess.run(find, capture_output=True, text=True).stdout.strip():
        return Path(found)
    prefix = CACHE / f"python-{version}"
    if not (prefix / "bin/python").exists():
        installer = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
        if installer is None:
            raise SandboxError(f"python{version} is missing: put it on PATH, or install micromamba")
        source = "--override-channels", "--channel=conda-forge"
        programs.run(installer, "create", "--yes", "-p", prefix, *source, f"python={version}")
    return prefix / "bin/python"


if __name__ == "__main__":
    try:
        print((chosen("".join(sys.argv[1:]), OCTAVIA_VARIABLE) or OLDEST).with_provider())
    except SandboxError as error:
        sys.exit(str(error))
