"""Which chassis count as dead, on a simulated clock, with the default options."""

import time
from types import SimpleNamespace

import pytest

from ovn_lb_provider.agent import heartbeat
from ovn_lb_provider.helper import topology as t
from ovn_lb_provider.helper.liveness import most_answered
from ovn_lb_provider.ovsdb.facts import NORTHBOUND, SOUTHBOUND
from ovn_lb_provider.ovsdb.index import Index

TIMEOUT, RATE = 15, 5


class Cloud:
    """The northbound database, northd, and chassis that answer within one step."""

    def __init__(self, size, timeout=TIMEOUT, step=heartbeat.TICK_SECONDS):
        self.now, self.step, self.timeout = 0, step, timeout
        self.nb_cfg, self.external_ids = 0, {}
        self.southbound = 0
        self.northd_takes, self._raised_at = 0, 0
        self.chassis = {n: t.Chassis(str(n), 0) for n in range(size)}
        self.quiet, self.ever_dead = set(), set()
        self.index = Index()
        self.index.update({n: {(t.ALL_CHASSIS,): each} for n, each in self.chassis.items()})
        for lookup in t.ACTIVE, t.HEALTH_KNOWN, t.ANY_MAPPING:
            self.set(lookup, True)
        self.commit([])
        self.fail_over()

    def set(self, lookup, holds):
        self.index.update({lookup: {(lookup,): True} if holds else {}})

    def fail_over(self):
        self._heartbeat = heartbeat.Heartbeat(self.index, self, self.timeout, RATE)

    def delete(self, n):
        del self.chassis[n]
        self.index.update({n: {}})

    def commit(self, operations):
        for column, how, value in (each for op in operations for each in op.get("mutations", ())):
            if column == "nb_cfg":
                self.nb_cfg, self._raised_at = self.nb_cfg + value, self.now
            elif how == "insert":
                self.external_ids = self.external_ids | dict(value[1])
            else:
                kept = self.external_ids.keys() - set(value[1])
                self.external_ids = {key: self.external_ids[key] for key in kept}
        row = {"options": {}, "nb_cfg": self.nb_cfg, "external_ids": self.external_ids}
        row["sb_cfg"] = self.southbound
        self.index.update({"global": dict(NORTHBOUND["NB_Global"].facts(None, row))})

    @property
    def dead(self):
        with self.index.view() as topology:
            return set(map(int, topology.first(t.DEAD_CHASSIS)))

    def run(self, seconds):
        """Returns the chassis that are dead by then."""
        end = self.now + seconds
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(heartbeat, "time", SimpleNamespace(monotonic=lambda: self.now))
            while self.now < end:
                self.now += self.step
                self._answer()
                self._heartbeat.tick()
                self.ever_dead |= self.dead
        return self.dead

    def _answer(self):
        if self.now >= self._raised_at + self.northd_takes:
            self.southbound = self.nb_cfg
        late = [n for n, each in self.chassis.items() if each.nb_cfg < self.southbound]
        answers = {n: t.Chassis(str(n), self.southbound, self.now) for n in {*late} - self.quiet}
        self.chassis |= answers
        self.index.update({n: {(t.ALL_CHASSIS,): each} for n, each in answers.items()})


def running(size=20, seconds=20, **how):
    cloud = Cloud(size, **how)
    assert cloud.run(seconds) == set()
    return cloud


@pytest.mark.parametrize("size", [2, 3, 20])
@pytest.mark.parametrize("phase", range(6))
def test_a_silent_chassis_is_dead_well_within_30_seconds_and_comes_back_at_once(size, phase):
    cloud = running(size, 20 + phase)
    cloud.quiet = {1}
    assert cloud.run(TIMEOUT) == set()
    assert cloud.run(10) == {1}
    cloud.quiet = set()
    assert cloud.run(1) == set()


def test_a_chassis_that_is_slow_again_and_again_is_never_dead():
    cloud = running()
    for _ in range(10):
        cloud.quiet = {1}
        cloud.run(TIMEOUT - 1)
        cloud.quiet = set()
        cloud.run(1)
    assert cloud.ever_dead == set()


def test_a_stalled_northd_takes_nobody_out_and_the_counter_is_raised_only_once():
    cloud = running()
    cloud.northd_takes = 300
    cloud.run(290)
    assert cloud.nb_cfg == cloud.southbound + 1
    cloud.northd_takes = 0
    cloud.run(30)
    assert cloud.ever_dead == set()
    cloud.quiet = {1}
    assert cloud.run(30) == {1}


