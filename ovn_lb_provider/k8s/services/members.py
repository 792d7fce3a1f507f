"""Chooses the members for one port of a Service: its pods, or its nodes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from ovn_lb_provider.k8s.lb.model import Member
from ovn_lb_provider.k8s.services.objects import Endpoint, EndpointSlice, Node, Service, ServicePort


def pods(
    port: ServicePort,
    slices: Sequence[EndpointSlice],
    families: Iterable[int],
    publish_not_ready: bool,
) -> frozenset[Member]:
    return _distinct(
        Member(endpoint.address, number, f"{endpoint.name}:{number}", weight)
        for family in families
        for endpoint, number, weight in _weighted(port, slices, family, publish_not_ready)
    )


def nodes(
    service: Service,
    port: ServicePort,
    slices: Sequence[EndpointSlice],
    every_node: Iterable[Node],
    selector: Mapping[str, str | None] | None,
) -> frozenset[Member]:
    assert port.node_port
    eligible = [n for n in every_node if not n.excluded and _selected(n, selector or {})]
    members = []
    for family in service.families:
        addresses = {
            node.name: address
            for node in eligible
            for address in reversed(node.addresses)
            if address.version == family
        }
        if service.local:
            weighted = _weighted(port, slices, family, service.publish_not_ready, on=addresses)
            weights = [(endpoint.node or "", weight) for endpoint, _, weight in weighted]
        else:
            present = [node for node in eligible if node.name in addresses]
            fit = {node.name for node in present if node.ready and not node.leaving}
            # If no node looks ready, use them all: the control plane has more likely failed.
            weights = [(node.name, int(node.name in fit or not fit)) for node in present]
        members += [
            Member(addresses[name], port.node_port, f"{name}:{port.node_port}", weight)
            for name, weight in weights
        ]
    return _distinct(members)


def _weighted(
    port: ServicePort,
    slices: Sequence[EndpointSlice],
    family: int,
    publish_not_ready: bool,
    on: Mapping[str, object] | None = None,
) -> Iterator[tuple[Endpoint, int, int]]:
    """Yield endpoints with their port and weight.

    Ready endpoints serve. If there are none, terminating ones that are still serving do. Any other
    terminating endpoint drains.
    """
    found = [
        (endpoint, number)
        for each in slices
        if (number := each.ports.get((port.name, port.protocol)))
        for endpoint in each.endpoints
        if endpoint.address.version == family and (on is None or endpoint.node in on)
    ]
    any_ready = any(endpoint.ready for endpoint, _ in found)
    for endpoint, number in found:
        last_resort = not any_ready and endpoint.serving and endpoint.terminating
        if endpoint.ready or last_resort or publish_not_ready:
            yield endpoint, number, 1
        elif endpoint.terminating:
            yield endpoint, number, 0


def _selected(node: Node, selector: Mapping[str, str | None]) -> bool:
    return all(
        key in node.labels and value in (None, node.labels[key]) for key, value in selector.items()
    )


def _distinct(members: Iterable[Member]) -> frozenset[Member]:
    """Remove duplicates. An endpoint can be in two slices, and host-network pods share an IP."""
    ranked = sorted(members, key=lambda member: (member.weight, member.name))
    return frozenset({(member.address, member.port): member for member in ranked}.values())
