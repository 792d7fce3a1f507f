"""The sandbox's promises to its host. None of these tests starts a whole cloud."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from sandbox.cloud import Cloud
from sandbox.errors import SandboxError
from sandbox.namespaces import Namespace
from sandbox.ovsdb import OvsdbServer
from sandbox.processes import Workspace
from sandbox.services import Service
from sandbox.waiting import wait_for

REPOSITORY = Path(__file__).parents[2]

OWNER = """
import signal
from sandbox.ovsdb import OvsdbServer
from sandbox.processes import Workspace

# A shell starts its background jobs with SIGINT ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
with Workspace() as workspace:
    server = OvsdbServer(workspace, "nb")
    server.start()
    server.pause()
    workspace.spawn("stubborn", ["sh", "-c", "trap '' INT TERM; sleep 60 & sleep 60"])
    print(workspace.path, flush=True)
    signal.pause()
"""


def processes_in(directory: Path) -> list[str]:
    """The processes that work in `directory`, even if it has been removed."""
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        try:
            if str(link.readlink()).startswith(str(directory)):
                found.append(link.parent.name)
        except OSError:
            continue
    return found


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=repr)
def test_nothing_outlives_the_owner(number: signal.Signals) -> None:
    with subprocess.Popen(
        [sys.executable, "-c", OWNER],
        cwd=REPOSITORY,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as owner:
        assert owner.stdout
        directory = Path(owner.stdout.readline().strip())
        try:
            assert (directory / "nb.db").exists()
            wait_for(lambda: len(processes_in(directory)) >= 3, "the grandchildren to start")
        finally:
            # A terminal signals the whole foreground group.
            os.killpg(owner.pid, number)

    wait_for(lambda: not directory.exists(), "the directory to go")
    assert processes_in(directory) == []


def test_without_root_the_error_says_so(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(os, "geteuid", lambda: 1000)

    with pytest.raises(SandboxError, match=r"needs root.*sudo"), Cloud():
        pass


def test_a_service_that_dies_while_starting_shows_its_log() -> None:
    with Workspace() as workspace:
        command = ["sh", "-c", "echo no such option >&2; exit 3"]
        service = Service(workspace, "doomed", command, ready=lambda: False)

        with pytest.raises(SandboxError, match=r"(?s)doomed exited with status 3.*no such option"):
            service.start()


def test_a_killed_server_comes_back_with_its_address_and_data() -> None:
    with Workspace() as workspace:
        server = OvsdbServer(workspace, "nb")
        server.start()
        server.ctl("ls-add", "survivor")

        server.kill()
        server.start()

        assert "survivor" in server.ctl(f"--db={server.tcp}", "ls-list")


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_a_namespace_keeps_its_sysctls_from_the_host() -> None:
    setting = Path("/proc/sys/net/ipv4/ip_default_ttl")
    on_the_host = int(setting.read_text())
    different = on_the_host % 255 + 1

    namespace = Namespace({"ipv4/ip_default_ttl": different})
    with namespace.entered():
        inside = int(setting.read_text())
    namespace.close()

    assert inside == different
    assert int(setting.read_text()) == on_the_host