def test_agents_that_keep_restarting_do_not_run_the_counter_away_from_a_stalled_northd():
    cloud = running()
    cloud.northd_takes = 300
    for _ in range(10):
        cloud.fail_over()
        cloud.run(10)
    assert cloud.nb_cfg == cloud.southbound + 1


def test_a_slow_northd_spends_a_fifth_of_its_time_on_rounds_at_most():
    cloud = Cloud(20)
    cloud.northd_takes = 6
    cloud.run(60)
    before = cloud.nb_cfg
    cloud.run(300)
    assert 0 < cloud.nb_cfg - before <= 300 / 5 / 6


@pytest.mark.parametrize(("quiet", "dead"), [(10, 10), (11, 0), (20, 0)])
def test_when_most_chassis_go_quiet_at_once_the_outage_is_ours(quiet, dead):
    cloud = running()
    cloud.quiet = set(range(quiet))
    assert len(cloud.run(120)) == dead
    cloud.quiet = set()
    assert (cloud.run(30), len(cloud.ever_dead)) == (set(), dead)


def test_chassis_that_died_earlier_have_no_say_in_what_most_are():
    cloud = running()
    for count in 9, 14, 17:
        cloud.quiet = set(range(count))
        assert cloud.run(30) == cloud.quiet


def test_nor_have_the_rows_of_hosts_that_were_retired_long_ago():
    cloud = Cloud(20)
    cloud.now, cloud.quiet = 10**6, set(range(15))
    assert cloud.run(30) == cloud.quiet


@pytest.mark.parametrize("lookup", [t.HEALTH_KNOWN, t.ACTIVE], ids=["southbound", "northbound"])
def test_an_outage_of_a_database_changes_no_verdict_and_counts_against_nobody(lookup):
    cloud = running()
    cloud.quiet = {1}
    cloud.run(30)
    cloud.quiet = {1, 2}
    cloud.run(TIMEOUT - 1)
    cloud.set(lookup, False)
    before = cloud.nb_cfg
    assert (cloud.run(300), cloud.nb_cfg) == ({1}, before)
    cloud.set(lookup, True)
    assert cloud.run(TIMEOUT - 1) == {1}


@pytest.mark.parametrize("size", [20, 200])
def test_a_view_that_freezes_in_the_middle_of_a_round_takes_nobody_out(size):
    cloud = running(size)
    cloud.quiet, before = set(range(5)), cloud.nb_cfg
    while cloud.southbound == before:
        cloud.run(cloud.step)
    cloud.quiet = set(range(size))
    assert cloud.run(100) == set()


def test_the_dead_stay_dead_through_a_failover_and_are_forgotten_once_deleted():
    cloud = running()
    cloud.quiet = {1}
    cloud.run(30)
    cloud.fail_over()
    assert cloud.run(1) == {1}
    cloud.delete(1)
    cloud.run(1)
    assert cloud.external_ids == {}


def test_a_clock_that_is_days_ahead_does_not_make_one_chassis_a_majority():
    def chassis(name, nb_cfg, days_ahead):
        stamp = (time.time() + days_ahead * 86400) * 1000
        row = {"name": name, "chassis": [name], "nb_cfg": nb_cfg, "nb_cfg_timestamp": stamp}
        return dict(SOUTHBOUND["Chassis_Private"].facts(name, row))[t.ALL_CHASSIS,]

    assert not most_answered(2, [chassis("a", 2, 3), chassis("b", 1, 0), chassis("c", 1, 0)], {})


def test_turning_it_off_brings_the_dead_back():
    cloud = running()
    cloud.quiet = {1}
    cloud.run(30)
    cloud.timeout, before = 0, cloud.nb_cfg
    cloud.fail_over()
    assert (cloud.run(60), cloud.nb_cfg) == (set(), before)


@pytest.mark.parametrize(("size", "monitored"), [(1, True), (20, False)])
def test_nobody_is_asked_without_a_second_chassis_or_a_monitor(size, monitored):
    cloud = Cloud(size)
    cloud.set(t.ANY_MAPPING, monitored)
    cloud.quiet = {0}
    assert (cloud.run(60), cloud.nb_cfg) == (set(), 0)


@pytest.mark.parametrize(("size", "pause"), [(100, 20), (1000, 200)])
def test_a_large_cloud_is_asked_less_often_and_finds_the_dead_within_two_rounds(size, pause):
    cloud = running(size, seconds=4, step=2)
    cloud.quiet = {1}
    assert cloud.run(2 * pause + 10) == {1}
    assert (cloud.nb_cfg - 1) * size / cloud.now <= RATE
