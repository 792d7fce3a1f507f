"""Keeps an owner's security group, which admits its traffic to the members' ports.

Each owner has a group of its own. Neutron refuses a second copy of a rule in one group, so two
owners could not each keep a rule in the members' existing groups.
"""

from collections.abc import Iterator, Mapping
from ipaddress import ip_network
from typing import NamedTuple

import tenacity
from neutron_lib.constants import IP_PROTOCOL_MAP
from typing_extensions import Self

from ovn_lb_provider.cidrs import Cidr
from ovn_lb_provider.errors import ApiError
from ovn_lb_provider.k8s.lb import capabilities, diff
from ovn_lb_provider.k8s.lb.errors import Problem
from ovn_lb_provider.k8s.lb.model import Address, Listener, LoadBalancer, Member
from ovn_lb_provider.k8s.lb.ownership import Owner, owned_in_neutron
from ovn_lb_provider.k8s.lb.subnets import SubnetResolver, fixed_ips, member_ports
from ovn_lb_provider.k8s.runtime.kube import Json
from ovn_lb_provider.openstack.neutron import Neutron

COLLECTION = "security-groups"

# Several owners change the groups of one node's port.
_retry_on_conflict = tenacity.retry(
    retry=tenacity.retry_if_exception(lambda e: isinstance(e, ApiError) and e.status == 412),
    stop=tenacity.stop_after_attempt(10),
    reraise=True,
)


class Rule(NamedTuple):
    direction: str
    ethertype: str
    protocol: str | None
    port_range_min: int | None
    port_range_max: int | None
    remote_ip_prefix: str | None

    @classmethod
    def parse(cls, rule: Json) -> Self:
        """To Neutron, a prefix of length 0 is the same as none."""
        parsed = cls(*(rule[name] for name in cls._fields))
        is_all = (parsed.remote_ip_prefix or "").endswith("/0")
        return parsed._replace(remote_ip_prefix=None) if is_all else parsed


def rules(lb: LoadBalancer, homes: Mapping[Address, Cidr], external: bool = False) -> set[Rule]:
    """Return the rules for a load balancer that `capabilities.adapt` returned.

    `homes` has the subnet of each member's port, and `external` says if the VIP's network is.
    """
    always_proxies = capabilities.provider(lb.provider).proxy

    def ours(member: Member) -> tuple[Cidr, Cidr]:
        """Return the subnets of the provider's probes, and of its proxies."""
        vip = lb.vip(member.address.version)
        assert member.subnet
        assert vip
        if always_proxies:
            return member.subnet.cidr, member.subnet.cidr
        home = homes.get(member.address, member.subnet.cidr)
        return home, home if external else vip.subnet.cidr

    def clients(member: Member) -> Iterator[Cidr | None]:
        family, ranges = member.address.version, lb.source_ranges
        yield from [None] if ranges is None else (e for e in ranges if e.version == family)
        # A member that calls its own VIP sees that as the source.
        is_client = lb.ranges_in_group and any(member.address in each for each in ranges or ())
        if is_client and (vip := lb.vip(family)) and vip.address:
            yield ip_network(vip.address)

    def admitted(listener: Listener, member: Member) -> Iterator[tuple[str, int, Cidr | None]]:
        (probes, proxies), is_tcp = ours(member), listener.protocol == "TCP"
        if always_proxies or (is_tcp and capabilities.may_proxy(lb)):
            yield listener.protocol, member.port, proxies
        if not (always_proxies or (is_tcp and lb.proxying)):
            yield from ((listener.protocol, member.port, each) for each in clients(member))
        if lb.node_check:
            yield from (("TCP", lb.node_check.port, each) for each in (probes, proxies))

    return {
        Rule(
            "ingress",
            f"IPv{member.address.version}",
            protocol.lower(),
            port,
            port,
            str(source) if source and source.prefixlen else None,
        )
        for listener in lb.listeners
        for member in listener.members
        for protocol, port, source in admitted(listener, member)
    }


def admits_everybody(rule: Json, protocol: str, member: Member) -> bool:
    return (
        (rule["direction"], rule["ethertype"]) == ("ingress", f"IPv{member.address.version}")
        and not Rule.parse(rule).remote_ip_prefix
        and not (rule.get("remote_group_id") or rule.get("remote_address_group_id"))
        and rule["protocol"] in (None, protocol.lower(), str(IP_PROTOCOL_MAP[protocol.lower()]))
        and (rule["port_range_min"] or 0) <= member.port <= (rule["port_range_max"] or 65535)
    )


