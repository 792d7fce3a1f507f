"""Makes older versions of octavia-lib behave as the newest does."""

import socket
from typing import Any

from octavia_lib.api.drivers import driver_lib, exceptions

Conflict = getattr(exceptions, "Conflict", exceptions.UnsupportedOptionError)
"""Octavia's 409. Before OpenStack 2025.2, a 501 is the only refusal that a driver can give."""


class DriverLibrary(driver_lib.DriverLibrary):  # type: ignore[misc]
    """Waits 30 seconds for an answer. octavia-lib 3.2 waits 5, too short for a big pool."""

    def _recv(self, sock: socket.socket) -> Any:
        sock.settimeout(driver_lib.DRIVER_AGENT_TIMEOUT)
        return super()._recv(sock)
