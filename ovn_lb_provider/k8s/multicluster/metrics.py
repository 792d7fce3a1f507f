"""Metrics for how long changes take to propagate, and for the members' Leases."""

from prometheus_client import Counter, Gauge, Histogram

from ovn_lb_provider.k8s.runtime.metrics import PREFIX

_PREFIX = f"{PREFIX}_multicluster"
_BUCKETS = 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300

EXPORT_SECONDS = Histogram(
    f"{_PREFIX}_export_seconds", "From a slice's change to its export.", buckets=_BUCKETS
)
BALANCE_SECONDS = Histogram(
    f"{_PREFIX}_balance_seconds", "From a slice's change to its load balancer.", buckets=_BUCKETS
)
HUB_WRITES = Counter(f"{_PREFIX}_hub_writes", "Writes sent to the hub, apart from the Lease's.")
MEMBERS = Gauge(f"{_PREFIX}_members", "Admitted clusters, by the state of their Lease.", ["state"])
