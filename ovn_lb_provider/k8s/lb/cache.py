"""What one owner's reconciles remember. It saves reads and paces retries, and may be lost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from typing_extensions import Self

from ovn_lb_provider.k8s.lb.model import Address, LoadBalancer
from ovn_lb_provider.k8s.lb.refusals import Refusals
from ovn_lb_provider.openstack import Json


@dataclass
class ReconcileCache:
    waiting_since: float | None = None
    locked_since: float | None = None
    """Since when every write has met a lock."""
    changed_at: float = -math.inf
    """When the owner last wanted something else."""
    written: set[str] = field(default_factory=set)
    """The writes made since `wanted` changed. One that is needed again did not take effect."""
    members: dict[str, Sequence[Json]] = field(default_factory=dict)
    admitted: LoadBalancer | None = None
    """What the security group was last brought in line with."""
    addresses: tuple[object, tuple[Address, ...]] | None = None
    """What the floating IP was last brought in line with, and the addresses that resulted."""
    vips: tuple[Address, ...] = ()
    """The last VIPs seen. Behind a floating IP or a host name, nothing else records them."""
    joined: set[str] | None = None
    """The ids of the load balancers on which it is a guest, or was one a moment ago."""
    departed: set[str] = field(default_factory=set)
    """The owners whose load balancer it has deleted as the last guest."""
    refusals: Refusals = field(default_factory=dict)
    skipped: Sequence[str] = ()
    """A warning for each thing that is wanted and not served."""

    def for_a_change(self) -> Self:
        return replace(self, written=set(), members={}, admitted=None)

    def for_an_audit(self) -> Self:
        return replace(self, members={}, admitted=None, addresses=None, joined=None, refusals={})
