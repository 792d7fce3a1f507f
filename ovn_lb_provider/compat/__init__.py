"""All that differs among the hosts of OpenStack 2023.1 and later. This module has Python's part.

`setup.cfg` has the oldest versions. When one of them rises, remove what it makes needless.
One difference needs no code: tenacity 6 wants a callback's parameter to be named `retry_state`.
"""

from enum import Enum


class StrEnum(str, Enum):
    """`enum.StrEnum`, which came with Python 3.11."""

    def __str__(self) -> str:
        return str(self.value)
