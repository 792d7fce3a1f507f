"""Which switches and routers a load balancer's rows belong on.

A switch balances for the clients on it, and a router for those that come through its gateway.
The router also answers ARP for the VIP.

A row takes every packet for its addresses, whoever sent it and wherever it was bound. So where
other projects send packets, an address is attached only if Neutron would bring those packets to it
anyway. The project's own networks and routers need only not use the address for something else.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from ovn_lb_provider.helper import routing, syntax
from ovn_lb_provider.helper.front_ends import FrontEnd, is_external, is_physical, is_private
from ovn_lb_provider.helper.topology import (
    ATTACHED_TO,
    GATEWAYS_OF,
    GATEWAYS_ON,
    INTERFACES_OF,
    INTERFACES_ON,
    PORT,
    ROUTER,
    ROWS,
    SWITCH,
    Datapath,
    Lookup,
    SubnetRoutes,
    Topology,
)
from ovn_lb_provider.model.objects import Address, LoadBalancer, Subnet


class Attachments(NamedTuple):
    """Front ends that belong on the same routers and switches, which are by Neutron's ids."""

    front_ends: tuple[FrontEnd, ...]
    routers: Mapping[str, Datapath]
    switches: Mapping[str, Datapath]
    label: str = ""
    """Tells it from the load balancer's others. Empty for the first, and most have no other."""


