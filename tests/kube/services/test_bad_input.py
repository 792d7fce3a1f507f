"""A mistake is named, and costs nothing that worked."""

import subprocess
import uuid

import pytest

from sandbox import programs
from sandbox.settings import VENV
from tests.kube.services.world import becomes, ours, port
from tests.scenario.api import answers


def test_a_bad_edit_is_named_and_the_load_balancer_stays(site, driver, service, tap):
    driver.run()
    web = service(pods=[site.a], annotations=ours(internal="true"))
    vip, nowhere = web.ready(), str(uuid.uuid4())
    web.has_members({site.a: 1})
    tap.writes()
    for asked, reason, cause in [
        (ours(health_monitor_delay="5s"), "InvalidAnnotation", "health-monitor-delay must be"),
        (ours(subnet_id=nowhere), "UnknownSubnet", nowhere),
        (ours(intrnal="false"), "InvalidAnnotation", "Did you mean internal?"),
    ]:
        web.edit(asked)
        assert cause in web.reaches(reason)
        web.event(reason, cause)
        assert web.addresses == [vip]
        web.edit(dict.fromkeys(asked))
        web.ready()
    assert tap.writes() == []

    web.edit(ours(provider="nonesuch"))
    assert "nonesuch" in web.reaches("CloudRefused")
    assert answers(site.client, vip) == {"a:80"}
    assert [lb.id for lb in web.lbs()] == [web.lb_id]


@pytest.mark.long
def test_a_full_quota_is_named_and_holds_up_nothing_else(site, driver, service):
    def limit(listeners):
        project = site.tenant.connection.current_project_id
        quota = {"quota": {"listener": listeners}}
        assert site.cloud.admin.load_balancer.put(f"/lbaas/quotas/{project}", json=quota).ok

    driver.run()
    web = service(pods=[site.a], annotations=ours(internal="true"))
    vip = web.ready()
    limit(1)
    try:
        web.edit(ports=[port(80), port(81)])
        assert "Listener" in web.reaches("QuotaExceeded")
        web.event("QuotaExceeded")
        web.add_pod(site.b)
        web.has_members({site.a: 1, site.b: 1})
        assert answers(site.client, vip) == {"a:80", "b:80"}
    finally:
        limit(-1)
    web.ready()
    assert answers(site.client, vip, 81) == {"a:81", "b:81"}


def test_services_of_others_are_skipped_with_the_reason(driver, service, tap):
    driver.run()
    others = service(name="others", loadBalancerClass="example.org/other")
    classless = service(name="classless", loadBalancerClass=None)
    others.event("Skipped", "example.org/other", kind="Normal")
    classless.event("Skipped", "[services] classless", kind="Normal")
    assert "finalizers" not in others.get()["metadata"] | classless.get()["metadata"]
    assert tap.writes() == []


@pytest.mark.long
def test_classless_services_are_served_only_while_opted_in(driver, service):
    driver.run(classless=True)
    web = service(loadBalancerClass=None)
    assert web.ready()
    driver.run()
    becomes(lambda: web.get()["metadata"].get("finalizers"), None)
    assert (web.addresses, web.belongings()) == ([], (0, 0, 0))


@pytest.mark.parametrize(
    ("option", "value", "env", "blamed"),
    [
        ("subnet_id", str(uuid.UUID(int=1)), {}, "[services] subnet_id: This project sees no"),
        pytest.param("provider", "f5", {}, "[services] provider: ", marks=pytest.mark.long),
        pytest.param(
            "floating_network_id", "0" * 32, {}, "floating_network_id", marks=pytest.mark.long
        ),
        ("members", "pods", {"OS_PASSWORD": "wrong-secret"}, "[openstack] cloud"),
    ],
)
def test_a_bad_configuration_stops_the_start(driver, tmp_path, option, value, env, blamed):
    options = "".join(f"{k} = {v}\n" for k, v in (driver.defaults | {option: value}).items())
    file = tmp_path / "bad.conf"
    file.write_text(
        f"[kubernetes]\nkubeconfig = {driver.cluster.kubeconfig}\n[services]\n{options}"
    )
    command = [VENV / "bin/ovn-lb-kube", "controller", "--config-file", file]
    environment = programs.environment(driver.env | env)
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert result.returncode == 2
    assert blamed in result.stderr
    assert "wrong-secret" not in result.stderr
