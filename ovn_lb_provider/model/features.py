"""What the running OVN can do."""

import re
from typing import NamedTuple

from typing_extensions import Self


class OvnVersion(NamedTuple):
    year: int
    month: int

    @classmethod
    def parse(cls, northd_internal_version: str | None) -> Self:
        """Read what ovn-northd writes to NB_Global. The schema cannot tell 22.12 from 23.03.

        Where northd has never run, assume the oldest version that the tests run on.
        """
        found = re.match(r"(\d+)\.(\d+)", northd_internal_version or "")
        return cls(int(found[1]), int(found[2])) if found else cls(23, 3)

    def has(self, feature: Self) -> bool:
        return self >= feature

    def __str__(self) -> str:
        return f"{self.year}.{self.month:02}"


class Feature:
    """The version that brought each."""

    PERSISTENCE = OvnVersion(22, 12)
    IPV6_CHECKS = OvnVersion(23, 3)
    CONNECTION_FLUSH = OvnVersion(23, 3)
    IPV6_HASH = OvnVersion(25, 3)
    STATELESS_CLIENTS = OvnVersion(25, 9)
    CHECKS_START_OFFLINE = OvnVersion(26, 9)
