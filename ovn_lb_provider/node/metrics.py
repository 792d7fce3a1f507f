"""The node's Prometheus metrics. docs/nodes.md describes them."""

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector

_PREFIX = "ovn_lb_node"

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

CONNECTED = Gauge(f"{_PREFIX}_connected", "1 while an active agent answers.", registry=REGISTRY)
CHECKERS = Gauge(f"{_PREFIX}_checkers", "Ports to probe from.", ["state"], registry=REGISTRY)
CHECKS = Gauge(f"{_PREFIX}_checks", "Health checks that this node runs.", registry=REGISTRY)
PROXIES = Gauge(f"{_PREFIX}_proxies", "Proxy instances on this node.", registry=REGISTRY)
PROXY_RESTARTS = Counter(
    f"{_PREFIX}_proxy_restarts", "Proxies that died or froze.", registry=REGISTRY
)
STALLED = Counter(f"{_PREFIX}_stalled_seconds", "Time spent behind schedule.", registry=REGISTRY)
_PROBES = Counter(f"{_PREFIX}_probes", "Probes that have ended.", ["result"], registry=REGISTRY)
PROBES = {
    True: _PROBES.labels("passed"),
    False: _PROBES.labels("failed"),
    None: _PROBES.labels("discarded"),
}
