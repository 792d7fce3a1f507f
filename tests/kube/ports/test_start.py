"""Rights, restarts, and clouds that lack something."""

from contextlib import closing

import pytest

from sandbox.errors import SandboxError
from sandbox.waiting import wait_for
from tests.kube.ports.site import await_sizes
from tests.kube.tap import Tap


@pytest.fixture(autouse=True)
def _no_pods_left(site):
    yield
    site.forget_pods()


def test_a_member_cannot_start_the_neutron_driver(site):
    controller = site.controller("demo", driver="neutron")
    with pytest.raises(SandboxError, match="status 2"):
        controller.start()
    last_line = controller.log.read_text().splitlines()[-1]
    assert last_line.startswith("ovn-lb-kube: [ports] driver: it has to be able to")
    assert "create_port:binding:host_id" in last_line
    assert "Traceback" not in controller.log.read_text()


@pytest.mark.long
@pytest.mark.parametrize("option", ["subnet_id", "security_groups", "node_subnet_id"])
def test_an_unknown_id_stops_the_start(site, option):
    nothing = "00000000-0000-4000-8000-000000000000"
    with pytest.raises(SandboxError, match=rf"status 2(?s:.*)\[ports\] {option}: .* {nothing}"):
        site.controller(driver="neutron", **{option: nothing}).start()


@pytest.mark.long
@pytest.mark.parametrize(
    "options", [{"driver": "nested"}, {"driver": "noop", "noop_attachment": "trunk"}]
)
def test_a_member_can_make_and_remove_subports(site, options):
    parent = site.tenant.port(site.node_net)
    site.trunk(parent)
    node = site.node(None, address=parent.fixed_ips[0]["ip_address"])
    with site.controller("demo", node_subnet_id=site.node_net.v4.id, **options) as controller:
        pod = site.pod(node)
        assert site.status(pod)["parentMAC"] == parent.mac_address
        site.remove(pod)
        await_sizes(controller, node, held=0)
        site.answer("free", node)
    assert not site.ports(node)


@pytest.mark.long
def test_a_full_quota_is_named_and_waited_out(site):
    parent = site.tenant.port(site.node_net)
    site.trunk(parent)
    node = site.node(None, address=parent.fixed_ips[0]["ip_address"])
    site.neutron.update_quota(parent.project_id, ports=1, force=True)
    try:
        with site.controller("demo", driver="nested"):
            pod = site.pod(node)
            assert "Quota exceeded" in site.warning(pod, "NoPort")
            site.neutron.update_quota(parent.project_id, ports=-1)
            assert site.port_id(pod) in site.ports(node)
    finally:
        site.neutron.update_quota(parent.project_id, ports=-1)


@pytest.mark.long
@pytest.mark.parametrize(("write", "usable"), [("POST ports", False), ("PUT add_subports", True)])
def test_a_kill_during_a_fill_leaks_nothing(site, write, usable):
    node, _, trunk = site.vm()
    with (
        closing(Tap()) as tap,
        site.controller(driver="nested", cleanup_interval=1, env=tap.env) as controller,
    ):
        tap.after = lambda call: str(call) == write and controller.pause()
        pod = site.pod(node)
        # Frozen before the answer reaches it.
        wait_for(lambda: controller.paused, "the write")
        with site.killed(controller):
            tap.reset()
            orphans = site.ports(node).keys()
            assert len(orphans) == 2
        assert (site.port_id(pod) in orphans) == usable
        if not usable:
            site.await_gone(*orphans)
        await_sizes(controller, node, held=1, idle=1)
        assert site.vlans(trunk).keys() == site.ports(node).keys()


@pytest.mark.long
def test_the_controller_is_not_ready_until_the_pools_are_rebuilt(site):
    controller = site.controller(driver="neutron")
    with site.controller(driver="neutron") as leader, controller:
        site.cloud.service("neutron").pause()
        try:
            leader.stop()
            wait_for(lambda: "the port pools" in controller.get("/readyz")[1], "the takeover")
            assert controller.get("/readyz")[0] == 503
        finally:
            site.cloud.service("neutron").resume()
        controller.wait()
        assert site.port_id(site.pod(site.node()))
    late = site.pools("list", "--timeout=1")
    assert (late.returncode, "no answer within 1 s" in late.stderr) == (1, True)


@pytest.mark.long
def test_ports_are_tagged_and_recovered_without_the_bulk_extension_and_in_pages(site):
    def restart_neutron(text):
        site.cloud.neutron_conf.write_text(text)
        site.cloud.kill("neutron")
        site.cloud.start("neutron")

    usual = site.cloud.neutron_conf.read_text()
    plain = usual.replace(",tag_ports_during_bulk_creation", "")
    restart_neutron(plain.replace("[DEFAULT]", "[DEFAULT]\npagination_max_limit = 2"))
    try:
        assert site.tenant.port(site.net, tags=["dropped"]).tags == []
        node = site.node()
        with site.controller(driver="neutron", pool_batch=5) as controller:
            port_id = site.port_id(site.pod(node))
            assert port_id in site.ports(node)
            with site.killed(controller):
                pass
            await_sizes(controller, node, held=1, idle=4)
            assert len(site.ports(node)) == 5
    finally:
        restart_neutron(usual)
