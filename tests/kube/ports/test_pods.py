"""The `neutron` driver and the operator's commands. No clean-up runs."""

import pytest

from ovn_lb_provider.k8s.ports.podport import POD_PORT
from ovn_lb_provider.k8s.runtime import kube, manifests
from sandbox.ovn import HOST
from sandbox.waiting import wait_for
from tests.kube.ports.site import await_sizes


@pytest.fixture(scope="module")
def extra_group(site):
    return site.group()


@pytest.fixture(scope="module")
def controller(site, extra_group):
    options = {"allowed_security_groups": extra_group, "cleanup_interval": 3600}
    with site.controller(driver="neutron", **options) as running:
        yield running
        assert "Traceback" not in running.log.read_text()


@pytest.fixture
def node(site, controller):
    start = controller.log.stat().st_size
    yield site.node()
    print(controller.log.read_bytes()[start:].decode())


def test_a_pod_gets_a_bound_and_tagged_port_from_one_bulk_request(site, controller, node):
    requests = controller.metric("openstack_requests_total")
    status = site.status(site.pod(node))
    ports = site.ports(node)
    port = ports[status["portID"]]
    assert len(ports) == 2
    assert controller.metric("openstack_requests_total") == requests + 1
    assert (port.binding_host_id, port.binding_vif_type) == (HOST, "ovs")
    assert port.project_id == site.net.network.project_id
    assert site.neutron.get_security_group(*port.security_group_ids).name == "default"
    assert status == {
        "portID": port.id,
        "mac": port.mac_address,
        "mtu": site.net.network.mtu,
        "addresses": [f"{port.fixed_ips[0]['ip_address']}/24"],
        "routes": [{"destination": "0.0.0.0/0", "gateway": "10.1.0.1"}],
    }


def test_a_warm_pool_serves_pods_without_neutron(site, controller, node):
    assert site.answer("populate", node, "--count=3")["pools"][0]["idle"] == 3
    names = "openstack_requests_total", "pool_hits_total", "pool_misses_total"
    before = [controller.metric(name) for name in names]
    site.cloud.service("neutron").pause()
    try:
        assert len({site.port_id(site.pod(node)) for _ in range(2)}) == 2
    finally:
        site.cloud.service("neutron").resume()
    await_sizes(controller, node, idle=1, held=2)
    assert [controller.metric(n) - b for n, b in zip(names, before, strict=True)] == [0, 2, 0]
    assert controller.metric("pool_wait_seconds_count") >= 2


def test_only_a_pod_that_may_run_on_the_pod_network_holds_a_port(site, controller, node):
    on_host, unscheduled = site.pod(node, spec={"hostNetwork": True}), site.pod(None)
    finishing, terminating = site.pod(node), site.pod(node)
    site.report(terminating, "Running")
    site.kube.delete(kube.POD, terminating, grace=600)
    site.report(finishing, "Succeeded")
    await_sizes(controller, node, held=1)
    pods = on_host, unscheduled, finishing, terminating
    assert [pod for pod in pods if site.kube.get(POD_PORT, pod)] == [terminating]
    site.remove(terminating)
    await_sizes(controller, node, held=0, idle=len(site.ports(node)))
    assert not site.kube.get(POD_PORT, terminating)


def test_a_port_is_not_reused_until_its_old_pod_is_unplugged(site, controller, node):
    pod = site.pod(node)
    old, old_object = site.neutron.get_port(site.port_id(pod)), site.kube.get(POD_PORT, pod)
    machine = site.tenant.machine(site.net, "old", port=old, security_groups=old.security_group_ids)
    wait_for(lambda: site.neutron.get_port(old.id).status == "ACTIVE", "the port to come up")
    site.remove(pod)

    assert site.port_id(site.pod(node, key=pod)) != old.id
    assert site.kube.get(POD_PORT, pod)["metadata"]["uid"] != old_object["metadata"]["uid"]
    await_sizes(controller, node, held=1, idle=2, recycling=1)
    machine.unplug()
    await_sizes(controller, node, held=1, idle=3)


