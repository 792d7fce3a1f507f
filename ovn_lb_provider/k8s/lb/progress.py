"""The result of one reconcile."""

from dataclasses import dataclass

from ovn_lb_provider.k8s.lb.errors import Problem
from ovn_lb_provider.k8s.lb.model import Address, Proxying


@dataclass(frozen=True)
class Progress:
    id: str | None = None
    addresses: tuple[Address, ...] | None = None
    """The addresses to publish. None leaves the published ones as they are."""
    requeue_after: float | None = None
    problem: Problem | None = None
    """Without `requeue_after`, the caller retries with back-off."""
    proxying: Proxying | None = None
    """As it is served at those addresses."""

    @property
    def finished(self) -> bool:
        return self.requeue_after is None and not self.problem
