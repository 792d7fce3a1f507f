"""Random API calls under continuous traffic, while everything around the provider breaks."""

import os
import time
from collections import Counter
from contextlib import ExitStack, suppress
from random import Random

import pytest

from sandbox.waiting import wait_for
from tests import surface
from tests.soak import faults, promises
from tests.soak.calls import NoAnswer, repeating
from tests.soak.faults import FAULTS
from tests.soak.world import World

pytestmark = [pytest.mark.long, pytest.mark.timeout(0)]

PATIENCE = 120
AT_ONCE = 8


class Soak:
    def __init__(self, world):
        self.world, self.cloud, self.random = world, world.cloud, world.random
        self.findings, self.restarts, self.proxied = [], Counter(), Counter()

    def run(self, rounds):
        """The streams show invariants 2 and 11, and that a load balancer at rest keeps serving."""
        world, traffic = self.world, self.world.client.traffic
        wanted = {
            (world.quiet.vip, "s:81", "t:81"),
            (world.switcher.lb.vip, "s:82", "t:82"),
            (world.steady[1].v4, "t:80"),
        }
        with ExitStack() as stack:
            stack.enter_context(repeating(self._restart_crashed_daemons, pause=0.5))
            self.streams = {
                each: stack.enter_context(traffic(each[0], 80, timeout=10)) for each in wanted
            }
            for names in rounds:
                print(time.strftime("%X"), ", ".join(names), flush=True)
                self._round(names)
                self._check_streams()

    def _restart_crashed_daemons(self):
        """As a service manager would. OVN 23.03's controller can die when its database returns."""
        lit = (each for each in self.cloud.chassis if each not in self.world.dark)
        for daemon in self.cloud.ovn.northd, *(each.controller for each in lit):
            if not daemon.running:
                self.restarts[daemon.name] += 1
                daemon.launch()

    def _round(self, names):
        """The faults strike at random moments, while the calls go on."""
        world, was_old = self.world, bool(self.world.release)
        with ExitStack() as lasting:
            if not (was_old or faults.BREAK_PROXIES & {*names}):
                lasting.enter_context(repeating(self._browse, pause=0.1))
            with repeating(*world.steps):
                wait_for(
                    lambda: len(world.user.listed()) > 1, "load balancers to work on", PATIENCE
                )
                with ExitStack() as brief:
                    for name in filter(FAULTS.get, names):
                        time.sleep(self.random.uniform(0, 1.5))
                        fault = FAULTS[name]
                        (lasting if name in faults.LASTING else brief).enter_context(fault(world))
                    time.sleep(self.random.uniform(0, 3))
                self.cloud.nb.start()
                if "upgrade" in names:
                    world.upgrade()
                for service in world.services:
                    service.start()
            if not was_old and faults.LASTING & {*names} and self.random.random() < 0.4:
                self._recover(degraded=True)
        for node in self.cloud.nodes:
            node.start()
        if was_old and not world.release:
            wait_for(lambda: not promises.in_state(self.cloud, "PENDING%"), "requests", PATIENCE, 1)
            world.finish_upgrade()
        if not world.release:
            self._recover(degraded=False)

    def _browse(self):
        world = self.world
        self.proxied[promises.browse(world.client, world.quiet_proxy.vip, world.tls, 10)] += 1

    def _check_streams(self):
        for (address, *wanted), seen in self.streams.items():
            for answer in seen.keys() - wanted:
                self._find(f"{address} answered {seen.pop(answer)} requests with {answer}")
        if failed := self.proxied.pop(None, 0):
            self._find(f"the proxied load balancer failed {failed} requests")
        for invariant, key in (3, "unserved"), (4, "lost"), (14, "held up"):
            if count := self.world.switcher.seen.pop(key, 0):
                self._find(f"invariant {invariant}: {count} changes were {key}")

    def _recover(self, degraded):
        """Wait for the promises. Any help that they need is a finding, and lets the soak go on."""
        self.world.is_degraded, began = degraded, time.monotonic()
        for helping in self._fail_over, self._repair_neutron, self._delete_the_failed, None:
            if not (broken := self._await_promises()):
                print(f"    kept after {time.monotonic() - began:.0f} s", flush=True)
                return
            self._find(f"{broken}{', while degraded' * degraded}")
            print(self.cloud.nb.ctl("list", "Load_Balancer"))
            print(self.cloud.sb.ctl("list", "Service_Monitor"))
            assert helping, broken
            helping()

    def _await_promises(self):
        broken = []

        def is_decided():
            before, broken[:] = [*broken], self._broken_promises()
            if broken and broken != before:
                print("   ", time.strftime("%X"), "not yet:", *broken[:2], flush=True)
            # Nothing but a request ends an ERROR.
            return not broken or all(str(each).endswith(" is ERROR") for each in broken)

        with suppress(TimeoutError):
            wait_for(is_decided, "the promises", PATIENCE, 1)
        return broken

    def _broken_promises(self):
        world = self.world
        try:
            if unfinished := promises.unfinished(self.cloud):
                return unfinished
            lbs = [*map(world.admin.whole, world.admin.get("loadbalancers"))]
        except NoAnswer as error:
            return [error]
        return next(filter(None, ([*each(world, lbs)] for each in promises.PROMISES)), [])

    def _find(self, text):
        print("FINDING", time.strftime("%X"), text, flush=True)
        self.findings.append(text)

    def _fail_over(self):
        for lb in self._failed():
            self.world.admin.change("PUT", f"loadbalancers/{lb['id']}/failover")

    def _repair_neutron(self):
        """The sandbox has no maintenance worker to mend what lies between its two databases."""
        self.cloud.repair_neutron()

    def _delete_the_failed(self):
        for lb in self._failed():
            self.world.admin.change("DELETE", f"loadbalancers/{lb['id']}?cascade=true")

    def _failed(self):
        admin, ids = (
            self.world.admin,
            {e.split()[1] for e in promises.in_state(self.cloud, "ERROR")},
        )
        lbs = map(admin.whole, admin.get("loadbalancers"))
        return [lb for lb in lbs if any(each in str(lb) for each in ids)]


