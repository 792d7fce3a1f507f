"""Other projects, and earlier releases of ours, each in a virtualenv of its own under .cache."""

import subprocess
import sys
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

from sandbox.errors import SandboxError
from sandbox.programs import CACHE

_CONSTRAINTS = CACHE.parent / "tools/constraints.txt"
_OCTAVIA = "octavia", "pyuwsgi", "pymysql", "dnspython"

Progress = Callable[[str], object]


def incumbent(progress: Progress = print) -> Path:
    """Our version of Octavia with ovn-octavia-provider, for `Cloud.restart_octavia`."""
    return virtualenv("incumbent", ["ovn-octavia-provider==11.0.0", *_OCTAVIA], progress)


def release(commit: str, progress: Progress = print) -> Path:
    """Our version of Octavia with this project as of `commit`, which the clone must have."""
    source = f"git+{CACHE.resolve().parent.as_uri()}@{commit}"
    return virtualenv(f"release-{commit}", [source, *_OCTAVIA], progress)


def tempest(progress: Progress = print) -> Path:
    return virtualenv("tempest", ["tempest==47.0.0", "octavia-tempest-plugin==3.5.0"], progress)


def virtualenv(
    name: str, packages: list[str], progress: Progress = print, constrained: bool = True
) -> Path:
    """If `constrained`, with the same versions of libraries as our own environment has."""
    venv = CACHE / name
    stamp = venv / "installed.stamp"
    # A virtualenv holds its own path, so one that was moved or copied is made again.
    wanted = f"{venv} {packages} {version('octavia')} {version('octavia-lib')}"
    if stamp.exists() and stamp.read_text() == wanted:
        return venv
    progress(f"Installing {packages[0]} into .cache/{name}")
    constraints = [f"--constraint={_CONSTRAINTS}"] if constrained else []
    commands: list[list[str | Path]] = [
        [sys.executable, "-m", "venv", "--clear", venv],
        [venv / "bin/pip", "install", "--compile", *constraints, *packages],
    ]
    for command in commands:
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode:
            raise SandboxError(f"could not install {packages[0]}:\n{result.stderr[-2000:]}")
    stamp.write_text(wanted)
    return venv
