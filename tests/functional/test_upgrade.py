"""The rows of earlier releases, and those of ovn-octavia-provider, are corrected at the start."""

from ipaddress import ip_address, ip_network
from uuid import UUID, uuid4, uuid5

import pytest

from ovn_lb_provider.helper import operations as ops
from ovn_lb_provider.helper.topology import Route, SubnetRoutes
from tests.functional.neutron import NOTED_MAC
from tests.functional.octavia import MEMBER
from tests.functional.rig import content

A, B, THEIRS = "10.0.0.10", "10.0.0.100", "10.0.5.10"
VIP = "10.0.0.200:80"
NAMESPACE = UUID("6f0b8c1e-5d0a-4c57-9a43-1c7e2b9d64f1")
"""Earlier releases derived a row's UUID from this, and left no other mark on it."""


def replace_rows(rig, ids, rows, attached_to=("front", "back", "router")):
    """Stop the agent, and put `rows`, which are columns by UUID, in the place of ours."""
    rig.stop_agent()
    for suffix in "", "-routers", "-replies", "-flush":
        rig.nb.transact(ops.delete_named("Load_Balancer", ids.lb + suffix))
    for uuid, columns in rows.items():
        external_ids = {"neutron:vip": "10.0.0.200"} | columns.pop("external_ids", {})
        columns = {"name": ids.lb, "protocol": "tcp", "external_ids": external_ids} | columns
        rig.nb.transact(ops.insert("Load_Balancer", uuid, **columns))
        for name in attached_to:
            kind = "lr" if name in ("router", "theirs") else "ls"
            rig.nb_server.ctl(f"{kind}-lb-add", f"neutron-{name}", str(uuid))


def derived(ids, key):
    return uuid5(NAMESPACE, f"{ids.lb}/{key}")


def start(rig):
    rig.start_agent()
    rig.settle()


def test_a_row_is_known_by_its_derived_uuid_and_keeps_the_order_of_its_backends(rig):
    ids = rig.lb(A, B, vip_address="10.0.0.200")
    wanted, uuid = content(rig.row(ids.lb)), derived(ids, "tcp/False/None")
    vips = {VIP: f"{B}:80,{A}:80"}
    replace_rows(rig, ids, {uuid: {"vips": vips}})
    start(rig)
    assert rig.serving(ids.lb) == [wanted | {"_uuid": str(uuid), "vips": vips}]


def test_a_roster_leaves_the_router_that_would_announce_its_address(rig):
    ids = rig.lb(A, vip_address="10.0.0.200")
    rig.octavia.create(MEMBER, ids.lb, pool_id=ids.pool, address=B, backup=True)
    rig.settle()
    wanted, uuid = [*map(content, rig.serving(ids.lb))], derived(ids, "tcp/roster")
    replace_rows(rig, ids, {uuid: {"vips": {"127.0.0.1:80": f"{A}:80,{B}:80"}}})
    start(rig)
    rows = rig.serving(ids.lb)
    assert [*map(content, rows)] == wanted
    assert [row["attached_to"] for row in rows if row["_uuid"] == str(uuid)] == [set()]


def test_a_row_that_cuts_connections_goes_on_doing_so_with_the_same_entries(rig):
    ids = rig.lb(A, B, monitored=False, vip_address="10.0.0.200", flavor={"cut_connections": True})
    rig.octavia.update(ids.members[A], weight=2)
    rig.settle()
    uuid, listed = derived(ids, "tcp/False/None"), [f"{A}:80", f"{B}:80", f"{A}:80"]
    columns = {"vips": {VIP: ",".join(listed)}, "options": {"ct_flush": "true"}}
    replace_rows(rig, ids, {uuid: columns})
    start(rig)
    (flush,) = rig.serving(f"{ids.lb}-flush")
    assert (flush["_uuid"], flush["options"]) == (str(uuid), {"ct_flush": "true"})
    assert (sorted(flush["vips"][VIP].split(",")), rig.backends(ids.lb)) == (sorted(listed), listed)


@pytest.mark.parametrize("maker", ["an earlier release", "ovn-octavia-provider"])
def test_a_row_leaves_another_projects_network_router_and_machine(rig, maker):
    rig.add_shared_network()
    ids = rig.lb(A, THEIRS, vip_address="10.0.0.200")
    wanted = [*map(content, rig.serving(ids.lb))]
    columns = {
        "vips": {VIP: f"{A}:80,{THEIRS}:80"},
        "ip_port_mappings": {THEIRS: f"{rig.machines[THEIRS].id}:10.0.5.2"},
        "external_ids": {f"pool_{ids.pool}": f"member_{ids.members[THEIRS]}_{THEIRS}:80_shared-0"},
    }
    uuid = derived(ids, "tcp/False/None")
    if maker == "ovn-octavia-provider":
        uuid = uuid4()
        columns["external_ids"] |= {"enabled": "True", "ls_refs": "{}"}
    replace_rows(rig, ids, {uuid: columns}, ["front", "back", "shared", "router", "theirs"])
    if maker == "ovn-octavia-provider":
        rig.nb_server.ctl("lb-del", f"ovn-lb-record-{ids.lb}")
    start(rig)
    assert [*map(content, rig.serving(ids.lb))] == wanted
    assert rig.row(ids.lb)["attached_to"] == {"front", "back", "router"}
    assert THEIRS not in rig.row(ids.lb)["ip_port_mappings"]


def test_the_preview_names_an_address_that_leaves_a_network_which_another_stays_on(rig):
    shared = rig.add_shared_network()
    rig.add_gateway()
    routes = {"0.0.0.0/0": "10.0.5.1", "172.24.4.0/24": "10.0.5.3"}
    routes = tuple(Route(ip_network(to), ip_address(via)) for to, via in routes.items())
    rig.neutron.routes["shared"] = (SubnetRoutes(shared.cidr, routes),)
    ids = rig.lb(A, monitored=False, vip_address="10.0.0.200")
    rig.add_floating_ip(ids.lb)
    rig.settle()
    assert rig.cli("doctor")[0] == 0

    rig.stop_agent()
    (row,) = (each for each in rig.serving(ids.lb) if VIP in each["vips"])
    rig.nb_server.ctl("ls-lb-add", "neutron-shared", row["_uuid"])
    assert "attachment to neutron-shared for 10.0.0.200" in str(rig.cli("diff")[1])


def test_another_projects_floating_ip_is_distributed_again(rig):
    rig.add_gateway()
    rig.add_shared_network()
    port_id = rig.machines[THEIRS].id
    rig.neutron.add_floating_ip("router", port_id, THEIRS, "172.24.4.2", distributed=True)
    ids, nat = rig.lb(THEIRS), rig.nat("172.24.4.2")
    rig.add_floating_ip(ids.lb)
    rig.stop_agent()
    marked = nat["external_ids"] | {f"ovn-lb:centralised-by:{ids.lb}": ""}
    central = {"logical_port": (), "external_mac": (), "external_ids": marked}
    rig.nb.transact(ops.update("NAT", UUID(nat["_uuid"]), **central))
    start(rig)
    now = rig.nat("172.24.4.2")
    assert (now["logical_port"], now["external_mac"]) == (port_id, NOTED_MAC)
    assert now["external_ids"] == nat["external_ids"]
