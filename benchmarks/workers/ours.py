"""`python -m benchmarks.workers.ours JOB NB SB NUMBER`"""

import json
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from unittest import mock

from benchmarks import databases, world
from benchmarks.workers.stand_ins import Provider
from benchmarks.world import PER_SITE, Site
from ovn_lb_provider.cli import hand_back
from ovn_lb_provider.cli.session import Session
from ovn_lb_provider.helper import operations as ops
from ovn_lb_provider.helper import status
from ovn_lb_provider.helper.diff import diff
from ovn_lb_provider.helper.port_groups import PORT_GROUP
from ovn_lb_provider.helper.topology import RECORD
from ovn_lb_provider.model.record import Record
from ovn_lb_provider.ovsdb import pool_pointers, records
from sandbox.waiting import wait_for

_OPERATIONS_AT_ONCE = 5000


def life_cycle(provider: Provider, size: int) -> object:
    def mapped() -> set[str]:
        select = {"op": "select", "table": "Load_Balancer", "where": []}
        (found,) = databases.transact(provider.nb, [select])
        return {key for row in found["rows"] for key, _ in row["ip_port_mappings"][1]}

    # What create_vip_port leaves behind. The port itself is there already.
    lb_id = Site(0).id("lb", 0)
    databases.transact(provider.nb, records.write(lb_id, None, Record.reservation(lb_id))[0])
    with provider:
        return world.life_cycle(provider.driver, provider.finish, mapped, size)


def build_rows(provider: Provider, size: int) -> object:
    """Write what the agent would for all records, in a few big transactions."""
    groups: set[str] = set()

    def is_new(operation: ops.Operation) -> bool:
        """In one view, every load balancer finds that its network's port group is missing."""
        if (operation["op"], operation["table"]) != ("insert", PORT_GROUP):
            return True
        is_first = operation["row"]["name"] not in groups
        groups.add(operation["row"]["name"])
        return is_first

    with Session(provider.context) as session, session.view() as topology:
        stored = {lb_id: topology.first(RECORD, lb_id) for lb_id in session.stored_ids()}
        # The view stays as it is, and the process is spared reading what it writes.
        session.core.stop()
        operations: list[ops.Operation] = []
        for lb_id, before in stored.items():
            record = records.decode(lb_id, before or {})
            wanted = session.plan(record, topology)
            statuses = status.operating_statuses(record.lb, wanted)
            record = replace(record, reported={ref.id: each for ref, each in statuses.items()})
            writes = *records.write(lb_id, before, record)[0], *diff(wanted, topology)
            # For each new row, these make the server scan a table for an earlier one.
            operations += (e for e in writes if e["op"] not in ("wait", "delete") and is_new(e))
            operations += pool_pointers.write(record.lb, session.index)
            if len(operations) > _OPERATIONS_AT_ONCE:
                databases.transact(provider.nb, operations)
                operations = []
        databases.transact(provider.nb, operations)
    return None


def start(provider: Provider, size: int) -> object:
    """From the start until every load balancer has been looked at. Then change members."""
    began, sites = time.monotonic(), world.crowd(size)
    nb = provider.agent.core.nb
    with mock.patch.object(nb, "commit", wraps=nb.commit) as commit, provider:
        loaded = time.monotonic() - began
        provider.idle()
        return {
            "seconds": time.monotonic() - began,
            "loaded": loaded,
            "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
            "messages": provider.octavia.messages,
            # One of them is that of `idle`.
            "transactions": commit.call_count - 1,
            "small": world.member_changes(provider.driver, provider.finish, sites[0]),
            "big": world.member_changes(provider.driver, provider.finish, sites[-1]),
        }


def under_load(provider: Provider, size: int) -> object:
    """Time a request during the first sweep, a dead host, and a request at a failover."""
    (member,) = Site(0).members(0, [20])

    def timed(active: Provider, call: Callable[[object], object]) -> float:
        began = time.monotonic()
        call(member)
        active.octavia.unlocked.wait()
        seconds = time.monotonic() - began
        active.finish()
        return seconds

    with provider:
        found = {"during_sweep": timed(provider, provider.driver.member_create)}
        found |= _dead_host(provider)
        standby = Provider(*provider.nb.remotes, *provider.sb.remotes)
        standby.agent.__enter__()
        wait_for(
            lambda: standby.agent.core.nb.current and standby.agent.core.sb.current, "a copy", 600
        )

    found["takeover"] = timed(standby, standby.driver.member_delete)
    return found


def northd_seconds(provider: Provider, pid: int) -> object:
    with provider:
        provider.idle()
        return world.northd_seconds(provider.driver, provider.finish, pid)


def _dead_host(provider: Provider) -> dict[str, float]:
    """One member each of 500 load balancers goes offline, in ten transactions over a second."""
    victims = [(Site(s), n, world.crowd_machines(n)[0]) for s in range(50) for n in range(PER_SITE)]
    wanted = {site.id("member", n, machine): "ERROR" for site, n, machine in victims}
    for kind in "pool", "listener", "lb":
        wanted |= {site.id(kind, n): "DEGRADED" for site, n, _ in victims}
    offline = {"op": "update", "table": "Service_Monitor", "row": {"status": "offline"}}
    updates = [
        offline
        | {"where": [[key, "==", value] for key, value in databases.monitor_of(*each).items()]}
        for each in victims
    ]
    octavia, messages = provider.octavia, provider.octavia.messages
    octavia.slow, began = True, time.monotonic()
    for step in range(10):
        databases.transact(provider.sb, updates[step::10])
        time.sleep(max(0, began + (step + 1) / 10 - time.monotonic()))
    wait_for(lambda: octavia.operating.items() >= wanted.items(), "every status", 60)
    found = {
        "dead_host": time.monotonic() - began,
        "dead_host_messages": octavia.messages - messages,
    }
    octavia.slow = False
    databases.transact(provider.sb, [each | {"row": {"status": "online"}} for each in updates])
    provider.agent.core.sb.commit([{"op": "comment", "comment": "catch up"}])
    provider.idle()
    return found


def hand_over(provider: Provider, size: int) -> object:
    """Rewrite the crowd in the incumbent's format."""
    with Session(provider.context) as session:
        return len(
            list(session.each("", session.stored_ids(), lambda i: hand_back.one(session, i)))
        )


JOBS: dict[str, Callable[[Provider, int], object]] = {
    job.__name__: job
    for job in (life_cycle, build_rows, start, under_load, northd_seconds, hand_over)
}

if __name__ == "__main__":
    name, nb, sb, count = sys.argv[1:]
    print(json.dumps(JOBS[name](Provider(nb, sb), int(count))))
