"""The columns that we monitor, and the facts that each row yields.

Every relation is read from Neutron's `external_ids`. The `ports` and `nat` columns, which change
with every port in the cloud, are not monitored.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from ipaddress import ip_interface
from typing import Any, NamedTuple
from uuid import UUID

from ovn_lb_provider.helper import syntax
from ovn_lb_provider.helper import topology as t
from ovn_lb_provider.helper.diff import HEALTH_CHECK, LOAD_BALANCER, NAT, PORT_GROUP, SWITCH_PORT
from ovn_lb_provider.model import names
from ovn_lb_provider.model.features import OvnVersion
from ovn_lb_provider.model.objects import Address, parse_address
from ovn_lb_provider.ovsdb import records

Row = Mapping[str, Any]
"""Columns as plain values: a dict for a map, a list for a set or an optional value."""
Facts = Iterator[tuple[t.Key, object]]


class Table(NamedTuple):
    columns: str
    facts: Callable[[UUID, Row], Facts]
    only_with: Mapping[str, str] | None = None
    """The server sends only the rows that have these `external_ids`."""


def _version(uuid: UUID, row: Row) -> Facts:
    yield (t.OVN_VERSION,), OvnVersion.parse(row["options"].get("northd_internal_version"))


def _switch(uuid: UUID, row: Row) -> Facts:
    provider = bool(row["external_ids"].get("neutron:provnet-physical-network"))
    yield from _datapath(t.SWITCH, t.Datapath("Logical_Switch", uuid, row["name"], provider), row)


def _router(uuid: UUID, row: Row) -> Facts:
    yield from _datapath(t.ROUTER, t.Datapath("Logical_Router", uuid, row["name"]), row)


def _datapath(lookup: t.Lookup[t.Datapath], datapath: t.Datapath, row: Row) -> Facts:
    yield (lookup, _neutron_id(row["name"])), datapath
    for row_uuid in row["load_balancer"]:
        yield (t.ATTACHED_TO, row_uuid), datapath


def _router_port(uuid: UUID, row: Row) -> Facts:
    ids = row["external_ids"]
    router_id = _neutron_id(ids.get("neutron:router_name", ""))
    network_id = _neutron_id(ids.get("neutron:network_name", ""))
    if not (router_id and network_id):
        return
    cidrs = frozenset(each.network for each in _parsed(row["networks"]))
    port = t.RouterPort(row["name"].removeprefix("lrp-"), router_id, network_id, cidrs)
    if ids.get("neutron:is_ext_gw") == "True":
        yield (t.GATEWAYS_OF, router_id), port
    else:
        yield (t.INTERFACES_OF, router_id), port
        yield (t.INTERFACES_ON, network_id), port


def _switch_port(uuid: UUID, row: Row) -> Facts:
    ids = row["external_ids"]
    port = t.Port(
        uuid=uuid,
        id=row["name"],
        ips=_ips(ids),
        enabled=row["enabled"] != [False],
        up=row["up"] == [True],
        published=tuple(sorted(row["addresses"])),
        hidden=_hidden(ids.get(syntax.HIDDEN)),
    )
    yield (t.PORT, port.id), port
    network_id = _neutron_id(ids.get("neutron:network_name", ""))
    for address in port.ips:
        yield (t.PORTS_AT, network_id, address), port
    if port.hidden:
        yield (t.HIDDEN_BY, port.hidden[0]), port
    name = ids.get("neutron:port_name", "")
    if subnet_id := names.probed_subnet(name):
        yield from probe_port(subnet_id, row)
    elif lb_id := names.vip_owner(name):
        yield (t.VIP_PORTS, lb_id), port


def probe_port(subnet_id: str, row: Row) -> Facts:
    """For a switch port with the name of one. The name alone could be a user's choice."""
    ids = row["external_ids"]
    if ids.get("neutron:device_id") == ids["neutron:port_name"]:
        network_id = _neutron_id(ids.get("neutron:network_name", ""))
        port = t.ProbePort(row["name"], network_id, _ips(ids), advertised=bool(row["addresses"]))
        yield (t.PROBE_PORTS, subnet_id), port


def _ips(ids: Mapping[str, str]) -> tuple[Address, ...]:
    addresses = []
    for cidr in ids.get("neutron:cidrs", "").split():
        with suppress(ValueError):
            addresses.append(parse_address(cidr.partition("/")[0]))
    return tuple(addresses)


