"""The controller's process, with a part that does nothing."""

import subprocess
import sys

import pytest

from ovn_lb_provider.k8s import NAME
from ovn_lb_provider.k8s.runtime.kube import LEASE

SCRIPT = """
import os, pathlib, signal, sys
from ovn_lb_provider import config_file
from ovn_lb_provider.k8s.runtime import config, leader, manager

def terminate():
    os.kill(os.getpid(), signal.SIGTERM)

def claim_and_terminate(self, claim=leader.LeaderElection._claim):
    terminate()
    claim(self)

process = manager.Manager(config_file.load(pathlib.Path(sys.argv[1]), config.SECTIONS))
{}
process.run()
"""


def run(cluster, namespace, tmp_path, setup):
    file = tmp_path / "conf"
    options = f"kubeconfig = {cluster.kubeconfig}\nnamespace = {namespace}"
    file.write_text(f"[health]\nport = 0\n[kubernetes]\n{options}")
    command = [sys.executable, "-c", SCRIPT.format(setup), file]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(
    ("moment", "status"),
    [
        ("process.task('t', terminate)", 0),
        ("leader.LeaderElection._claim = claim_and_terminate", 0),
        ("process.task('t', lambda: 1 / 0)", 1),
    ],
    ids=["signal while leading", "signal while winning", "a thread fails"],
)
def test_it_stops_and_hands_the_lease_on(cluster, namespace, tmp_path, moment, status):
    result = run(cluster, namespace, tmp_path, moment)
    assert result.returncode == status, result.stderr
    assert cluster.admin.get(LEASE, f"{namespace}/{NAME}")["spec"]["holderIdentity"] == ""


BACKLOG = """
done = []

def reconcile(key):
    done.append(key)
    if len(done) == 1:
        queue.add("new")
    if len(done) == 5001:
        print(done.index("new"), len(set(done)))
        terminate()

queue = process.controller("test", reconcile)
for number in range(5000):
    queue.add(f"queued as a standby {number}")
"""


def test_a_new_leader_serves_a_new_change_ahead_of_its_backlog(cluster, namespace, tmp_path):
    result = run(cluster, namespace, tmp_path, BACKLOG)
    assert result.stdout == "1 5001\n", result.stderr
