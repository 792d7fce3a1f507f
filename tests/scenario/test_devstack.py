"""Octavia starts on what the DevStack plugin writes."""

import pytest

from tests.functional.devstack import STACK, Host, read
from tests.scenario.api import answers, listener, member, pool


@pytest.fixture
def stacked(cloud, tmp_path):
    """Takes the provider out of octavia.conf, and has the plugin put it back."""
    try:
        cloud.stop("octavia-api")
        cloud.stop("driver-agent")
        conf = read(cloud.octavia_conf)
        del conf["ovn"], conf["api_settings"], conf["driver_agent"]["enabled_provider_agents"]
        with cloud.octavia_conf.open("w") as file:
            conf.write(file)

        remotes = f"OVN_NB_REMOTE={cloud.nb.tcp} OVN_SB_REMOTE={cloud.sb.tcp}"
        Host(tmp_path, cloud.octavia_conf).run(
            *STACK, extra=f"disable_service tls-proxy; {remotes}"
        )
        cloud.start("driver-agent")
        cloud.start("octavia-api")
        yield
    finally:
        cloud.restart_octavia()


@pytest.mark.long
def test_a_load_balancer_serves_and_reports_health(stacked, site, cloud):
    listed = {each.name for each in cloud.user.load_balancer.providers()}
    assert listed == {"amphora", "octavia", "ovn"}

    lb = site.lb(listener(80, pool(member(site.a), member(site.c), monitored=True)))
    assert lb.get()["provider"] == "ovn"
    assert answers(site.near, lb.vip) == {"a:80", "c:80"}
    lb.expect({lb.member_id(site.a): "ONLINE", lb.member_id(site.c): "ONLINE"})
