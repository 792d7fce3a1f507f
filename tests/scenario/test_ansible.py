"""Ansible's collection `openstack.cloud`, with its defaults wherever OVN can serve them."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from sandbox import peers, programs
from sandbox.waiting import wait_for
from tests.scenario.api import eventually_answers

PLAYBOOK = Path(__file__).with_name("ansible-playbook.yaml")
PACKAGES = ["ansible==10.7.0", "ansible-core==2.17.14", "openstacksdk==4.1.0"]
"""The last Ansible that runs on Python 3.10, with openstack.cloud 2.3.0, and an SDK of its day."""


@pytest.mark.long
@pytest.mark.timeout(900)
def test_a_playbook_builds_changes_nothing_the_second_time_and_deletes(
    site, cloud, footprint, tmp_path
):
    venv, before = peers.virtualenv("ansible", PACKAGES, constrained=False), footprint()
    variables = {"subnet": site.net.v4.id, "members": [site.a.v4, site.c.v4]}
    home = {"HOME": str(tmp_path), "ANSIBLE_REMOTE_TMP": str(tmp_path), "LC_ALL": "C.UTF-8"}

    def changed_tasks(tag):
        done = subprocess.run(
            [venv / "bin/ansible-playbook", PLAYBOOK, "--tags", tag, "-e", json.dumps(variables)],
            env=programs.environment(cloud.environment("site") | home),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return int(re.search(r"changed=(\d+)", done.stdout)[1])

    octavia, neutron = site.tenant.connection.load_balancer, site.tenant.connection.network
    assert changed_tasks("build") == 5
    lb = octavia.find_load_balancer("web")
    (floating,) = neutron.ips(port_id=lb.vip_port_id)
    pool = octavia.find_pool("web")
    assert pool.lb_algorithm == "ROUND_ROBIN"
    wait_for(lambda: {e.operating_status for e in octavia.members(pool)} == {"ONLINE"}, "checks")
    eventually_answers(site.near, lb.vip_address, {"a:80", "c:80"})
    eventually_answers(site.outsider, floating.floating_ip_address, {"a:80", "c:80"})

    rows = cloud.nb.ctl("list", "Load_Balancer")
    assert changed_tasks("build") == 0
    assert cloud.nb.ctl("list", "Load_Balancer") == rows

    assert changed_tasks("delete") == 5
    assert (octavia.find_load_balancer("web"), neutron.find_ip(floating.id)) == (None, None)
    assert footprint() == before
