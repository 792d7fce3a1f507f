"""Random clouds of two projects, and where Neutron takes a packet in them.

The walk uses none of the provider's code. The provider sees a cloud only as Neutron's rows.
"""

import random
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv4Network, ip_network
from typing import NamedTuple

from ovn_lb_provider.helper import topology as t
from ovn_lb_provider.model.features import OvnVersion
from ovn_lb_provider.model.objects import Listener, LoadBalancer, Member, Pool, Subnet, Vip
from ovn_lb_provider.ovsdb.facts import NORTHBOUND
from ovn_lb_provider.ovsdb.index import Index
from tests.unit.builders import monitor, uuid

EVERYWHERE = ip_network("0.0.0.0/0")
CIDRS = [ip_network(f"10.0.{n}.0/24") for n in range(4)]
"""So few, that they often repeat."""
HOSTS = 10, 11, 12
VERSIONS = OvnVersion(23, 3), OvnVersion(25, 3), OvnVersion(26, 3)


@dataclass(eq=False)
class Network:
    name: str
    project: str
    cidr: IPv4Network
    users: list
    """The projects that may have ports on it: its own, and those that RBAC shares it with."""
    type: str = "geneve"
    external: bool = False
    routes: dict = field(default_factory=dict)
    """Next hops by destination: the gateway, and host routes."""
    ports: dict = field(default_factory=dict)
    """By address."""


@dataclass(eq=False)
class Router:
    name: str
    project: str
    ports: list = field(default_factory=list)
    gateway: "Port | None" = None
    routes: dict = field(default_factory=dict)
    floating: dict = field(default_factory=dict)
    """Ports by their floating IPs."""
    forwarded: set = field(default_factory=set)
    """Those floating IPs that lead to their port by a port forwarding."""


@dataclass(eq=False)
class Port:
    network: Network
    address: IPv4Address
    project: str
    router: Router | None = None
    up: bool = False

    def __post_init__(self):
        self.network.ports[self.address] = self
        self.id = f"{self.network.name}-{self.address}"


class Hop(NamedTuple):
    """A packet for `destination` crosses a network, from a port to another or to nobody."""

    network: Network
    destination: IPv4Address
    sender: Port
    to: Port | None


