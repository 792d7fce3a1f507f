"""The `multi` and `nested` drivers, with a clean-up every second."""

import pytest

from ovn_lb_provider.k8s.runtime import kube
from sandbox.tenant import Tenant
from sandbox.waiting import wait_for
from tests.kube.ports.site import await_sizes


@pytest.fixture(scope="module")
def shared_controller(site):
    pairs = "neutron:neutron, nested:nested, plain:noop"
    options = {"multi_drivers": pairs, "cleanup_interval": 1, "name_ports": True}
    with site.controller(driver="multi", **options) as running:
        yield running
        assert "Traceback" not in running.log.read_text()


@pytest.fixture
def controller(shared_controller):
    start = shared_controller.log.stat().st_size
    yield shared_controller
    print(shared_controller.log.read_bytes()[start:].decode())


def spare(site, node, *pods):
    (port_id,) = site.ports(node).keys() - set(map(site.port_id, pods))
    return port_id


def test_the_label_chooses_the_driver(site, controller):
    unlabelled, mislabelled = site.pod(site.node(None)), site.pod(site.node("sriov"))
    assert "port-driver of the node" in site.warning(unlabelled, "NoPort")
    assert "is 'sriov'; [ports] multi_drivers knows" in site.warning(mislabelled, "NoPort")
    site.remove(unlabelled)
    site.remove(mislabelled)

    node = site.node("plain")
    pod = site.pod(node)
    port_id = site.port_id(pod)
    assert list(site.ports(node)) == [port_id]
    wait_for(lambda: site.neutron.get_port(port_id).name == pod, "the port to be named")
    site.remove(pod)
    site.await_gone(port_id)


def test_leftovers_and_a_removed_node_go_and_other_ports_stay(site, controller):
    def port_of(cluster_uid, *tags):
        tags = [f"ovn-lb-cluster={cluster_uid}", *tags]
        return site.tenant.port(site.net, name="ovn-lb-pool", tags=tags).id

    node = site.node()
    pool_tags = "ovn-lb-part=ports", f"ovn-lb-node={node}", "ovn-lb-driver=nested"
    others = [port_of("another", *pool_tags), port_of(site.uid)]
    pod = site.pod(node)
    held, idle = site.port_id(pod), spare(site, node, pod)
    untagged = site.tenant.port(site.net, description=f"ovn-lb-cluster={site.uid}").id
    leftovers = port_of(site.uid, *pool_tags), untagged

    site.kube.delete(kube.NODE, node)
    site.await_gone(idle, *leftovers)
    assert {port.id for port in site.neutron.ports(id=[held, *others])} == {held, *others}
    site.remove(pod)
    site.await_gone(held)


@pytest.mark.long
def test_a_subport_is_recycled_only_if_its_pod_is_known_to_have_stopped(site, controller):
    node, machine, trunk = site.vm()
    stopped, vanished = site.pod(node), site.pod(node)
    status, lost = site.status(stopped), site.port_id(vanished)
    assert site.vlans(trunk)[status["portID"]] == status["vlanID"]
    assert status["parentMAC"] == machine.port.mac_address

    site.report(stopped, "Succeeded")
    site.report(vanished, "Running")
    site.remove(vanished)
    site.await_gone(lost)
    await_sizes(controller, node, held=0)
    assert site.ports(node)[status["portID"]].name == "ovn-lb-pool"
    assert site.vlans(trunk)[status["portID"]] == status["vlanID"]

    site.neutron.delete_trunk_subports(trunk, [{"port_id": status["portID"]}])
    site.await_gone(status["portID"])


@pytest.mark.long
def test_a_stranger_group_is_taken_off_and_a_services_group_stays_while_it_is_held(
    site, controller
):
    def await_groups(*groups):
        wait_for(
            lambda: {*site.neutron.get_port(port_id).security_group_ids} == {*groups}, "groups"
        )

    own, stranger, services, hubs = (site.group() for _ in range(4))
    tags = [f"ovn-lb-cluster={site.uid}", "ovn-lb-part=services"]
    site.neutron.set_tags(site.neutron.get_security_group(services), tags)
    tags = ["ovn-lb-cluster=another", "ovn-lb-part=multicluster"]
    site.neutron.set_tags(site.neutron.get_security_group(hubs), tags)
    pod = site.pod(site.node(), namespace=site.namespace(security_groups=own))
    port_id = site.port_id(pod)
    site.neutron.update_port(port_id, security_group_ids=[stranger, services, hubs])
    await_groups(own, services, hubs)
    site.remove(pod)
    await_groups(own)


