"""The few things that we ask of Neutron."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from ipaddress import ip_address, ip_network
from itertools import islice
from typing import Any

import keystoneauth1.exceptions
import openstack.connection
import openstack.exceptions
from neutron_lib import constants
from oslo_config import cfg

from ovn_lb_provider.clients.keystone import Credentials
from ovn_lb_provider.compat.libraries import list_by_id
from ovn_lb_provider.errors import AddressTaken, Refused, Rejected, Unavailable
from ovn_lb_provider.helper.topology import Route, SubnetRoutes
from ovn_lb_provider.model.objects import Address, Cidr, Subnet

_IDS_PER_CALL = 100
"""Ids go into the URL, whose length is limited."""
_NO_ADDRESS = "already allocated", "No more IP addresses"


@dataclass(frozen=True)
class Port:
    id: str
    name: str
    network_id: str
    addresses: tuple[tuple[str, Address], ...]
    """Pairs of a subnet's id and an address in it."""
    device_id: str = ""
    device_owner: str = ""
    project_id: str = ""


@dataclass(frozen=True)
class Opening:
    """An ingress rule of a security group."""

    family: int
    protocol: str | None
    ports: range
    source: Cidr | None
    group: str | None = None
    """A security group, in place of a `source`. With neither, its address group is unreadable."""

    def admits(self, family: int, protocol: str, port: int) -> bool:
        names = None, protocol, str(constants.IP_PROTOCOL_MAP[protocol])
        return self.family == family and self.protocol in names and port in self.ports


class Neutron:
    def __init__(self, login: cfg.ConfigOpts | openstack.connection.Connection) -> None:
        """With Octavia's credentials, or on a user's own connection."""
        self._login = login

    def ping(self) -> None:
        with _translated("list networks"):
            next(self._api.networks(limit=1), None)

    def find(
        self, collection: str, field: str, values: Collection[str], **filters: Any
    ) -> list[Any]:
        """The SDK's resources, such as `routers`, whose `field` has any of the values."""
        with _translated(f"list {collection.replace('_', ' ')}"):
            return list(self._in_chunks(collection, field, values, **filters))

    def port_forwardings(self, floating_ip_id: str) -> list[Any]:
        """There are none where Neutron lacks the extension."""
        with _translated("list port forwardings"), suppress(openstack.exceptions.NotFoundException):
            return list(self._api.floating_ip_port_forwardings(floating_ip_id))
        return []

    def project_id(self) -> str:
        """The project that we log in to."""
        with _translated("name our project"):
            return str(self._api.get_project_id() or "")

    def ports(self, **filters: Any) -> list[Port]:
        with _translated("list ports"):
            return [_port(each) for each in _listed(self._api.ports, **filters)]

    def create_port(
        self, network_id: str, subnet_id: str | None, address: str | None = None, **fields: Any
    ) -> Port:
        wanted = {"subnet_id": subnet_id, "ip_address": address}
        if fixed_ip := {key: value for key, value in wanted.items() if value}:
            fields["fixed_ips"] = [fixed_ip]
        with _translated("create a port"):
            return _port(self._api.create_port(network_id=network_id, **fields))

    def delete_port(self, port_id: str) -> None:
        with _translated("delete a port"):
            self._api.delete_port(port_id, ignore_missing=True)

    def relabel(self, port_id: str, name: str, device_owner: str) -> None:
        """Give a probe port another name, which is its device id too, and another owner."""
        with _translated("rename a probe port"):
            port = self._api.get_port(port_id)
            self._api.update_port(port, name=name, device_id=name, device_owner=device_owner)

    def openings(self, port_ids: Collection[str]) -> dict[str, list[Opening]]:
        """Of those ports that have port security."""
        ports = [
            each for each in self.find("ports", "id", port_ids) if each.is_port_security_enabled
        ]
        group_ids = {each for port in ports for each in port.security_group_ids}
        rules = self.find(
            "security_group_rules", "security_group_id", group_ids, direction="ingress"
        )
        named = {rule.remote_address_group_id for rule in rules} - {None}
        addresses = {each.id: each.addresses for each in self.find("address_groups", "id", named)}
        return {
            port.id: [
                each
                for rule in rules
                if rule.security_group_id in port.security_group_ids
                for each in _openings(rule, addresses)
            ]
            for port in ports
        }

    def set_qos_policy(self, port_id: str, policy_id: str | None) -> None:
        with _translated("set the VIP port's QoS policy"):
            self._api.update_port(self._api.get_port(port_id), qos_policy_id=policy_id)

    def subnets(self, ids: Collection[str]) -> list[Subnet]:
        found = self._subnets(lambda: self._in_chunks("subnets", "id", ids), len(ids))
        return [_subnet(each) for each in found]

    def subnets_on(self, network_id: str) -> list[Subnet]:
        return [_subnet(each) for each in self._subnets_on(network_id)]

    def subnets_of(self, project_id: str) -> list[Subnet]:
        return [_subnet(each) for each in self.find("subnets", "project_id", [project_id])]

    def subnet_routes(self, network_id: str) -> tuple[SubnetRoutes, ...]:
        found = sorted(self._subnets_on(network_id), key=lambda each: str(each.id))
        return tuple(map(routes_of, found))

    def subnets_routed_to(self, network_id: str, project_id: str) -> list[Subnet]:
        interfaces = list(constants.ROUTER_INTERFACE_OWNERS)
        router_ids = {
            port.device_id for port in self.ports(network_id=network_id, device_owner=interfaces)
        }
        with _translated("list routers and their ports"):
            router_ids |= {
                router.id
                for router in _listed(self._api.routers, project_id=project_id)
                if (router.external_gateway_info or {}).get("network_id") == network_id
            }
        ports = [_port(each) for each in self.find("ports", "device_id", router_ids)]
        gateways = [each for each in ports if each.device_owner == constants.DEVICE_OWNER_ROUTER_GW]
        external = {port.network_id for port in gateways}
        return [
            subnet
            for subnet in self.subnets({each for port in ports for each, _ in port.addresses})
            if subnet.project_id == project_id or subnet.network_id in external
        ]

    def _subnets_on(self, network_id: str) -> list[Any]:
        return self._subnets(lambda: _listed(self._api.subnets, network_id=network_id), 1)

    def _subnets(self, ask: Callable[[], Iterator[Any]], expected: int) -> list[Any]:
        """For a moment after it starts, Neutron hides everything. Members would go unmapped."""
        with _translated("list subnets"):
            found = list(ask())
            if len(found) < expected:
                if next(self._api.subnets(limit=1), None) is None:
                    raise Unavailable("Neutron shows no subnet at all.")
                found = list(ask())
        return found

    def _in_chunks(
        self, collection: str, field: str, values: Collection[str], **filters: str | list[str]
    ) -> Iterator[Any]:
        rest = iter(sorted(values))
        while chunk := list(islice(rest, _IDS_PER_CALL)):
            if field == "id":
                yield from (e for e in list_by_id(self._api, collection, chunk) if e.id in chunk)
            else:
                yield from _listed(getattr(self._api, collection), **{field: chunk}, **filters)

    @cached_property
    def _api(self) -> Any:
        if isinstance(self._login, openstack.connection.Connection):
            return self._login.network
        credentials = Credentials(self._login, "neutron", "service_auth")
        session = credentials.session()
        # An endpoint in [service_auth] is Octavia's.
        override = Credentials(self._login, "neutron").get("endpoint_override")
        extra = {"network_endpoint_override": override} if override else {}
        return openstack.connection.Connection(
            session=session, **credentials.location(), **extra
        ).network


