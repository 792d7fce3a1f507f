"""One line of the doctor's answer."""

from typing import NamedTuple


class Finding(NamedTuple):
    subject: str
    cause: str
    remedy: str
    harmless: bool = False
    """A note: it keeps some traffic out but is probably meant to, or the doctor cannot tell."""

    def of(self, lb_id: str) -> "Finding":
        return self._replace(subject=f"{lb_id} {self.subject}".strip())
