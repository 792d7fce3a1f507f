"""The controller's way to OpenStack, in this process."""

import json
from contextlib import closing

import pytest

from ovn_lb_provider import config_file
from ovn_lb_provider.k8s.runtime import config
from ovn_lb_provider.k8s.runtime.errors import NotLeader
from ovn_lb_provider.k8s.runtime.manager import Manager
from ovn_lb_provider.openstack.octavia import Octavia
from sandbox.kube_controller import KubeController
from tests.kube.services.world import ours, port
from tests.scenario.api import eventually_answers


def test_without_the_lease_a_clouds_yaml_login_reads_and_cannot_write(
    cluster, site, tmp_path, monkeypatch
):
    variables = site.cloud.environment(site.project).items()
    auth = {name[3:].lower(): value for name, value in variables if name.startswith("OS_")}
    entry = {"region_name": auth.pop("region_name"), "auth": auth}
    (tmp_path / "clouds.yaml").write_text(json.dumps({"clouds": {"mine": entry}}))
    monkeypatch.setenv("OS_CLIENT_CONFIG_FILE", str(tmp_path / "clouds.yaml"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    file = tmp_path / "conf"
    file.write_text(f"[openstack]\ncloud = mine\n[kubernetes]\nkubeconfig = {cluster.kubeconfig}")
    manager = Manager(config_file.load(file, config.SECTIONS))
    with closing(manager.kube):
        with pytest.raises(NotLeader):
            manager.neutron.call("POST", "networks", {"network": {"name": "refused"}})
        with pytest.raises(NotLeader):
            manager.octavia.call("DELETE", "pools/any")
        assert not manager.neutron.list("networks", name="refused")


@pytest.mark.long
def test_filters_hold_on_every_page_of_a_list(driver, service):
    driver.run()
    web = service(port(80), port(81), port(80, protocol="UDP"), annotations=ours(internal="true"))
    web.ready()
    listed = Octavia(web.site.tenant.connection).list("listeners", protocol="TCP", limit=1)
    assert sorted(each["name"] for each in listed) == ["TCP:80", "TCP:81"]


@pytest.fixture
def no_filtering(cloud):
    def restart(text):
        cloud.octavia_conf.write_text(text)
        cloud.stop("octavia-api")
        cloud.start("octavia-api")

    usual = cloud.octavia_conf.read_text()
    restart(usual.replace("[api_settings]", "[api_settings]\nallow_filtering = false"))
    yield
    restart(usual)


@pytest.mark.long
def test_services_keep_apart_on_an_octavia_that_ignores_filters(
    no_filtering, site, driver, service
):
    driver.run()
    web = service(pods=[site.a])
    address = web.ready()
    other = service(port(81), name="other", pods=[site.b])
    other.ready()
    assert len(list(web.octavia.load_balancers(name="no such name"))) == 2

    octavia = Octavia(web.site.tenant.connection)
    listed = octavia.list("listeners", fields=["name"], loadbalancer_id=other.lb_id, limit=1)
    assert [each["name"] for each in listed] == ["TCP:81"]

    other.delete()
    assert [lb.id for lb in web.octavia.load_balancers()] == [web.lb_id]
    eventually_answers(site.outsider, address, {"a:80"})


@pytest.mark.long
def test_a_credential_that_is_revoked_is_named_and_its_replacement_is_read(
    cluster, site, driver, service, tap, tmp_path
):
    identity, variables = site.tenant.connection.identity, site.cloud.environment()
    user = site.tenant.connection.current_user_id

    def issue(name):
        made = identity.create_application_credential(user, name=name)
        auth = {"application_credential_id": made.id, "application_credential_secret": made.secret}
        entry = {
            "auth_type": "v3applicationcredential",
            "auth": auth | {"auth_url": variables["OS_AUTH_URL"]},
        }
        (tmp_path / "clouds.yaml").write_text(json.dumps({"clouds": {"mine": entry}}))
        return made

    driver.run()
    driver.process.stop()
    first, env = issue("first"), {"OS_CLIENT_CONFIG_FILE": str(tmp_path / "clouds.yaml")}
    sections = {"openstack": {"cloud": "mine"}, "services": driver.defaults}
    with KubeController(cluster, env | tap.env, **sections) as controller:
        web = service(pods=[site.a])
        web.ready()
        identity.delete_application_credential(user, first)
        # The services' caches would take the old token for five more minutes.
        refusals = iter([401])
        tap.before = lambda call: not call.path.startswith("/v3") and next(refusals, None)
        web.add_pod(site.b)
        assert "refused the credentials" in web.reaches("CredentialRefused")
        status, page = controller.get("/readyz")
        assert (status, "credential" in page) == (503, True)
        issue("second")
        web.has_members({site.a: 1, site.b: 1})
        assert controller.get("/readyz")[0] == 200
    assert first.secret not in controller.log.read_text()
