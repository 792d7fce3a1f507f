"""What 2,000 load balancers cost OVN, under either provider, with a real northd."""

from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks import databases, report, world
from benchmarks.databases import CHANGES, Central
from benchmarks.workers.stand_ins import crowd_records
from ovn_lb_provider.helper import operations as ops
from ovn_lb_provider.ovsdb import records
from sandbox import peers, releases
from sandbox.ovsdb import OvsdbServer

SIZE = 2000
_CHASSIS = "chassis"


def _populate(central: Central, monitored: bool) -> None:
    sites = world.crowd(SIZE)
    for site in sites:
        central.write_nb(databases.site_rows(site, site.load_balancers, site.machines))
    central.sync()
    ports = (site.id("machine", n) for site in sites for n in range(site.machines))
    bindings = [databases.binding(each, _CHASSIS) for each in ports]
    central.write_sb(databases.chassis_rows([_CHASSIS]) + bindings)
    central.write_nb([each for site in sites for each in crowd_records(site, monitored)])
    central.wait_until_idle()


def _megabytes(server: OvsdbServer) -> float:
    server.appctl("ovsdb-server/compact")
    return server.file.stat().st_size / 2**20


def _costs(central: Central, worker: Callable[..., Any]) -> list[float]:
    central.sync()
    passing = {"op": "update", "table": "Service_Monitor", "where": [], "row": {"status": "online"}}
    central.write_sb([passing])
    central.wait_until_idle()
    change = worker("northd_seconds", central.nb.unix, central.sb.unix, central.northd.pid)
    port = central.northd_seconds_for_a_port(world.Site(1))
    return [_megabytes(central.nb), _megabytes(central.sb), 1000 * change, 1000 * port]


def _breakdown(central: Central) -> None:
    """Show what our records and port groups cost, and what `Load_Balancer_Group` would save."""
    record = records.NAME_PREFIX + world.Site(0).id("lb", 0)
    edits = (["set", "Load_Balancer", record, f"external_ids:note={n}"] for n in range(CHANGES))
    print(f"A write to a record alone costs northd {1000 * central.northd_seconds(edits):.1f} ms.")
    central.nb.ctl("remove", "Load_Balancer", record, "external_ids", "note")
    without_port_groups = [{"op": "delete", "table": "Port_Group", "where": []}]
    for name, change in (
        ("No port groups", without_port_groups),
        ("And in groups", _grouping(central)),
    ):
        central.write_nb(change)
        port = 1000 * central.northd_seconds_for_a_port(world.Site(1))
        print(f"{name}: {_megabytes(central.nb):.2f} MB, and {port:.1f} ms for a port.", flush=True)
    no_group = {"op": "update", "where": [], "row": {"load_balancer_group": ops.encode(())}}
    detach = [no_group | {"table": each} for each in ("Logical_Router", "Logical_Switch")]
    central.write_nb([*detach, {"op": "delete", "table": "Load_Balancer_Group", "where": []}])


def _grouping(central: Central) -> list[ops.Operation]:
    """Put each site's rows into a group, which its switch and its router have in their place."""
    (found,) = databases.transact(
        databases.endpoint(central.nb), [ops.select("Logical_Router", [], "name", "load_balancer")]
    )
    attached, operations = {row["name"]: row["load_balancer"] for row in found["rows"]}, []
    for n, site in enumerate(world.crowd(SIZE)):
        router, switch = (f"neutron-{site.id(each)}" for each in ("router", "network"))
        group = ops.NewRow(f"group{n}")
        operations.append(ops.insert("Load_Balancer_Group", group, name=router))
        operations[-1]["row"]["load_balancer"] = attached[router]
        for table, name in ("Logical_Router", router), ("Logical_Switch", switch):
            operations += ops.update_named(table, name, load_balancer=(), load_balancer_group=group)
    return operations


def _measure(monitored: bool, peer: bool) -> list[list[object]]:
    run, shape = databases.worker, "Monitored" if monitored else "No monitor"
    with databases.central() as central:
        _populate(central, monitored)
        run("ours", "build_rows", central.nb.unix, central.sb.unix, SIZE)
        rows = [[shape, "Ours", *_costs(central, partial(run, "ours"))]]
        if not monitored:
            _breakdown(central)
        if peer:
            central.northd.pause()
            run("ours", "hand_over", central.nb.unix, central.sb.unix, SIZE)
            central.northd.resume()
            theirs = partial(run, "incumbent", venv=peers.incumbent())
            rows.append([shape, "Incumbent", *_costs(central, theirs)])
    return rows


def main(peer: bool = True) -> dict[str, tuple[float, float]]:
    costs = "Northbound MB", "Southbound MB", "northd, ms for a change", "For a port elsewhere"
    rows = [row for monitored in (False, True) for row in _measure(monitored, peer)]
    title = f"OVN {releases.chosen()} with {SIZE:,} load balancers"
    report.table(title, ["Pools", "Provider", *costs], rows)
    return {}
