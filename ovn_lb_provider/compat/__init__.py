"""All that differs among the hosts of OpenStack 2023.1 and later: Python here, then `libraries`.

`setup.cfg` has the oldest versions. When one of them rises, remove what it makes needless.
"""

from enum import Enum

from octavia_lib.api.drivers import exceptions

Conflict = getattr(exceptions, "Conflict", exceptions.UnsupportedOptionError)
"""Octavia's 409. Before OpenStack 2025.2, a 501 is the only refusal that a driver can give."""


class StrEnum(str, Enum):
    """`enum.StrEnum`, which came with Python 3.11."""

    def __str__(self) -> str:
        return str(self.value)