def _listed(list_all: Callable[..., Any], **filters: str | list[str]) -> Iterator[Any]:
    """Checks each filter again, because a server may ignore one. A list means any of its values."""
    wanted = {name: {v} if isinstance(v, str) else set(v) for name, v in filters.items()}
    for each in list_all(**filters):
        if all(getattr(each, name) in values for name, values in wanted.items()):
            yield each


def _port(port: Any) -> Port:
    addresses = tuple((ip["subnet_id"], ip_address(ip["ip_address"])) for ip in port.fixed_ips)
    owner = port.device_id, port.device_owner, port.project_id or ""
    return Port(port.id, port.name, port.network_id, addresses, *owner)


def routes_of(subnet: Any) -> SubnetRoutes:
    """What one of the SDK's subnets tells its machines."""
    routes = [(each["destination"], each["nexthop"]) for each in subnet.host_routes or []]
    if subnet.gateway_ip:
        routes.append(("0.0.0.0/0" if subnet.ip_version == 4 else "::/0", subnet.gateway_ip))
    parsed = (Route(ip_network(to, strict=False), ip_address(via)) for to, via in sorted(routes))
    return SubnetRoutes(ip_network(subnet.cidr), tuple(parsed))


def _openings(rule: Any, address_groups: Mapping[str, list[str]]) -> list[Opening]:
    family, everyone = (4, "0.0.0.0/0") if rule.ether_type == "IPv4" else (6, "::/0")
    ports = range(rule.port_range_min or 0, (rule.port_range_max or 65535) + 1)
    if rule.remote_group_id:
        return [Opening(family, rule.protocol, ports, None, rule.remote_group_id)]
    if rule.remote_address_group_id not in (None, *address_groups):
        return [Opening(family, rule.protocol, ports, None)]
    listed = address_groups.get(rule.remote_address_group_id, [rule.remote_ip_prefix or everyone])
    sources = (ip_network(each, strict=False) for each in listed)
    return [Opening(family, rule.protocol, ports, e) for e in sources if e.version == family]


def _subnet(subnet: Any) -> Subnet:
    return Subnet(subnet.id, subnet.network_id, ip_network(subnet.cidr), subnet.project_id)


@contextmanager
def _translated(action: str) -> Iterator[None]:
    try:
        yield
    except openstack.exceptions.HttpException as error:
        if (error.status_code or 500) >= 500:
            raise Unavailable(f"Neutron failed to {action}.") from error
        if error.status_code == 409 and any(each in str(error.details) for each in _NO_ADDRESS):
            raise AddressTaken(str(error.details)) from error
        # Such as a quota, or an address outside its subnet: the user can mend those.
        kind = Refused if error.status_code in (400, 409) else Rejected
        raise kind(f"Neutron refused to {action}: {error.details}") from error
    except keystoneauth1.exceptions.ConnectTimeout as error:
        raise Unavailable(f"Neutron could not be asked to {action}: no answer in time.") from error
    except (openstack.exceptions.SDKException, keystoneauth1.exceptions.ClientException) as error:
        raise Unavailable(f"Neutron could not be asked to {action}.") from error
