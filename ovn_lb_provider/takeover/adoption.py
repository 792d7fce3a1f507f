"""What ovn-octavia-provider left in OVN, as our facts.

Adoption needs no code of its own. Its rows have the load balancer's id and no record, so the agent
rebuilds the record from Octavia and replaces them in one transaction. Nothing is believed of what
they say, which is why their damage does not matter. Only the probe ports need care.
"""

from collections.abc import Callable, Mapping
from uuid import UUID

from ovn_lb_provider.helper.diff import LOAD_BALANCER
from ovn_lb_provider.helper.port_groups import SWITCH_PORT
from ovn_lb_provider.helper.topology import PROBE_USERS, VIP_USERS, StoredRow
from ovn_lb_provider.ovsdb import facts
from ovn_lb_provider.ovsdb.facts import Facts, Row, Table

PACKAGE = "ovn-octavia-provider"
LOCK = "neutron_ovn_octavia_event_lock"
"""Held by its agent. Its API workers take none."""
PROBE_PREFIX = "ovn-lb-hm-"
PROBE_OWNER = "ovn-lb-hm:distributed"


def is_inherited(row: StoredRow) -> bool:
    return _is_theirs(row.maps["external_ids"])


def _is_theirs(external_ids: Mapping[str, str]) -> bool:
    return "neutron:vip" in external_ids and "enabled" in external_ids


def _probe_port(uuid: UUID, row: Row) -> Facts:
    name = row["external_ids"].get("neutron:port_name", "")
    if name.startswith(PROBE_PREFIX):
        yield from facts.probe_port(name.removeprefix(PROBE_PREFIX), row)


def _ports_in_use(uuid: UUID, row: Row) -> Facts:
    """Yield the ports that an inherited row may use: any probe port in its members' subnets."""
    ids = row["external_ids"]
    if not _is_theirs(ids):
        return
    yield (VIP_USERS, ids.get("neutron:vip_port_id")), row["name"]
    for key, members in ids.items():
        if row["ip_port_mappings"] and key.startswith("pool_"):
            for member in members.split(","):
                yield (PROBE_USERS, member.rpartition("_")[2], None), True


def _with(table: Table, more: Callable[[UUID, Row], Facts]) -> Table:
    def both(uuid: UUID, row: Row) -> Facts:
        yield from table.facts(uuid, row)
        yield from more(uuid, row)

    return table._replace(facts=both)


NORTHBOUND = facts.NORTHBOUND | {
    SWITCH_PORT: _with(facts.NORTHBOUND[SWITCH_PORT], _probe_port),
    LOAD_BALANCER: _with(facts.NORTHBOUND[LOAD_BALANCER], _ports_in_use),
}