def _hidden(mark: str | None) -> tuple[str, tuple[str, ...]] | None:
    with suppress(TypeError, ValueError):
        lb_id, addresses = json.loads(mark or "")
        return str(lb_id), tuple(map(str, addresses))
    return None


def _nat(uuid: UUID, row: Row) -> Facts:
    ids = row["external_ids"]
    addresses = list(_parsed([row["external_ip"], row["logical_ip"]]))
    if row["type"] != "dnat_and_snat" or "neutron:fip_port_id" not in ids or len(addresses) < 2:
        return
    floating_ip = t.FloatingIp(
        uuid=uuid,
        router_id=_neutron_id(ids.get("neutron:router_name", "")),
        port_id=ids["neutron:fip_port_id"],
        address=addresses[0].ip,
        fixed_address=addresses[1].ip,
        logical_port=next(iter(row["logical_port"]), None),
        external_mac=next(iter(row["external_mac"]), None),
        external_ids=ids,
    )
    yield (t.FLOATING_IPS, floating_ip.port_id), floating_ip
    for key in ids:
        if key.startswith(syntax.CENTRALISED):
            yield (t.CENTRALISED_BY, key.removeprefix(syntax.CENTRALISED)), floating_ip


def _load_balancer(uuid: UUID, row: Row) -> Facts:
    name, ids = row["name"], row["external_ids"]
    if lb_id := records.owner(uuid, name, ids):
        yield (t.RECORD, lb_id), ids
        yield from (((t.VIP_USERS, port_id), lb_id) for port_id in records.vip_port_ids(ids))
        return
    stored = t.StoredRow(
        uuid,
        name,
        sets={
            each: frozenset(row[each]) for each in ("protocol", "selection_fields", "health_check")
        },
        maps={each: row[each] for each in ("vips", "ip_port_mappings", "options", "external_ids")},
    )
    yield (t.ROW, uuid), stored
    # Only an Octavia provider writes this key. Neutron's own rows, and anyone else's, lack it.
    if "neutron:vip" in ids:
        yield (t.ROWS, name), stored
    for key, port_id in ids.items():
        if key.startswith(syntax.PROBE_PORT):
            yield (t.PROBE_USERS, key.removeprefix(syntax.PROBE_PORT), port_id), name


def _check(uuid: UUID, row: Row) -> Facts:
    yield (t.CHECK, uuid), t.StoredCheck(row["vip"], row["options"])


def _guard(uuid: UUID, row: Row) -> Facts:
    guard = t.StoredGuard(row["name"], frozenset(row["ports"]), frozenset(row["acls"]))
    yield (t.GUARDS, row["external_ids"].get(syntax.GUARD_OWNER, "")), guard


def _acl(uuid: UUID, row: Row) -> Facts:
    yield (t.ACL, uuid), t.Acl(**row)


def _service_monitor(uuid: UUID, row: Row) -> Facts:
    if row["status"]:
        protocol = next(iter(row["protocol"]), "tcp")
        with suppress(ValueError):
            key = (t.VERDICT, row["logical_port"], parse_address(row["ip"]), row["port"], protocol)
            yield key, row["status"] == ["online"]


def _neutron_id(name: str) -> str:
    return name.removeprefix("neutron-")


def _parsed(texts: Iterable[str]) -> Iterator[Any]:
    for text in texts:
        with suppress(ValueError):
            yield ip_interface(text)


NORTHBOUND = {
    "NB_Global": Table("options", _version),
    "Logical_Switch": Table("name external_ids load_balancer", _switch),
    "Logical_Router": Table("name load_balancer", _router),
    "Logical_Router_Port": Table("name networks external_ids", _router_port),
    SWITCH_PORT: Table("name addresses enabled up external_ids", _switch_port),
    NAT: Table("type external_ip logical_ip logical_port external_mac external_ids", _nat),
    LOAD_BALANCER: Table(
        "name protocol selection_fields health_check vips ip_port_mappings options external_ids",
        _load_balancer,
    ),
    HEALTH_CHECK: Table("vip options", _check),
    PORT_GROUP: Table("name ports acls external_ids", _guard, only_with=syntax.GUARD),
    "ACL": Table("direction priority match action", _acl, only_with=syntax.GUARD),
}
SOUTHBOUND = {"Service_Monitor": Table("logical_port ip port protocol status", _service_monitor)}
