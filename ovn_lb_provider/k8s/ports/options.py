"""The [ports] section of the controller's configuration."""

import re
from dataclasses import dataclass

from oslo_config import cfg
from typing_extensions import Self

from ovn_lb_provider.errors import BadConfiguration
from ovn_lb_provider.k8s import GROUP
from ovn_lb_provider.k8s.ports.model import MULTI, NESTED, NEUTRON, NOOP, Groups, Limits
from ovn_lb_provider.k8s.runtime.config import Section

DRIVER_LABEL = f"{GROUP}/port-driver"

_DRIVERS = (NOOP, NEUTRON, NESTED)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", re.ASCII)

OPTIONS = [
    cfg.StrOpt("driver", choices=[*_DRIVERS, MULTI], help="Turns the port pools on."),
    cfg.ListOpt("subnet_id", help="The pods' subnet, or for dual stack two on one network."),
    cfg.ListOpt("security_groups", help="The pods' groups. Unset, the project's default one."),
    cfg.ListOpt("allowed_security_groups", help="Further groups that any pod may ask for."),
    cfg.IntOpt("pool_min", default=5, min=0, help="A pool with fewer idle ports is filled."),
    cfg.IntOpt("pool_max", default=0, min=0, help="The most idle ports in a pool. 0 is no limit."),
    cfg.IntOpt("pool_batch", default=10, min=1, max=100, help="Ports made in one request."),
    cfg.IntOpt("concurrent_fills", default=4, min=1, help="Pools that are filled at one time."),
    cfg.IntOpt("cleanup_interval", default=300, min=1, help="Seconds between clean-ups."),
    cfg.IntOpt(
        "unplug_timeout",
        default=60,
        min=1,
        help="Seconds for a host to unplug a returned port, which is otherwise deleted.",
    ),
    cfg.BoolOpt("name_ports", default=False, help="Name a held port namespace/pod."),
    cfg.ListOpt(
        "multi_drivers",
        default=[f"{NEUTRON}:{NEUTRON}", f"{NESTED}:{NESTED}"],
        help=f"For multi: pairs of a value of the node label {DRIVER_LABEL} and a driver.",
    ),
    cfg.StrOpt("multi_default", choices=_DRIVERS, help="For multi: the driver without the label."),
    cfg.StrOpt(
        "noop_attachment",
        default="host",
        choices=["host", "trunk"],
        help="For noop: bind ports as neutron does, or make them subports as nested does.",
    ),
    cfg.StrOpt("node_subnet_id", help="Where to look for nodes' trunks, if addresses overlap."),
]


def parse_ids(text: str) -> tuple[str, ...]:
    """Parse UUIDs that are separated by commas or white space, and sort them."""
    ids = {each for each in re.split(r"[,\s]+", text.lower()) if each}
    for each in sorted(ids):
        if not _UUID.fullmatch(each):
            raise ValueError(f"{each[:80]!r} is not an id; names are not looked up")
    return tuple(sorted(ids))


@dataclass(frozen=True)
class PortOptions:
    drivers: dict[str | None, str]
    """The driver for each value of the node label. The key None is for nodes without it."""
    by_label: bool
    subnet_ids: tuple[str, ...]
    groups: Groups | None
    allowed_groups: Groups
    limits: Limits
    noop_on_trunks: bool
    node_subnet_id: str | None

    @classmethod
    def checked(cls, section: Section) -> Self:
        """Parse the section. Raise `BadConfiguration` for errors that the options' types miss."""
        if not (subnet_ids := _ids(section, "subnet_id")):
            raise BadConfiguration("[ports] subnet_id: it has to be set")
        if 0 < section.pool_max < section.pool_min:
            raise BadConfiguration(
                f"[ports] pool_max: {section.pool_max} is less than pool_min, {section.pool_min}"
            )
        node_subnet_id, *more = _ids(section, "node_subnet_id") or [None]
        if more:
            raise BadConfiguration("[ports] node_subnet_id: it takes one id")
        return cls(
            _pairs(section) if section.driver == MULTI else {None: section.driver},
            section.driver == MULTI,
            subnet_ids,
            Groups(_ids(section, "security_groups")) or None,
            Groups(_ids(section, "allowed_security_groups")),
            Limits(section.pool_min, section.pool_max or None, section.pool_batch),
            section.noop_attachment == "trunk",
            node_subnet_id,
        )

    def on_trunks(self, driver: str) -> bool:
        return driver == NESTED or (driver == NOOP and self.noop_on_trunks)


def _ids(section: Section, name: str) -> tuple[str, ...]:
    value = getattr(section, name) or ""
    try:
        return parse_ids(value if isinstance(value, str) else ",".join(value))
    except ValueError as error:
        raise BadConfiguration(f"[ports] {name}: {error}") from None


def _pairs(section: Section) -> dict[str | None, str]:
    drivers: dict[str | None, str] = {}
    for pair in filter(None, section.multi_drivers):
        value, _, driver = map(str.strip, pair.partition(":"))
        if not _LABEL_VALUE.fullmatch(value) or driver not in _DRIVERS:
            raise BadConfiguration(
                f"[ports] multi_drivers: {pair!r} is not a label's value, a colon, and one of "
                + ", ".join(_DRIVERS)
            )
        if value in drivers:
            raise BadConfiguration(f"[ports] multi_drivers: {value!r} is there twice")
        drivers[value] = driver
    return drivers | ({None: section.multi_default} if section.multi_default else {})
