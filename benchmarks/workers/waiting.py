"""`python -m benchmarks.workers.waiting JOB NB SB SIZE`: the jobs of `benchmarks/waiting.py`."""

import json
import multiprocessing
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from unittest import mock
from uuid import UUID

from benchmarks import databases, world
from benchmarks.workers.stand_ins import Provider, crowd_records, subnet
from benchmarks.world import Site
from ovn_lb_provider.helper import operations as ops
from ovn_lb_provider.helper.topology import ROWS
from ovn_lb_provider.model import convert
from ovn_lb_provider.model.record import Record
from ovn_lb_provider.ovsdb import records

_NEAR, _FAR = Site(0), Site(1)


def _seconds_for(provider: Provider, call: Callable[[], object]) -> float:
    """Time a request to the first load balancer of site 0."""
    unlocked = provider.octavia.unlocked_lb[_NEAR.id("lb", 0)]
    unlocked.clear()
    began = time.monotonic()
    call()
    unlocked.wait()
    return time.monotonic() - began


def slow_neutron(provider: Provider, size: int) -> object:
    databases.transact(provider.nb, crowd_records(replace(_FAR, load_balancers=size)))
    backup, *primaries = _NEAR.members(0, world.crowd_machines(0))
    spare = _NEAR.members(0, world.crowd_machines(0))[0]
    spare.backup = True

    def serves_the_backup(topology: Any) -> bool:
        rows = topology.find(ROWS, _NEAR.id("lb", 0))
        return any(f"{backup.address}:8000" in row.maps["vips"].values() for row in rows)

    with provider:
        provider.idle()
        provider.neutron.seconds = 20
        for n in range(size):
            provider.driver.loadbalancer_delete(_FAR.load_balancer(n, []), cascade=True)
        provider.neutron.called.wait()
        change = _seconds_for(provider, lambda: provider.driver.member_update(backup, spare))
        began = time.monotonic()
        offline = {"op": "update", "table": "Service_Monitor", "row": {"status": "offline"}}
        failing = [offline | {"where": [["ip", "==", each.address]]} for each in primaries]
        databases.transact(provider.sb, failing)
        provider.agent.index.wait_for(serves_the_backup, None)
        return {"change": change, "backup": time.monotonic() - began}


def huge(provider: Provider, size: int) -> object:
    """The huge one's API call is in another process, as it would be."""
    trees = [_FAR.load_balancer(n, range(500)) for n in range(100)]
    for n, tree in enumerate(trees):
        tree.listeners[0].protocol_port = n + 1
    children = [each for tree in trees for each in convert.load_balancer(tree).children.values()]
    lb = convert.load_balancer(trees[0]).with_children(children)
    lb = lb.with_children(replace(each, subnet=subnet(_FAR)) for each in lb.members.values())
    databases.transact(provider.nb, records.write(lb.id, None, Record(lb))[0])
    doomed, (other,) = trees[0].pools[0].members[:3], _NEAR.members(0, [20])
    ours, its = multiprocessing.Pipe()

    def api_worker() -> None:
        for member in doomed:
            its.recv()
            its.send(world.cpu_seconds(lambda: provider.driver.member_delete(member), lambda: None))  # noqa: B023

    multiprocessing.get_context("fork").Process(target=api_worker, daemon=True).start()
    unlocked = provider.octavia.unlocked_lb[lb.id]

    def delete_one() -> float:
        ours.send("go")
        in_api: float = ours.recv()
        return in_api

    with provider:
        provider.idle()
        in_api = 0.0
        for _ in range(2):  # The first fills the API worker's caches.
            began = time.process_time()
            in_api = delete_one()
            provider.finish()
            in_agent = time.process_time() - began
        unlocked.clear()
        delete_one()
        waits = []
        while not unlocked.is_set():
            for method in provider.driver.member_create, provider.driver.member_delete:
                waits.append(_seconds_for(provider, lambda: method(other)))  # noqa: B023
        return {"api": in_api, "agent": in_agent, "wait": max(waits)}


def new_subnet(provider: Provider, size: int) -> object:
    link, network = UUID(_FAR.id("link")), f"neutron-{_FAR.id('network')}"
    ids = {"neutron:network_name": network, "neutron:router_name": _NEAR.id("router")}
    port = {"name": "lrp-new", "mac": "fa:16:3e:00:00:02", "networks": "10.1.0.1/24"}
    plugged = [
        ops.insert("Logical_Switch", None, name=network),
        ops.insert(
            "Logical_Router_Port", link, **port, external_ids=ids | {"neutron:is_ext_gw": "False"}
        ),
        *ops.mutate("Logical_Router", None, ops.set_changes("ports", set(), {link})),
    ]
    nb = provider.agent.core.nb
    with provider:
        provider.idle()
        with mock.patch.object(nb, "commit", wraps=nb.commit) as commit:
            seconds = world.cpu_seconds(
                lambda: databases.transact(provider.nb, plugged), provider.idle
            )
    (found,) = databases.transact(
        provider.nb, [ops.select("Logical_Switch", [["name", "==", network]], "load_balancer")]
    )
    if len(found["rows"][0]["load_balancer"][1]) != size:
        raise RuntimeError("the new switch lacks some load balancers")
    # One of them is that of `idle`.
    return {"transactions": commit.call_count - 1, "cpu": seconds}


if __name__ == "__main__":
    name, nb_remote, sb_remote, count = sys.argv[1:]
    job = {each.__name__: each for each in (slow_neutron, huge, new_subnet)}[name]
    print(json.dumps(job(Provider(nb_remote, sb_remote), int(count))))