def test_groups_follow_the_namespace_and_the_pod(site, controller, node, extra_group):
    def await_groups(*groups):
        wait_for(lambda: site.neutron.get_port(port_id).security_group_ids == [*groups], "groups")

    first, forbidden = site.group(), site.group()
    site.port_id(site.pod(node))
    namespace = site.namespace(security_groups=first)
    pod = site.pod(node, namespace=namespace)
    port_id = site.port_id(pod)
    assert site.neutron.get_port(port_id).security_group_ids == [first]
    assert controller.metric("pool_regroups_total") >= 1

    site.annotate(kube.POD, pod, security_groups=forbidden)
    assert "allowed_security_groups" in site.warning(pod, "PortNotUpdated")
    await_groups(first)
    site.annotate(kube.NAMESPACE, namespace, security_groups=f"{first}, {forbidden}")
    await_groups(forbidden)
    site.annotate(kube.POD, pod, security_groups=extra_group)
    await_groups(extra_group)
    assert site.port_id(pod) == port_id


NOTHING = "00000000-0000-4000-8000-000000000000"


@pytest.mark.parametrize(
    ("annotations", "cause"),
    [
        ({"security_groups": "web"}, "'web' is not an id"),
        ({"security_groups": NOTHING}, f"no security group {NOTHING}"),
        ({"pod_subnet_id": NOTHING}, f"no subnet {NOTHING}"),
    ],
)
def test_a_bad_annotation_gives_a_warning_and_costs_no_port(site, node, annotations, cause):
    pod = site.pod(node, namespace=site.namespace(**annotations))
    assert cause in site.warning(pod, "NoPort")
    assert not site.ports(node)
    site.remove(pod)


@pytest.mark.long
def test_a_full_subnet_holds_up_its_own_pool_alone(site, controller, node):
    small = site.tenant.network("10.3.0.0/29")
    for _ in range(4):
        site.tenant.port(small)
    namespace = site.namespace(pod_subnet_id=small.v4.id)
    lucky = site.pod(node, namespace=namespace)
    last_port = site.port_id(lucky)
    unlucky = site.pod(node, namespace=namespace)
    assert "No more IP addresses" in site.warning(unlucky, "NoPort")
    assert "No more IP addresses" in site.warning(node, "PoolNotFilled")
    assert site.status(site.pod(node))["addresses"][0].startswith("10.1.0.")

    site.remove(lucky)
    assert site.port_id(unlucky) == last_port
    site.answer("free", f"--network={small.id}")
    site.remove(unlucky)
    site.await_gone(last_port)
    assert site.ports(node)


@pytest.mark.long
def test_a_dual_stack_port_returns_to_its_pool(site, controller, node):
    net = site.tenant.network("10.4.0.0/24", "fd04::/64")
    slaac = {"ipv6_address_mode": "slaac", "ipv6_ra_mode": "slaac", "cidr": "fd05::/64"}
    site.tenant.connection.network.create_subnet(network_id=net.id, ip_version=6, **slaac)
    pod = site.pod(node, namespace=site.namespace(pod_subnet_id=f"{net.v6.id},{net.v4.id}"))
    addresses = site.status(pod)["addresses"]
    assert [each[:4] for each in addresses] == ["10.4", "fd04", "fd05"]
    site.remove(pod)
    await_sizes(controller, node, held=0, idle=2)


@pytest.mark.long
def test_a_kill_loses_no_port_and_doubles_none(site, controller, node):
    staying, replaced, robbed = pods = [site.pod(node) for _ in range(3)]
    had = [site.port_id(pod) for pod in pods]
    site.report(robbed, "Running")
    old_object = site.kube.get(POD_PORT, replaced)
    with site.killed(controller):
        site.remove(replaced)
        site.pod(node, key=replaced)
        site.kube.patch(POD_PORT, robbed, {"metadata": {"finalizers": None}})
        site.kube.delete(POD_PORT, robbed)
        pods.append(site.pod(node))

    has = [site.port_id(pod) for pod in pods]
    assert len(set(has)) == 4
    assert [site.port_id(staying), site.port_id(robbed)] == [had[0], had[2]]
    assert site.kube.get(POD_PORT, replaced)["metadata"]["uid"] != old_object["metadata"]["uid"]
    await_sizes(controller, node, held=4)
    site.answer("free", node)
    assert site.ports(node).keys() == set(has)


