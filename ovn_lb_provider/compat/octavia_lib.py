"""Makes older versions of octavia-lib behave as the newest does."""

import socket
from importlib.metadata import version
from typing import Any

from octavia_lib.api.drivers import driver_lib, exceptions

Conflict = getattr(exceptions, "Conflict", exceptions.UnsupportedOptionError)
"""Octavia's 409. Before OpenStack 2025.2, a 501 is the only refusal that a driver can give."""


MAY_OMIT_PERSISTENCE = tuple(map(int, version("octavia-lib").split(".")[:2])) < (3, 8)
"""Before OpenStack 2025.1, a new pool can come without its persistence, unless it has a listener
that exists already. Octavia stores it all the same."""


class DriverLibrary(driver_lib.DriverLibrary):  # type: ignore[misc]
    """Waits 30 seconds for an answer. octavia-lib 3.2 waits 5, too short for a big pool."""

    def _recv(self, sock: socket.socket) -> Any:
        sock.settimeout(driver_lib.DRIVER_AGENT_TIMEOUT)
        return super()._recv(sock)
