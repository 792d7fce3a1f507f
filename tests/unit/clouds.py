"""Random clouds of two projects, and where Neutron takes a packet in them.

The walk uses none of the provider's code. The provider sees a cloud only as Neutron's rows.
"""

import random
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv4Network, ip_network
from typing import NamedTuple

from ovn_lb_provider.helper import topology as t
from ovn_lb_provider.model.objects import Listener, LoadBalancer, Member, Pool, Subnet, Vip
from ovn_lb_provider.ovsdb.facts import NORTHBOUND
from ovn_lb_provider.ovsdb.index import Index
from tests.unit.builders import monitor, uuid

EVERYWHERE = ip_network("0.0.0.0/0")
CIDRS = [ip_network(f"10.0.{n}.0/24") for n in range(4)]
"""So few, that they often repeat."""
HOSTS = 10, 11, 12


@dataclass(eq=False)
class Network:
    name: str
    project: str
    cidr: IPv4Network
    shared: bool = False
    physical: bool = False
    external: bool = False
    routes: dict = field(default_factory=dict)
    """Next hops by destination: the gateway, and host routes."""
    ports: dict = field(default_factory=dict)
    """By address."""

    def admits(self, project):
        return self.shared or project == self.project


@dataclass(eq=False)
class Router:
    name: str
    project: str
    ports: list = field(default_factory=list)
    gateway: "Port | None" = None
    routes: dict = field(default_factory=dict)
    floating: dict = field(default_factory=dict)
    """Ports by their floating IPs."""


@dataclass(eq=False)
class Port:
    network: Network
    address: IPv4Address
    project: str
    router: Router | None = None

    def __post_init__(self):
        self.network.ports[self.address] = self
        self.id = f"{self.network.name}-{self.address}"


class Hop(NamedTuple):
    """A packet for `destination` crosses a network, to a port or to nobody."""

    network: Network
    destination: IPv4Address
    to: Port | None


def walk(client, destination):
    hops, network = [], client.network
    routes = network.routes | {network.cidr: None}
    next_hop = routes.get(_longest(routes, destination), "nobody") or destination
    while len(hops) < 8:
        holders = [p for p in network.ports.values() if _answers_for(p, next_hop)]
        hops.append(Hop(network, destination, port := next(iter(holders), None)))
        if not (router := port and port.router) or destination == port.address:
            break
        if destination in router.floating:
            destination = router.floating[destination].address
        routes = router.routes | {each.network.cidr: None for each in router.ports}
        if (prefix := _longest(routes, destination)) is None:
            break
        next_hop = routes[prefix] or destination
        (network,) = [each.network for each in router.ports if next_hop in each.network.cidr]
    return hops


def _answers_for(port, address):
    floats = port.router and port is port.router.gateway and address in port.router.floating
    return address == port.address or floats


def _longest(routes, address):
    return max((k for k in routes if address in k), key=lambda k: k.prefixlen, default=None)


