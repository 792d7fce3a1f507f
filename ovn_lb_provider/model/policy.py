"""What the operator has chosen for all load balancers, and what a flavor chooses for one."""

from collections.abc import Mapping
from dataclasses import dataclass

from typing_extensions import Self

from ovn_lb_provider.errors import Refused

MAX_PERSISTENCE_SECONDS = 65535
DEFAULT_PERSISTENCE_SECONDS = 360
MAX_CHECK_SECONDS = 86400
"""OVN keeps timers as milliseconds in 32 bits. A check whose timer overflows never pauses."""
MAX_CHECK_RETRIES = 10
DEFAULT_INSTANCES = 2
DEFAULT_MAX_CONNECTIONS = 5000

FLAVOR_KEYS = {
    "fast_refusal": "true or false: refuse connections at once while a pool is empty or all down. "
    "The default is the option of the same name.",
    "persistence_timeout": f"1 to {MAX_PERSISTENCE_SECONDS}: the seconds that a client stays with "
    "its member, where the pool does not say. The default is 360.",
    "cut_connections": "true or false: break the connections of a member that leaves the rotation. "
    "The default is false.",
    "proxy": "true or false: serve TCP and HTTPS listeners by proxies too. The default is false.",
    "instances": f"1 to 8: on how many nodes a proxy runs. The default is {DEFAULT_INSTANCES}.",
    "max_connections": "10 to 100000: the most that one proxy instance takes at a time. The "
    f"default is {DEFAULT_MAX_CONNECTIONS}.",
    "memory_megabytes": "64 to 16384: the most memory that one proxy instance may use. The default "
    "is 128, and 1 more for every 10 connections.",
}
_RANGES = {
    "persistence_timeout": range(1, MAX_PERSISTENCE_SECONDS + 1),
    "instances": range(1, 9),
    "max_connections": range(10, 100_001),
    "memory_megabytes": range(64, 16385),
}
ZONE_KEY = "chassis_zone"
ZONE_KEYS = {ZONE_KEY: "The zone in ovn-cms-options of the chassis whose nodes run the proxies."}


@dataclass(frozen=True)
class Policy:
    max_members: int = 1000
    max_ranges: int = 100
    round_robin: bool = True
    fast_refusal: bool = True
    max_cost: int = 150_000
    trusted_projects: frozenset[str] = frozenset()

    def may_use(self, project_id: str, owner_id: str) -> bool:
        """Whether a project's load balancer may take over, probe or change an owner's port."""
        return owner_id in ("", project_id) or project_id in self.trusted_projects

    def refuses_fast(self, flavor: "Flavor") -> bool:
        return self.fast_refusal if flavor.fast_refusal is None else flavor.fast_refusal


@dataclass(frozen=True)
class Flavor:
    fast_refusal: bool | None = None
    """None leaves it to the policy."""
    persistence_timeout: int = DEFAULT_PERSISTENCE_SECONDS
    cut_connections: bool = False
    proxy: bool | None = None
    instances: int | None = None
    max_connections: int | None = None
    memory_megabytes: int | None = None

    @classmethod
    def parse(cls, metadata: object) -> Self:
        if not isinstance(metadata, Mapping):
            raise Refused("Flavor data must be a JSON object.")
        for key, value in metadata.items():
            if key not in FLAVOR_KEYS:
                raise Refused(
                    f"The flavor key {key} is not supported. Use {', '.join(FLAVOR_KEYS)}."
                )
            if key in _RANGES:
                valid = type(value) is int and value in _RANGES[key]
            else:
                valid = type(value) is bool
            if not valid:
                raise Refused(f"The flavor key {key} must be {FLAVOR_KEYS[key].partition(':')[0]}.")
        return cls(**metadata)
