"""`node list`, `drain`, `undrain` and `forget`."""

from collections.abc import Iterator, Mapping

from ovn_lb_provider.cli.errors import BadUsage
from ovn_lb_provider.cli.session import Session
from ovn_lb_provider.errors import Rejected
from ovn_lb_provider.helper.placement import of_service_project
from ovn_lb_provider.helper.topology import (
    CHECKERS_ON,
    HOST,
    NODE_CHECKS,
    NODES,
    PROXIES_ON,
    NodePort,
    Topology,
)
from ovn_lb_provider.model.checks import Node
from ovn_lb_provider.ovsdb import nodes


def summaries(session: Session) -> Iterator[tuple[object, ...]]:
    with session.view() as topology:
        for name, node in sorted(_nodes(topology).items()):
            host, ports = topology.first(HOST, name), _checkers_on(name, topology)
            checks = {
                check.id
                for subnet_id, project_id in ports
                for group in topology.find(NODE_CHECKS, subnet_id)
                if group.project_id == project_id
                for pool in group.pools
                for check in pool.checks
            }
            state = "up" if node.alive else "down"
            found = host.name if host else "", state, node.drained, len(ports), len(checks)
            yield name, *found, len(_proxies_on(name, topology)), node.release


def drain(session: Session, text: str, wait: float) -> str:
    """Have the agent move the node's work away, and wait for that. Return what to say."""
    node = _resolve(session, text)
    session.core.nb.commit(nodes.set_drained(node.name, True))
    with session.view() as topology:
        has_work = _has_work(node.name, topology)
        if has_work and not any(each.state == "up" for each in _nodes(topology).values()):
            raise Rejected(f"{node.name} is drained, but keeps its work until another node is up.")
    if not session.index.wait_for(lambda now: not _has_work(node.name, now), wait):
        raise Rejected(
            f"{node.name} is drained, but still has work after {wait:g} s. Run this again to "
            "wait longer, or see the agent's log."
        )
    return f"{node.name} is drained, and has no work."


def undrain(session: Session, text: str) -> str:
    name = _resolve(session, text).name
    session.core.nb.commit(nodes.set_drained(name, False))
    return f"{name} takes work again."


def forget(session: Session, text: str) -> str:
    node = _resolve(session, text)
    if node.alive:
        raise BadUsage(f"{node.name} is up. Stop ovn-lb-node there, and wait until it shows down.")
    session.core.nb.commit(nodes.forget(node.name))
    return f"{node.name} is forgotten."


def _has_work(name: str, topology: Topology) -> bool:
    return bool(_checkers_on(name, topology) or _proxies_on(name, topology))


def _proxies_on(name: str, topology: Topology) -> list[NodePort]:
    return of_service_project(PROXIES_ON, name, topology)


def _checkers_on(name: str, topology: Topology) -> list[tuple[str, str]]:
    ports = of_service_project(CHECKERS_ON, name, topology)
    return [(each.key, each.label) for each in ports]


def _resolve(session: Session, text: str) -> Node:
    """Find a node by its chassis's name, or else by its host's."""
    with session.view() as topology:
        known = _nodes(topology)
        on_host = [n for n in known for host in topology.find(HOST, n) if host.name == text]
    if text in known or len(on_host) == 1:
        return known.get(text) or known[on_host[0]]
    raise BadUsage(f"No node is named {text!r}. There are: {', '.join(sorted(known)) or 'none'}.")


def _nodes(topology: Topology) -> Mapping[str, Node]:
    return topology.first(NODES) or {}
