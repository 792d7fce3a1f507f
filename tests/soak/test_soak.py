"""Random API calls under continuous traffic, while everything around the provider breaks."""

import os
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from random import Random

import pytest

from sandbox.cloud import Cloud
from sandbox.tenant import Tenant
from sandbox.waiting import wait_for
from tests.scenario.api import Lb, listener, member, monitor, pool
from tests.soak.faults import FAULTS
from tests.soak.promises import PROMISES, in_state
from tests.soak.user import DOOMED, User

OPTIONS = {"audit_interval": 10}
AT_ONCE = 5
PATIENCE = 90
KILLABLE = "sb", "neutron", "driver-agent", "driver-agent-2", "octavia-api", "octavia-api-2"


class Soak:
    def __init__(self, cloud, seed):
        self.cloud, self.random, self.help = cloud, Random(seed), Counter()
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
            tenant.machine(net, name) for net, name in [(front, "a"), (front, "b"), (back, "c")]
        ]
        for each in self.servers:
            each.serve(80)
        self.client = tenant.machine(front, "client")
        # On a port of its own. OVN shares a port's check, and the others' give up after one probe.
        self.servers[0].serve(81)
        check = monitor(delay=3, timeout=3, max_retries_down=10)
        self.quiet = Lb(
            tenant, front.v4, listener(80, pool(member(self.servers[0], 81), healthmonitor=check))
        )
        self.user = User(cloud.user, urls, front.v4, self.servers, seed)

    @contextmanager
    def supervising(self):
        """As a service manager would. OVN 23.03's controller can die when its database returns."""
        done, controller = threading.Event(), self.cloud.service("controller")

        def supervise():
            while not done.wait(0.5):
                if not controller.running:
                    self.help["restarts of ovn-controller"] += 1
                    controller.launch()

        (thread := threading.Thread(target=supervise)).start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def round(self, names):
        """The faults strike at random moments, while the calls go on."""
        with self.user.busy():
            wait_for(lambda: len(self.user.listed()) > 1, "load balancers to work on", PATIENCE)
            with ExitStack() as faults:
                for name in names:
                    time.sleep(self.random.uniform(0, 1.5))
                    faults.enter_context(FAULTS[name](self))
                time.sleep(self.random.uniform(0, 3))
            self.cloud.nb.start()
            for name in KILLABLE:
                self.cloud.start(name)

    def recover(self):
        """Nothing may stay PENDING. An ERROR is an answer, which a failover or a delete mends."""
        for method, action in ("PUT", "/failover"), ("DELETE", "?cascade=true"):
            self._settle()
            for lb in self._failed():
                self.help[action] += 1
                path = f"/lbaas/loadbalancers/{lb['id']}{action}"
                self.cloud.admin.load_balancer.request(path, method)
        if self._neutron_is_torn():
            self.help["Neutron's repair tool"] += 1
            self.cloud.repair_neutron()
        with suppress(TimeoutError):
            wait_for(lambda: not self.broken_promises(), "the promises", PATIENCE, 1)
            return
        print(self.cloud.nb.ctl("list", "Load_Balancer"))
        print(self.cloud.sb.ctl("list", "Service_Monitor"))
        assert self.broken_promises() == []

    def broken_promises(self):
        lbs = [self.user.whole(lb) for lb in (self.quiet.get(), *self.user.listed())]
        return next(filter(None, (list(promise(self, lbs)) for promise in PROMISES)), [])

    def _settle(self):
        with suppress(TimeoutError):
            wait_for(lambda: not in_state(self.cloud, "PENDING%"), "the requests", PATIENCE, 0.5)
        assert in_state(self.cloud, "PENDING%") == []

    def _neutron_is_torn(self):
        """Between its two databases. The sandbox has no maintenance worker to mend that."""

        def agree():
            ports = self.cloud.nb.ctl("--bare", "--columns=name", "list", "Logical_Switch_Port")
            known = self.cloud.mariadb.sql("SELECT id FROM neutron.ports")
            return set(ports.split()) == set(known.split())

        with suppress(TimeoutError):
            return not wait_for(agree, "Neutron", 15, 0.5)
        return True

    def _failed(self):
        ids = {line.split()[1] for line in in_state(self.cloud, "ERROR")}
        lbs = map(self.user.whole, self.user.listed() if ids else [])
        return [lb for lb in lbs if any(each in str(lb) for each in ids)]


def soak(count):
    seed = int(os.environ.get("SOAK_SEED", "1"))
    with Cloud(clustered=True, ovn_options=OPTIONS) as cloud:
        run, dealer, deck = Soak(cloud, seed), Random(seed), []
        with run.supervising(), run.client.traffic(run.quiet.vip, 80, timeout=10) as seen:
            for done in range(0, count, AT_ONCE):
                deck = deck or dealer.sample(list(FAULTS), len(FAULTS))
                names, deck = sorted(deck[:AT_ONCE], key=list(FAULTS).index), deck[AT_ONCE:]
                print(f"{time.strftime('%X')} seed {seed}, after {done} faults: {', '.join(names)}")
                run.round(names)
                run.recover()
                assert set(seen) == {"a:81"}, (seen, run.help)
        print(f"Calls by status: {dict(run.user.answers)}. Help: {dict(run.help)}.")
        print(f"The load balancer that was left alone answered all {seen.total()} requests.")
        for name in "driver-agent", "driver-agent-2":
            log = cloud.log(name).read_text()
            assert "ovn_lb_provider.agent.service Traceback" not in log
            assert "ovn_lb_provider.ovsdb.database Traceback" not in log


@pytest.mark.timeout(600)
def test_each_fault_once():
    soak(len(FAULTS))


@pytest.mark.long
@pytest.mark.timeout(0)
def test_many_faults():
    soak(int(os.environ.get("SOAK_FAULTS", "200")))
