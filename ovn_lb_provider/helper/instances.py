"""Which proxy instances get traffic, and how they are replaced without losing any.

To OVN, the instances are the members of a TCP pool behind each proxied listener.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ovn_lb_provider.helper import syntax
from ovn_lb_provider.helper.placement import able_nodes, choose, is_reachable, of_service_project
from ovn_lb_provider.helper.rows import stored_backends, stored_marks
from ovn_lb_provider.helper.topology import (
    IS_ALIVE,
    NODES,
    PROXY_PORTS,
    PROXY_SPEC,
    PROXY_STATE,
    NodePort,
    Topology,
)
from ovn_lb_provider.model import names
from ovn_lb_provider.model.objects import Child, Listener, LoadBalancer, Member, Pool, Subnet
from ovn_lb_provider.model.proxy import ProxySpec
from ovn_lb_provider.model.validate import PROTOCOLS


@dataclass(frozen=True)
class Instances:
    wanted: bool = False
    """Whether there is something to proxy, and a node that could."""
    listed: tuple[NodePort, ...] = ()
    """Those that get new connections."""
    live: tuple[NodePort, ...] = ()
    """Those of them whose nodes still answer."""
    others: tuple[NodePort, ...] = ()
    """They may still have connections."""
    settled: bool = True
    """Whether the wanted configuration serves, and no other."""
    error: str = ""
    """Why it never will."""
    replaced: bool = True
    """Whether all that serve were made since the last failover."""
    refused: Mapping[str, str] = field(default_factory=dict)
    """The objects that it is served without, by id, each with HAProxy's reason."""
    marks: Mapping[str, str] = field(default_factory=dict)

    def needed_by(self, lb: LoadBalancer) -> list[Listener]:
        """List the listeners that only instances serve. With no HAProxy, OVN keeps what it can."""
        return [e for e in lb.proxied_listeners if self.wanted or e.protocol not in PROTOCOLS]

    def as_members(self, lb: LoadBalancer, topology: Topology) -> LoadBalancer:
        """Return the load balancer as OVN serves it."""
        children: list[Child] = []
        moving = set() if self.settled else set(_still_in_ovn(lb, topology))
        proxied = [each for each in lb.proxied_listeners if each.pool_id not in moving]
        for each in proxied:
            pool = Pool(f"proxy-{each.id}", "TCP")
            listener = Listener(
                each.id, "TCP", each.port, pool.id, each.enabled, each.allowed_cidrs
            )
            children += pool, listener, *self._members(lb, pool.id, each.port)
        gone = [*(set(lb.proxied_pool_ids) - moving), *(each.id for each in proxied)]
        return lb.without(gone).with_children(children)

    def _members(self, lb: LoadBalancer, pool_id: str, number: int) -> Iterator[Member]:
        for port in self.listed + self.others:
            # Neutron adds an address of each new SLAAC subnet, on which nothing listens.
            by_vips = [e for e in port.addresses if any(v.address in e.network for v in lb.vips)]
            for address in {e.version: e for e in reversed([*by_vips, *port.addresses])}.values():
                subnet = Subnet(
                    str(address.network), port.network_id, address.network, lb.project_id
                )
                member = Member(
                    f"{pool_id}/{address.ip}", pool_id, address.ip, number, None, subnet
                )
                yield replace(member, weight=int(port in self.listed))


def _still_in_ovn(lb: LoadBalancer, topology: Topology) -> Iterator[str]:
    """Yield the pools that are moving to proxies, and that OVN can serve until those do."""
    listed = {each for found in stored_backends(lb.id, topology).values() for each in found}
    for pool in (lb.pools[each] for each in lb.proxied_pool_ids):
        protocols = {pool.protocol, *(each.protocol for each in lb.listeners_of(pool.id))}
        endpoints = (syntax.endpoint(each.address, each.port) for each in lb.members_of(pool.id))
        is_plain = protocols.issubset(PROTOCOLS) and not pool.options.tls_enabled
        if is_plain and not listed.isdisjoint(endpoints):
            yield pool.id


