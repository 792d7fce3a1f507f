"""The log's lines about requests, members and retries. docs/monitoring.md shows them."""

import logging
from collections import defaultdict
from collections.abc import Sequence

from oslo_log import log

from ovn_lb_provider.agent.report import Report
from ovn_lb_provider.agent.throttle import Throttle
from ovn_lb_provider.errors import ProviderError, explain
from ovn_lb_provider.helper.status import HealthChange, health_changes
from ovn_lb_provider.helper.syntax import endpoint
from ovn_lb_provider.model.objects import Kind, Member
from ovn_lb_provider.model.record import Origin
from ovn_lb_provider.model.wording import counted, describe

LOG = log.getLogger(__name__)

_NAMED_MEMBERS = 3


class EventLog:
    """Each request gets its line, so that its id can be found. All else is throttled."""

    def __init__(self) -> None:
        members = "{count} more members of {keys} load balancers"
        self._downs = Throttle(logging.WARNING, f"{members} went down")
        self._returns = Throttle(logging.INFO, f"{members} came back")
        self._rewrites = Throttle(logging.INFO, "Updated the rows of {keys} more load balancers")
        self._retries = Throttle(logging.WARNING, "{count} more attempts failed, on {keys} objects")
        self._errors = Throttle(logging.ERROR, "{count} more errors, on {keys} objects")
        self._down: dict[str, frozenset[str]] = {}
        """Members' ids by load balancer. Its record forgets a status while that is being sent."""

    def flush(self) -> None:
        for each in self._downs, self._returns, self._rewrites, self._retries, self._errors:
            each.flush()

    def request_ended(self, report: Report, origin: Origin, seconds: float) -> None:
        if report.failed and report.unfinished:
            cause = explain(report.unfinished)
            LOG.warning("%s ended in ERROR after %.2f s: %s", origin, seconds, cause)
        else:
            LOG.info("%s was done in %.2f s", origin, seconds)

    def reconciled(self, report: Report) -> None:
        lb_id, were_down = report.lb_id, self._down.pop(report.lb_id, frozenset())
        changes: Sequence[HealthChange] = ()
        if report.observed:
            changes, down = health_changes(*report.observed, were_down)
            if down:
                self._down[lb_id] = down
        alike = defaultdict(list)
        for change in changes:
            alike[change.member.pool_id, change.down, change.cause].append(change.member)
        for (pool_id, is_down, cause), members in alike.items():
            throttle, verb = (self._downs, "went down") if is_down else (self._returns, "came back")
            line = f"{_name(members)} in pool {pool_id} of load balancer {lb_id} {verb}: {cause}"
            throttle.log(line, lb_id, cause, len(members))
        if report.changed and not (changes or report.origin):
            self._rewrites.log(f"Updated the rows of load balancer {lb_id}", lb_id)

    def will_retry(self, key: str, error: Exception, cause: str, failures: int) -> None:
        line = f"{key} will be tried again, after failure {failures} in a row: {explain(error)}"
        if isinstance(error, ProviderError):
            self._retries.log(line, key, cause)
        else:
            self._errors.log(line, key, cause, error=error)

    def gave_up(self, key: str, error: Exception, cause: str) -> None:
        self._errors.log(str(error), key, cause)


def _name(members: Sequence[Member]) -> str:
    if len(members) == 1:
        return f"The {describe(members[0].ref, members[0])}"
    named = ", ".join(endpoint(each.address, each.port) for each in members[:_NAMED_MEMBERS])
    rest = ", ..." if len(members) > _NAMED_MEMBERS else ""
    return f"{counted(len(members), Kind.MEMBER)} ({named}{rest})"
