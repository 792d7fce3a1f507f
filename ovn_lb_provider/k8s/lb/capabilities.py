"""What each provider and each version of Octavia can do."""

from dataclasses import dataclass, replace

from ovn_lb_provider.k8s.lb import members
from ovn_lb_provider.k8s.lb.model import LoadBalancer

Version = tuple[int, int]

TAGS: Version = 2, 5
ADDITIVE_BATCHES: Version = 2, 11
SOURCE_RANGES: Version = 2, 12
HTTP_CHECKS_FOR_UDP: Version = 2, 16
SCTP: Version = 2, 23
ADDITIONAL_VIPS: Version = 2, 26

ALGORITHMS = ("ROUND_ROBIN", "LEAST_CONNECTIONS", "SOURCE_IP", "SOURCE_IP_PORT")


@dataclass(frozen=True)
class Capabilities:
    algorithms: tuple[str, ...] = ALGORITHMS
    """The first is the default."""
    proxy: bool = True
    """Whether it proxies every listener. Members then see its address, and not the client's."""
    monitored: tuple[str, ...] = ("TCP", "UDP", "SCTP")
    max_affinity: int = 86400


_KNOWN = {
    # ROUND_ROBIN would be the same hash, and ovn-octavia-provider and some operators refuse it.
    "ovn": Capabilities(("SOURCE_IP_PORT", "SOURCE_IP"), False, ("TCP", "UDP"), 65535),
    "amphora": Capabilities(ALGORITHMS[:3]),
    "amphorav2": Capabilities(ALGORITHMS[:3]),
}


def provider(name: str) -> Capabilities:
    """Return a provider's capabilities. An unknown one is assumed to have all, and may refuse."""
    return _KNOWN.get(name, Capabilities())


def may_proxy(lb: LoadBalancer) -> bool:
    """Whether its TCP listeners may be proxied. A member of a project cannot read a flavor."""
    return bool(provider(lb.provider).proxy or lb.proxying or lb.flavor_id)


def adapt(lb: LoadBalancer, octavia: Version) -> tuple[LoadBalancer, list[str]]:
    """Remove what the provider or Octavia cannot do. Also return a warning for each removal.

    Source ranges are never removed. They come back empty if none is of a served IP family.
    """
    supported, skipped = provider(lb.provider), []
    who, api = f"The provider {lb.provider}", "Octavia's API {}.{}".format(*octavia)

    if len(lb.vips) > 1 and octavia < ADDITIONAL_VIPS:
        skipped.append(f"{api} has one VIP only, so IPv{lb.vips[1].family} is not served.")
        lb = replace(lb, vips=lb.vips[:1])
    if octavia < SCTP and any(each.protocol == "SCTP" for each in lb.listeners):
        skipped.append(f"{api} has no SCTP, so those ports are not served.")
        lb = replace(lb, listeners=tuple(each for each in lb.listeners if each.protocol != "SCTP"))
    if lb.algorithm not in supported.algorithms:
        if lb.algorithm:
            skipped.append(f"{who} has no {lb.algorithm}, so {supported.algorithms[0]} is used.")
        lb = replace(lb, algorithm=supported.algorithms[0])
    if lb.limits and not may_proxy(lb):
        skipped.append(
            f"{who} is not a proxy for these ports, so listener timeouts and connection limits do "
            "not apply. In a cloud that has nodes, a flavor can ask for one."
        )
        lb = replace(lb, limits=())
    if octavia < HTTP_CHECKS_FOR_UDP:
        lb = replace(lb, node_check=None)
    if lb.affinity and lb.affinity > supported.max_affinity:
        skipped.append(f"{who} keeps a client's affinity for {supported.max_affinity} s at most.")
        lb = replace(lb, affinity=supported.max_affinity)
    if lb.monitor and not lb.node_check:
        skipped += [
            f"{who} cannot check {each.protocol}, so {each} has no monitor."
            for each in lb.listeners
            if each.protocol not in supported.monitored
        ]
    if lb.floating and not lb.vip(4):
        lb = replace(lb, floating=None)
    lb, left_out = members.within_limit(_within_families(lb))
    return lb, skipped + left_out


def _within_families(lb: LoadBalancer) -> LoadBalancer:
    subnets = {vip.family: vip.subnet for vip in lb.vips}
    listeners = tuple(
        replace(
            listener,
            members=frozenset(
                replace(member, subnet=member.subnet or subnets[member.address.version])
                for member in listener.members
                if member.address.version in subnets
            ),
        )
        for listener in lb.listeners
    )
    ranges = lb.source_ranges
    if ranges is not None:
        ranges = frozenset(each for each in ranges if each.version in subnets)
        if {each.version for each in ranges if each.prefixlen == 0} == subnets.keys():
            ranges = None
    return replace(lb, listeners=listeners, source_ranges=ranges)
