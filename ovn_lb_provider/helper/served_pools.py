"""What a model serves: which listeners lead to which members, and which of those are probed."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from ovn_lb_provider.model.objects import Listener, LoadBalancer, Member, Monitor, Pool


@dataclass(frozen=True)
class ServedPool:
    """An enabled pool behind at least one enabled listener."""

    pool: Pool
    listeners: tuple[Listener, ...]
    members: tuple[Member, ...]
    """Those that can take new connections while they are healthy, backups included."""
    draining: tuple[Member, ...]
    monitor: Monitor | None
    """Only if it is enabled."""
    pin_seconds: int | None = None

    @property
    def protocol(self) -> str:
        return self.listeners[0].transport

    @cached_property
    def needs_failover(self) -> bool:
        """Whether the plan must act on health: OVN knows no backups, and pins to dead members."""
        special = self.pool.persistent or any(member.backup for member in self.members)
        return special and self.monitor is not None


def served_pools(lb: LoadBalancer) -> Iterator[ServedPool]:
    """Yield the pools that serve. Admin state takes effect here, at all five levels."""
    for pool in lb.pools.values():
        listeners = tuple(each for each in lb.listeners_of(pool.id) if each.enabled)
        if lb.enabled and pool.enabled and listeners:
            enabled = [each for each in lb.members_of(pool.id) if each.enabled]
            monitor = lb.monitor_of(pool.id)
            yield ServedPool(
                pool,
                listeners,
                members=tuple(each for each in enabled if each.weight),
                draining=tuple(each for each in enabled if not each.weight),
                monitor=monitor if monitor and monitor.enabled else None,
                pin_seconds=lb.pin_seconds(pool),
            )
