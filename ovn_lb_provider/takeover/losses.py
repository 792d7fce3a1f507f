"""What a load balancer has now, and would not have under ovn-octavia-provider."""

from collections import defaultdict
from collections.abc import Iterator

from ovn_lb_provider.helper.probes import port_of
from ovn_lb_provider.helper.topology import ANY_NODE, Topology
from ovn_lb_provider.model.objects import LoadBalancer, Pool
from ovn_lb_provider.model.policy import Flavor
from ovn_lb_provider.model.record import Record
from ovn_lb_provider.model.validate import MONITOR_TYPES

EVERYWHERE = [
    ("VIPs", "Clients on a VIP's own subnet, or on a VLAN network, are no longer answered."),
    ("pools", "Connections to an empty or dead pool time out, instead of being refused."),
]


def obstacles(lb: LoadBalancer) -> Iterator[tuple[str, str]]:
    """Yield what the incumbent could not serve at all, and so stops a hand-back."""
    for each in lb.proxied_listeners:
        text = (
            f"{each.protocol} on port {each.port} is served by proxies. Delete the listener first."
        )
        yield f"listener {each.id}", text


def losses(record: Record, topology: Topology) -> Iterator[tuple[str, str]]:
    """Yield pairs of an object and what becomes of it."""
    lb = record.lb
    yield from obstacles(lb)
    if record.request or record.deleting:
        yield (
            "load balancer",
            "A request is unfinished, and may stay PENDING or leave ports. Run Octavia until it is "
            "done, and hand back then.",
        )
    if lb.flavor != Flavor():
        yield "load balancer", "Its flavor has no effect."
    for listener in lb.listeners.values():
        if listener.allowed_cidrs:
            yield f"listener {listener.id}", "allowed_cidrs is lifted: EVERY source is admitted."
        if listener.protocol == "HTTPS":
            yield (
                f"listener {listener.id}",
                "HTTPS is served as now, but an update ends in ERROR, and it serves on after it "
                "is deleted. Replace it with a TCP listener first.",
            )
    for pool in lb.pools.values():
        yield from ((f"pool {pool.id}", text) for text in _of_pool(lb, pool))
        if lb.monitor_of(pool.id) and topology.first(ANY_NODE):
            portless = (each for each in lb.members_of(pool.id) if not port_of(each, topology))
            text = "It has no Neutron port, so under a monitor it gets NO traffic."
            yield from ((f"member {each.id}", text) for each in portless)
    settings = defaultdict(set)
    for pool in lb.pools.values():
        settings[pool.transport].add((pool.algorithm == "SOURCE_IP", lb.persistence_of(pool)))
    for protocol in (key for key, different in settings.items() if len(different) > 1):
        first = next(pool for pool in lb.pools.values() if pool.transport == protocol)
        yield (
            f"{protocol.upper()} pools",
            f"All get the algorithm and persistence of pool {first.id}.",
        )


def _of_pool(lb: LoadBalancer, pool: Pool) -> Iterator[str]:
    members, monitor = lb.members_of(pool.id), lb.monitor_of(pool.id)
    if len({each.weight for each in members} - {0}) > 1:
        yield "Weights are ignored: every member gets the same share."
    if any(each.weight == 0 for each in members):
        yield "Draining members are disabled, and get traffic again at their next update."
    if any(each.backup for each in members):
        yield "Backup members serve all the time."
    if any(each.subnet is None for each in members):
        yield "Members whose subnet is unknown are forgotten at the next change."
    if pool.protocol == "HTTPS":
        yield "HTTPS is served as now, but an update can end in ERROR. Use a TCP pool instead."
    if pool.algorithm == "ROUND_ROBIN":
        yield "It is served as now, but updates that name ROUND_ROBIN are refused."
    if pool.algorithm == "SOURCE_IP" and any(each.address.version == 6 for each in members):
        yield "All IPv6 clients go to one member."
    if pool.persistent and monitor:
        yield "A client stays pinned to a dead member."
    if monitor and pool.protocol == "SCTP":
        yield "Its members are no longer checked."
    elif monitor and (
        monitor.type != MONITOR_TYPES.get(pool.transport)
        or any(each.monitor_address or each.monitor_port for each in members)
    ):
        yield "Its check becomes OVN's own: whether each member's own port is open."
    if monitor and not monitor.enabled:
        yield "Its monitor stays off when it is enabled. Delete it and create it again."