@pytest.mark.long
def test_an_operator_frees_a_group_so_that_it_can_be_deleted(site, controller, node):
    group = site.group()
    pod = site.pod(node, namespace=site.namespace(security_groups=group))
    port_id = site.port_id(pod)
    shown = site.pools("show", node).stdout.splitlines()
    assert [line.split()[1:3] for line in shown if pod in line] == [[port_id, "held"]]

    refused = site.pools("drop-group", group)
    assert (refused.returncode, pod in refused.stdout) == (1, True)
    site.remove(pod)
    await_sizes(controller, node, held=0, idle=2)
    assert [port.security_group_ids for port in site.ports(node).values()] == [[], []]
    site.neutron.delete_security_group(group, ignore_missing=False)


@pytest.mark.long
def test_rbac_says_who_may_look_and_who_may_change(site, controller, node):
    account = manifests.resource("v1", "ServiceAccount", "viewer", "default")
    _, binding = manifests.grant("ovn-lb-kube-pools-viewer", [], "viewer", "default")
    site.cluster.apply([account, binding])
    viewer = site.cluster.account_kubeconfig("default", "viewer")

    unknown = site.pools("list", "nowhere", kubeconfig=viewer)
    assert (unknown.returncode, unknown.stderr) == (1, "ovn-lb-kube: there is no node nowhere\n")
    refused = site.pools("populate", node, kubeconfig=viewer)
    assert (refused.returncode, "forbidden" in refused.stderr) == (1, True)
    assert not site.ports(node)


@pytest.mark.long
def test_a_port_that_was_opened_up_by_hand_is_not_recycled(site, controller, node):
    net = site.tenant.network("10.6.0.0/24")
    site.tenant.router(net, gateway=True)
    namespace = site.namespace(pod_subnet_id=net.v4.id)
    pods = [site.pod(node, namespace=namespace) for _ in range(4)]
    paired, unsecured, public, plain = map(site.port_id, pods)
    site.neutron.update_port(paired, allowed_address_pairs=[{"ip_address": "10.6.0.200"}])
    site.neutron.update_port(unsecured, port_security_enabled=False, security_group_ids=[])
    floating_ip = site.tenant.floating_ip(public)
    for pod in pods:
        site.remove(pod)
    site.await_gone(paired, unsecured, public)
    await_sizes(controller, node, held=0)
    assert plain in site.ports(node)
    assert site.neutron.get_ip(floating_ip.id).port_id is None


@pytest.mark.long
def test_a_port_on_a_network_without_port_security_is_recycled(site, controller, node):
    net = site.tenant.network("10.8.0.0/24", port_security_enabled=False)
    pod = site.pod(node, namespace=site.namespace(pod_subnet_id=net.v4.id))
    port_id = site.port_id(pod)
    site.remove(pod)
    await_sizes(controller, node, held=0, idle=2)
    assert port_id in site.ports(node)


def test_a_network_policy_that_selects_a_pod_with_a_port_gets_a_warning(site, controller):
    namespace = site.namespace()
    for app in "other", "web":
        spec = {"podSelector": {"matchLabels": {"app": app}}}
        metadata = {"namespace": namespace, "name": app}
        site.kube.create(kube.NETWORK_POLICY, {"metadata": metadata, "spec": spec})
    site.pod(site.node(), namespace=namespace, labels={"app": "web"})
    events = wait_for(
        lambda: site.kube.list(kube.EVENT, namespace, fields="reason=NotEnforced"), "it"
    )
    assert [(each["type"], each["involvedObject"]["name"]) for each in events] == [
        ("Warning", "web")
    ]
