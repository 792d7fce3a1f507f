"""The runtime's own metrics. Parts register theirs in prometheus_client's default registry too."""

from prometheus_client import Counter, Gauge, Histogram

PREFIX = "ovn_lb_kube"

LEADER = Gauge(f"{PREFIX}_leader", "1 while this replica holds the Lease.")
RECONCILES = Counter(
    f"{PREFIX}_reconciles", "Passes over a key, by how they ended.", ["controller", "result"]
)
RECONCILE_SECONDS = Histogram(
    f"{PREFIX}_reconcile_seconds", "How long a pass over a key took.", ["controller"]
)
FAILING = Gauge(f"{PREFIX}_failing_keys", "Keys whose last pass failed.", ["controller"])
WATCH_FAILURES = Counter(
    f"{PREFIX}_watch_failures", "Lists and watches that were refused, cut or stalled.", ["resource"]
)
CLOUD_REQUESTS = Counter(
    f"{PREFIX}_openstack_requests", "Requests sent to OpenStack.", ["service", "method"]
)
