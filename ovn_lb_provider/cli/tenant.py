"""A tenant's `doctor`: the operator's diagnosis, on what Octavia's and Neutron's APIs show."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from ipaddress import ip_address
from typing import Any

from octavia_lib.common.constants import ACTIVE, DEGRADED, ERROR, NO_MONITOR, ONLINE
from openstack.connection import Connection

from ovn_lb_provider.cli import diagnosis, lookup, neutron_topology, routes
from ovn_lb_provider.cli.errors import BadUsage
from ovn_lb_provider.cli.finding import Finding
from ovn_lb_provider.cli.ingress_rules import read_ingress_rules
from ovn_lb_provider.errors import ApiError, BadConfiguration
from ovn_lb_provider.helper import routing
from ovn_lb_provider.helper.health import Health
from ovn_lb_provider.helper.plan import Plan, plan
from ovn_lb_provider.helper.topology import PORTS_AT, Topology
from ovn_lb_provider.model import convert
from ovn_lb_provider.model.locate import locate
from ovn_lb_provider.model.objects import Address, LoadBalancer, Member
from ovn_lb_provider.model.policy import Policy
from ovn_lb_provider.openstack import Json, login
from ovn_lb_provider.openstack.neutron import Neutron
from ovn_lb_provider.openstack.octavia import PROVIDER, Octavia

_OPERATOR = "Ask the cloud's operator to run: ovn-lb doctor"
_CHANGED = Finding("", "It was changed or deleted while it was examined.", "Try again.", True)


def examine(cloud: str | None, chosen: Collection[str], timeout: float) -> Iterator[Finding]:
    """Examine the chosen load balancers, or else all that the project has of this provider."""
    with login.connect(cloud, timeout, "ovn-lb") as connection:
        doctor = _Doctor(connection)
        for each in [*map(doctor.resolve, chosen)] or doctor.own():
            yield from (finding.of(each["id"]) for finding in doctor.findings(each["id"]))


class _Doctor:
    def __init__(self, connection: Connection) -> None:
        self._neutron, self._octavia = Neutron(connection), Octavia(connection)
        try:
            self._listed = {each["id"]: each for each in self._octavia.list("loadbalancers")}
        except ApiError as error:
            if error.status != 403:
                raise
            raise BadConfiguration(
                "Octavia does not let this user read load balancers. Its policy may ask for the "
                "role load-balancer_member or load-balancer_observer."
            ) from error
        auth: Any = connection.session.auth
        token = auth.get_access(connection.session) if hasattr(auth, "get_access") else None
        self._project_id = token and token.project_id
        self._sees_all = not token or "admin" in token.role_names

    def own(self) -> list[Json]:
        ours = (each for each in self._listed.values() if each["provider"] == PROVIDER)
        return [each for each in ours if self._project_id in (None, each["project_id"])]

    def resolve(self, text: str) -> Json:
        names = {each["id"]: each["name"] for each in self._listed.values()}
        found = self._listed[lookup.resolve(text, names, self._holders)]
        if found["provider"] != PROVIDER:
            raise BadUsage(
                f"Load balancer {found['id']} belongs to the provider {found['provider']}. This "
                f"doctor knows only the provider {PROVIDER}."
            )
        return found

    def _holders(self, address: Address) -> Iterator[lookup.Holder]:
        targets = set()
        for each in self._neutron.find("floatingips", "floating_ip_address", [str(address)]):
            if each["port_id"]:
                targets.add((each["port_id"], each["fixed_ip_address"]))
            else:
                rules = self._neutron.port_forwardings(each["id"])
                targets |= {
                    (rule["internal_port_id"], rule["internal_ip_address"]) for rule in rules
                }
        ports = self._neutron.find("ports", "id", {port_id for port_id, _ in targets})
        networks = {port["id"]: port["network_id"] for port in ports}
        behind = {(networks.get(port_id), ip_address(fixed)) for port_id, fixed in targets}
        for lb in self._listed.values():
            texts = [lb["vip_address"], *(e["ip_address"] for e in lb.get("additional_vips") or [])]
            vips = [ip_address(each) for each in texts if each]
            if any(vip == address or (lb["vip_network_id"], vip) in behind for vip in vips):
                yield lookup.Holder(lb["id"], lb["project_id"])

    def findings(self, lb_id: str) -> list[Finding]:
        # Read again, because the list is minutes old when a project has many.
        if (listed := self._octavia.show("loadbalancers", lb_id)) is None:
            return [_CHANGED]
        if listed["provisioning_status"] not in (ACTIVE, ERROR):
            cause = f"It is busy: {listed['provisioning_status']}."
            return [
                Finding("", cause, "Wait. If it lasts, tell the cloud's operator.", harmless=True)
            ]
        if (tree := self._octavia.tree(listed)) is None:
            return [_CHANGED]
        found = list(self._diagnose(tree))
        if listed["provisioning_status"] == ERROR:
            remedy = "Ask the cloud's operator to fail it over, or delete it."
            found.append(Finding("", "It is in ERROR, because a request failed.", remedy))
        elif listed["operating_status"] in (ERROR, DEGRADED) and all(f.harmless for f in found):
            cause = f"It is {listed['operating_status']}, and the cause cannot be seen from here."
            found.append(Finding("", cause, _OPERATOR))
        return found

    def _diagnose(self, tree: Json) -> Iterator[Finding]:
        statuses = {m["id"]: m["operating_status"] for p in tree["pools"] for m in p["members"]}
        lb = locate(convert.load_balancer(tree), None, self._neutron)
        read = partial(
            neutron_topology.read,
            self._neutron,
            project_id=None if self._sees_all else self._project_id,
        )
        topology = read(lb)
        if strays := self._strays(lb, topology):
            lb = lb.with_children(strays)
            topology = read(lb)
        lb = _with_vip_ports(lb, topology)
        wanted = _plan(lb, tree["operating_status"], statuses, topology)
        ingress_rules = read_ingress_rules(self._neutron, diagnosis.port_ids(lb, wanted, topology))
        monitors = filter(None, (each.get("healthmonitor") for each in tree["pools"]))
        statuses |= {each["id"]: each["operating_status"] for each in monitors}
        return diagnosis.findings(lb, wanted, ingress_rules, topology, statuses)

    def _strays(self, lb: LoadBalancer, topology: Topology) -> list[Member]:
        """Put each member that no route leads to in the project's one subnet with its address.

        It would otherwise pass for a host outside the cloud.
        """
        empty = Plan(lb.id)
        routers = {
            r for v in lb.vips for r in routes.routers_of_vip(lb, v.address, empty, topology)
        }
        unrouted = [
            member
            for member in lb.members.values()
            if not (member.subnet and member.address in member.subnet.cidr)
            and not any(routing.has_route(each, member.address, topology) for each in routers)
        ]
        subnets = self._neutron.subnets_of(lb.project_id) if unrouted else []
        holding = {each: [s for s in subnets if each.address in s.cidr] for each in unrouted}
        return [
            replace(each, subnet=found[0]) for each, found in holding.items() if len(found) == 1
        ]


def _with_vip_ports(lb: LoadBalancer, topology: Topology) -> LoadBalancer:
    """Find by its address each VIP port that Octavia does not name."""
    vips = []
    for vip in lb.vips:
        port = topology.first(PORTS_AT, lb.network_id, vip.address)
        vips.append(replace(vip, port_id=port.id) if port and not vip.port_id else vip)
    return replace(lb, vips=tuple(vips))


def _plan(
    lb: LoadBalancer, status: str, member_statuses: Mapping[str, str], topology: Topology
) -> Plan:
    """Plan with Octavia's statuses in place of OVN's verdicts, and of trusted_projects."""
    made = plan(lb, topology, Policy(), {})
    strict = made.probes
    if made.lost_vips and status == ONLINE:
        made = plan(lb, topology, Policy(trusted_projects=frozenset([lb.project_id])), {})
    probes = replace(
        strict,
        exempt=frozenset(e for e in strict.exempt if member_statuses.get(e) == NO_MONITOR),
        lacking=frozenset(
            each
            for each in strict.lacking
            if not topology.first(routing.IS_HIDDEN, each.network_id)
        ),
    )
    return replace(made, probes=probes, health=Health(member_statuses))
