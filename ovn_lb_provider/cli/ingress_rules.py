"""Reads the ingress rules that apply to Neutron ports, for the doctor."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from ipaddress import ip_network

from neutron_lib import constants

from ovn_lb_provider.cidrs import Cidr
from ovn_lb_provider.openstack import Json
from ovn_lb_provider.openstack.neutron import Neutron


@dataclass(frozen=True)
class IngressRule:
    family: int
    protocol: str | None
    ports: range
    source: Cidr | None
    group: str | None = None
    """A security group, in place of a `source`."""
    icmp_type: int | None = None

    @property
    def unreadable(self) -> bool:
        """Whether it names an address group that cannot be read, and so may admit anybody."""
        return not (self.source or self.group)

    def admits(self, family: int, protocol: str, port: int) -> bool:
        names = None, protocol, str(constants.IP_PROTOCOL_MAP[protocol])
        return self.family == family and self.protocol in names and port in self.ports


def read_ingress_rules(neutron: Neutron, port_ids: Collection[str]) -> dict[str, list[IngressRule]]:
    """Return the rules of each of the ports that has port security."""
    ports = [p for p in neutron.find("ports", "id", port_ids) if p.get("port_security_enabled")]
    groups = {each for port in ports for each in port["security_groups"]}
    rules = neutron.find("security-group-rules", "security_group_id", groups, direction="ingress")
    named = {rule.get("remote_address_group_id") for rule in rules} - {None}
    addresses = {g["id"]: g["addresses"] for g in neutron.find("address-groups", "id", named)}
    return {
        port["id"]: [
            each
            for rule in rules
            if rule["security_group_id"] in port["security_groups"]
            for each in _parse(rule, addresses)
        ]
        for port in ports
    }


def _parse(rule: Json, address_groups: Mapping[str | None, list[str]]) -> list[IngressRule]:
    family, everyone = (4, "0.0.0.0/0") if rule["ethertype"] == "IPv4" else (6, "::/0")
    ports = range(rule.get("port_range_min") or 0, (rule.get("port_range_max") or 65535) + 1)
    protocol, address_group = rule.get("protocol"), rule.get("remote_address_group_id")
    made = partial(IngressRule, family, protocol, ports, icmp_type=rule.get("port_range_min"))
    if rule.get("remote_group_id") or address_group not in (None, *address_groups):
        return [made(None, rule.get("remote_group_id"))]
    listed = address_groups.get(address_group, [rule.get("remote_ip_prefix") or everyone])
    sources = (ip_network(each, strict=False) for each in listed)
    return [made(each) for each in sources if each.version == family]
