"""Network namespaces without names: each vanishes with the last descriptor or process in it."""

import ctypes
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from sandbox import programs
from sandbox.errors import SandboxError

# The os module has setns() and unshare() only from Python 3.12.
_libc = ctypes.CDLL(None, use_errno=True)
_CLONE_NEWNET = 0x40000000


def require_root() -> None:
    """Raise unless this process can do what the chassis needs."""
    if os.geteuid() != 0:
        raise SandboxError(
            "the sandbox needs root to create network namespaces: run it again with sudo"
        )
    try:
        Namespace().close()
    except PermissionError:
        raise SandboxError(
            "the sandbox needs to create network namespaces, and root may not do that here: "
            "in a container, grant CAP_SYS_ADMIN and CAP_NET_ADMIN (--privileged)"
        ) from None
    if not Path("/dev/net/tun").exists():
        raise SandboxError("Open vSwitch's userspace datapath needs /dev/net/tun, which is missing")


class Namespace:
    """A new network namespace. `sysctls` are paths below /proc/sys/net, and apply to it alone."""

    def __init__(self, sysctls: Mapping[str, int] | None = None) -> None:
        with _returning():
            _check(_libc.unshare(_CLONE_NEWNET))
            for name, value in (sysctls or {}).items():
                Path("/proc/sys/net", name).write_text(str(value))
            self._file = _current().open("rb")

    @property
    def path(self) -> str:
        """How other programs can refer to this namespace."""
        return f"/proc/{os.getpid()}/fd/{self._file.fileno()}"

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Move the calling thread inside. Sockets and processes that it creates stay there."""
        with _returning():
            _check(_libc.setns(self._file.fileno(), _CLONE_NEWNET))
            yield

    def run(self, program: str, *arguments: str, stdin: str = "") -> str:
        with self.entered():
            return programs.run(program, *arguments, stdin=stdin)

    def ip(self, *commands: str) -> None:
        self.run("ip", "-batch", "-", stdin="".join(f"{command}\n" for command in commands))

    def close(self) -> None:
        self._file.close()


def _current() -> Path:
    return Path("/proc/thread-self/ns/net")


@contextmanager
def _returning() -> Iterator[None]:
    with _current().open("rb") as home:
        try:
            yield
        finally:
            _check(_libc.setns(home.fileno(), _CLONE_NEWNET))


def _check(result: int) -> None:
    if result != 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
