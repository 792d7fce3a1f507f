"""A stand-in for Neutron that writes the same NB rows, answers at once, and fails on demand.

The real client talks to it through `answer`.
"""

import threading
from collections import Counter
from dataclasses import replace
from ipaddress import ip_address, ip_network
from uuid import NAMESPACE_OID, uuid4, uuid5

from ovn_lb_provider.errors import AddressTaken, Unavailable
from ovn_lb_provider.helper import operations as ops
from ovn_lb_provider.model.names import CHECKER
from ovn_lb_provider.model.objects import Subnet
from ovn_lb_provider.openstack.neutron import Port

PROJECT = "project"
SERVICE = "service"
ANOTHER = "another"
NOTED_MAC = "02:00:00:00:00:02"


def _uuid(name):
    return uuid5(NAMESPACE_OID, name)


def _rule_json(group_id, rule):
    return {
        "security_group_id": group_id,
        "direction": "ingress",
        "ethertype": f"IPv{rule.family}",
        "protocol": rule.protocol,
        "port_range_min": rule.ports[0],
        "port_range_max": rule.ports[-1],
        "remote_ip_prefix": rule.source and str(rule.source),
        "remote_group_id": rule.group,
    }


class FakeNeutron:
    def __init__(self, nb):
        self.nb = nb
        self.calls = Counter()
        self.failing = set()
        """Methods that raise before they act."""
        self.losing_answers = set()
        """Methods that act, and then raise."""
        self.all_ports, self.all_subnets, self.qos, self.rules = {}, {}, {}, {}
        self.links = {}
        """Whether it is a gateway, by router and network."""
        self.routes = {}
        """Host routes by network, in place of a gateway at each subnet's first address."""
        self._lock = threading.RLock()

    # What users and Nova do

    def add_network(self, network_id, *cidrs, provider=False, project_id=PROJECT):
        name = f"neutron-{network_id}"
        self.nb.transact(ops.insert("Logical_Switch", _uuid(name), name=name))
        if provider:
            self.add_segment(network_id, f"provnet-{network_id}")
        made = [Subnet(f"{network_id}-{n}", network_id, ip_network(cidr), project_id)
                for n, cidr in enumerate(cidrs)]  # fmt: skip
        self.all_subnets |= {subnet.id: subnet for subnet in made}
        return made

    def add_segment(self, network_id, name):
        parent = "Logical_Switch", network_id, "ports"
        self._adopt(parent, "Logical_Switch_Port", name, name=name, type="localnet")

    def remove_segment(self, network_id, name):
        self._disown(("Logical_Switch", network_id, "ports"), name)

    def remove_network(self, network_id):
        self.nb.transact(ops.delete("Logical_Switch", _uuid(f"neutron-{network_id}")))
        self.all_ports = {k: v for k, v in self.all_ports.items() if v.network_id != network_id}
        self.all_subnets = {k: v for k, v in self.all_subnets.items() if v.network_id != network_id}

    def add_router(self, router_id, *network_ids):
        name = f"neutron-{router_id}"
        self.nb.transact(ops.insert("Logical_Router", _uuid(name), name=name))
        for network_id in network_ids:
            self.link(router_id, network_id)

    def link(self, router_id, network_id, gateway=False, host=1, marked=True):
        """The router takes the address number `host` in each of the network's subnets.

        Neutron 22 does not mark a router port as a gateway or not.
        """
        name = f"lrp-{router_id}-{network_id}"
        cidrs = [s.cidr for s in self.all_subnets.values() if s.network_id == network_id]
        peer = name.removeprefix("lrp-")
        owner = {"neutron:device_owner": f"network:router_{'gateway' if gateway else 'interface'}"}
        columns = {"name": peer, "type": "router", "external_ids": owner}
        self._adopt(("Logical_Switch", network_id, "ports"), "Logical_Switch_Port", peer, **columns)
        self._adopt(
            ("Logical_Router", router_id, "ports"),
            "Logical_Router_Port",
            name,
            name=name,
            mac="02:00:00:00:00:01",
            networks=[f"{cidr[host]}/{cidr.prefixlen}" for cidr in cidrs],
            external_ids={
                "neutron:router_name": f"neutron-{router_id}",
                "neutron:network_name": f"neutron-{network_id}",
                **({"neutron:is_ext_gw": str(gateway)} if marked else {}),
            },
        )
        if gateway:
            nat = {"type": "snat", "external_ip": str(cidrs[0][host]), "logical_ip": "0.0.0.0/0"}
            self._adopt(("Logical_Router", router_id, "nat"), "NAT", f"snat-{peer}", **nat)
        self.links[router_id, network_id] = gateway

    def unlink(self, router_id, network_id):
        self._disown(("Logical_Router", router_id, "ports"), f"lrp-{router_id}-{network_id}")
        self._disown(("Logical_Switch", network_id, "ports"), f"{router_id}-{network_id}")
        del self.links[router_id, network_id]

    def add_route(self, router_id, destination, next_hop):
        parent, key = ("Logical_Router", router_id, "static_routes"), f"{router_id}-{destination}"
        self._adopt(
            parent, "Logical_Router_Static_Route", key, ip_prefix=destination, nexthop=next_hop
        )

    def boot(self, subnet, address, project_id=PROJECT):
        """A machine's port, which is up."""
        name = f"vm-{subnet.network_id}-{address}"
        return self._make_port(subnet, address, name, "", "compute:x", project_id, up=True)

    def change_port(self, port_id, **columns):
        self.nb.transact(ops.update("Logical_Switch_Port", _uuid(port_id), **columns))

    def add_floating_ip(self, router_id, port_id, fixed, floating, distributed=False):
        self._adopt(
            ("Logical_Router", router_id, "nat"),
            "NAT",
            floating,
            type="dnat_and_snat",
            external_ip=floating,
            logical_ip=fixed,
            logical_port=port_id,
            external_mac=NOTED_MAC if distributed else (),
            external_ids={
                "neutron:fip_port_id": port_id,
                "neutron:router_name": f"neutron-{router_id}",
                "neutron:fip_external_mac": NOTED_MAC,
            },
        )

    def remove_floating_ip(self, router_id, floating):
        self._disown(("Logical_Router", router_id, "nat"), floating)

    def add_port_forwarding(self, router_id, public, target):
        self._adopt(
            ("Logical_Router", router_id, "load_balancer"),
            "Load_Balancer",
            public,
            name="pf-floatingip",
            protocol="tcp",
            vips={public: target},
            external_ids={
                "neutron:device_owner": "port_forwarding_plugin",
                "neutron:router_name": f"neutron-{router_id}",
            },
        )

    def add_to_security_group(self, port_id):
        groups = ops.map_changes("external_ids", {}, {"neutron:security_group_ids": "a-b"})
        self.nb.transact(*ops.mutate("Logical_Switch_Port", _uuid(port_id), groups))

    def make_stateless(self, port_id):
        """Put a port into a stateless security group."""
        self.add_to_security_group(port_id)
        acl, match = ops.NewRow("acl"), "outport == @pg_a_b && ip4"
        self.nb.transact(
            ops.insert("ACL", acl, direction="to-lport", match=match, action="allow-stateless"),
            ops.insert("Port_Group", None, name="pg_a_b", acls={acl}),
        )

    def remove_port(self, port_id):
        if port := self.all_ports.pop(port_id, None):
            self._disown(("Logical_Switch", port.network_id, "ports"), port_id)

    def provider_ports(self):
        return sorted(p.name for p in self.all_ports.values() if p.name.startswith("ovn-lb-"))

    # The API

    def answer(self, method, path, query, body):
        """Ignores the filters of a list."""
        match method, *path:
            case "GET", "networks":
                self.ping()
                return 200, {"networks": [{"id": each} for each in self._network_ids()]}
            case "GET", collection:
                return 200, {collection.replace("-", "_"): self._list(collection)}
            case "POST", "ports":
                (fixed,) = (fields := body["port"]).pop("fixed_ips")
                try:
                    made = self.create_port(
                        subnet_id=fixed["subnet_id"], address=fixed.get("ip_address"), **fields
                    )
                except AddressTaken as error:
                    return 409, {"NeutronError": {"type": "Allocated", "message": str(error)}}
                return 201, {"port": self._json(made)}
            case "PUT", "ports", port_id:
                self.update_port(port_id, **body["port"])
            case "DELETE", "ports", port_id:
                self.delete_port(port_id)
        return 200, {}

    def _list(self, collection):
        match collection:
            case "security-groups":
                rules = [{"direction": "egress", "ethertype": each} for each in ("IPv4", "IPv6")]
                fields = {"name": CHECKER.group, "project_id": SERVICE}
                return [{"id": "egress", "security_group_rules": rules, **fields}]
            case "ports":
                return [*map(self._json, [*self.ports(), *self._router_ports()])]
            case "subnets":
                self._called("subnets")
                return [*map(self._subnet_json, [*self.all_subnets.values()])]
            case "security-group-rules":
                return [_rule_json(k, each) for k, rules in self.rules.items() for each in rules]
        return []

    def _network_ids(self):
        return {each.network_id for each in list(self.all_subnets.values())}

    def _router_ports(self):
        for (router_id, network_id), gateway in [*self.links.items()]:
            subnets = [each for each in self.all_subnets.values() if each.network_id == network_id]
            addresses = tuple((each.id, each.cidr[1]) for each in subnets)
            owner = f"network:router_{'gateway' if gateway else 'interface'}"
            yield Port(f"{router_id}-{network_id}", "", network_id, addresses, router_id, owner)

    def _json(self, port):
        """A port with `rules` is in a security group that has the port's own id."""
        return vars(port) | {
            "addresses": None,
            "fixed_ips": [{"subnet_id": s, "ip_address": str(ip)} for s, ip in port.addresses],
            "port_security_enabled": port.id in self.rules,
            "security_groups": [port.id],
        }

    def _subnet_json(self, subnet):
        given = self.routes.get(subnet.network_id, ())
        return vars(subnet) | {
            "cidr": str(subnet.cidr),
            "ip_version": subnet.cidr.version,
            "gateway_ip": None if given else str(subnet.cidr[1]),
            "host_routes": [
                {"destination": str(route.destination), "nexthop": str(route.next_hop)}
                for each in given
                for route in each.routes
            ],
        }

    def ports(self, **filters):
        self._called("ports")
        wanted = {k: v if isinstance(v, list) else [v] for k, v in filters.items()}
        found = list(self.all_ports.values())
        return [port for port in found if all(getattr(port, k) in v for k, v in wanted.items())]

    def create_port(self, network_id, subnet_id, address=None, *, name, device_id="", **fields):
        self._called("create_port")
        subnet, project_id = self.all_subnets[subnet_id], fields.get("project_id", SERVICE)
        # A bound port comes up at once.
        owner, up = fields.get("device_owner", ""), "binding:host_id" in fields
        port = self._make_port(subnet, address, name, device_id, owner, project_id, up=up)
        if "create_port" in self.losing_answers:
            raise Unavailable("Neutron's answer was lost.")
        return port

    def delete_port(self, port_id):
        self._called("delete_port")
        self.remove_port(port_id)

    def update_port(self, port_id, **fields):
        self._called("update_port")
        if "qos_policy_id" in fields:
            self.qos[port_id] = fields["qos_policy_id"]
            return
        fields.pop("binding:host_id", None)
        self.all_ports[port_id] = replace(self.all_ports[port_id], **fields)
        columns = self._columns(self.all_ports[port_id])
        self.nb.transact(ops.update("Logical_Switch_Port", _uuid(port_id), **columns))

    def ping(self):
        self._called("ports")

    def _called(self, method):
        self.calls[method] += 1
        if method in self.failing:
            raise Unavailable(f"Neutron failed to {method}.")

    def _make_port(self, subnet, address, name, device_id, owner, project_id=PROJECT, **columns):
        with self._lock:
            taken = {ip for p in self.all_ports.values() for s, ip in p.addresses if s == subnet.id}
            free = (subnet.cidr[n] for n in range(2, 250) if subnet.cidr[n] not in taken)
            ip = ip_address(address) if address else next(free)
            if ip in taken:
                raise AddressTaken(f"{ip} is already allocated.")
            # Ids that follow from names let a test compare two builds of one load balancer.
            port_id = str(uuid4() if str(_uuid(name)) in self.all_ports else _uuid(name))
            port = Port(
                port_id, name, subnet.network_id, ((subnet.id, ip),), device_id, owner, project_id
            )
            self.all_ports[port_id] = port
        switch = "Logical_Switch", subnet.network_id, "ports"
        self._adopt(
            switch, "Logical_Switch_Port", port_id, name=port_id, **self._columns(port), **columns
        )
        return port

    def _columns(self, port):
        ((subnet_id, ip),) = port.addresses
        silent = port.name.startswith("ovn-lb-vip-") and not port.device_owner
        return {
            "addresses": () if silent else [f"02:00:00:00:00:03 {ip}"],
            "external_ids": {
                "neutron:cidrs": f"{ip}/{self.all_subnets[subnet_id].cidr.prefixlen}",
                "neutron:network_name": f"neutron-{port.network_id}",
                "neutron:port_name": port.name,
                "neutron:device_id": port.device_id,
                "neutron:device_owner": port.device_owner,
                "neutron:project_id": port.project_id,
            },
        }

    def _adopt(self, parent, table, key, /, **columns):
        insert = ops.insert(table, _uuid(key), **columns)
        self.nb.transact(insert, *self._mutate(parent, "insert", key))

    def _disown(self, parent, key):
        self.nb.transact(*self._mutate(parent, "delete", key))

    def _mutate(self, parent, how, key):
        table, neutron_id, column = parent
        change = [column, how, ops.encode([_uuid(key)])]
        return ops.mutate(table, _uuid(f"neutron-{neutron_id}"), [change])
