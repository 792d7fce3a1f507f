"""Models and topologies in a few words."""

from ipaddress import ip_address, ip_network
from uuid import NAMESPACE_OID, uuid5

from ovn_lb_provider.helper import syntax
from ovn_lb_provider.helper import topology as t
from ovn_lb_provider.helper.plan import plan
from ovn_lb_provider.helper.status import operating_statuses
from ovn_lb_provider.model.features import Feature, OvnVersion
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


def rows(wanted, purpose="serving"):
    return [row for row in wanted.rows if row.purpose == purpose]


def hosts(listed):
    """The addresses in a list of backends, sorted."""
    return sorted(each.rpartition(":")[0] for each in listed.split(",") if each)


def attached(wanted, address="10.0.0.200"):
    """The names of the switches and routers that balance an address."""
    return names(d for row in rows(wanted) if f"{address}:80" in row.vips for d in row.datapaths)


def acls(wanted, action):
    """The matches of the ACLs with that action."""
    return sorted(a.match for guard in wanted.port_groups for a in guard.acls if a.action == action)


def names(datapaths):
    return {each.name for each in datapaths}


def statuses(model, wanted):
    return {ref.id: status for ref, status in operating_statuses(model, wanted).items()}


def uuid(name):
    return uuid5(NAMESPACE_OID, name)