class SecurityGroups:
    """Call `allow` before the members change and `prune` after, so that none is ever blocked."""

    def __init__(self, neutron: Neutron, subnets: SubnetResolver, owner: Owner) -> None:
        self._neutron, self._subnets, self._owner = neutron, subnets, owner

    def allow(self, lb: LoadBalancer) -> None:
        groups = owned_in_neutron(self._neutron, COLLECTION, self._owner)
        group = groups[0] if groups else self._create(lb)
        self._neutron.tag(COLLECTION, group, self._owner.tags)
        present = {Rule.parse(rule): rule["id"] for rule in group["security_group_rules"]}
        # A new group admits all egress, which the members' own groups may not.
        for rule, rule_id in present.items():
            if rule.direction == "egress":
                self._neutron.call("DELETE", f"security-group-rules/{rule_id}")
        ports = self._ports(lb)
        if missing := self._rules(lb, ports) - present.keys():
            new = [rule._asdict() | {"security_group_id": group["id"]} for rule in missing]
            self._neutron.call("POST", "security-group-rules", {"security_group_rules": new})
            self._owner.info("Updated", f"Added rules to security group {group['id']}.")

        secured = (port for port in ports.values() if port.get("port_security_enabled", True))
        if lacking := {
            each["id"] for each in secured if group["id"] not in each["security_groups"]
        }:
            for port_id in lacking:
                self._set_membership(port_id, group["id"], True)
            self._owner.info("Updated", f"Added security group {group['id']} to members' ports.")
        # The port of a member that drains may well be gone already.
        serving = {each.address for one in lb.listeners for each in one.members if each.weight}
        if unknown := serving - ports.keys():
            listed = ", ".join(sorted(map(str, unknown))[:5])
            message = f"No single port near the VIP has {listed}, so no security group admits it."
            raise Problem("UnknownMemberPort", message)

    def unprotected(self, lb: LoadBalancer) -> dict[Address, str]:
        """Say of each member that our group cannot shield why anybody could reach it."""
        ports, found = self._ports(lb), {}
        ids = {group_id for port in ports.values() for group_id in port["security_groups"]}
        groups = self._neutron.find(COLLECTION, "id", ids)
        theirs = [each for each in groups if self._owner.scope.owner_of(each) != self._owner.uid]
        for listener, member in ((one, each) for one in lb.listeners for each in one.members):
            port = ports.get(member.address)
            if not (port and port.get("port_security_enabled", True)):
                found[member.address] = "has no port with port security"
                continue
            for group in (each for each in theirs if each["id"] in port["security_groups"]):
                listed = group["security_group_rules"]
                if any(admits_everybody(each, listener.protocol, member) for each in listed):
                    found[member.address] = f"is open to everybody by the group {group['id']}"
        return found

    def narrow(self, lb: LoadBalancer) -> None:
        """Remove only the rules that admit a client outside the source ranges."""
        for group in owned_in_neutron(self._neutron, COLLECTION, self._owner):
            for rule in group["security_group_rules"]:
                prefix = Rule.parse(rule).remote_ip_prefix
                if not (prefix and diff.is_within(prefix, lb.source_ranges or ())):
                    self._neutron.call("DELETE", f"security-group-rules/{rule['id']}")

    def prune(self, lb: LoadBalancer | None) -> None:
        """Remove the rules and groups that `lb` does not need. With None, remove all."""
        groups = owned_in_neutron(self._neutron, COLLECTION, self._owner)
        if lb and lb.manage_security_group and groups:
            group, ports = groups.pop(0), self._ports(lb)
            needed = self._rules(lb, ports)
            self._detach(group, except_from={each["id"] for each in ports.values()})
            for rule in group["security_group_rules"]:
                if Rule.parse(rule) not in needed:
                    self._neutron.call("DELETE", f"security-group-rules/{rule['id']}")
        for group in groups:
            self._detach(group, except_from=set())
            self._neutron.call("DELETE", f"{COLLECTION}/{group['id']}")
            self._owner.info("Deleted", f"Deleted security group {group['id']}.")

    def _create(self, lb: LoadBalancer) -> Json:
        body = {"security_group": {"name": lb.name[:255], "description": self._owner.description}}
        group: Json = self._neutron.call("POST", COLLECTION, body)["security_group"]
        self._owner.info("Created", f"Created security group {group['id']}.")
        return group

    def _rules(self, lb: LoadBalancer, ports: Mapping[Address, Json]) -> set[Rule]:
        if not (lb.node_check or capabilities.may_proxy(lb)):
            return rules(lb, {})
        homes = {ip: self._subnets.subnet(fixed_ips(port)[ip]).cidr for ip, port in ports.items()}
        network = self._neutron.get("networks", lb.vips[0].subnet.network_id) or {}
        return rules(lb, homes, bool(network.get("router:external")))

    def _ports(self, lb: LoadBalancer) -> dict[Address, Json]:
        by_network: dict[str, set[Address]] = {}
        for member in (member for listener in lb.listeners for member in listener.members):
            assert member.subnet
            by_network.setdefault(member.subnet.network_id, set()).add(member.address)
        ports: dict[Address, Json] = {}
        for network_id, addresses in by_network.items():
            ports |= member_ports(self._neutron, addresses, network_id)
        return ports

    def _detach(self, group: Json, except_from: set[str]) -> None:
        for port in self._neutron.list("ports", security_groups=group["id"]):
            if port["id"] not in except_from:
                self._set_membership(port["id"], group["id"], False)

    @_retry_on_conflict
    def _set_membership(self, port_id: str, group_id: str, member: bool) -> None:
        if port := self._neutron.get("ports", port_id):
            others = [each for each in port["security_groups"] if each != group_id]
            self._neutron.update("ports", port, security_groups=others + [group_id] * member)