def deal(random, count, names):
    """Return rounds of overlapping faults. Each strikes once before any strikes again."""
    rounds, deck = [], []
    while count > 0:
        deck = deck or random.sample(names, len(names))
        hand, deck = deck[: min(AT_ONCE, count)], deck[AT_ONCE:]
        rounds.append(sorted(hand, key=names.index))
        count -= len(hand)
    return rounds


def soak(seed, rounds, release):
    with World(seed, release) as world:
        world.build()
        (run := Soak(world)).run(rounds)
        calls = sum((each.answers for each in (*world.users, world.switcher)), Counter())
        requests = sum(each.total() for each in (*run.streams.values(), run.proxied))
        print(f"OVN {world.cloud.ovn.version}, seed {seed}: {sum(map(len, rounds))} faults.")
        print(f"Calls by status: {dict(calls)}. Requests answered: {requests}.")
        print(f"Crashed daemons: {dict(run.restarts)}. Findings: {len(run.findings)}.")
        assert not run.findings
        for service in *world.cloud.nodes, world.controller:
            assert "Traceback" not in service.log.read_text(), service.name
        for name in "driver-agent", "driver-agent-2":
            log = world.cloud.log(name).read_text()
            assert "ovn_lb_provider.agent.service Traceback" not in log
            assert "ovn_lb_provider.ovsdb.database Traceback" not in log


def test_many_faults_and_an_upgrade_among_them():
    seed, count = int(os.environ.get("SOAK_SEED", "1")), int(os.environ.get("SOAK_FAULTS", "40"))
    random, release = Random(seed), surface.RELEASES[-1]
    if not surface.in_history(release):
        pytest.skip(f"this tree's history lacks {release}")
    possible = [name for name in FAULTS if name not in faults.NEED_TODAYS_RELEASE]
    before = deal(random, 2 * AT_ONCE, possible)
    before[-1].append("upgrade")
    soak(seed, before + deal(random, count - 2 * AT_ONCE, [*FAULTS]), release)
