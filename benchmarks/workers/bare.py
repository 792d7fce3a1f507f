"""`python -m benchmarks.workers.bare JOB NB SB SIZE`: the end state in one transaction."""

import json
import sys
from typing import Any

from ovsdbapp.backend.ovs_idl import connection
from ovsdbapp.schema.ovn_northbound import impl_idl

from benchmarks.world import PROBE_ADDRESS, Site, cpu_seconds


def main(job: str, nb: str, sb: str, size: str) -> object:
    replica: Any = connection.OvsdbIdl.from_server(nb, "OVN_Northbound")
    api: Any = impl_idl.OvnNbApiIdlImpl(connection.Connection(replica, 180))
    site, count = Site(0), int(size)
    vip = f"{site.vip(0)}:80"
    ports = {site.machine(n): site.id("machine", n) for n in range(count)}
    columns = {
        "vips": {vip: ",".join(f"{address}:8000" for address in ports)},
        "ip_port_mappings": {str(a): f"{port}:{PROBE_ADDRESS}" for a, port in ports.items()},
    }

    def create() -> None:
        with api.transaction(check_error=True) as txn:
            check = txn.add(api.db_create("Load_Balancer_Health_Check", vip=vip))
            row = txn.add(api.db_create("Load_Balancer", name="lb", health_check=check, **columns))
            for table, kind in ("Logical_Switch", "network"), ("Logical_Router", "router"):
                txn.add(api.db_add(table, f"neutron-{site.id(kind)}", "load_balancer", row))

    return {"create": cpu_seconds(create, lambda: None)}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
