"""One line of the doctor's answer."""

from typing import NamedTuple


class Finding(NamedTuple):
    subject: str
    cause: str
    remedy: str
    harmless: bool = False
    """It keeps some traffic out, but is probably meant to."""
