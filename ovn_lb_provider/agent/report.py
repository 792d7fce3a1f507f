"""What a reconcile leaves for its caller to do."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from octavia_lib.common import constants

from ovn_lb_provider.helper.health import Health
from ovn_lb_provider.helper.operations import Operation
from ovn_lb_provider.model.objects import Ref
from ovn_lb_provider.model.record import Origin, Record, Status


class Observed(NamedTuple):
    """The members' health, for the log."""

    record: Record
    """With the statuses that Octavia held before."""
    operating: Mapping[Ref, str]
    health: Health


@dataclass(frozen=True)
class Report:
    """The statuses to send to Octavia, and a callback that records their delivery."""

    lb_id: str
    statuses: Mapping[Ref, Status]
    acknowledge: Callable[[], None] = lambda: None
    size: int = 1
    """`size_of` all that Octavia has for the load balancer, which it loads for each deletion."""
    project_id: str = ""
    unfinished: Exception | None = None
    """Why to try again, although Octavia has its answer."""
    changed: bool = False
    """Whether anything but the record was written."""
    deferred: Sequence[Operation] = ()
    """Operations that nobody waits for. The caller commits them, together with others'."""
    expires: float | None = None
    """The Unix time at which to plan again, even if nothing changes."""
    origin: Origin | None = None
    """The API call that ends when Octavia has taken the statuses."""
    observed: Observed | None = None
    term: int = 0
    """It is void if the agent has lost the lock since. See `Dispatcher`."""

    @property
    def is_health_alone(self) -> bool:
        return not (self.origin or any(each.provisioning for each in self.statuses.values()))

    @property
    def failed(self) -> bool:
        return any(each.provisioning == constants.ERROR for each in self.statuses.values())