class World(t.Topology):
    """Starts with the switches `front` and `back`, and a probe port in each subnet."""

    def __init__(self, probes=SUBNETS):
        self.facts, self.cidrs = {}, {"public": [ip_network("172.24.0.0/16")]}
        super().__init__(lambda key: self.facts.get(key, []))
        self.add(True, t.HEALTH_KNOWN)
        for name in "front", "back":
            self.switch(name, *(each.cidr for each in SUBNETS if each.network_id == name))
        for subnet in probes:
            port = t.ProbePort(f"probe-{subnet.id}", subnet.network_id, (subnet.cidr[2],))
            self.add(port, t.PROBE_PORTS, subnet.id)

    def add(self, fact, *key):
        self.facts.setdefault(key, []).append(fact)
        return self

    def running(self, year, month):
        self.facts[(t.OVN_VERSION,)] = [OvnVersion(year, month)]
        return self

    def switch(self, name, *cidrs, provider=False):
        default = self.cidrs.get(name, [ip_network(f"10.9.{len(self.cidrs)}.0/24")])
        self.cidrs[name] = [*map(ip_network, cidrs)] or default
        self.facts.pop((t.SWITCH, name), None)
        self.facts[t.LOCALNETS_OF, name] = [uuid(f"provnet-{name}")] * provider
        return self.add(t.Datapath("Logical_Switch", uuid(name), name), t.SWITCH, name)

    def router(self, name, *networks, gateway=None, project="project", host=1, cidr=None):
        """It takes the address number `host` in each subnet of the networks."""
        self.add(t.Datapath("Logical_Router", uuid(name), name), t.ROUTER, name)
        for network in networks:
            cidrs = [ip_network(cidr)] if cidr else self.cidrs[network]
            port = self._router_port(name, network, cidrs, host)
            self.add(port, t.INTERFACES_OF, name).add(port, t.INTERFACES_ON, network)
            self.add(project, t.PROJECTS_ON, network)
        if gateway:
            port = self._router_port(name, gateway, self.cidrs[gateway], host)
            self.add(port, t.GATEWAYS_OF, name).add(port, t.GATEWAYS_ON, gateway)
            self.add(True, t.IS_EXTERNAL, gateway)
            self.facts |= {(t.HAS_SNAT, ip): [True] for ip in port.ips if ip.version == 4}
        for port in self.facts.get((t.INTERFACES_OF, name), []):
            self.facts[t.PORT, port.id] = [
                t.SwitchPort(uuid(port.id), port.id, (), project_id=project)
            ]
        return self

    def without_snat(self):
        self.facts = {key: found for key, found in self.facts.items() if key[0] is not t.HAS_SNAT}
        return self

    def _router_port(self, router, network, cidrs, host):
        name = f"{router}-{network}"
        self.add(t.SwitchPort(uuid(name), name, ()), t.PORT, name)
        ips = frozenset(each[host] for each in cidrs)
        return t.RouterPort(name, router, network, frozenset(cidrs), ips)

    def route(self, router, destination, next_hop):
        route = t.Route(ip_network(destination), next_hop and ip_address(next_hop))
        key = uuid(f"{router}/{route}")
        self.facts[t.ROUTES_OF, router] = [(*(self.first(t.ROUTES_OF, router) or ()), key)]
        return self.add(route, t.ROUTE, key)

    def shared(self, network, host_routes=None, gateway=1, project="another"):
        """Another project is on it, and Neutron has told us its subnets' routes."""
        extra = [t.Route(ip_network(k), ip_address(v)) for k, v in (host_routes or {}).items()]
        subnets = tuple(
            t.SubnetRoutes(each, (t.Route(each.supernet(new_prefix=0), each[gateway]), *extra))
            for each in self.cidrs[network]
        )
        if project:
            self.add(project, t.PROJECTS_ON, network)
        return self.add(subnets, t.SUBNET_ROUTES, network)

    def machines(self, *addresses, up=True, enabled=True, **fields):
        for address in map(ip_address, addresses):
            (subnet,) = [each for each in SUBNETS if address in each.cidr]
            port = t.SwitchPort(
                uuid(str(address)), f"port-{address}", (address,), enabled, up, **fields
            )
            self.add(port, t.PORTS_AT, subnet.network_id, address).add(port, t.PORT, port.id)
        return self

    def vip_port(self, address="10.0.0.200", network="front", project="project"):
        name, ip = f"vip-{address}", ip_address(address)
        port = t.SwitchPort(uuid(name), name, (ip,), project_id=project)
        return self.add(port, t.PORTS_AT, network, ip).add(port, t.PORT, name)

    def floating_ip(self, port_id, fixed, address, router="r", **fields):
        addresses = ip_address(address), ip_address(fixed)
        fact = t.FloatingIp(uuid(address), router, port_id, *addresses, **fields)
        self.add(fact, t.FLOATING_IPS_AT, router, fact.fixed_address)
        return self.add(fact, t.FLOATING_IPS, port_id)

    def verdict(self, address, online, port=80):
        return self.add(online, t.VERDICT, f"port-{address}", ip_address(address), port, "tcp")

    def dead_chassis(self, *addresses):
        """These machines are bound to it."""
        for address in addresses:
            self.add(uuid("chassis"), t.BOUND_TO, f"port-{address}")
        return self.add("dead", t.CHASSIS_NAME, uuid("chassis")).add(True, t.IS_DEAD, "dead")

    def receivers(self, wanted, vip="10.0.0.200:80"):
        """The addresses that OVN would send a new connection to."""
        row = next(row for row in rows(wanted) if vip in row.vips)
        unasked = not self.ovn.has(Feature.CHECKS_START_OFFLINE)

        def passes(host):
            if host not in row.ip_port_mappings:
                return False
            port = self.first(t.PORT, row.ip_port_mappings[host].partition(":")[0])
            verdict = self.first(t.VERDICT, port.id, ip_address(host), 80, "tcp")
            return port.enabled and (unasked if verdict is None else verdict)

        return [host for host in hosts(row.vips[vip]) if vip not in row.checks or passes(host)]

    def holding(self, wanted):
        """As if that plan had been committed."""
        self.facts[t.ROWS, wanted.lb_id] = []
        for row in wanted.rows:
            ids = {**row.external_ids, syntax.ROW: f"{wanted.lb_id}/{row.key}"}
            ids |= {} if row.purpose == "serving" else {syntax.PURPOSE: row.purpose}
            maps = {"vips": row.vips, "external_ids": ids}
            stored = t.StoredRow(uuid(row.key), row.name, {"protocol": {row.protocol}}, maps)
            self.add(stored, t.ROWS, wanted.lb_id)
            self.facts[t.ATTACHED_TO, stored.uuid] = list(row.datapaths)
        return self
