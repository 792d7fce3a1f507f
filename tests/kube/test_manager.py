"""The controller's process, with a part that does nothing."""

import subprocess
import sys

import pytest

from ovn_lb_provider.k8s import NAME
from ovn_lb_provider.k8s.runtime.kube import LEASE

SCRIPT = """
import os, pathlib, signal, sys
from ovn_lb_provider.k8s.runtime import config, leader, manager

def terminate():
    os.kill(os.getpid(), signal.SIGTERM)

def claim_and_terminate(self, claim=leader.LeaderElection._claim):
    terminate()
    claim(self)

process = manager.Manager(config.load(pathlib.Path(sys.argv[1]), config.SECTIONS))
{}
process.run()
"""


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
    file = tmp_path / "conf"
    options = f"kubeconfig = {cluster.kubeconfig}\nnamespace = {namespace}"
    file.write_text(f"[health]\nport = 0\n[kubernetes]\n{options}")
    command = [sys.executable, "-c", SCRIPT.format(moment), file]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == status, result.stderr
    assert cluster.admin.get(LEASE, f"{namespace}/{NAME}")["spec"]["holderIdentity"] == ""
