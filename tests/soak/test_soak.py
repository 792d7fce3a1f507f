"""Random API calls under continuous traffic, while everything around the provider breaks."""

import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from random import Random

import pytest
from oslo_config import cfg

from ovn_lb_provider.agent.core import Surroundings
from ovn_lb_provider.cli import sync
from ovn_lb_provider.cli.session import Session
from sandbox.cloud import Cloud
from sandbox.tenant import Tenant
from sandbox.waiting import wait_for
from tests.scenario.api import Lb, answers, listener, member, monitor, pool
from tests.soak.faults import FAULTS
from tests.soak.user import DOOMED, User

OPTIONS = {"audit_interval": 10}
AT_ONCE = 5
TABLES = "load_balancer", "listener", "pool", "member", "health_monitor"


class Soak:
    def __init__(self, cloud, seed):
        self.cloud, self.random = cloud, Random(seed)
        urls = [cloud.user.load_balancer.get_endpoint().partition("/v2")[0].rstrip("/")]
        urls.append(cloud.add_octavia_host(OPTIONS))
        cloud.mariadb.sql(
            "DELIMITER //\n"
            "CREATE TRIGGER octavia.doom BEFORE UPDATE ON octavia.member FOR EACH ROW "
            f"IF NEW.name = '{DOOMED}' THEN SIGNAL SQLSTATE '45000'; END IF//"
        )
        tenant = Tenant(cloud, cloud.user)
        front, back = tenant.network("10.0.0.0/24"), tenant.network("10.0.1.0/24")
        tenant.router(front, back)
        self.servers = [
            tenant.machine(net, name) for net, name in [(front, "a"), (back, "b"), (back, "c")]
        ]
        for each in self.servers:
            each.serve(80)
        self.client = tenant.machine(front, "client")
        # Patient, so that a busy host does not look like a dead member.
        check = monitor(delay=3, timeout=3, max_retries_down=5)
        self.quiet = Lb(
            tenant, front.v4, listener(80, pool(member(self.servers[0]), healthmonitor=check))
        )
        self.user = User(cloud.user, urls, front.v4, self.servers, self.random)
        self.conf = cfg.ConfigOpts()
        self.conf(["--config-file", str(cloud.octavia_conf)])

    def round(self, names):
        """The faults strike while the calls are under way, at a random moment."""
        with ThreadPoolExecutor(4) as threads, ExitStack() as faults:
            calls = [
                threads.submit(self._later, self.random.uniform(0, 1), call)
                for call in self.user.calls()
            ]
            for name in names:
                time.sleep(self.random.uniform(0, 0.3))
                faults.enter_context(FAULTS[name](self))
            time.sleep(self.random.uniform(0, 2))
        for each in calls:
            each.result()
        for name in (
            "sb",
            "neutron",
            "driver-agent",
            "driver-agent-2",
            "octavia-api",
            "octavia-api-2",
        ):
            self.cloud.start(name)
        self.cloud.nb.start()

    def _later(self, seconds, call):
        time.sleep(seconds)
        self.user.request(*call)

    def recover(self):
        """Nothing may stay PENDING. An ERROR is an answer, and its owner can mend it."""
        wait_for(lambda: not self.in_state("PENDING%"), "nothing to be PENDING", 90, 0.3)
        if self.in_state("ERROR"):
            for lb in self.user.look():
                self.cloud.admin.load_balancer.put(f"/lbaas/loadbalancers/{lb['id']}/failover")
            wait_for(lambda: not self.in_state("PENDING%"), "the failovers", 90, 0.3)
            for lb in self.user.look():
                if lb["provisioning_status"] == "ERROR":
                    self.user.request("DELETE", f"loadbalancers/{lb['id']}?cascade=true")
            wait_for(lambda: not self.in_state("PENDING%"), "the deletions", 90, 0.3)
        try:
            wait_for(lambda: not self.wrongs(), "OVN to agree with Octavia", 90, 1)
        except TimeoutError:
            assert self.wrongs() == []

    def in_state(self, pattern):
        select = "SELECT id FROM octavia.{} WHERE provisioning_status LIKE '{}'"
        return self.cloud.mariadb.sql(" UNION ".join(select.format(t, pattern) for t in TABLES))

    def wrongs(self):
        lbs = self.user.look()
        ids = {self.quiet.id, *(lb["id"] for lb in lbs)}
        found = [
            f"{each} is not ACTIVE"
            for s in ("ERROR", "PENDING%")
            for each in self.in_state(s).split()
        ]

        rows = Counter(
            self.cloud.nb.ctl("--bare", "--columns=name", "list", "Load_Balancer").split()
        )
        # A pool with backups has a roster beside its serving row.
        most = dict.fromkeys(ids, 2) | {f"ovn-lb-record-{each}": 1 for each in ids}
        found += [f"{n} rows {name}" for name, n in rows.items() if n > most.get(name, 0)]
        ports = Counter(
            p.name for p in self.cloud.admin.network.ports() if p.name.startswith("ovn-lb")
        )
        wanted = [f"ovn-lb-vip-{each}" for each in ids]
        probed = [m for lb in lbs if lb["pool"].get("healthmonitor_id") for m in lb["members"]]
        subnets = {
            m["subnet_id"]
            for m in [*probed, member(self.servers[0])]
            if m.get("admin_state_up", True)
        }
        wanted += [f"ovn-lb-vip-probe-{each}" for each in subnets]
        found += [f"ports {dict(ports)}, not {wanted}"] * (ports != Counter(wanted))
        if found:
            return found

        with Session(Surroundings.read(self.conf)) as session:
            found += sync.preview(session, [])
        self.cloud.sync()
        for lb in lbs:
            seen = answers(self.client, lb["vip_address"], count=30)
            found += [f"{lb['id']} gave {seen}"] * (seen != self.expected(lb))
        return found

    def expected(self, lb):
        """From Octavia's API alone."""
        names = {each.v4: f"{each.name}:80" for each in self.servers}
        enabled = [each for each in lb["members"] if each["admin_state_up"]]
        serving = [each for each in enabled if not each["backup"]] or enabled
        shut_out = lb["listener"]["allowed_cidrs"] == ["192.0.2.0/24"]
        return {names[each["address"]] for each in serving if not shut_out} or {None}


def soak(count):
    seed = int(os.environ.get("SOAK_SEED", "1"))
    with Cloud(clustered=True, ovn_options=OPTIONS) as cloud:
        run = Soak(cloud, seed)
        for _ in range(2):
            run.round([])
            run.recover()
        with run.client.traffic(run.quiet.vip, 80, timeout=10) as seen:
            deck = []
            for done in range(0, count, AT_ONCE):
                deck = deck or run.random.sample(list(FAULTS), len(FAULTS))
                names, deck = sorted(deck[:AT_ONCE], key=list(FAULTS).index), deck[AT_ONCE:]
                print(f"seed {seed}, after {done} faults and {run.user.accepted} calls: {names}")
                run.round(names)
                run.recover()
                assert None not in seen
        print(f"{count} faults, {run.user.accepted} accepted calls, {seen.total()} requests")
        assert set(seen) == {"a:80"}
        for name in "driver-agent", "driver-agent-2":
            log = cloud.log(name).read_text()
            assert "ovn_lb_provider.agent.service Traceback" not in log
            assert "ovn_lb_provider.ovsdb.replica Traceback" not in log


@pytest.mark.timeout(600)
def test_each_fault_once():
    soak(len(FAULTS))


@pytest.mark.long
@pytest.mark.timeout(0)
def test_many_faults():
    soak(int(os.environ.get("SOAK_FAULTS", "200")))
