"""The columns that we monitor, and the facts that each row yields.

Every relation is read from Neutron's `external_ids`. The `ports` and `nat` columns, which change
with every port in the cloud, are not monitored.
"""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from ipaddress import ip_interface, ip_network
from sys import intern
from typing import Any, NamedTuple
from uuid import UUID

from ovn_lb_provider import strict_json
from ovn_lb_provider.helper import syntax
from ovn_lb_provider.helper import topology as t
from ovn_lb_provider.helper.canary import ADDRESS_SET
from ovn_lb_provider.helper.diff import HEALTH_CHECK, LOAD_BALANCER, NAT
from ovn_lb_provider.helper.node_checks import stored_checks
from ovn_lb_provider.helper.port_groups import PORT_GROUP, SWITCH_PORT
from ovn_lb_provider.helper.proxies import stored_spec
from ovn_lb_provider.model import names
from ovn_lb_provider.model.features import OvnVersion
from ovn_lb_provider.model.objects import Address, parse_address
from ovn_lb_provider.ovsdb import nodes, records

Row = Mapping[str, Any]
"""Columns as plain values: a dict for a map, a list for a set or an optional value."""
Facts = Iterator[tuple[t.Key, object]]

ROUTER_PORT = "Logical_Router_Port"


class Table(NamedTuple):
    columns: str
    facts: Callable[[UUID, Row], Facts]
    where: Sequence[tuple[str, str, object]] = ()
    """The server sends only the rows that meet one of these conditions."""


def _global(uuid: UUID, row: Row) -> Facts:
    yield (t.OVN_VERSION,), OvnVersion.parse(row["options"].get("northd_internal_version"))
    if row["options"].get("debug_drop_collector_set", "0") != "0":
        yield (t.SAMPLES_DROPS,), True
    yield (t.NB_CFG,), row["nb_cfg"]
    yield (t.SB_CFG,), row["sb_cfg"]
    dead = syntax.suffixed(row["external_ids"], syntax.DEAD_CHASSIS)
    yield (t.DEAD_CHASSIS,), dead
    yield from (((t.IS_DEAD, name), True) for name in dead)
    if known := nodes.read(row["external_ids"]):
        yield (t.NODES,), known
        yield (t.ANY_NODE,), True
        if any(each.max_proxies for each in known.values()):
            yield (t.CAN_PROXY,), True
        yield from (((t.IS_ALIVE, name), True) for name in known if known[name].alive)
    if owner_id := row["external_ids"].get(syntax.CHECKERS_OWNER):
        yield (t.CHECKERS_OWNER,), owner_id


def _switch(uuid: UUID, row: Row) -> Facts:
    config = t.SwitchConfig(uuid, row["other_config"])
    yield (t.SWITCH_CONFIG, neutron_id(row["name"])), config
    if (mtu := row["external_ids"].get("neutron:mtu", "")).isdecimal():
        yield (t.MTU, neutron_id(row["name"])), int(mtu)
    for lb_id in syntax.suffixed(config.other_config, syntax.STATELESS_FOR):
        yield (t.STATELESS_FOR, lb_id), config
    yield from _datapath(t.SWITCH, t.Datapath("Logical_Switch", uuid, row["name"]), row)


def _router(uuid: UUID, row: Row) -> Facts:
    yield from _datapath(t.ROUTER, t.Datapath("Logical_Router", uuid, row["name"]), row)
    if row["enabled"] == [False]:
        yield (t.IS_DISABLED, neutron_id(row["name"])), True
    if row["static_routes"]:
        yield (t.ROUTES_OF, neutron_id(row["name"])), tuple(sorted(row["static_routes"]))


def _static_route(uuid: UUID, row: Row) -> Facts:
    if row["policy"] != ["src-ip"]:
        next_hop = next((each.ip for each in _parsed([row["nexthop"]])), None)
        with suppress(ValueError):
            yield (t.ROUTE, uuid), t.Route(ip_network(row["ip_prefix"], strict=False), next_hop)


def _datapath(lookup: t.Lookup[t.Datapath], datapath: t.Datapath, row: Row) -> Facts:
    yield (lookup, neutron_id(row["name"])), datapath
    for row_uuid in row["load_balancer"]:
        yield (t.ATTACHED_TO, row_uuid), datapath


