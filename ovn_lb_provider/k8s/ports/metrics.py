"""The port pools' Prometheus metrics."""

from collections import Counter as Tally
from collections.abc import Iterator

from prometheus_client import Counter, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from ovn_lb_provider.k8s.ports.pools import PortPools
from ovn_lb_provider.k8s.runtime.metrics import PREFIX

HITS = Counter(f"{PREFIX}_pool_hits", "Pods that found an idle port with their groups.")
REGROUPS = Counter(f"{PREFIX}_pool_regroups", "Pods that found an idle port with other groups.")
MISSES = Counter(f"{PREFIX}_pool_misses", "Pods that found no idle port.")
WAIT_SECONDS = Histogram(
    f"{PREFIX}_pool_wait_seconds",
    "From the first reconcile of a scheduled pod until its PodPort is written.",
    buckets=(0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300),
)


class Sizes(Collector):
    """Collects the pools' sizes on each scrape, so that a deleted pool leaves no series behind."""

    def __init__(self, pools: PortPools) -> None:
        self._pools = pools

    def collect(self) -> Iterator[GaugeMetricFamily]:
        with self._pools.inventory() as inventory:
            pool_counts = inventory.pool_counts()
        sizes: dict[tuple[str, str], Tally[str]] = {}
        for key, counts in pool_counts.items():
            sizes.setdefault((key.node, key.network_id), Tally()).update(counts)
        labels = ["node", "network"]
        ports = GaugeMetricFamily(f"{PREFIX}_pool_ports", "Ports.", labels=[*labels, "state"])
        waiting = GaugeMetricFamily(f"{PREFIX}_pool_waiting_pods", "Pods waiting.", labels=labels)
        for pool, counts in sizes.items():
            for state_label in "idle", "held", "recycling":
                ports.add_metric([*pool, state_label], counts[state_label])
            waiting.add_metric(pool, counts["waiting"])
        yield from (ports, waiting)
