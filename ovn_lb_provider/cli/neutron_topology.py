"""The facts that the agent has from OVN, as far as Neutron's API shows them to one project.

A project sees every port on its own networks, but only its own ports on another's. It sees another
project's router only as a port, and not the rules of another's security group. `IS_HIDDEN` marks
those networks, routers and members' ports.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable
from ipaddress import ip_address, ip_network
from typing import Any
from uuid import NAMESPACE_OID, UUID, uuid5

from neutron_lib import constants

from ovn_lb_provider.helper import topology as t
from ovn_lb_provider.helper.routing import IS_HIDDEN
from ovn_lb_provider.model import names
from ovn_lb_provider.model.objects import LoadBalancer
from ovn_lb_provider.model.validate import needs_nodes
from ovn_lb_provider.openstack import Json
from ovn_lb_provider.openstack.neutron import ROUTER_INTERFACES, Neutron, routes_of
from ovn_lb_provider.ovsdb.facts import node_port

_OFF_CHASSIS_VNICS = "baremetal", "direct", "direct-physical", "macvtap"


def read(neutron: Neutron, lb: LoadBalancer, project_id: str | None) -> t.Topology:
    """Read what surrounds a load balancer. `project_id` is who asks, or None for an admin."""
    reader = _Reader(neutron, project_id)
    near = {lb.network_id, *(m.subnet.network_id for m in lb.members.values() if m.subnet)}
    ports = neutron.find("ports", "network_id", near)
    reader.networks_and_routers(near)
    reader.ports(ports)
    addresses = {vip.address for vip in lb.vips}
    reader.floating_ips(
        [p["id"] for p in ports if p["network_id"] == lb.network_id and addresses & set(_ips(p))]
    )
    if needs_nodes(lb) or lb.proxied_listeners:
        reader.facts[t.ANY_NODE,] = [True]
    return t.Topology(lambda key: reader.facts.get(key, ()))


class _Reader:
    def __init__(self, neutron: Neutron, project_id: str | None) -> None:
        self._neutron = neutron
        self._project_id = project_id
        self._subnets: dict[str, Json] = {}
        self._routers: set[str] = set()
        self.facts: dict[t.Key, list[Any]] = defaultdict(list)

    def networks_and_routers(self, network_ids: set[str]) -> None:
        """Read those networks, and all that routers join them to."""
        seen, find = set[str](), self._neutron.find
        while network_ids := network_ids - seen:
            seen |= network_ids
            interfaces = find("ports", "network_id", network_ids, device_owner=ROUTER_INTERFACES)
            router_ids = {port["device_id"] for port in interfaces} - self._routers
            self._routers |= router_ids
            routers = {each["id"]: each for each in find("routers", "id", router_ids)}
            gateways = filter(
                None, (each.get("external_gateway_info") for each in routers.values())
            )
            self._networks(network_ids, {each["network_id"] for each in gateways})
            for router_id in router_ids:
                self._router(router_id, routers.get(router_id))
            for port in interfaces:
                self._router_port(
                    port["id"], port["device_id"], port["network_id"], port["fixed_ips"]
                )
                self._port(port, "router")
            further = find("ports", "device_id", routers, device_owner=ROUTER_INTERFACES)
            network_ids = {port["network_id"] for port in further}

    def ports(self, ports: Collection[Json]) -> None:
        group_ids = {each for port in ports for each in port.get("security_groups", ())}
        groups = self._neutron.find("security-groups", "id", group_ids)
        readable = {each["id"] for each in groups if self._is_own(each)}
        for group in groups:
            if group.get("stateful") is False:
                self._add(True, t.IS_STATELESS, group["id"])
        paired = {
            (port["network_id"], pair["ip_address"].removesuffix("/32").removesuffix("/128"))
            for port in ports
            for pair in port.get("allowed_address_pairs") or []
        }
        for port in (each for each in ports if each["device_owner"] not in ROUTER_INTERFACES):
            is_virtual = any((port["network_id"], str(ip)) in paired for ip in _ips(port))
            self._port(port, "virtual" if is_virtual and not port["device_owner"] else "")
            if not readable.issuperset(port.get("security_groups", ())):
                self._add(True, IS_HIDDEN, port["id"])

    def floating_ips(self, port_ids: Collection[str]) -> None:
        """Read these ports' floating IPs, and the port forwardings of the routers found."""
        for each in self._neutron.find("floatingips", "port_id", port_ids):
            addresses = (
                ip_address(each["floating_ip_address"]),
                ip_address(each["fixed_ip_address"]),
            )
            fact = t.FloatingIp(_uuid(each["id"]), each["router_id"], each["port_id"], *addresses)
            self._add(fact, t.FLOATING_IPS, each["port_id"])
        for each in self._neutron.find("floatingips", "router_id", self._routers):
            for rule in [] if each["port_id"] else self._neutron.port_forwardings(each["id"]):
                # One for a range of ports has neither.
                if rule.get("external_port") and rule.get("internal_port"):
                    public = ip_address(each["floating_ip_address"]), rule["external_port"]
                    to = t.Forwarding(
                        _uuid(rule["id"]), rule["protocol"], *public, rule["internal_port"]
                    )
                    target = ip_address(rule["internal_ip_address"])
                    self._add((to,), t.FORWARDINGS, each["router_id"], target)

    def _networks(self, network_ids: set[str], gateway_network_ids: set[str]) -> None:
        find = self._neutron.find
        subnets = find("subnets", "network_id", network_ids | gateway_network_ids)
        self._subnets |= {each["id"]: each for each in subnets}
        networks = {each["id"]: each for each in find("networks", "id", network_ids)}
        for network_id in network_ids:
            network = networks.get(network_id)
            self._add(_datapath("Logical_Switch", network_id), t.SWITCH, network_id)
            routes = tuple(routes_of(each) for each in subnets if each["network_id"] == network_id)
            self._add(routes, t.SUBNET_ROUTES, network_id)
            if network and network.get("router:external"):
                self._add(True, t.IS_EXTERNAL, network_id)
            if not (network and self._is_own(network)):
                self._add(True, IS_HIDDEN, network_id)
                self._add(network["project_id"] if network else "", t.PROJECTS_ON, network_id)

    def _router(self, router_id: str, router: Json | None) -> None:
        self._add(_datapath("Logical_Router", router_id), t.ROUTER, router_id)
        if router is None:
            self._add(True, IS_HIDDEN, router_id)
            return
        if not router["admin_state_up"]:
            self._add(True, t.IS_DISABLED, router_id)
        uuids = []
        for each in router.get("routes") or []:
            uuids.append(_uuid(f"{router_id} {each}"))
            to, via = ip_network(each["destination"], strict=False), ip_address(each["nexthop"])
            self._add(t.Route(to, via), t.ROUTE, uuids[-1])
        if uuids:
            self._add(tuple(uuids), t.ROUTES_OF, router_id)
        if info := router.get("external_gateway_info"):
            fixed_ips = info.get("external_fixed_ips", [])
            self._router_port(router_id, router_id, info["network_id"], fixed_ips, gateway=True)
            self._add(True, t.IS_EXTERNAL, info["network_id"])
            for address in (ip_address(each["ip_address"]) for each in fixed_ips):
                if address.version == 4 and info.get("enable_snat", True):
                    self._add(True, t.HAS_SNAT, address)

    def _router_port(
        self,
        port_id: str,
        router_id: str,
        network_id: str,
        fixed_ips: Collection[dict[str, str]],
        gateway: bool = False,
    ) -> None:
        subnets = filter(None, (self._subnets.get(each["subnet_id"]) for each in fixed_ips))
        cidrs = frozenset(ip_network(each["cidr"]) for each in subnets)
        ips = frozenset(ip_address(each["ip_address"]) for each in fixed_ips)
        port = t.RouterPort(port_id, router_id, network_id, cidrs, ips)
        self._add(port, t.GATEWAYS_OF if gateway else t.INTERFACES_OF, router_id)
        self._add(port, t.GATEWAYS_ON if gateway else t.INTERFACES_ON, network_id)

    def _port(self, port: Json, kind: str) -> None:
        fact = t.SwitchPort(
            uuid=_uuid(port["id"]),
            id=port["id"],
            ips=_ips(port),
            enabled=port["admin_state_up"],
            up=port["status"] == constants.PORT_STATUS_ACTIVE,
            project_id=port["project_id"] or "",
            type="external" if port.get("binding:vnic_type") in _OFF_CHASSIS_VNICS else kind,
            has_security_groups=bool(port.get("security_groups", ())),
        )
        self._add(fact, t.PORT, port["id"])
        if self._node_port(port):
            return
        for address in fact.ips:
            self._add(fact, t.PORTS_AT, port["network_id"], address)
        if subnet_id := names.probed_subnet(port["name"]):
            # With no project, it counts as the provider's own.
            self._add(
                t.ProbePort(port["id"], port["network_id"], fact.ips), t.PROBE_PORTS, subnet_id
            )
            return
        if fact.project_id:
            self._add(fact.project_id, t.PROJECTS_ON, port["network_id"])
        if port.get("security_groups", ()) and not names.vip_owner(port["name"]):
            self._add(
                tuple(port.get("security_groups", ())), t.SECURITY_GROUPS_ON, port["network_id"]
            )

    def _node_port(self, port: Json) -> bool:
        """Note a checker or a proxy instance. A tenant sees no node, so each counts as alive."""
        cidrs = (
            f"{each['ip_address']}/{subnet['cidr'].partition('/')[2]}"
            for each in port["fixed_ips"]
            if (subnet := self._subnets.get(each["subnet_id"]))
        )
        ids = {f"neutron:{key}": port[key] for key in ("device_id", "device_owner")}
        ids |= {"neutron:port_name": port["name"], "neutron:cidrs": " ".join(cidrs)}
        facts = list(node_port(port["id"], port["network_id"], (), ids))
        for key, fact in facts:
            self.facts[key].append(fact)
            self.facts[t.IS_ALIVE, port["device_id"].partition("/")[2]] = [True]
            self.facts[t.ANY_NODE,], self.facts[t.CHECKERS_OWNER,] = [True], [""]
            if key[0] is t.PROXY_PORTS:
                self.facts[t.CAN_PROXY,] = [True]
        return bool(facts)

    def _is_own(self, resource: Json) -> bool:
        return self._project_id in (None, resource["project_id"])

    def _add(self, fact: object, lookup: t.Lookup[Any], *values: Hashable) -> None:
        self.facts[(lookup, *values)].append(fact)


def _ips(port: Json) -> tuple[Any, ...]:
    return tuple(ip_address(each["ip_address"]) for each in port["fixed_ips"])


def _datapath(table: str, neutron_id: str) -> t.Datapath:
    return t.Datapath(table, _uuid(neutron_id), f"neutron-{neutron_id}")


def _uuid(name: str) -> UUID:
    """Make up a UUID to stand in for that of OVN's row."""
    return uuid5(NAMESPACE_OID, name)
