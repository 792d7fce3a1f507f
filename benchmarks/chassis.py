"""Among simulated chassis: the load of finding a dead one, and how soon its members show ERROR."""

import os
import resource
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from itertools import product

from benchmarks import databases, report
from benchmarks.databases import Central
from benchmarks.workers.stand_ins import Provider, crowd_records
from benchmarks.world import MACHINES_PER_SITE, PER_SITE, Site, crowd_machines
from ovn_lb_provider.helper.topology import ALL_CHASSIS, NB_CFG
from sandbox import programs, releases
from sandbox.processes import Process
from sandbox.waiting import wait_for

DEATHS = {20: 3, 1000: 1}
"""By the number of chassis. There are as many load balancers."""
_SHORTEST_WATCH = 60
_TIMEOUT = 900


class _Fleet:
    """Chassis that bind the sites' machines in turn. Each that is to die has its own process."""

    def __init__(self, central: Central, size: int, deaths: int) -> None:
        self._central = central
        self.sites = [Site(n) for n in range(size // PER_SITE)]
        self.names = [f"chassis{n}" for n in range(size)]
        self._members: dict[int, list[str]] = defaultdict(list)
        for site, n in product(self.sites, range(PER_SITE)):
            for machine in crowd_machines(n):
                self._members[self._host(site, machine)].append(site.id("member", n, machine))
        self._register()
        self.mortal = [self._spawn([name]) for name in self.names[:deaths]]
        self._spawn(self.names[deaths:])
        central.nb.ctl("--wait=hv", "sync")

    def members_on(self, chassis: int) -> list[str]:
        return self._members[chassis]

    def _host(self, site: Site, machine: int) -> int:
        return (site.number * MACHINES_PER_SITE + machine) % len(self.names)

    def _register(self) -> None:
        for site in self.sites:
            self._central.write_nb(databases.site_rows(site, PER_SITE, MACHINES_PER_SITE))
        self._central.sync()
        bindings = [
            databases.binding(site.id("machine", machine), self.names[self._host(site, machine)])
            for site in self.sites
            for machine in range(MACHINES_PER_SITE)
        ]
        self._central.write_sb(databases.chassis_rows(self.names) + bindings)

    def _spawn(self, names: Sequence[str]) -> Process:
        socket = self._central.sb.unix.removeprefix("unix:")
        command = [sys.executable, "-m", "benchmarks.workers.chassis", socket, *names]
        env = {"PYTHONPATH": str(programs.CACHE.parent)}
        return self._central.workspace.spawn(names[0], command, env)


class _Run:
    """The agent is in this process, which otherwise only waits."""

    def __init__(self, central: Central, fleet: _Fleet, provider: Provider) -> None:
        self._central, self._fleet = central, fleet
        self._index, self._statuses = provider.agent.index, provider.octavia.operating
        self._rate = provider.context.settings.chassis_heartbeat_rate

    def pass_every_check(self) -> None:
        members = [m for n in range(len(self._fleet.names)) for m in self._fleet.members_on(n)]
        row = {"status": "online"}
        online = {"op": "update", "table": "Service_Monitor", "where": [], "row": row}

        def passed() -> bool:
            self._central.write_sb([online])
            return self._show("ONLINE", members)

        wait_for(passed, "every member to be ONLINE", _TIMEOUT, interval=1)
        self._central.wait_until_idle()

    def load(self) -> list[float]:
        """While all are alive: seconds, rounds, writes a second, and each one's share of a core.

        It is watched for at least one pause between rounds.
        """
        seconds = max(_SHORTEST_WATCH, len(self._fleet.names) / self._rate)
        # The file has a record for each transaction, until the server compacts it.
        with self._central.sb.file.open("rb") as log:
            log.seek(0, os.SEEK_END)
            nb_cfg, before = self._nb_cfg(), self._cpu_seconds()
            time.sleep(seconds)
            rounds, after = self._nb_cfg() - nb_cfg, self._cpu_seconds()
            writes = sum(line.startswith(b"OVSDB JSON ") for line in log)
            if os.fstat(log.fileno()).st_nlink == 0:
                raise RuntimeError("the southbound database was compacted meanwhile")
        shares = (100 * (b - a) / seconds for a, b in zip(before, after, strict=True))
        return [round(seconds), rounds, writes / seconds, *shares]

    def death(self, chassis: int) -> float:
        """Seconds until its members show ERROR, as if it had died at its last answer."""
        self._fleet.mortal[chassis].kill()
        name, members = self._fleet.names[chassis], self._fleet.members_on(chassis)
        wait_for(lambda: self._show("ERROR", members), "its members to be ERROR", _TIMEOUT)
        with self._index.view() as topology:
            (dead,) = (each for each in topology.find(ALL_CHASSIS) if each.name == name)
        alive = range(chassis + 1, len(self._fleet.names))
        if not self._show("ONLINE", [each for n in alive for each in self._fleet.members_on(n)]):
            raise RuntimeError("a member on a live chassis is not ONLINE")
        return time.time() - dead.answered_at

    def _show(self, status: str, members: Sequence[str]) -> bool:
        return all(self._statuses.get(each) == status for each in members)

    def _nb_cfg(self) -> int:
        with self._index.view() as topology:
            return topology.first(NB_CFG) or 0

    def _cpu_seconds(self) -> tuple[float, ...]:
        return self._central.sb.cpu_seconds, self._central.northd.cpu_seconds, time.process_time()


def measure(size: int) -> list[float]:
    with databases.central() as central:
        fleet = _Fleet(central, size, DEATHS[size])
        for site in fleet.sites:
            central.write_nb(crowd_records(site))
        with Provider(central.nb.unix, central.sb.unix) as provider:
            run = _Run(central, fleet, provider)
            run.pass_every_check()
            return [*run.load(), max(map(run.death, range(DEATHS[size])))]


def main() -> None:
    # The southbound server, which inherits this, needs a descriptor for each chassis.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 4 * max(DEATHS)), most))
    cpu = (f"{each}, % of a core" for each in ("Southbound server", "northd", "Agent"))
    report.table(
        f"Finding a dead chassis, on OVN {releases.chosen()}",
        [
            "Chassis",
            "Seconds watched",
            "Rounds",
            "Southbound writes a second",
            *cpu,
            "Seconds until ERROR",
        ],
        ([size, *measure(size)] for size in DEATHS),
    )
