"""Network namespaces without names: each vanishes with the last descriptor or process in it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from ovn_lb_provider import links
from sandbox import programs
from sandbox.errors import SandboxError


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
        self._file = links.new_namespace()
        with self.entered():
            for name, value in (sysctls or {}).items():
                Path("/proc/sys/net", name).write_text(str(value))

    @property
    def path(self) -> str:
        """How other programs can refer to this namespace."""
        return f"/proc/{os.getpid()}/fd/{self._file.fileno()}"

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Move the calling thread inside. Sockets and processes that it creates stay there."""
        with links.own_namespace() as home, links.inside(self._file, home):
            yield

    def run(self, program: str, *arguments: str, stdin: str = "") -> str:
        with self.entered():
            return programs.run(program, *arguments, stdin=stdin)

    def ip(self, *commands: str) -> None:
        self.run("ip", "-batch", "-", stdin="".join(f"{command}\n" for command in commands))

    def close(self) -> None:
        self._file.close()
