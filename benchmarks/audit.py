"""What the audit of 50,000 load balancers costs a real Octavia."""

import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from oslo_config import cfg

from benchmarks import copies, report
from ovn_lb_provider.agent import audit
from ovn_lb_provider.agent.core import AgentContext
from ovn_lb_provider.agent.octavia_sync import OctaviaSync
from ovn_lb_provider.agent.slow_calls import Calls
from sandbox.cloud import Cloud
from sandbox.tenant import Tenant

SIZE = 50_000
_INTERVAL = 300
_SAMPLE = 50


def _machine_seconds() -> float:
    """Return the CPU time of all processes. Octavia's driver agent forks one for each request."""
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK")


def _cost(work: Callable[[], object]) -> tuple[float, float]:
    began, before = time.monotonic(), _machine_seconds()
    work()
    return time.monotonic() - began, _machine_seconds() - before


def _create(cloud: Cloud) -> None:
    tenant = Tenant(cloud, cloud.user)
    subnet_id = tenant.network("10.0.0.0/24").v4.id
    members = [{"address": f"10.0.0.{n}", "protocol_port": 80} for n in (11, 12, 13)]
    monitor = {"type": "TCP", "delay": 30, "timeout": 10, "max_retries": 3}
    pool = {"name": "pool", "protocol": "TCP", "lb_algorithm": "SOURCE_IP_PORT"}
    whole = pool | {"members": members, "healthmonitor": monitor}
    listener = {"protocol": "TCP", "protocol_port": 80, "default_pool": whole}
    tenant.load_balancer(vip_subnet_id=subnet_id, listeners=[listener])


def main() -> None:
    # The agent's own audit would build the copies in OVN.
    with Cloud(print, ovn_options={"audit_interval": 86400}) as cloud:
        _create(cloud)
        copies.multiply(cloud, SIZE)
        (conf := cfg.ConfigOpts())(["--config-file", str(cloud.octavia_conf)])
        context = AgentContext.read(conf)
        sync = OctaviaSync(context.octavia, context.driver_agent, context.neutron, Calls(), 10)
        listed: list[str] = []
        listing = _cost(lambda: listed.extend(context.octavia.load_balancers().ours))
        records = {each: sync.rebuild(each, None) for each in listed[:: SIZE // _SAMPLE]}
        costs = [_cost(partial(sync.rebuild, *each)) for each in records.items()]
    comparison = [sum(each) / len(costs) for each in zip(*costs, strict=True)]
    pace = audit.Pace.of(len(listed), _INTERVAL)
    cycle = _INTERVAL * pace.rounds_per_listing + listing[0]
    rates = 1 / cycle, pace.comparisons * pace.rounds_per_listing / cycle
    report.table(
        f"The audit of {len(listed):,} load balancers",
        ["Step", "Seconds", "CPU seconds", "Every, s", "Cores"],
        [
            [name, *cost, 1 / rate, cost[1] * rate]
            for name, cost, rate in zip(
                ["List", "Compare"], [listing, comparison], rates, strict=True
            )
        ],
    )
    print(f"All are compared in {len(listed) / rates[1] / 3600:.1f} hours.")