def _router_port(uuid: UUID, row: Row) -> Facts:
    ids = row["external_ids"]
    router_id = neutron_id(ids.get("neutron:router_name", ""))
    network_id = neutron_id(ids.get("neutron:network_name", ""))
    if not (router_id and network_id) or (is_gateway := _is_gateway(row)) is None:
        return
    networks = list(_parsed(row["networks"]))
    cidrs, ips = frozenset(each.network for each in networks), frozenset(e.ip for e in networks)
    port_id, subnet_ids = row["name"].removeprefix("lrp-"), ids.get("neutron:subnet_ids", "")
    port = t.RouterPort(port_id, router_id, network_id, cidrs, ips, subnet_ids)
    if is_gateway:
        yield (t.GATEWAYS_OF, router_id), port
        yield (t.GATEWAYS_ON, network_id), port
        yield (t.IS_EXTERNAL, network_id), True
    else:
        yield (t.INTERFACES_OF, router_id), port
        yield (t.INTERFACES_ON, network_id), port


def _is_gateway(router_port: Row) -> bool | None:
    """Return None for an unmarked port with no peer. Neutron 22 marks only the switch's side."""
    if mark := router_port["external_ids"].get("neutron:is_ext_gw"):
        return bool(mark == "True")
    if peer := router_port["peer"]:
        return bool(peer["external_ids"].get("neutron:device_owner") == "network:router_gateway")
    return None


def router_port_name(table: str, row: Row) -> str | None:
    """Return the name of the router port that a row is, or is the peer of."""
    if table == SWITCH_PORT and row["type"] == "router":
        return f"lrp-{row['name']}"
    return row["name"] if table == ROUTER_PORT else None


def _switch_port(uuid: UUID, row: Row) -> Facts:
    ids = row["external_ids"]
    groups = tuple(map(intern, ids.get("neutron:security_group_ids", "").split()))
    port = t.SwitchPort(
        uuid=uuid,
        id=row["name"],
        ips=_ips(ids),
        enabled=row["enabled"] != [False],
        up=row["up"] == [True],
        published=tuple(sorted(row["addresses"])),
        hidden=_hidden(ids.get(syntax.HIDDEN)),
        project_id=intern(ids.get("neutron:project_id", "")),
        type=row["type"],
        has_security_groups=bool(groups),
    )
    yield (t.PORT, port.id), port
    if port.type == "localnet":
        yield (t.ALL_LOCALNETS,), uuid
    network_id = neutron_id(ids.get("neutron:network_name", ""))
    name = ids.get("neutron:port_name", "")
    if found := [*node_port(port.id, network_id, port.published, ids)]:
        yield from found
        return
    for address in port.ips:
        yield (t.PORTS_AT, network_id, address), port
    if port.hidden:
        yield (t.HIDDEN_BY, port.hidden[0]), port
    if subnet_id := names.probed_subnet(name):
        yield from probe_port(subnet_id, row)
        return
    if port.project_id:
        yield (t.PROJECTS_ON, network_id), port.project_id
    if lb_id := names.vip_owner(name):
        yield (t.VIP_PORTS, lb_id), port
    elif groups:
        yield (t.SECURITY_GROUPS_ON, network_id), groups


def probe_port(subnet_id: str, row: Row) -> Facts:
    """Yield a probe port, if the device id agrees with the name, which a user could choose."""
    ids = row["external_ids"]
    if ids.get("neutron:device_id") == ids["neutron:port_name"]:
        network_id = neutron_id(ids.get("neutron:network_name", ""))
        advertised, project_id = bool(row["addresses"]), ids.get("neutron:project_id", "")
        port = t.ProbePort(row["name"], network_id, _ips(ids), advertised, project_id)
        yield (t.PROBE_PORTS, subnet_id), port


def node_port(
    port_id: str, network_id: str, published: Iterable[str], ids: Mapping[str, str]
) -> Facts:
    """Yield a port that is named like a checker or a proxy instance."""
    if not (owner := ids.get("neutron:device_owner", "")).startswith("ovn-lb:"):
        return
    label, _, node = ids.get("neutron:device_id", "").partition("/")
    addresses = tuple(_parsed(ids.get("neutron:cidrs", "").split()))
    mac = next((each.split()[0] for each in published if ":" in each), "")
    roles = (
        (names.CHECKER, t.CHECKER_PORTS, t.CHECKERS_ON),
        (names.PROXY, t.PROXY_PORTS, t.PROXIES_ON),
    )
    for role, by_key, by_node in roles:
        if key := role.key_of(ids.get("neutron:port_name", ""), owner):
            project_id = ids.get("neutron:project_id", "")
            port = t.NodePort(port_id, network_id, key, mac, addresses, label, node, project_id)
            yield (by_key, key), port
            yield (by_node, node), port


def _ips(ids: Mapping[str, str]) -> tuple[Address, ...]:
    addresses = []
    for cidr in ids.get("neutron:cidrs", "").split():
        with suppress(ValueError):
            addresses.append(parse_address(cidr.partition("/")[0]))
    return tuple(addresses)


