"""All that differs between the Pythons and the libraries of OpenStack 2023.1 and later.

`setup.cfg` has the oldest versions. When one of them rises, remove here what it makes needless.
"""

from enum import Enum

from octavia_lib.api.drivers import exceptions


class StrEnum(str, Enum):
    """`enum.StrEnum`, which came with Python 3.11."""

    def __str__(self) -> str:
        return str(self.value)


Conflict = getattr(exceptions, "Conflict", exceptions.UnsupportedOptionError)
"""Octavia's 409. Before 2025.2, a 501 is the only refusal that it takes from a driver."""
