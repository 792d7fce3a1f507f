"""The sandbox's promises to its host. None of these tests starts a whole cloud."""

import os
import runpy
import signal
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from openstack.network.v2.network import Network
from openstack.network.v2.port import Port
from openstack.network.v2.subnet import Subnet

from sandbox import debian, programs, releases
from sandbox.cloud import Cloud
from sandbox.errors import SandboxError
from sandbox.machines import Machine
from sandbox.namespaces import Namespace
from sandbox.networks import Net
from sandbox.ovn import Ovn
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


def machine_on(ovn: Ovn, index: int) -> Machine:
    """Port `m<index>` of the switch `net`, on that chassis."""
    name, mac, address = f"m{index}", f"02:00:00:00:00:{index + 1:02x}", f"10.0.0.{index + 1}"
    ovn.nb.ctl("lsp-add", "net", name, "--", "lsp-set-addresses", name, f"{mac} {address}")
    net = Net(Network(mtu=1400), [Subnet(cidr="10.0.0.0/24")])
    machine = Machine(ovn.chassis[index], name, net, mac, [address], Port(id=name))
    ovn.nb.ctl("wait-until", "Logical_Switch_Port", name, "up=true")
    return machine


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_a_chassis_powers_off_without_a_word_and_comes_back_with_its_machines() -> None:
    with Workspace() as workspace, closing(Ovn(workspace, chassis=2)) as ovn, ExitStack() as stack:
        ovn.start()
        ovn.nb.ctl("ls-add", "net")
        client, server = (stack.enter_context(machine_on(ovn, index)) for index in (0, 1))
        server.serve(80)
        ovn.sync()
        assert client.survey(server.v4, 80, count=3) == {"m1:80": 3}

        ovn.chassis[1].power_off()
        ovn.sync()
        assert client.ask(server.v4, 80, timeout=0.3) is None
        assert ovn.nb.ctl("lsp-get-up", "m1") == "up"

        ovn.chassis[1].power_on()
        ovn.sync()
        assert wait_for(lambda: client.ask(server.v4, 80), "the server") == "m1:80"


@pytest.mark.parametrize(("offered", "shown"), [(None, "none"), ("27.03.0-1", "27.03.0-1")])
def test_a_version_that_debian_no_longer_offers_gives_a_clear_message(
    offered: str | None,
    shown: str,
    tmp_path: Path,
    monkeypatch: pytest.MonkeyPatch,
    capsys: pytest.CaptureFixture[str],
) -> None:
    """The suite has left the mirror, which here is an empty folder, or has moved on."""
    monkeypatch.setattr(programs, "CACHE", tmp_path / "cache")
    monkeypatch.setattr(debian, "mirror", lambda: f"file:{tmp_path}")
    if offered:
        monkeypatch.setattr(debian.Suite, "field", lambda *_: offered)
    monkeypatch.setattr(sys, "argv", ["releases", "25.03"])

    with pytest.raises(SystemExit) as ended:
        runpy.run_path(releases.__file__, run_name="__main__")

    assert (ended.value.code, capsys.readouterr().err.strip()) == (
        3,
        f"Debian no longer offers OVN 25.03 (trixie has {shown}). Choose another with SANDBOX_OVN.",
    )


def test_an_unknown_version_is_refused_with_the_known_ones(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("SANDBOX_OVN", "24.03")

    with pytest.raises(SandboxError, match=r"no OVN '24.03': choose 23.03, 25.03, 26.03"):
        Workspace()
