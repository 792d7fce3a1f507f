"""The agent's Prometheus metrics. docs/monitoring.md describes them.

Every label value is listed here or in `status_counts`, so every cloud has the same series.
"""

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector

from ovn_lb_provider.errors import ApiError, NewerRecord, ProviderError, RevisionConflict
from ovn_lb_provider.openstack.driver_agent import DriverAgentUnavailable, StatusRejected
from ovn_lb_provider.openstack.octavia import Octavia
from ovn_lb_provider.ovsdb.database import DatabaseUnavailable, TransactionRejected

PREFIX = "ovn_lb_agent"

_CAUSES: dict[type[Exception], str] = {
    RevisionConflict: "conflict",
    NewerRecord: "newer_record",
    DatabaseUnavailable: "northbound",
    TransactionRejected: "transaction_rejected",
    DriverAgentUnavailable: "octavia_sockets",
    StatusRejected: "status_rejected",
    # The agent calls no other service.
    ProviderError: "neutron",
    Exception: "unexpected",
}
_OCTAVIA_API = "octavia_api"
_BUCKETS = 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300


def cause_of(error: Exception) -> str:
    if isinstance(error, ApiError) and error.service == Octavia.name:
        return _OCTAVIA_API
    return next(cause for kind, cause in _CAUSES.items() if isinstance(error, kind))


class Metrics:
    """What the agent counts as it works. `exporter` adds the gauges.

    Each agent has a registry of its own, because Octavia restarts one in the same process.
    """

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.reconcile_seconds = Histogram(
            f"{PREFIX}_reconcile_duration_seconds",
            "How long one reconcile of one load balancer took.",
            buckets=_BUCKETS,
            registry=registry,
        )
        self._request_seconds = Histogram(
            f"{PREFIX}_request_duration_seconds",
            "From the driver accepting an API call to Octavia taking its status.",
            buckets=_BUCKETS,
            registry=registry,
        )
        self._requests = Counter(
            f"{PREFIX}_requests", "API calls that have ended.", ["result"], registry=registry
        )
        self._errors = Counter(
            f"{PREFIX}_errors", "Attempts that failed.", ["cause"], registry=registry
        )
        self.node_refusals = Counter(
            f"{PREFIX}_node_refusals", "Requests of nodes that were refused.", registry=registry
        )
        # From zero, or `increase` would miss the first of each.
        for result in "done", "error":
            self._requests.labels(result)
        for cause in *_CAUSES.values(), _OCTAVIA_API:
            self._errors.labels(cause)

    def count_request(self, failed: bool, seconds: float) -> None:
        self._requests.labels("error" if failed else "done").inc()
        self._request_seconds.observe(seconds)

    def count_error(self, error: Exception) -> None:
        self._errors.labels(cause_of(error)).inc()
