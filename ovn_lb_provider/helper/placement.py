"""On which nodes a subnet's checkers run.

Each project has checkers of its own. Otherwise a security group that admits one project's probes
on a shared network would admit every other project's too.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from hashlib import blake2b
from ipaddress import IPv4Interface, IPv6Interface, ip_address
from itertools import zip_longest
from typing import NamedTuple

from ovn_lb_provider.helper.health import is_cut_off
from ovn_lb_provider.helper.topology import (
    CHECKER_PORTS,
    CHECKERS_OWNER,
    HOST,
    IS_ALIVE,
    IS_DEAD,
    NODE_CHECKS,
    NODES,
    PORT,
    Lookup,
    NodePort,
    Topology,
)
from ovn_lb_provider.model.checks import Node, PoolChecks

CHECKERS = 2


class Move(NamedTuple):
    """A checker to make if there is no `port`, to delete if there is no `node`, or else to move."""

    project_id: str
    port: NodePort | None
    node: str | None


def checker_ports(subnet_id: str, topology: Topology) -> list[NodePort]:
    return of_service_project(CHECKER_PORTS, subnet_id, topology)


def of_service_project(lookup: Lookup[NodePort], key: str, topology: Topology) -> list[NodePort]:
    """Find the ports of Octavia's service project, by id. Anybody can give a port such a name."""
    ports = topology.find(lookup, key)
    ours = (each for each in ports if each.owner_id == topology.first(CHECKERS_OWNER))
    return sorted(ours, key=lambda each: each.id)


def is_reachable(port: NodePort, topology: Topology) -> bool:
    cut_off = any(is_cut_off(each, topology) for each in topology.find(PORT, port.id))
    return bool(topology.first(IS_ALIVE, port.node)) and not cut_off


def address_of(port: NodePort, pools: Iterable[PoolChecks]) -> IPv4Interface | IPv6Interface | None:
    """Return the one in its own subnet. Neutron takes it away if a SLAAC subnet is deleted."""
    inside = [ip_address(each.inside) for each in pools if each.subnet_id == port.key]
    return next((each for each in port.addresses for ip in inside if ip in each.network), None)


def moves(subnet_id: str, physnets: Collection[str], topology: Topology) -> Iterator[Move]:
    """Yield what differs from the wanted placement. A node needs one of any `physnets`."""
    nodes, ports = topology.first(NODES) or {}, checker_ports(subnet_id, topology)
    able = able_nodes(physnets, topology)
    needing = {each.project_id for each in topology.find(NODE_CHECKS, subnet_id)}
    for project_id in sorted(needing | {each.label for each in ports}):
        own = [each for each in ports if each.label == project_id]
        now, seed = [each.node for each in own], f"{subnet_id}/{project_id}"
        chosen = choose(seed, now, nodes, able) if project_id in needing else []
        staying = {each.node: each for each in own if each.node in chosen}
        spare = [each for each in own if each not in staying.values()]
        for port, node in zip_longest(spare, [each for each in chosen if each not in staying]):
            yield Move(project_id, port, node)


def able_nodes(physnets: Collection[str], topology: Topology) -> set[str]:
    """Name those whose chassis works, and has one of the physical networks if there are any."""
    return {
        name
        for name in topology.first(NODES) or ()
        for host in topology.find(HOST, name)
        if not topology.first(IS_DEAD, name)
        if not physnets or not host.physnets.isdisjoint(physnets)
    }


def choose(
    seed: str,
    now: Collection[str],
    nodes: Mapping[str, Node],
    able: Collection[str],
    count: int = CHECKERS,
) -> list[str]:
    """Choose the nodes. A checker stays where it works, and new ones spread evenly by a hash.

    With nowhere to go, it waits on a node that is down. It stays on a drained one only if no node
    at all could take it.
    """
    fit = {name for name in able if nodes[name].alive and not nodes[name].drained}
    ranked = sorted(fit, key=lambda n: (n not in now, blake2b(f"{seed}/{n}".encode()).digest()))
    waiting = [name for name in now if name in nodes and not (fit and nodes[name].drained)]
    return list(dict.fromkeys([*ranked, *waiting]))[:count]
