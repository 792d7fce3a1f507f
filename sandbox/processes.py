"""A temporary directory and the processes that work in it. Neither outlives its owner."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO

from typing_extensions import Self

from sandbox import programs, reaper, releases
from sandbox.errors import SandboxError
from sandbox.programs import Argument
from sandbox.waiting import wait_for

# A child reports to the reaper itself, holding the pipe open until it has. So the owner can die at
# any moment without leaving one unreported.
_REPORT_AND_EXEC = ("/bin/sh", "-c", 'echo "+$$" >&0 && exec "$@" </dev/null', "sh")
_LOG_TAIL_LINES = 25


class Process:
    """A program and its descendants, as one process group with one log."""

    def __init__(
        self, name: str, child: subprocess.Popen[bytes], log: Path, reaper_pipe: IO[bytes]
    ) -> None:
        self.name = name
        self.pid = child.pid
        self.log = log
        self._child = child
        self._reaper_pipe = reaper_pipe

    @property
    def running(self) -> bool:
        # Only kill() collects the child. Until then no other process can be given its id.
        flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
        return self._child.returncode is None and os.waitid(os.P_PID, self.pid, flags) is None

    def signal(self, number: int) -> None:
        if self._child.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, number)

    def stop(self, grace: float = 10) -> None:
        """Ask the program to end, as a service manager would, and kill what is left."""
        if self.running:
            os.kill(self.pid, signal.SIGTERM)
            self.signal(signal.SIGCONT)
            with contextlib.suppress(TimeoutError):
                wait_for(lambda: not self.running, f"{self.name} to stop", grace)
        self.kill()

    def kill(self) -> None:
        if self._child.returncode is None:
            reaper.kill_groups([self.pid])
            with contextlib.suppress(BrokenPipeError):
                self._reaper_pipe.write(f"-{self.pid}\n".encode())
            self._child.wait()

    def wait_until(self, ready: Callable[[], object], timeout: float = 120) -> None:
        """Wait for a service to answer. If it dies first or never does, raise with its log."""
        try:
            wait_for(lambda: not self.running or ready(), self.name, timeout)
        except TimeoutError:
            raise self._failure(f"did not answer within {timeout:g} s") from None
        if not self.running:
            self.kill()
            raise self._failure(f"exited with status {self._child.returncode} while starting")

    def finish(self, timeout: float = 600) -> None:
        """Wait for a one-off job. If it fails, raise with its log."""
        try:
            wait_for(lambda: not self.running, self.name, timeout)
        except TimeoutError:
            raise self._failure(f"did not finish within {timeout:g} s") from None
        finally:
            self.kill()
        if self._child.returncode:
            raise self._failure(f"exited with status {self._child.returncode}")

    def _failure(self, what: str) -> SandboxError:
        tail = self.log.read_text(errors="replace").splitlines()[-_LOG_TAIL_LINES:]
        return SandboxError("\n    ".join([f"{self.name} {what}. Its log ends:", *tail]))


class Workspace:
    """Use as a context manager. If SANDBOX_LOGS names a folder, the logs are copied there.

    `ovn` is the version of OVN to run in it. The default is in the variable SANDBOX_OVN.
    """

    path: Path

    def __init__(self, ovn: str | None = None) -> None:
        self._ovn_version = releases.chosen(ovn)

    @property
    def ovn(self) -> releases.Release:
        return releases.fetched(self._ovn_version)

    def __enter__(self) -> Self:
        # In a session of its own, the reaper is out of reach of Ctrl-C and of a group kill.
        self._reaper = subprocess.Popen(
            [sys.executable, "-I", "-S", reaper.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        assert self._reaper.stdin
        assert self._reaper.stdout
        self._pipe = self._reaper.stdin
        with self._reaper.stdout as output:
            directory = output.readline().decode().strip()
        if not directory:
            raise SandboxError("could not create a temporary directory")
        self.path = Path(directory)
        self._processes: list[Process] = []
        self._reservations: list[socket.socket] = []
        (self.path / "log").mkdir()
        return self

    def __exit__(self, *exc_info: object) -> None:
        with self._reaper:
            try:
                for process in reversed(self._processes):
                    process.kill()
                if keep := os.environ.get("SANDBOX_LOGS"):
                    shutil.copytree(self.path / "log", Path(keep) / self.path.name)
            finally:
                for reservation in self._reservations:
                    reservation.close()
                # End of file is not enough: a fork of this process may hold the pipe open.
                self._pipe.write(b"close\n")

    def log(self, name: str) -> Path:
        return self.path / "log" / f"{name}.log"

    def reserve_port(self) -> int:
        """A loopback TCP port that stays ours while the server on it is down."""
        # A socket that is bound but not listening keeps the kernel from handing the port out,
        # and still lets a server with SO_REUSEADDR bind it.
        reservation = socket.socket()
        self._reservations.append(reservation)
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        port: int = reservation.getsockname()[1]
        return port

    def spawn(
        self, name: str, command: Sequence[Argument], env: Mapping[str, str] | None = None
    ) -> Process:
        """Start a program in this directory, appending its output to the log `name`."""
        folders = ("OVS_RUNDIR", "OVN_RUNDIR", "OVS_SYSCONFDIR", "OVN_SYSCONFDIR", "TMPDIR")
        confined = dict.fromkeys(folders, str(self.path))
        with self.log(name).open("ab") as log:
            child = subprocess.Popen(
                [*_REPORT_AND_EXEC, programs.find(command[0]), *command[1:]],
                stdin=self._pipe,
                stdout=log,
                stderr=log,
                cwd=self.path,
                env=programs.environment({**confined, **(env or {})}),
                start_new_session=True,
            )
        process = Process(name, child, self.log(name), self._pipe)
        self._processes.append(process)
        return process
