"""After OVN 26.03, a new check says "offline" until its first probes."""

from ovn_lb_provider.helper import health
from sandbox.waiting import wait_for
from tests.functional.octavia import MONITOR

A, B = "10.0.0.10", "10.0.0.100"


def test_a_member_that_never_passes_is_taken_out_with_no_further_event(rig, monkeypatch):
    monkeypatch.setattr(health, "_NORTHD_SECONDS", 0)
    rig.pretend_ovn("26.09")
    ids = rig.lb(A, B, monitored=False)
    timers = {"delay": 1, "timeout": 1, "max_retries": 1, "max_retries_down": 1}
    rig.octavia.create(MONITOR, ids.lb, pool_id=ids.pool, **timers)
    rig.wait_until_unlocked()
    assert (rig.backends(ids.lb), rig.row(ids.lb)["health_check"]) == ([f"{A}:80", f"{B}:80"], {})

    rig.verdicts("online", A)
    rig.verdicts("offline", B)
    wait_for(lambda: rig.operating(*ids.members.values()) == ["ONLINE", "ERROR"], "the verdicts")
    (row,) = rig.serving(ids.lb)
    assert list(row["health_check"]) == list(row["vips"])