def _hidden(mark: str | None) -> tuple[str, tuple[str, ...]] | None:
    if mark:
        with suppress(ValueError):
            return strict_json.decode(mark, tuple[str, tuple[str, ...]])
    return None


def _nat(uuid: UUID, row: Row) -> Facts:
    ids = row["external_ids"]
    addresses = list(_parsed([row["external_ip"], row["logical_ip"]]))
    if row["type"] == "snat" and addresses:
        yield (t.HAS_SNAT, addresses[0].ip), True
    if row["type"] != "dnat_and_snat" or "neutron:fip_port_id" not in ids or len(addresses) < 2:
        return
    floating_ip = t.FloatingIp(
        uuid=uuid,
        router_id=neutron_id(ids.get("neutron:router_name", "")),
        port_id=ids["neutron:fip_port_id"],
        address=addresses[0].ip,
        fixed_address=addresses[1].ip,
        logical_port=next(iter(row["logical_port"]), None),
        external_mac=next(iter(row["external_mac"]), None),
        external_ids=ids,
    )
    yield (t.FLOATING_IPS, floating_ip.port_id), floating_ip
    yield (t.FLOATING_IPS_AT, floating_ip.router_id, floating_ip.fixed_address), floating_ip
    for lb_id in syntax.suffixed(ids, syntax.CENTRALISED):
        yield (t.CENTRALISED_BY, lb_id), floating_ip


def _load_balancer(uuid: UUID, row: Row) -> Facts:
    name, ids = row["name"], row["external_ids"]
    if lb_id := records.owner(uuid, name, ids):
        yield (t.RECORD, lb_id), ids
        yield (t.ANY_RECORD,), True
        yield (t.POOL_POINTERS, lb_id), frozenset(row["health_check"])
        yield from (((t.VIP_USERS, port_id), lb_id) for port_id in records.vip_port_ids(ids))
        return
    if ids.get("neutron:device_owner") == "port_forwarding_plugin":
        yield from _forwardings(uuid, row)
        return
    stored = t.StoredRow(
        uuid,
        name,
        sets={
            each: frozenset(row[each]) for each in ("protocol", "selection_fields", "health_check")
        },
        maps={each: row[each] for each in ("vips", "ip_port_mappings", "options", "external_ids")},
    )
    yield (t.ROWS_NAMED, name), stored
    if syntax.ROW in ids:
        yield (t.ROWS, ids[syntax.ROW].partition("/")[0]), stored
    # Only an Octavia provider writes this key. Neutron's own rows, and anyone else's, lack it.
    elif "neutron:vip" in ids:
        yield (t.ROWS, name), stored
    for subnet_id, port_id in syntax.suffixed(ids, syntax.PROBE_PORT).items():
        yield (t.PROBE_USERS, subnet_id, port_id), True
        yield (t.ANY_MAPPING,), True
    if spec := stored_spec(ids):
        yield (t.PROXY_SPEC, spec.lb_id), t.StoredSpec(spec, uuid.hex)
    by_subnet = defaultdict(list)
    for _, pool in sorted(stored_checks(ids)):
        by_subnet[pool.subnet_id].append(pool)
    for subnet_id, pools in by_subnet.items():
        owner = pools[0].project_id, pools[0].network_id
        yield (t.NODE_CHECKS, subnet_id), t.SubnetChecks(*owner, tuple(pools))


def _forwardings(uuid: UUID, row: Row) -> Facts:
    by_target, protocol = defaultdict(list), next(iter(row["protocol"]), "tcp")
    for vip, backend in sorted(row["vips"].items()):
        with suppress(ValueError):
            (address, port), (fixed, fixed_port) = vip.split(":"), backend.split(":")
            by_target[parse_address(fixed)].append(
                t.Forwarding(uuid, protocol, parse_address(address), int(port), int(fixed_port))
            )
    router_id = neutron_id(row["external_ids"].get("neutron:router_name", ""))
    for target, found in by_target.items():
        yield (t.FORWARDINGS, router_id, target), tuple(found)


def _check(uuid: UUID, row: Row) -> Facts:
    yield (t.CHECK, uuid), t.StoredCheck(row["vip"], row["options"])
    if mark := row["external_ids"].get(syntax.OVERRIDES):
        with suppress(ValueError):
            lb_id, parent = mark.split("/")
            yield (t.OVERRIDDEN_BY, lb_id), (t.Override(UUID(parent), row["vip"]), uuid)


def _port_group(uuid: UUID, row: Row) -> Facts:
    ids, ports = row["external_ids"], frozenset(row["ports"])
    if ids.items() >= syntax.SHARED_ACLS.items():
        # Without its ACLs, so that one load balancer's change wakes no other.
        yield (t.SHARED_GROUP_PORTS, row["name"]), ports
        return
    group = t.StoredPortGroup(row["name"], ports, frozenset(row["acls"]))
    if group.name == syntax.CANARY:
        yield (t.CANARY_GROUP,), group
    else:
        yield (t.PORT_GROUPS, ids.get(syntax.PORT_GROUP_OWNER, "")), group