@pytest.mark.long
def test_ports_deleted_by_hand_are_replaced(site, controller):
    node = site.node()
    pod = site.pod(node)
    held, idle = site.port_id(pod), spare(site, node, pod)
    site.neutron.delete_port(idle)
    wait_for(lambda: len(site.ports(node)) == 3, "a new batch")
    site.neutron.delete_port(held)
    assert held in site.warning(pod, "PortLost")
    assert site.port_id(pod) in site.ports(node)


@pytest.mark.long
def test_a_subport_that_stays_down_is_replaced(site, controller):
    node, _, trunk = site.vm()
    pod = site.pod(node)
    held, idle = site.port_id(pod), spare(site, node, pod)

    def down_until_gone():
        # Again and again, since OVN's report that they are up may still be on its way.
        site.cloud.mariadb.sql(
            f"UPDATE neutron.ports SET status = 'DOWN' WHERE id IN ('{held}', '{idle}')"
        )
        return idle not in site.ports(node)

    wait_for(down_until_gone, "the idle subport to be deleted", interval=0.3)
    assert "DOWN on a trunk that is up" in site.warning(pod, "PortFaulty")
    site.remove(pod)
    site.await_gone(held)
    await_sizes(controller, node, held=0, idle=2)
    assert site.vlans(trunk).keys() == site.ports(node).keys()


@pytest.mark.long
def test_a_new_trunk_is_found(site, controller):
    parents = [site.tenant.port(site.node_net) for _ in range(2)]
    addresses = [parent.fixed_ips[0]["ip_address"] for parent in parents]
    node = site.node("nested", address=addresses[0])
    first = site.pod(node)
    assert f"({addresses[0]}) belong to no trunk" in site.warning(first, "NoPort")
    trunk = site.trunk(parents[0])
    assert site.port_id(first) in site.vlans(trunk)

    old = spare(site, node, first)
    site.neutron.delete_trunk(trunk)
    trunk = site.trunk(parents[0])
    site.await_gone(old)
    assert site.port_id(site.pod(node)) in site.vlans(trunk)

    trunk = site.trunk(parents[1])
    moved = {"status": {"addresses": [{"type": "InternalIP", "address": addresses[1]}]}}
    site.kube.patch(kube.NODE, node, moved, "status")
    wait_for(lambda: site.port_id(site.pod(node)) in site.vlans(trunk), "the second trunk")


@pytest.mark.long
def test_a_fill_that_cannot_be_attached_or_bound_leaks_nothing(site, controller):
    parent = site.tenant.port(site.node_net)
    trunk = site.neutron.update_trunk(site.trunk(parent), admin_state_up=False)
    causes = {
        site.node("nested", address=parent.fixed_ips[0]["ip_address"]): "is currently disabled",
        site.node(host="no-such-chassis"): "cannot bind it to the host no-such-chassis",
    }
    for node, cause in causes.items():
        pod = site.pod(node)
        assert cause in site.warning(pod, "NoPort")
        site.remove(pod)
        await_sizes(controller, node, held=0)
        site.answer("free", node)
        assert not site.ports(node)
    assert not site.vlans(site.neutron.update_trunk(trunk, admin_state_up=True))


@pytest.mark.long
def test_a_trunk_of_another_project_at_the_nodes_address_is_left_alone(site, controller):
    with Tenant(site.cloud, site.cloud.new_project("stranger")) as stranger:
        parent = stranger.port(stranger.network("10.7.0.0/24"))
        trunk = stranger.connection.network.create_trunk(port_id=parent.id)
        try:
            pod = site.pod(site.node("nested", address=parent.fixed_ips[0]["ip_address"]))
            assert "belong to no trunk; set [ports] node_subnet_id" in site.warning(pod, "NoPort")
            assert not site.vlans(trunk)
            site.remove(pod)
        finally:
            site.neutron.delete_trunk(trunk)
