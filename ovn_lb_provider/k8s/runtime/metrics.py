"""The metrics that all parts share. Each part adds its own to the same default registry."""

from prometheus_client import Counter, Gauge, Histogram

PREFIX = "ovn_lb_kube"

LEADER = Gauge(f"{PREFIX}_leader", "1 while this replica holds the Lease.")
RECONCILES = Counter(
    f"{PREFIX}_reconciles", "Reconciles of a key, by how they ended.", ["controller", "result"]
)
RECONCILE_SECONDS = Histogram(
    f"{PREFIX}_reconcile_seconds", "How long a reconcile of a key took.", ["controller"]
)
FAILING = Gauge(f"{PREFIX}_failing_keys", "Keys whose last reconcile failed.", ["controller"])
WATCH_FAILURES = Counter(
    f"{PREFIX}_watch_failures", "Lists and watches that were refused, cut or stalled.", ["resource"]
)
CLOUD_REQUESTS = Counter(
    f"{PREFIX}_openstack_requests", "Requests sent to OpenStack.", ["service", "method"]
)