def _address_set(uuid: UUID, row: Row) -> Facts:
    if row["name"] == syntax.CANARY:
        yield (t.HAS_CANARY_SET,), True


def _acl(uuid: UUID, row: Row) -> Facts:
    acl = t.Acl(row["direction"], row["priority"], row["match"], row["action"])
    ids = row["external_ids"]
    if (name := ids.get(syntax.ACL_GROUP)) and (lb_id := ids.get(syntax.PORT_GROUP_OWNER)):
        yield (t.SHARED_ACLS, lb_id), t.SharedAcl(uuid, name, acl)
    elif row["action"] == _STATELESS and (group := re.search(r"@pg_(\w+)", row["match"])):
        yield (t.IS_STATELESS, group[1].replace("_", "-")), True
    else:
        yield (t.ACL, uuid), acl


def _service_monitor(uuid: UUID, row: Row) -> Facts:
    if row["status"]:
        protocol = next(iter(row["protocol"]), "tcp")
        with suppress(ValueError):
            key = (t.VERDICT, row["logical_port"], parse_address(row["ip"]), row["port"], protocol)
            yield key, row["status"] == ["online"]


def _port_binding(uuid: UUID, row: Row) -> Facts:
    yield from (((t.BOUND_TO, row["logical_port"]), each) for each in row["chassis"])


def _chassis(uuid: UUID, row: Row) -> Facts:
    yield (t.CHASSIS_NAME, uuid), row["name"]
    mappings = row["other_config"].get("ovn-bridge-mappings", "").split(",")
    physnets = frozenset(each.partition(":")[0].strip() for each in mappings)
    found = re.search(r"availability-zones=([^,]*)", row["other_config"].get("ovn-cms-options", ""))
    zones = tuple(sorted(filter(None, found[1].split(":")))) if found else ()
    yield (t.HOST, row["name"]), t.Host(row["hostname"], physnets, zones)


def _chassis_private(uuid: UUID, row: Row) -> Facts:
    # One whose `Chassis` row was deleted binds nothing, and has no say.
    if row["chassis"]:
        # A clock that is far ahead would make all the other chassis seem long gone.
        answered_at = min(row["nb_cfg_timestamp"] / 1000, time.time())
        yield (t.ALL_CHASSIS,), t.Chassis(row["name"], row["nb_cfg"], answered_at)


def neutron_id(name: str) -> str:
    return name.removeprefix("neutron-")


def _parsed(texts: Iterable[str]) -> Iterator[Any]:
    for text in texts:
        with suppress(ValueError):
            yield ip_interface(text)


_STATELESS = "allow-stateless"
_IS_CANARY = "name", "==", syntax.CANARY
_IS_OURS = [("external_ids", "includes", each) for each in (syntax.OUR_ACLS, syntax.SHARED_ACLS)]

NORTHBOUND = {
    "NB_Global": Table("options nb_cfg sb_cfg external_ids", _global),
    "Logical_Switch": Table("name other_config external_ids load_balancer", _switch),
    "Logical_Router": Table("name enabled load_balancer static_routes", _router),
    "Logical_Router_Static_Route": Table("ip_prefix nexthop policy", _static_route),
    ROUTER_PORT: Table("name networks external_ids", _router_port),
    SWITCH_PORT: Table("name type addresses enabled up external_ids", _switch_port),
    NAT: Table("type external_ip logical_ip logical_port external_mac external_ids", _nat),
    LOAD_BALANCER: Table(
        "name protocol selection_fields health_check vips ip_port_mappings options external_ids",
        _load_balancer,
    ),
    HEALTH_CHECK: Table("vip options external_ids", _check),
    PORT_GROUP: Table("name ports acls external_ids", _port_group, [*_IS_OURS, _IS_CANARY]),
    ADDRESS_SET: Table("name", _address_set, [_IS_CANARY]),
    "ACL": Table(
        "direction priority match action external_ids",
        _acl,
        [*_IS_OURS, ("action", "==", _STATELESS)],
    ),
}
SOUTHBOUND = {
    "Service_Monitor": Table("logical_port ip port protocol status", _service_monitor),
    "Port_Binding": Table("logical_port chassis", _port_binding, [("chassis", "!=", ())]),
    "Chassis": Table("name hostname other_config", _chassis),
    "Chassis_Private": Table("name chassis nb_cfg nb_cfg_timestamp", _chassis_private),
}
