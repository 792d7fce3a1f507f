"""Models and topologies in a few words."""

from ipaddress import ip_address, ip_network
from uuid import NAMESPACE_OID, uuid5

from ovn_lb_provider.helper import topology as t
from ovn_lb_provider.helper.plan import plan
from ovn_lb_provider.model.objects import Listener, LoadBalancer, Member, Monitor, Pool, Subnet, Vip
from ovn_lb_provider.model.policy import Policy

FRONT = Subnet("front4", "front", ip_network("10.0.0.0/24"), "project")
FRONT6 = Subnet("front6", "front", ip_network("fd00::/64"), "project")
BACK = Subnet("back4", "back", ip_network("10.0.1.0/24"), "project")
SUBNETS = [FRONT, FRONT6, BACK]


def member(address, port=80, pool="p", **fields):
    address = ip_address(address)
    fields.setdefault("subnet", next((each for each in SUBNETS if address in each.cidr), None))
    return Member(f"{pool}/{address}/{port}", pool, address, port, **fields)


def monitor(pool="p", **fields):
    defaults = {"type": "TCP", "delay": 5, "timeout": 3, "rise": 2, "fall": 4}
    return Monitor(f"{pool}/monitor", pool, **defaults | fields)


def served(pool="p", port=80, protocol="TCP", **fields):
    """A pool and its listener."""
    return Pool(pool, protocol, **fields), Listener(f"{pool}/{port}", protocol, port, pool)


def lb(*children, vips=("10.0.0.200",), **fields):
    made = tuple(Vip(ip_address(each), f"vip-{each}", "subnet") for each in vips)
    fields = {"project_id": "project", "network_id": "front", "vips": made} | fields
    return LoadBalancer("lb", **fields).with_children(children)


def planned(model, topology, reported=None, **policy):
    return plan(model, topology, Policy(**policy), reported or {})


def uuid(name):
    return uuid5(NAMESPACE_OID, name)


class World(t.Topology):
    """Starts with the switches `front` and `back`, and a probe port in each subnet."""

    def __init__(self, probes=SUBNETS):
        self.facts = {}
        super().__init__(lambda key: self.facts.get(key, []))
        self.add(True, t.HEALTH_KNOWN)
        for name in "front", "back":
            self.switch(name)
        for subnet in probes:
            port = t.ProbePort(f"probe-{subnet.id}", subnet.network_id, (subnet.cidr[2],))
            self.add(port, t.PROBE_PORTS, subnet.id)

    def add(self, fact, *key):
        self.facts.setdefault(key, []).append(fact)
        return self

    def switch(self, name, provider=False):
        self.facts.pop((t.SWITCH, name), None)
        return self.add(t.Datapath("Logical_Switch", uuid(name), name, provider), t.SWITCH, name)

    def router(self, name, *networks, gateway=None, cidr="192.0.2.0/24"):
        self.add(t.Datapath("Logical_Router", uuid(name), name), t.ROUTER, name)
        for network in networks:
            port = self._router_port(name, network, ip_network(cidr))
            self.add(port, t.INTERFACES_OF, name).add(port, t.INTERFACES_ON, network)
        if gateway:
            self.add(self._router_port(name, gateway), t.GATEWAYS_OF, name)
        return self

    def _router_port(self, router, network, *cidrs):
        name = f"{router}-{network}"
        self.add(t.Port(uuid(name), name, ()), t.PORT, name)
        return t.RouterPort(name, router, network, frozenset(cidrs))

    def machines(self, *addresses, up=True, enabled=True):
        for address in map(ip_address, addresses):
            (subnet,) = [each for each in SUBNETS if address in each.cidr]
            port = t.Port(uuid(str(address)), f"port-{address}", (address,), enabled, up)
            self.add(port, t.PORTS_AT, subnet.network_id, address).add(port, t.PORT, port.id)
        return self

    def floating_ip(self, port_id, fixed, address, router="r"):
        fact = t.FloatingIp(uuid(address), router, port_id, ip_address(address), ip_address(fixed))
        return self.add(fact, t.FLOATING_IPS, port_id)

    def verdict(self, address, online, port=80):
        return self.add(online, t.VERDICT, f"port-{address}", ip_address(address), port, "tcp")