def walk(client, destination):
    hops, sender, network = [], client, client.network
    routes = network.routes | {network.cidr: None}
    next_hop = routes[_longest(routes, destination)] or destination
    while len(hops) < 8:
        holders = [p for p in network.ports.values() if _answers_for(p, next_hop)]
        hops.append(Hop(network, destination, sender, port := next(iter(holders), None)))
        if not (router := port and port.router) or destination == port.address:
            break
        if destination in router.floating:
            destination = router.floating[destination].address
        routes = router.routes | {each.network.cidr: None for each in router.ports}
        if (prefix := _longest(routes, destination)) is None:
            break
        next_hop = routes[prefix] or destination
        (sender,) = [each for each in router.ports if next_hop in each.network.cidr]
        network = sender.network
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
        self._pick = self._random.choice
        self.ovn = self._pick(VERSIONS)
        self.protocol = self._pick(["TCP", "UDP"])
        self.stateless = self._chance(0.3)
        self.routes_are_known = self._chance(0.9)
        self.snat = self._chance(0.9)
        self._networks()
        self._routers()
        self._routes()
        self._ports()
        self._floating_ips()
        self.lb = self._load_balancer()

    def _chance(self, share):
        return self._random.random() < share

    def _networks(self):
        """`edge` is a project's own network, which RBAC offers to the other's gateways."""
        pick, chance, owner = self._pick, self._chance, self._pick("AB")
        self.networks = [
            Network("public", "admin", ip_network("172.24.0.0/24"), ["A", "B"] * chance(0.4)),
            Network("edge", owner, ip_network("172.25.0.0/24"), [owner]),
        ]
        self.networks[0].type = "flat"
        for network in self.networks:
            network.external = True
        for n, project in enumerate(["A", "A", "B", pick("AB"), pick(["A", "B", "admin"])]):
            alone = [pick("AB") if project == "admin" else project]
            users = ["A", "B"] if chance(0.7 if project == "admin" else 0.4) else alone
            kind = pick(["flat", "vlan"]) if chance(0.15) else "geneve"
            self.networks.append(Network(f"n{n}", project, pick(CIDRS), users, kind))
        for network in self.networks:
            network.routes = {EVERYWHERE: network.cidr[1]}

    def _routers(self):
        self.routers = [Router(f"r{n}", project) for n, project in enumerate("AABB")]
        self._random.shuffle(self.routers)
        for n, router in enumerate(self.routers):
            if self._chance(0.7):
                outside = self.networks[self._chance(0.2)]
                router.gateway = Port(outside, outside.cidr[2 + n], "", router)
                router.ports.append(router.gateway)
                router.routes[EVERYWHERE] = outside.cidr[1]
            for network in self._random.sample(self.networks[1:], 6):
                overlaps = any(each.network.cidr == network.cidr for each in router.ports)
                share = 0.2 if network.external else 0.65
                if router.project in network.users and not overlaps and self._chance(share):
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
                peer = self._pick(peers)
                cidr = self._pick([*CIDRS, *[p.network.cidr for p in peer.router.ports] * 3])
                host = ip_network(cidr[self._pick(HOSTS)])
                to = self._pick([cidr, cidr, cidr, host, cidr.supernet(8)])
                if to not in [each.cidr for each in networks]:
                    owner.routes[to] = peer.address

    def _ports(self):
        """A VIP may have lost its port, so that its address is free or some machine's."""
        usable = [each for each in self.networks if "A" in each.users]
        self.vip_network = network = self._pick([*usable, *(n for n in usable if n.project == "A")])
        self._vips = [network.cidr[n] for n in self._random.sample(HOSTS, 1 + self._chance(0.3))]
        lost = self._vips[-1:] if "B" in network.users and self._chance(0.2) else []
        self.vips = [Port(network, each, "A") for each in self._vips if each not in lost]
        self.machines = [
            Port(each, address, "B" if address in lost and each is network else project, up=up)
            for each in self.networks
            if each.users
            for address in (each.cidr[host] for host in HOSTS)
            if address not in each.ports and self._chance(0.8)
            for project, up in [(self._pick(each.users), self._chance(0.9))]
        ]

    def _floating_ips(self):
        for n, port in enumerate(self.vips + self.machines):
            gateway = port.network.ports.get(port.network.cidr[1])
            others = [p for p in port.network.ports.values() if p.router and p.project]
            able = [p.router for p in ([gateway] if gateway else others) if p.router.gateway]
            if able and self._chance(0.5):
                address = able[0].gateway.network.cidr[100 + n]
                able[0].floating[address] = port
                able[0].forwarded |= {address} if self._chance(0.2) else set()

    def _load_balancer(self):
        chance, network = self._chance, self.vip_network
        visible = [each for each in self.machines if "A" in each.network.users]
        drawn = self._random.sample(visible, min(len(visible), self._random.randint(0, 3)))
        self.members = list({each.address: each for each in drawn}.values())
        allowed = frozenset([ip_network("192.0.2.0/24")] * chance(0.4))
        children = [
            Pool("p", self.protocol),
            Listener("l", self.protocol, 80, "p", allowed_cidrs=allowed),
            *[monitor()] * chance(0.5),
            *(
                Member(each.id, "p", each.address, 80, subnet=_subnet(each), backup=chance(0.2))
                for each in self.members
            ),
        ]
        # Where a machine has the address, its port is the VIP's, as if the user had named it.
        vips = tuple(Vip(each, f"{network.name}-{each}", network.name) for each in self._vips)
        return LoadBalancer("lb", "A", network.name, vips).with_children(children)

    @property
    def front_ends(self):
        floating = [k for r in self.routers for k, port in r.floating.items() if port in self.vips]
        return self._vips + floating

    def index(self):
        facts = {"global": {(t.HEALTH_KNOWN,): True, (t.OVN_VERSION,): self.ovn}}
        for project in "AB" * self.stateless:
            facts["global"][t.IS_STATELESS, f"default-{project}"] = True
        for table, name, row in self._rows():
            facts[table, name] = dict(NORTHBOUND[table].facts(uuid(name), {"name": name} | row))
        for network in self.networks:
            probe = t.ProbePort(f"probe-{network.name}", network.name, (network.cidr[9],))
            facts[network] = {(t.PROBE_PORTS, network.name): probe}
            if network.type != "geneve":
                facts[network][t.LOCALNETS_OF, network.name] = uuid(f"provnet-{network.name}")
            if self.routes_are_known:
                routes = tuple(t.Route(*each) for each in network.routes.items())
                subnets = (t.SubnetRoutes(network.cidr, routes),)
                facts[network][t.SUBNET_ROUTES, network.name] = subnets
        index = Index()
        index.update(facts)
        return index

    def _rows(self):
        """Each one's table, the name from which its UUID follows, and its columns."""
        for network in self.networks:
            yield (
                "Logical_Switch",
                network.name,
                {"other_config": {}, "external_ids": {}, "load_balancer": []},
            )
            for port in network.ports.values():
                yield from self._rows_of_port(port)
        for router in self.routers:
            for to, via in router.routes.items():
                row = {"ip_prefix": str(to), "nexthop": str(via), "policy": []}
                yield "Logical_Router_Static_Route", f"{router.name}-{to}", row
            routes = [uuid(f"{router.name}-{to}") for to in router.routes]
            yield (
                "Logical_Router",
                router.name,
                {"enabled": [], "static_routes": routes, "load_balancer": []},
            )
            if router.gateway and self.snat:
                row = {"type": "snat", "external_ids": {}, "logical_ip": str(EVERYWHERE)}
                yield "NAT", router.name, row | {"external_ip": str(router.gateway.address)}
            yield from (self._row_of_floating_ip(router, each) for each in router.floating)

    def _row_of_floating_ip(self, router, address):
        port, ids = router.floating[address], {"neutron:router_name": router.name}
        if address in router.forwarded:
            ids["neutron:device_owner"] = "port_forwarding_plugin"
            row = {"protocol": [self.protocol.lower()], "external_ids": ids}
            row["vips"] = {f"{address}:80": f"{port.address}:80"}
            return "Load_Balancer", str(address), row
        ids["neutron:fip_port_id"] = port.id
        row = {"type": "dnat_and_snat", "logical_port": [port.id], "external_ids": ids}
        row |= {"external_ip": str(address), "logical_ip": str(port.address)}
        return "NAT", str(address), row | {"external_mac": ["02:00:00:00:00:02"] * port.up}

    def _rows_of_port(self, port):
        is_machine = port in self.machines
        ids = {
            "neutron:network_name": port.network.name,
            "neutron:project_id": port.project,
            "neutron:cidrs": f"{port.address}/24",
            "neutron:security_group_ids": f"default-{port.project}" * is_machine,
        }
        addresses = [f"02:00:00:00:00:03 {port.address}"] * is_machine
        row = {"type": "", "addresses": addresses, "enabled": [], "up": [port.up]}
        yield "Logical_Switch_Port", port.id, row | {"external_ids": ids}
        if router := port.router:
            more = {"neutron:router_name": router.name}
            more["neutron:is_ext_gw"] = str(port is router.gateway)
            row = {"networks": [ids["neutron:cidrs"]], "external_ids": ids | more}
            yield "Logical_Router_Port", f"lrp-{port.id}", row


def _subnet(port):
    return Subnet(port.network.name, port.network.name, port.network.cidr, port.network.project)
