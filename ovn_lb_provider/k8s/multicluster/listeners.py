"""Builds a merged Service's listeners, with their members and weights. No I/O."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from ipaddress import IPv6Address
from typing import NamedTuple

from ovn_lb_provider.k8s.lb.model import MAX_MEMBERS, Address, Listener, Member
from ovn_lb_provider.k8s.multicluster.merge import Export, Merged, port_key
from ovn_lb_provider.k8s.runtime.kube import Json
from ovn_lb_provider.k8s.services import members
from ovn_lb_provider.k8s.services.objects import EndpointSlice, ServicePort

_MAX_MEMBER_WEIGHT = 256
"""Octavia's limit on a member's weight."""
_UNSAFE_IN_NAME = re.compile(r"[^\w./:-]", re.ASCII)
"""Kubernetes accepts any text as a targetRef's name, but Octavia's database may not."""


class Listeners(NamedTuple):
    listeners: tuple[Listener, ...]
    truncated: frozenset[str]
    """The clusters that have serving endpoints for which a pool has no room."""


def merged_listeners(merged: Merged, families: Sequence[int], drain: bool = True) -> Listeners:
    exports = merged.same_type
    weights = {each.cluster: each.spec.get("weight") for each in exports}
    ranks = {each.cluster: rank for rank, each in enumerate(exports)}
    listeners, truncated = [], set()
    for port in merged.ports:
        chosen = (each for family in families for each in _chosen(exports, port, family))
        found = sorted(
            (each for each in chosen if each.weight or drain),
            key=lambda m: (not m.weight, ranks[_cluster(m)], m.address.version, m.address, m.port),
        )
        kept = found[:MAX_MEMBERS]
        truncated |= {_cluster(each) for each in found[MAX_MEMBERS:] if each.weight}
        weighted = frozenset(
            member
            for family in families
            for member in _weighted([m for m in kept if m.address.version == family], weights)
        )
        listeners.append(Listener(*port_key(port), weighted))
    return Listeners(tuple(listeners), frozenset(truncated))


def member_weights(shares: Mapping[str, int], pods: Mapping[str, int]) -> dict[str, int]:
    """Return the weight for each cluster's pods that gives the cluster its share of traffic.

    It is exact if Octavia's range allows. Otherwise it is rounded, but never to 0.
    """
    each = {cluster: Fraction(shares[cluster], count) for cluster, count in pods.items()}
    if not each:
        return {}
    unit = Fraction(
        math.gcd(*(part.numerator for part in each.values())),
        math.lcm(*(part.denominator for part in each.values())),
    )
    unit = max(unit, max(each.values()) / _MAX_MEMBER_WEIGHT)
    return {cluster: max(1, round(part / unit)) for cluster, part in each.items()}


def _chosen(exports: Sequence[Export], port: Json, family: int) -> list[Member]:
    """Leave out lapsed clusters, unless that empties the pool: they may still be serving."""
    heard = _members([each for each in exports if not each.lapsed], port, family)
    return heard if any(each.weight for each in heard) else _members(exports, port, family)


def _members(exports: Sequence[Export], port: Json, family: int) -> list[Member]:
    """Choose the members. A terminating pod serves only if no cluster has a ready one."""

    def pods(drained: bool) -> frozenset[Member]:
        these = (each for each in exports if (each.spec.get("weight") == 0) == drained)
        slices = [one for each in these for one in _slices(each, port)]
        # Kubernetes has already marked the endpoints ready if a Service publishes unready ones.
        return members.pods(
            ServicePort("", *port_key(port)), slices, [family], publish_not_ready=False
        )

    everyone = [*(replace(each, weight=0) for each in pods(drained=True)), *pods(drained=False)]
    return [*{(each.address, each.port): each for each in everyone}.values()]


def _slices(export: Export, port: Json) -> Iterator[EndpointSlice]:
    """Yield a cluster's slices with only this port, unnamed, since clusters' names may differ."""
    names = [each["name"] for each in export.spec["ports"] if port_key(each) == port_key(port)]
    for spec in export.slices if names else ():
        namespace = f"{export.cluster}/{spec['service'].partition('.')[0]}"
        parsed = EndpointSlice.parse({"metadata": {"namespace": namespace}, **spec})
        if target := parsed.ports.get((names[0], port["protocol"])):
            endpoints = tuple(
                each._replace(name=_UNSAFE_IN_NAME.sub("_", each.name))
                for each in parsed.endpoints
                if _routable(each.address)
            )
            yield replace(parsed, ports={("", port["protocol"]): target}, endpoints=endpoints)


def _routable(address: Address) -> bool:
    """Whether a pod could have this address. Octavia refuses a whole batch for one bad address."""
    odd = address.is_loopback, address.is_link_local, address.is_multicast, address.is_unspecified
    # Whether a mapped address counts as reserved depends on Python's patch level.
    if isinstance(address, IPv6Address) and (address.scope_id or address.ipv4_mapped):
        return False
    return not (any(odd) or address.is_reserved)


def _weighted(found: Sequence[Member], weights: Mapping[str, int | None]) -> Sequence[Member]:
    """Apply the clusters' weights. If no cluster sets one, all pods are equal."""
    if not any(weights.values()):
        return found
    shares = {cluster: weight or 1 for cluster, weight in weights.items()}
    each = member_weights(shares, Counter(_cluster(m) for m in found if m.weight))
    return [replace(m, weight=each[_cluster(m)]) if m.weight else m for m in found]


def _cluster(member: Member) -> str:
    """Return the cluster from a member's name, which is `cluster/namespace/pod:port`."""
    return member.name.partition("/")[0]
