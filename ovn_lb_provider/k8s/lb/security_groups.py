"""Keeps an owner's security group, which admits its traffic to the members' ports.

Each owner has a group of its own. Neutron refuses a second copy of a rule in one group, so two
owners could not each keep a rule in the members' existing groups.
"""

from typing import NamedTuple

import tenacity
from typing_extensions import Self

from ovn_lb_provider.errors import ApiError
from ovn_lb_provider.k8s.lb import capabilities
from ovn_lb_provider.k8s.lb.errors import Problem
from ovn_lb_provider.k8s.lb.model import Address, Cidr, LoadBalancer, Member
from ovn_lb_provider.k8s.lb.ownership import Owner, owned_in_neutron
from ovn_lb_provider.k8s.lb.subnets import member_ports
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
        return cls(*(rule[name] for name in cls._fields))


def rules(lb: LoadBalancer) -> set[Rule]:
    """Return the rules for a load balancer that `capabilities.adapt` returned."""

    def sources(member: Member) -> list[Cidr | None]:
        assert member.subnet
        if capabilities.provider(lb.provider).proxy:
            return [member.subnet.cidr]
        if lb.source_ranges is None:
            return [None]
        return [each for each in lb.source_ranges if each.version == member.address.version]

    return {
        Rule(
            "ingress",
            f"IPv{member.address.version}",
            listener.protocol.lower(),
            member.port,
            member.port,
            str(source) if source and source.prefixlen else None,
        )
        for listener in lb.listeners
        for member in listener.members
        for source in sources(member)
    }


class SecurityGroups:
    """Call `allow` before the members change and `prune` after, so that none is ever blocked."""

    def __init__(self, neutron: Neutron, owner: Owner) -> None:
        self._neutron, self._owner = neutron, owner

    def allow(self, lb: LoadBalancer) -> None:
        groups = owned_in_neutron(self._neutron, COLLECTION, self._owner)
        group = groups[0] if groups else self._create(lb)
        self._neutron.tag(COLLECTION, group, self._owner.tags)
        present = {Rule.parse(rule): rule["id"] for rule in group["security_group_rules"]}
        # A new group admits all egress, which the members' own groups may not.
        for rule, rule_id in present.items():
            if rule.direction == "egress":
                self._neutron.call("DELETE", f"security-group-rules/{rule_id}")
        if missing := rules(lb) - present.keys():
            new = [rule._asdict() | {"security_group_id": group["id"]} for rule in missing]
            self._neutron.call("POST", "security-group-rules", {"security_group_rules": new})
            self._owner.info("Updated", f"Added rules to security group {group['id']}.")

        ports, unknown = self._ports(lb)
        secured = (port for port in ports.values() if port.get("port_security_enabled", True))
        if lacking := [
            port["id"] for port in secured if group["id"] not in port["security_groups"]
        ]:
            for port_id in lacking:
                self._set_membership(port_id, group["id"], True)
            self._owner.info("Updated", f"Added security group {group['id']} to members' ports.")
        # The port of a member that drains may well be gone already.
        unknown &= {each.address for one in lb.listeners for each in one.members if each.weight}
        if unknown:
            listed = ", ".join(sorted(map(str, unknown))[:5])
            message = f"No single port near the VIP has {listed}, so no security group admits it."
            raise Problem("UnknownMemberPort", message)

    def prune(self, lb: LoadBalancer | None) -> None:
        """Remove the rules and groups that `lb` does not need. With None, remove all."""
        groups = owned_in_neutron(self._neutron, COLLECTION, self._owner)
        if lb and lb.manage_security_group and groups:
            group, needed = groups.pop(0), rules(lb)
            self._detach(group, except_from=set(self._ports(lb)[0]))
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

    def _ports(self, lb: LoadBalancer) -> tuple[dict[str, Json], set[Address]]:
        """Return the members' ports by id, and the addresses that have no port."""
        by_network: dict[str, set[Address]] = {}
        for member in (member for listener in lb.listeners for member in listener.members):
            assert member.subnet
            by_network.setdefault(member.subnet.network_id, set()).add(member.address)
        ports: dict[str, Json] = {}
        unknown: set[Address] = set()
        for network_id, addresses in by_network.items():
            found = member_ports(self._neutron, addresses, network_id)
            ports |= {port["id"]: port for port in found.values()}
            unknown |= addresses - found.keys()
        return ports, unknown

    def _detach(self, group: Json, except_from: set[str]) -> None:
        for port in self._neutron.list("ports", security_groups=group["id"]):
            if port["id"] not in except_from:
                self._set_membership(port["id"], group["id"], False)

    @_retry_on_conflict
    def _set_membership(self, port_id: str, group_id: str, member: bool) -> None:
        if port := self._neutron.get("ports", port_id):
            others = [each for each in port["security_groups"] if each != group_id]
            self._neutron.update("ports", port, security_groups=others + [group_id] * member)