@dataclass(frozen=True)
class AttachmentPlanner:
    lb: LoadBalancer
    topology: Topology
    unknown_networks: set[str] = field(default_factory=set)
    """Those whose subnets Neutron must be asked for. Until then, they keep what they have."""

    def attachments(self, front_ends: Collection[FrontEnd]) -> list[Attachments]:
        near = self._routers_near_members() | {e.router_id for e in front_ends if e.router_id}
        places = {e.vip: self._of_vip(e.address, near) for e in front_ends if not e.router_id}
        groups = defaultdict(list)
        for each in front_ends:
            routers, networks = places[each.vip]
            if each.router_id:
                routers, networks = self._of_floating_ip(each.address, each.router_id, networks)
            groups[frozenset(routers), frozenset(networks)].append(each)
        return [
            Attachments(
                tuple(ends),
                {each: found for each in routers for found in self.topology.find(ROUTER, each)},
                {each: found for each in networks for found in self.topology.find(SWITCH, each)},
                label=str(ends[0].address) if n else "",
            )
            for n, ((routers, networks), ends) in enumerate(groups.items())
        ]

    def _of_vip(self, vip: Address, near: set[str]) -> tuple[set[str], set[str]]:
        """Return a VIP's routers and networks. `near` routers have a member or a floating IP."""
        lb, topology = self.lb, self.topology
        linked = near | self._routers_on(lb.network_id)
        direct = {each for each in linked if routing.delivers(each, vip, lb.network_id, topology)}
        able = {each for each in direct if each in near or self._reaches_a_member(each)}
        # Each of these answers ARP for the VIP, so leave out one that cannot reach a member.
        trusted = self._trusted(direct, vip) or direct
        answering = trusted & able or trusted
        direct = answering | (able or direct) | self._nested(vip, answering)
        reaching = self._with_upstream(direct, vip)
        free = {each for each in near | answering if self._is_free(each, vip)}
        routers = answering | {r for r in reaching - direct if not self._mistakes(r, vip)}
        # Others can route anything to a gateway.
        routers |= {each for each in free if not topology.find(GATEWAYS_OF, each)}

        networks = {
            network_id
            for network_id in self._networks_of(reaching | free) - {lb.network_id}
            if self._may_take(network_id, vip, reaching)
        }
        networks |= {
            subnet.network_id
            for subnet in self._subnets
            if subnet.project_id == lb.project_id
            and is_private(lb, subnet.network_id, topology)
            and not self._uses(subnet.network_id, vip)
        }
        if is_private(lb, lb.network_id, topology) or topology.find(INTERFACES_ON, lb.network_id):
            networks.add(lb.network_id)
        return routers, {each for each in networks if not self._is_outside(each, answering)}

    def _of_floating_ip(
        self, address: Address, router_id: str, of_vip: set[str]
    ) -> tuple[set[str], set[str]]:
        """Return its one router, and its networks. A second router would also answer ARP for it."""
        reaching = self._with_upstream({router_id}, address)
        networks = of_vip | self._networks_of(reaching)
        return {router_id}, {
            each
            for each in networks
            if not self._is_outside(each, [router_id]) and self._may_take(each, address, reaching)
        }

    def _is_outside(self, network_id: str, routers: Iterable[str]) -> bool:
        """Whether a switch must not balance: behind a gateway's SNAT, replies would miss it.

        An overlay network that only other routers have as their way out is like any other.
        """
        if not is_external(network_id, self.topology):
            return False
        gateways = (port for each in routers for port in self.topology.find(GATEWAYS_OF, each))
        return is_physical(network_id, self.topology) or any(
            port.network_id == network_id for port in gateways
        )

    def _nested(self, vip: Address, answering: Collection[str]) -> set[str]:
        """Return the routers whose gateway is on the VIP's network, unless that is the outside."""
        network_id = self.lb.network_id
        if not answering or self._is_outside(network_id, answering):
            return set()
        routers = {port.router_id for port in self.topology.find(GATEWAYS_ON, network_id)}
        return {each for each in routers if routing.delivers(each, vip, network_id, self.topology)}

    def _with_upstream(self, routers: set[str], address: Address) -> set[str]:
        """Add the routers that lead to these, except another project's that mistakes a member."""

        def admits(router_id: str) -> bool:
            return not self._mistakes_a_member(router_id) or self._is_projects(router_id)

        admitted = set(filter(admits, routers))
        return admitted | routing.upstream(admitted, address, self.topology, admits)

    def _routers_near_members(self) -> set[str]:
        return {
            router_id
            for subnet in self._subnets
            for router_id in self._routers_on(subnet.network_id)
            if subnet.project_id == self.lb.project_id or self._touches(router_id)
        }

    def _trusted(self, routers: set[str], vip: Address) -> set[str]:
        """Leave out a router that another project has merely plugged into the VIP's network.

        It would answer ARP for the VIP, and its routes would decide where the packets go.
        """
        own = {each for each in routers if self._is_projects(each)}
        if len(routers) < 2 or own == routers:
            return routers
        gateways: set[str | None] = set()
        for network_id in {self.lb.network_id, *(each.network_id for each in self._subnets)}:
            if self._routers_on(network_id) & routers:
                if (subnets := self._subnet_routes(network_id)) is None:
                    return own | {each for each in routers if self._has(ROUTER, each, vip)}
                gateways |= routing.gateway_routers(network_id, subnets, self.topology)
        return own | (routers & gateways)

    def _may_take(self, network_id: str, address: Address, reaching: Collection[str]) -> bool:
        """Whether a network's packets for the address are ours. `reaching` routers deliver them."""
        if self._uses(network_id, address):
            return False
        if is_private(self.lb, network_id, self.topology):
            return True
        if (subnets := self._subnet_routes(network_id)) is None:
            return self._has(SWITCH, network_id, address)
        first = routing.first_routers(network_id, subnets, address, self.topology)
        return bool(first) and all(each in reaching for each in first)

    def _is_free(self, router_id: str, address: Address) -> bool:
        """Whether a router serves only this project, which has no other use for the address."""
        networks = self._networks_of([router_id])
        return all(
            is_private(self.lb, each, self.topology) and not self._uses(each, address)
            for each in networks
        )

    def _uses(self, network_id: str, address: Address) -> bool:
        """Whether the address means some other host on this network."""
        if network_id == self.lb.network_id:
            return False
        cidrs = [c for port in self.topology.find(INTERFACES_ON, network_id) for c in port.cidrs]
        cidrs += [subnet.cidr for subnet in self._subnets if subnet.network_id == network_id]
        return any(address in cidr for cidr in cidrs)

    def _reaches_a_member(self, router_id: str) -> bool:
        return any(routing.has_way_to(router_id, subnet, self.topology) for subnet in self._subnets)

    def _mistakes(self, router_id: str, vip: Address) -> bool:
        """Whether an upstream router has some other host at the VIP's address, or at a member's."""
        ports = routing.ports_of(router_id, self.topology)
        return any(port.is_on_link(vip) for port in ports) or self._mistakes_a_member(router_id)

    def _mistakes_a_member(self, router_id: str) -> bool:
        return any(routing.has_twin_of(router_id, each, self.topology) for each in self._subnets)

    def _touches(self, router_id: str) -> bool:
        ports = routing.ports_of(router_id, self.topology)
        return any(port.network_id == self.lb.network_id for port in ports)

    def _is_projects(self, router_id: str) -> bool:
        return all(
            port.project_id in ("", self.lb.project_id)
            for interface in self.topology.find(INTERFACES_OF, router_id)
            for port in self.topology.find(PORT, interface.id)
        )

    def _has(self, lookup: Lookup[Datapath], neutron_id: str, address: Address) -> bool:
        """Whether a switch or a router balances the address already."""
        datapath, prefix = self.topology.first(lookup, neutron_id), f"{syntax.host(address)}:"
        return any(
            datapath in self.topology.find(ATTACHED_TO, row.uuid)
            and any(vip.startswith(prefix) for vip in row.maps["vips"])
            for row in self.topology.find(ROWS, self.lb.id)
        )

    def _subnet_routes(self, network_id: str) -> Collection[SubnetRoutes] | None:
        if (subnets := routing.subnet_routes(network_id, self.topology)) is None:
            self.unknown_networks.add(network_id)
        return subnets

    def _routers_on(self, network_id: str) -> set[str]:
        return {port.router_id for port in self.topology.find(INTERFACES_ON, network_id)}

    def _networks_of(self, routers: Iterable[str]) -> set[str]:
        return {p.network_id for each in routers for p in self.topology.find(INTERFACES_OF, each)}

    @cached_property
    def _subnets(self) -> set[Subnet]:
        return {member.subnet for member in self.lb.members.values() if member.subnet}