def assess_instances(lb_id: str, spec: ProxySpec | None, topology: Topology) -> Instances:
    """Until its node says otherwise, an instance is as the row remembers it."""
    if spec is None:
        return Instances(wanted=True)
    marks = stored_marks(lb_id, topology)
    ports, nodes = proxy_ports(lb_id, topology), topology.first(NODES) or {}
    states = {each: topology.first(PROXY_STATE, lb_id, each.id) for each in ports}
    serving = [
        port
        for port, state in states.items()
        if (state.serving if state else syntax.SERVING + port.id in marks)
        if port.label != names.RETIRING
        # A node that has come back without HAProxy says nothing of its instances.
        if port.node not in nodes or nodes[port.node].max_proxies
    ]
    live = [each for each in serving if is_reachable(each, topology)]
    # When all nodes fall silent, their proxies probably still run.
    listed = live or [each for each in serving if syntax.SERVING + each.id in marks]
    errors = (s.error for s in states.values() if s and s.refused_revision == spec.revision)
    current = (
        port.label.partition(".")[0] == spec.generation.partition(".")[0]
        and (state := states[port])
        and state.revision == spec.revision
        for port in live
    )
    heard = [state for port in live if (state := states[port])]
    refused = dict(each for state in heard for each in state.left_out)
    refused = refused if heard else syntax.suffixed(marks, syntax.REFUSED)
    return Instances(
        True,
        tuple(listed),
        tuple(live),
        tuple(each for each in ports if each not in listed),
        settled=bool(live) and all(current),
        error=next(errors, ""),
        replaced=all(each.label == spec.generation for each in live),
        refused=refused,
        marks={syntax.SERVING + each.id: "" for each in listed}
        | {syntax.REFUSED + object_id: why for object_id, why in refused.items()},
    )


def proxy_ports(lb_id: str, topology: Topology) -> list[NodePort]:
    return of_service_project(PROXY_PORTS, lb_id, topology)


class Steps(NamedTuple):
    create_on: list[str]
    retire: list[NodePort]
    delete: list[NodePort]


def next_steps(lb_id: str, physnets: Collection[str], topology: Topology) -> Steps:
    """Say what to do now. An instance retires only once its successor serves, one at a time."""
    ports, found = proxy_ports(lb_id, topology), topology.first(PROXY_SPEC, lb_id)
    if found is None:
        return Steps([], [], ports)
    spec, nodes = found.spec, topology.first(NODES) or {}
    if spec.routes is None:
        return Steps([], [], [])
    states = {each: topology.first(PROXY_STATE, lb_id, each.id) for each in ports}
    leaving = [each for each in ports if each.label == names.RETIRING or each.node not in nodes]
    staying = [each for each in ports if each not in leaving]
    now = [each.node for each in staying]
    able = {
        name
        for name in able_nodes(physnets, topology)
        if nodes[name].max_proxies and (name in now or not nodes[name].full)
        if not spec.zone or spec.zone in nodes[name].zones
    }
    chosen = choose(lb_id, now, nodes, able, spec.instances)
    good = {e.node: e for e in staying if e.node in chosen and e.label == spec.generation}
    old = [each for each in staying if each not in good.values()]
    marks = stored_marks(lb_id, topology)
    started = {each for each in old if (state := states[each]) and state.revision}
    if len(old) > 2 * spec.instances:
        # Successors that start and never serve must not pile up.
        started.clear()
    idle = {each for each in old if each not in started and syntax.SERVING + each.id not in marks}
    old.sort(key=lambda each: (each not in idle, is_reachable(each, topology)))
    lacking = [name for name in chosen if name not in good and nodes[name].alive]
    up = [states[each] for each in good.values() if nodes[each.node].alive]
    proven = bool(up) and all(state and state.serving for state in up)
    ended = [
        each
        for each in leaving
        if not topology.first(IS_ALIVE, each.node) or ((s := states[each]) and s.stopped)
    ]
    # Repeated failovers must not fill the nodes with instances that finish their connections.
    surplus = [each for each in leaving if each not in ended][spec.instances :]
    spare = len(staying) - len(good) - len(lacking)
    return Steps(
        # If no successor is on its way, one is made however many are stranded on dead nodes.
        create_on=lacking[: max(not up, 1 - spare)] if old else lacking,
        retire=old[:1] if (proven or idle) and spare > 0 else [],
        delete=ended + surplus,
    )
