"""What a model serves: which listeners lead to which members, and which of those are probed."""

from collections.abc import Iterator
from dataclasses import dataclass

from ovn_lb_provider.model.objects import Listener, LoadBalancer, Member, Monitor, Pool


@dataclass(frozen=True)
class Service:
    """An enabled pool behind at least one enabled listener."""

    pool: Pool
    listeners: tuple[Listener, ...]
    members: tuple[Member, ...]
    """Those that take new connections while they are healthy."""
    monitor: Monitor | None
    """Only if it is enabled."""

    @property
    def protocol(self) -> str:
        return self.listeners[0].protocol.lower()


def services(lb: LoadBalancer) -> Iterator[Service]:
    """This is where admin state takes effect, at all five levels."""
    for pool in lb.pools.values():
        listeners = tuple(each for each in lb.listeners_of(pool.id) if each.enabled)
        if lb.enabled and pool.enabled and listeners:
            members = tuple(each for each in lb.members_of(pool.id) if each.enabled and each.weight)
            monitor = lb.monitor_of(pool.id)
            yield Service(
                pool, listeners, members, monitor if monitor and monitor.enabled else None
            )
