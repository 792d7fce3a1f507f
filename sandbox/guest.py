"""A virtual machine with Debian's kernel, for what the host's kernel may lack.

That is Open vSwitch's datapath, SCTP and 802.1Q. QEMU emulates the processor, so no KVM is needed.
The guest has no disk: it sees the host's /usr, this repository and its virtualenv, read-only and at
the same paths.
"""

import itertools
import json
import shlex
import socket
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any

from typing_extensions import Self

from sandbox import guest_agent, guest_image
from sandbox.errors import SandboxError
from sandbox.namespaces import Namespace
from sandbox.processes import Workspace
from sandbox.programs import Argument
from sandbox.relay import Relay

_REPOSITORY = Path(__file__).resolve().parent.parent
_VENV = Path(sys.prefix).resolve()
PYTHON = _VENV / "bin/python"
_PYTHONPATH = f"{_REPOSITORY}:{Path(sysconfig.get_path('purelib')).resolve()}"
"""So that Python can start with -S, which is quicker on an emulated processor."""

_HARDWARE = "-accel tcg -cpu qemu64 -m 768 -nodefaults -display none -serial stdio -no-reboot"
_KERNEL_OPTIONS = "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests no_timer_check"
_TIMEOUT = 120

_numbers = itertools.count()


class Guest:
    """Use as a context manager. Its console is the workspace's log `name`.

    It has an interface for each of `macs`, from eth1 on. `taps` has the other end of each, which
    starts out in `namespace`. The host's requests go over eth0, which only `namespace` can reach.
    `shares` are further folders for it to read, and `env` is for every command in it.
    """

    def __init__(
        self,
        workspace: Workspace,
        namespace: Namespace,
        macs: Sequence[str],
        shares: Sequence[Path] = (),
        env: Mapping[str, str] | None = None,
    ) -> None:
        number = next(_numbers)
        self.name = f"guest{number}"
        self.taps = {f"eth{n}": f"{self.name}-{n}" for n in range(1, len(macs) + 1)}
        self._workspace, self._namespace, self._macs = workspace, namespace, macs
        self._host_address, self._address = (f"198.19.{number % 256}.{n}" for n in (1, 2))
        self._shares = _outermost(Path("/usr"), _REPOSITORY, _VENV, Path(sys.base_prefix), *shares)
        self._env = {"PATH": "/usr/sbin:/usr/bin", "PYTHONPATH": _PYTHONPATH, **(env or {})}

    def __enter__(self) -> Self:
        image = guest_image.built()
        setup = self._workspace.path / self.name
        setup.mkdir()
        (setup / "start").write_text(self._start_script())
        command = [*image.command, *_HARDWARE.split(), "-append", _KERNEL_OPTIONS]
        with ExitStack() as cleanup:
            with self._namespace.entered():
                qemu = self._workspace.spawn(
                    self.name, [*command, *self._devices(setup)], image.environment
                )
            cleanup.callback(qemu.kill)
            qemu.wait_until(lambda: f"{self.name}:" in self._namespace.run("ip", "link"))
            self._namespace.ip(
                f"address add {self._host_address}/30 dev {self.name}", f"link set {self.name} up"
            )
            qemu.wait_until(self._answers, _TIMEOUT)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._cleanup.close()

    def attempt(
        self, *command: Argument, stdin: str = "", env: Mapping[str, str] | None = None
    ) -> CompletedProcess[str]:
        """Run a command that may fail."""
        words = list(map(str, command))
        return CompletedProcess(words, *self._ask("run", command=words, stdin=stdin, env=env or {}))

    def run(self, *command: Argument, stdin: str = "") -> str:
        """Run a short command and return its output, stripped."""
        done = self.attempt(*command, stdin=stdin)
        if done.returncode:
            raise SandboxError(
                f"{shlex.join(done.args)} failed in the guest: {done.stderr.strip()}"
            )
        return done.stdout.strip()

    def start(self, *command: Argument) -> None:
        """Start a server, whose output goes to the console."""
        self._ask("start", command=list(map(str, command)))

    def ip(self, *commands: str, netns: str | None = None) -> None:
        where = ["-netns", netns] if netns else []
        self.run("ip", *where, "-batch", "-", stdin="".join(f"{each}\n" for each in commands))

    def forward(self, server: int | Path) -> int:
        """A port on the guest's loopback that leads to the host's loopback port or unix socket."""
        with self._namespace.entered():
            relay = Relay(server, self._host_address)
        self._cleanup.enter_context(relay)
        return int(self._ask("relay", address=self._host_address, port=relay.port))

    def _devices(self, setup: Path) -> list[str]:
        options = []
        taps = [self.name, *self.taps.values()]
        for tap, mac in zip(taps, ["02:00:c6:13:00:02", *self._macs], strict=True):
            # With no virtio header, frames come out whole and with their checksums.
            options += [
                "-netdev",
                f"tap,id={tap},ifname={tap},script=no,downscript=no,vnet_hdr=off",
            ]
            options += ["-device", f"virtio-net-pci,netdev={tap},mac={mac},romfile="]
        folders = {"setup": setup} | {f"share{n}": each for n, each in enumerate(self._shares)}
        for tag, folder in folders.items():
            source = f"local,path={str(folder).replace(',', ',,')},mount_tag={tag}"
            options += ["-virtfs", f"{source},security_model=none,readonly=on,multidevs=remap"]
        return options

    def _start_script(self) -> str:
        lines = []
        for n, folder in enumerate(map(shlex.quote, map(str, self._shares))):
            lines += [f"/busybox mkdir -p {folder}", f"{guest_image.MOUNT} share{n} {folder}"]
        return "\n".join(
            [
                *lines,
                # Otherwise the kernel would send neighbour discovery from a switch's ports.
                "echo 1 | /busybox tee /proc/sys/net/ipv6/conf/*/disable_ipv6 >/dev/null",
                "/busybox ip link set lo up",
                f"/busybox ip address add {self._address}/30 dev {guest_agent.INTERFACE}",
                f"/busybox ip link set {guest_agent.INTERFACE} up",
                shlex.join(["export", *(f"{name}={value}" for name, value in self._env.items())]),
                shlex.join(["exec", str(PYTHON), "-S", "-m", guest_agent.__name__]),
            ]
        )

    def _answers(self) -> bool:
        with suppress(OSError):
            return bool(self._ask("ping", timeout=1))
        return False

    def _ask(self, action: str, timeout: float = _TIMEOUT, **arguments: object) -> Any:
        with self._namespace.entered():
            connection = socket.create_connection((self._address, guest_agent.PORT), timeout)
        with connection, connection.makefile("rb") as replies:
            connection.sendall(json.dumps([action, arguments]).encode() + b"\n")
            reply = json.loads(replies.read() or '{"error": "its agent hung up"}')
        if "error" in reply:
            raise SandboxError(f"{self.name} could not {action} {arguments}: {reply['error']}")
        return reply["result"]


def _outermost(*folders: Path) -> list[Path]:
    resolved = {each.resolve() for each in folders}
    return sorted(each for each in resolved if resolved.isdisjoint(each.parents))
