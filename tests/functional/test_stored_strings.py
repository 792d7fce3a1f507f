"""The names, keys and UUIDs that the provider leaves in OVN and Neutron.

A later release finds its own rows by these, so a rename in the code must not reach them. Lines may
be added to `stored-strings.txt`; changing one takes a migration. `test_surface.py` pins what the
Kubernetes side stores.
"""

from pathlib import Path

from ovn_lb_provider.agent.core import LOCK
from ovn_lb_provider.helper import syntax
from tests.functional.octavia import LISTENER, MEMBER, MONITOR, POOL

A, B, BEHIND = "10.0.0.10", "10.0.0.100", "10.0.1.10"
LB = "11111111-1111-1111-1111-111111111111"
GOLDEN = Path(__file__).parent / "stored-strings.txt"
TABLES = "Load_Balancer", "Load_Balancer_Health_Check", "Port_Group", "ACL", "Logical_Switch", "NAT"


def served(name, protocol, port, *members, listener=(), **pool):
    """A listener and its monitored pool, whose ids all begin with `name`."""
    common = {"pool_id": f"{name}-pool"}
    ends = {"listener_id": f"{name}-listener", "default_pool_id": f"{name}-pool"}
    check = "UDP-CONNECT" if protocol == "UDP" else protocol
    return [
        (LISTENER, {**ends, "protocol": protocol, "protocol_port": port, **dict(listener)}),
        (POOL, {**common, "protocol": protocol, **pool}),
        (MONITOR, {**common, "healthmonitor_id": f"{name}-monitor", "type": check}),
        *(
            (MEMBER, {**common, "member_id": f"{name}-member-{number}", **each})
            for number, each in enumerate(members)
        ),
    ]


def build(rig):
    rig.pretend_ovn("26.03")
    rig.add_gateway()
    rig.neutron.add_segment("back", "provnet-back")
    rig.neutron.make_stateless(rig.machines[B].id)
    rig.neutron.add_floating_ip("router", rig.machines[A].id, A, "172.24.4.2", distributed=True)
    rig.neutron.add_port_forwarding("router", "172.24.4.3:8080", "10.0.0.200:80")
    rig.verdicts("online", A, B, BEHIND)
    rig.settle()
    members = {"address": A, "weight": 2}, {"address": BEHIND}, {"address": B, "backup": True}
    rig.octavia.create_lb(
        rig.front,
        *served("web", "TCP", 80, *members, listener={"allowed_cidrs": ["10.0.0.0/8"]}),
        *served("dns", "UDP", 53, {"address": A}, session_persistence={"type": "SOURCE_IP"}),
        additional=[rig.front6],
        loadbalancer_id=LB,
        vip_address="10.0.0.200",
    )
    rig.settle()
    rig.add_floating_ip(LB)
    rig.settle()


def in_ovn(rig):
    for table in TABLES:
        for row in rig.nb.rows(table):
            entries = row["external_ids"] | row.get("other_config", {})
            if entries.pop("revision", None):  # A record, whose revision is random.
                yield f"record {row['name']} is row {row['_uuid']}"
                yield from (f"record {key} = {value}" for key, value in entries.items())
                continue
            if str(row.get("name")).startswith((LB, "ovn_lb_")):
                yield f"{table} named {row['name']}"
            else:
                entries = {k: v for k, v in entries.items() if k.startswith("ovn-lb:")}
            yield from (f"{table} {key} = {value}".strip() for key, value in entries.items())


def in_neutron(rig):
    for port in rig.neutron.all_ports.values():
        if port.name in rig.neutron.provider_ports():
            yield f"port {port.name} of device {port.device_id}"


def test_what_a_load_balancer_leaves_in_ovn_and_neutron(rig):
    build(rig)
    assert sorted({*in_ovn(rig), *in_neutron(rig)}) == GOLDEN.read_text().splitlines()


def test_the_names_that_only_a_failure_or_another_agent_meets():
    assert LOCK == "ovn_lb_provider_agent"
    assert syntax.DEAD_CHASSIS == "ovn-lb:dead-chassis:"
    assert syntax.CANARY == "ovn_lb_canary"
    assert syntax.HELD == "ovn-lb:held"
    assert syntax.NEW_UNTIL == "ovn-lb:new-until:"
    assert syntax.HIDDEN == "ovn-lb:hidden"
