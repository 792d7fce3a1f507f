"""The process that owns a workspace's directory, and cleans up however the workspace's user ends.

It prints the directory's path and then reads lines: `+N` and `-N` add and forget a process group.
On `close`, or when the pipe breaks, it kills the groups and removes the directory.

It runs as a script in an isolated interpreter, so it imports only the standard library.
"""

import contextlib
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Collection
from pathlib import Path

# The path of a unix socket is limited to 107 bytes.
_LONGEST_PARENT = 40
_KILL_TIMEOUT = 10


def kill_groups(groups: Collection[int]) -> None:
    """Kill process groups, and wait until their members have let go of files and ports."""
    for group in groups:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)
    deadline = time.monotonic() + _KILL_TIMEOUT
    while _any_alive(groups) and time.monotonic() < deadline:
        time.sleep(0.005)


def groups_from(folder: Path) -> set[int]:
    """The process groups of programs whose files are in a folder, such as a node's HAProxy."""
    found = set()
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "exe").readlink().is_relative_to(folder):
                found.add(os.getpgid(int(process.name)))
    return found


def _any_alive(groups: Collection[int]) -> bool:
    # Signal 0 would count zombies too, and a container's init may never collect them.
    for process in Path("/proc").iterdir():
        if not process.name.isdigit():
            continue
        with contextlib.suppress(OSError):
            fields = (process / "stat").read_bytes().rpartition(b")")[2].split()
            state, group, threads = fields[0], int(fields[2]), int(fields[17])
            if group in groups and (state != b"Z" or threads > 1):
                return True
    return False


def _parent_folder() -> str:
    preferred = os.path.realpath(tempfile.gettempdir())
    # Octavia may be given a /run of its own, which would hide the workspace from it.
    usable = len(preferred) <= _LONGEST_PARENT and not Path(preferred).is_relative_to("/run")
    return preferred if usable else "/tmp"


def main() -> None:
    for number in signal.SIGHUP, signal.SIGINT, signal.SIGTERM:
        signal.signal(number, signal.SIG_IGN)
    directory = tempfile.mkdtemp(prefix="ovn-lb-", dir=_parent_folder())
    groups: set[int] = set()
    try:
        print(directory, flush=True)
        for line in sys.stdin:
            if line.startswith("+"):
                groups.add(int(line[1:]))
            elif line.startswith("-"):
                groups.discard(int(line[1:]))
            else:
                break
    finally:
        kill_groups(groups)
        kill_groups(groups_from(Path(directory)))
        shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    main()
