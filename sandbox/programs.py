"""Finding and running Debian's programs, whether installed or unpacked by tools/bootstrap."""

import fcntl
import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from sandbox.errors import SandboxError

CACHE = Path(__file__).resolve().parent.parent / ".cache"

Argument = str | Path

_ROOTS = (Path("/"), CACHE / "debian")
_KUBERNETES = CACHE / "kubernetes/bin"
_PROGRAM_FOLDERS = ("usr/bin", "usr/sbin", "bin", "sbin")


def search_path() -> str:
    """A PATH on which every program of the sandbox is found, except OVN's: see `releases`."""
    folders = [str(root / folder) for root in _ROOTS for folder in _PROGRAM_FOLDERS]
    return os.pathsep.join([os.environ.get("PATH", os.defpath), *folders, str(_KUBERNETES)])


def find(program: Argument) -> Path:
    found = shutil.which(program, path=search_path())
    if found is None:
        raise SandboxError(f"{program} is missing: run tools/bootstrap")
    return Path(found).absolute()


def find_packaged(*paths: str) -> Path:
    """A file of a Debian package that is not to be taken from PATH. Unpacked ones go first."""
    for root in reversed(_ROOTS):
        for path in paths:
            if (root / path).exists():
                return root / path
    raise SandboxError(f"/{paths[0]} is missing: run tools/bootstrap")


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """The caller's environment, less whatever could point a program at another cloud."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("OS_", "OVN_", "OVS_", "MYSQL_", "MARIADB_", "UWSGI_"))
        and not name.lower().endswith("_proxy")
        and name != "PYTHONDONTWRITEBYTECODE"
    }
    return {**inherited, "OVS_SYSLOG_METHOD": "null", "PYTHONWARNINGS": "ignore", **(extra or {})}


def run(program: Argument, *arguments: Argument, stdin: str = "") -> str:
    """Run a short command and return its output, stripped."""
    command = [str(find(program)), *map(str, arguments)]
    result = subprocess.run(command, input=stdin, capture_output=True, text=True, env=environment())
    if result.returncode:
        raise SandboxError(f"{shlex.join(command)} failed: {result.stderr.strip()}")
    return result.stdout.strip()


@contextmanager
def cache_lock(name: str) -> Iterator[None]:
    """Keep other processes from building the same thing in the cache."""
    CACHE.mkdir(exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
