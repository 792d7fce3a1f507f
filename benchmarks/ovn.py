"""What 2,000 load balancers cost OVN, under either provider, with a real northd."""

from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks import databases, report, world
from benchmarks.databases import Central
from benchmarks.workers.stand_ins import crowd_records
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


def _measure(monitored: bool, peer: bool) -> list[list[object]]:
    run, shape = databases.worker, "Monitored" if monitored else "No monitor"
    with databases.central() as central:
        _populate(central, monitored)
        before = _megabytes(central.nb), _megabytes(central.sb)
        print(f"Before any serving row: {before[0]:.1f} and {before[1]:.1f} MB", flush=True)
        run("ours", "build_rows", central.nb.unix, central.sb.unix, SIZE)
        rows = [[shape, "Ours", *_costs(central, partial(run, "ours"))]]
        if peer:
            central.northd.pause()
            run("ours", "hand_over", central.nb.unix, central.sb.unix, SIZE)
            central.northd.resume()
            theirs = partial(run, "incumbent", venv=peers.incumbent())
            rows.append([shape, "Incumbent", *_costs(central, theirs)])
    return rows


def main(peer: bool = True) -> dict[str, tuple[float, float]]:
    costs = "Northbound MB", "Southbound MB", "northd, ms for a change", "For a port elsewhere"
    report.table(
        f"OVN {releases.chosen()} with {SIZE:,} load balancers",
        ["Pools", "Provider", *costs],
        (row for monitored in (False, True) for row in _measure(monitored, peer)),
    )
    return {}
