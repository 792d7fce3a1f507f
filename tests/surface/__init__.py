"""The public surface of each release, as sorted lines, and what a later tree may do to it.

After a release, run `python -m tests.surface COMMIT`, and commit the file that it writes.
"""

import operator
import re
import subprocess
import sys
from pathlib import Path

from sandbox import programs
from sandbox.ovsdb import OvsdbServer
from sandbox.processes import Workspace

REPOSITORY = Path(__file__).resolve().parents[2]
RELEASED = Path(__file__).with_name("released")
RELEASES = sorted(path.stem for path in RELEASED.glob("*.txt"))

_REQUIRES = " requires "
_BOUND = re.compile(r"(?P<subject>.* requires (?P<side>min|max)\w* )(?P<value>[-\d.]+)")


def recorded(commit):
    return set((RELEASED / f"{commit}.txt").read_text().splitlines())


def in_history(commit):
    """False in a shallow clone or an sdist."""
    command = ["git", "-C", REPOSITORY, "cat-file", "-e", f"{commit}^{{commit}}"]
    has_git = (REPOSITORY / ".git").exists()
    return has_git and subprocess.run(command, capture_output=True).returncode == 0


def unpack(commit, folder):
    archive = subprocess.check_output(["git", "-C", REPOSITORY, "archive", commit])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def extract(checkout):
    """Run `extractor.py` on the checkout's code, with two empty databases for its commands."""
    with Workspace() as workspace:
        servers = [OvsdbServer(workspace, name, f"ovn-{name}") for name in ("nb", "sb")]
        for server in servers:
            server.start()
        script = Path(__file__).with_name("extractor.py")
        listed = subprocess.check_output(
            [sys.executable, script, workspace.path, *(server.tcp for server in servers)],
            cwd=checkout,
            env=programs.environment({"PYTHONPATH": str(checkout)}),
            text=True,
        )
    return set(listed.splitlines())


def breaches(released, current):
    """What would break a user of `released`.

    A line `X requires Y` is a demand on the user: it may go, but an X that was released gets no
    new or stricter one. Every other line is a promise, and must stay.
    """
    lost = [f"lost: {line}" for line in released - current if _REQUIRES not in line]
    demanded = [
        f"new: {line}"
        for line in current - released
        if line.partition(_REQUIRES)[0] in released and not _relaxes(line, released)
    ]
    return sorted(lost + demanded)


def _relaxes(demand, released):
    """Whether it is a bound, such as `X requires maximum 9`, where `released` has a tighter one."""
    if not (bound := _BOUND.fullmatch(demand)):
        return False
    alike = (_BOUND.fullmatch(line) for line in released if line.startswith(bound["subject"]))
    is_looser = operator.ge if bound["side"] == "max" else operator.le
    return any(is_looser(float(bound["value"]), float(each["value"])) for each in alike)
