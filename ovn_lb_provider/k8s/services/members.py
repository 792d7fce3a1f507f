"""Chooses the members for one port of a Service: its pods, or its nodes."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from ovn_lb_provider.k8s.lb.model import Member, Subnet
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
    subnets: Collection[Subnet] = (),
) -> frozenset[Member]:
    """A node is a member at its first address in one of `subnets`, or else at its first."""
    assert port.node_port
    eligible = [n for n in every_node if not n.excluded and _selected(n, selector or {})]
    members = []
    for family in service.families:
        addresses = {
            node.name: min(own, key=lambda each: not any(each in one.cidr for one in subnets))
            for node in eligible
            if (own := [each for each in node.addresses if each.version == family])
        }
        present = [node for node in eligible if node.name in addresses]
        fit = {node.name for node in present if node.ready and not node.leaving}
        if service.local:
            weighted = _weighted(port, slices, family, service.publish_not_ready, on=addresses)
            # Sorted, so that a node with a serving and a draining pod serves.
            weights = dict(sorted((endpoint.node or "", n) for endpoint, _, n in weighted))
            backups = {name for name in {*fit, *weights} if not weights.get(name)}
            weights = dict.fromkeys(backups, 1) | weights
        else:
            # If no node looks ready, use them all: the control plane has more likely failed.
            weights, backups = {e.name: int(e.name in fit or not fit) for e in present}, set()
        number = port.node_port
        members += [
            Member(addresses[name], number, f"{name}:{number}", weight, backup=name in backups)
            for name, weight in weights.items()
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
    ranked = sorted(members, key=lambda member: (not member.backup, member.weight, member.name))
    return frozenset({(member.address, member.port): member for member in ranked}.values())
