"""How long others wait: for a slow Neutron, a huge load balancer, or a router's new subnet."""

from typing import Any

from benchmarks import crowd, databases, report
from benchmarks.world import Site


def _beside_ten(job: str, size: int) -> Any:
    """Site 0 has the ten that are timed. The job puts its own load balancers on site 1."""
    with crowd.populated([Site(0)]) as (nb, sb):
        rows = databases.site_rows(Site(1), size, machines=500)
        databases.transact(databases.endpoint(nb), rows)
        return databases.worker("waiting", job, nb.tcp, sb.tcp, size)


def main() -> None:
    report.table(
        "Neutron takes 20 s a call. Seconds for another load balancer",
        ["Deletes in flight", "A member change", "The switch to a backup"],
        [[size, *_beside_ten("slow_neutron", size).values()] for size in (4, 12)],
    )
    report.table(
        "One member is deleted from 100 pools of 500",
        ["CPU in the API, s", "CPU in the agent, s", "Slowest other request, s"],
        [[*_beside_ten("huge", 1).values()]],
    )
    rows = []
    for size in 500, 2000:
        with crowd.populated([Site(0, size)]) as (nb, sb):
            found = databases.worker("waiting", "new_subnet", nb.tcp, sb.tcp, size)
        rows.append([size, *found.values()])
    report.table("A router gets a subnet", ["Load balancers", "Transactions", "CPU, s"], rows)
