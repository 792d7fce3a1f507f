"""A server that can be started, stopped, killed and frozen any number of times."""

import re
import signal
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from sandbox.namespaces import Namespace
from sandbox.processes import Process, Workspace
from sandbox.programs import Argument


class Service:
    def __init__(
        self,
        workspace: Workspace,
        name: str,
        command: Sequence[Argument],
        ready: Callable[[], object],
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.name = name
        self.log = workspace.log(name)
        self._workspace = workspace
        self._command = command
        self._ready = ready
        self._env = env
        self._process: Process | None = None
        self._paused = False

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.running

    @property
    def pid(self) -> int:
        assert self._process, f"{self.name} was never started"
        return self._process.pid

    @property
    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024

    @property
    def cpu_seconds(self) -> float:
        """Of all its threads, since it was last started."""
        # The clock that clock_getcpuclockid(3) gives, which Python does not wrap.
        return time.clock_gettime(~self.pid << 3 | 2)

    @property
    def paused(self) -> bool:
        return self.running and self._paused

    def start(self) -> None:
        """Start the server unless it is running, and wait until it answers."""
        self.launch()
        self.wait()

    def launch(self) -> None:
        """The first half of start(), for starting several servers side by side."""
        if not self.running:
            # A server that crashed may have left workers behind, holding its sockets.
            self.kill()
            self._process = self._spawn()
            self._paused = False

    def wait(self) -> None:
        assert self._process, "wait() comes after launch()"
        self._process.wait_until(self._ready)

    def stop(self) -> None:
        if self._process:
            self._process.stop()

    def kill(self) -> None:
        if self._process:
            self._process.kill()

    def pause(self) -> None:
        """Freeze the server: its connections stay open, and nothing is answered."""
        if self._process:
            self._process.signal(signal.SIGSTOP)
            self._paused = True

    def resume(self) -> None:
        if self._process:
            self._process.signal(signal.SIGCONT)
            self._paused = False

    def _spawn(self) -> Process:
        return self._workspace.spawn(self.name, self._command, self._env)


class NamespacedService(Service):
    def __init__(
        self,
        workspace: Workspace,
        name: str,
        command: Sequence[Argument],
        namespace: Namespace,
        ready: Callable[[], object],
        env: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(workspace, name, command, ready, env)
        self._namespace = namespace

    def _spawn(self) -> Process:
        with self._namespace.entered():
            return super()._spawn()


def accepts(address: Path | int) -> bool:
    """Whether something listens on a unix socket or a loopback port."""
    family = socket.AF_UNIX if isinstance(address, Path) else socket.AF_INET
    with socket.socket(family) as probe:
        probe.settimeout(1)
        target = str(address) if isinstance(address, Path) else ("127.0.0.1", address)
        return probe.connect_ex(target) == 0