class Cloud:
    """Project A has the load balancer. Only what Neutron's API accepts is made."""

    def __init__(self, seed):
        self._random = random.Random(seed)
        self._chance = lambda share: self._random.random() < share
        self._networks()
        self._routers()
        self._routes()
        self._ports()
        self.lb = self._load_balancer()

    def _networks(self):
        pick, chance = self._random.choice, self._chance
        self.public = Network("public", "admin", ip_network("172.24.0.0/24"), chance(0.4), True)
        self.public.external = True
        self.networks = [self.public]
        for n, project in enumerate(["A", "A", "B", pick("AB"), pick(["A", "B", "admin"])]):
            shared = project == "admin" or chance(0.4)
            self.networks.append(Network(f"n{n}", project, pick(CIDRS), shared, chance(0.15)))
        for network in self.networks:
            network.routes = {EVERYWHERE: network.cidr[1]}

    def _routers(self):
        self.routers = [Router(f"r{n}", project) for n, project in enumerate("AABB")]
        self._random.shuffle(self.routers)
        for n, router in enumerate(self.routers):
            if self._chance(0.7):
                router.gateway = Port(self.public, self.public.cidr[2 + n], "", router)
                router.ports.append(router.gateway)
                router.routes[EVERYWHERE] = self.public.cidr[1]
            for network in self._random.sample(self.networks[1:], 5):
                overlaps = any(each.network.cidr == network.cidr for each in router.ports)
                if network.admits(router.project) and not overlaps and self._chance(0.65):
                    # Only a subnet's owner gets its gateway's address.
                    first = network.cidr[1] not in network.ports and self._chance(0.85)
                    host = 1 if first and network.project in (router.project, "admin") else 2 + n
                    router.ports.append(Port(network, network.cidr[host], router.project, router))

    def _routes(self):
        """Mostly towards a subnet that the next router has, so that they often lead somewhere."""
        for owner in [*self.routers, *self.networks[1:]] * 2:
            is_router = isinstance(owner, Router)
            networks = [p.network for p in owner.ports] if is_router else [owner]
            peers = [p for n in networks for p in n.ports.values() if p.router is not owner]
            if peers and self._chance(0.45 if is_router else 0.2):
                peer = self._random.choice(peers)
                cidr = self._random.choice(
                    [*CIDRS, *[p.network.cidr for p in peer.router.ports] * 3]
                )
                host = ip_network(cidr[self._random.choice(HOSTS)])
                to = self._random.choice([cidr, cidr, cidr, host, cidr.supernet(8)])
                if to not in [each.cidr for each in networks]:
                    owner.routes[to] = peer.address

    def _ports(self):
        usable = [each for each in self.networks if each.admits("A")]
        network = self._random.choice([*usable, *(n for n in usable if n.project == "A")])
        hosts = self._random.sample(HOSTS, 1 + self._chance(0.3))
        self.vips = [Port(network, network.cidr[host], "A") for host in hosts]
        self.machines = [
            Port(each, each.cidr[host], self._random.choice([p for p in "AB" if each.admits(p)]))
            for each in self.networks
            for host in HOSTS
            if each.cidr[host] not in each.ports and (each.shared or each.project != "admin")
            if self._chance(0.8)
        ]
        for n, port in enumerate(self.vips + self.machines):
            gateway = port.network.ports.get(port.network.cidr[1])
            routers = [each.router for each in port.network.ports.values() if each.router]
            routers = [gateway.router] if gateway else routers
            able = [each for each in routers if each.gateway and not port.network.external]
            if able and self._chance(0.5):
                able[0].floating[self.public.cidr[100 + n]] = port

    def _load_balancer(self):
        chance = self._chance
        visible = [each for each in self.machines if each.network.admits("A")]
        drawn = self._random.sample(visible, min(len(visible), self._random.randint(0, 3)))
        self.members = list({each.address: each for each in drawn}.values())
        allowed = frozenset([ip_network("192.0.2.0/24")] * chance(0.4))
        protocol = self._random.choice(["TCP", "UDP"])
        children = [
            Pool("p", protocol),
            Listener("l", protocol, 80, "p", allowed_cidrs=allowed),
            *[monitor()] * chance(0.5),
            *(
                Member(each.id, "p", each.address, 80, subnet=_subnet(each), backup=chance(0.2))
                for each in self.members
            ),
        ]
        vips = tuple(Vip(each.address, each.id, each.network.name) for each in self.vips)
        return LoadBalancer("lb", "A", self.vips[0].network.name, vips).with_children(children)

    @property
    def front_ends(self):
        floating = [k for r in self.routers for k, port in r.floating.items() if port in self.vips]
        return [each.address for each in self.vips] + floating

    def index(self):
        facts = {"sb": {(t.HEALTH_KNOWN,): True}}
        for table, name, row in self._rows():
            facts[table, name] = dict(NORTHBOUND[table].facts(uuid(name), {"name": name} | row))
        for network in self.networks:
            routes = tuple(t.Route(*each) for each in network.routes.items())
            probe = t.ProbePort(f"probe-{network.name}", network.name, (network.cidr[9],))
            facts[network] = {
                (t.SUBNET_ROUTES, network.name): (t.SubnetRoutes(network.cidr, routes),),
                (t.PROBE_PORTS, network.name): probe,
            }
        index = Index()
        index.update(facts)
        return index

    def _rows(self):
        for network in self.networks:
            ids = {"neutron:provnet-network-type": "vlan" if network.physical else "geneve"}
            blank = {"other_config": {}, "load_balancer": []}
            yield "Logical_Switch", network.name, {"external_ids": ids} | blank
            for port in network.ports.values():
                yield from self._rows_of_port(port)
        for router in self.routers:
            for to, via in router.routes.items():
                row = {"ip_prefix": str(to), "nexthop": str(via), "policy": []}
                yield "Logical_Router_Static_Route", f"{router.name}-{to}", row
            routes = [uuid(f"{router.name}-{to}") for to in router.routes]
            yield "Logical_Router", router.name, {"static_routes": routes, "load_balancer": []}
            for address, port in router.floating.items():
                ids = {"neutron:fip_port_id": port.id, "neutron:router_name": router.name}
                row = {"type": "dnat_and_snat", "logical_port": [port.id], "external_ids": ids}
                row |= {"external_ip": str(address), "logical_ip": str(port.address)}
                macs = ["02:00:00:00:00:02"] * (port not in self.vips)
                yield "NAT", str(address), row | {"external_mac": macs}

    def _rows_of_port(self, port):
        is_machine = port in self.machines
        ids = {
            "neutron:network_name": port.network.name,
            "neutron:project_id": port.project,
            "neutron:cidrs": f"{port.address}/24",
            "neutron:security_group_ids": f"default-{port.project}" * is_machine,
        }
        row = {"type": "", "addresses": [], "enabled": [], "up": [is_machine], "external_ids": ids}
        yield "Logical_Switch_Port", port.id, row
        if router := port.router:
            more = {"neutron:router_name": router.name}
            more["neutron:is_ext_gw"] = str(port is router.gateway)
            row = {"networks": [ids["neutron:cidrs"]], "external_ids": ids | more}
            yield "Logical_Router_Port", f"lrp-{port.id}", row


def _subnet(port):
    return Subnet(port.network.name, port.network.name, port.network.cidr, port.network.project)
