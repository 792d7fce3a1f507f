"""The [ports] section, and what pods, namespaces and nodes ask for."""

from ipaddress import ip_address, ip_network

import pytest

from ovn_lb_provider import config_file
from ovn_lb_provider.errors import BadConfiguration
from ovn_lb_provider.k8s.ports.errors import PortRequestError
from ovn_lb_provider.k8s.ports.model import Limits, PodNetwork, PodSubnet, PoolPort
from ovn_lb_provider.k8s.ports.objects import Namespace, Node, Pod, driver_of, port_request
from ovn_lb_provider.k8s.ports.options import OPTIONS, PortOptions
from ovn_lb_provider.k8s.ports.podport import Wiring
from ovn_lb_provider.k8s.ports.resolver import PoolResolver
from tests.unit.k8s.pools import METAL
from tests.unit.k8s.port_store import FakePortStore

A, B, C, D = (f"{letter * 8}-0000-4000-8000-000000000000" for letter in "abcd")


@pytest.fixture
def options(tmp_path):
    def load(**given):
        lines = (f"{k} = {v}\n" for k, v in ({"driver": "multi", "subnet_id": A} | given).items())
        (tmp_path / "conf").write_text("".join(["[ports]\n", *lines]))
        return PortOptions.checked(config_file.load(tmp_path / "conf", {"ports": OPTIONS}).ports)

    return load


def obj(kind, labels=None, **body):
    metadata = {"name": "x", "uid": "1", "labels": labels or {}}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, **body}


def test_defaults_and_lists_as_people_type_them(options):
    assert options().limits == Limits(minimum=5, maximum=None, batch=10)
    assert options(security_groups=f"{B.upper()} {C},\n  {D},").groups == {B, C, D}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"driver": "macvlan"}, "driver"),
        ({"subnet_id": ""}, "subnet_id: it has to be set"),
        ({"subnet_id": "private"}, "subnet_id: 'private' is not an id"),
        ({"pool_max": 3}, "pool_max: 3 is less than pool_min, 5"),
        ({"pool_batch": 0}, "pool_batch"),
        ({"multi_drivers": "vm"}, "multi_drivers: 'vm' is not"),
        ({"multi_drivers": "vm:multi"}, "multi_drivers: 'vm:multi' is not"),
        ({"multi_drivers": "a b:nested"}, "multi_drivers: 'a b:nested' is not"),
        ({"multi_drivers": "vm:nested,vm:noop"}, "multi_drivers: 'vm' is there twice"),
        ({"node_subnet_id": f"{A},{B}"}, "node_subnet_id: it takes one id"),
    ],
)
def test_a_bad_option_is_named(options, given, message):
    with pytest.raises(BadConfiguration, match=rf"\[ports\] {message}"):
        options(**given)


@pytest.mark.parametrize(
    ("given", "label", "driver"),
    [
        ({"driver": "neutron"}, "nested", "neutron"),
        ({}, "nested", "nested"),
        ({"multi_drivers": "vm : nested"}, "vm", "nested"),
        ({"multi_default": "noop"}, None, "noop"),
    ],
)
def test_the_driver_of_a_node(options, given, label, driver):
    node = Node.of(obj("Node", label and {"ovn-lb.openstack.org/port-driver": label}))
    assert driver_of(options(**given), node) == driver


@pytest.mark.parametrize(
    ("namespace", "pod", "groups"),
    [
        (None, None, {A}),
        (f"{C},{D}", None, {C, D}),
        (f"{C},{D}", C, {C}),
        (None, f"{A} {B}", {A, B}),
        (None, C, "neither among its namespace's groups"),
        (C, A, "neither among its namespace's groups"),
        ("", None, "of the namespace x: it is empty"),
        (None, "../ports", "of the pod: '../ports' is not an id"),
    ],
)
def test_a_pod_chooses_only_among_the_groups_it_is_offered(options, namespace, pod, groups):
    arguments = (
        options(security_groups=A, allowed_security_groups=B),
        Namespace("x", namespace),
        pod,
    )
    if isinstance(groups, set):
        assert port_request(*arguments).groups == groups
    else:
        with pytest.raises(PortRequestError, match=groups):
            port_request(*arguments)


ADDRESSED = {"podIPs": [{"ip": "10.0.0.5"}]}
GIVEN_UP = {"conditions": [{"type": "DisruptionTarget", "reason": "DeletionByPodGC"}]}


@pytest.mark.parametrize(
    ("spec", "status", "needs_port", "may_be_running"),
    [
        ({}, {"phase": "Pending"}, True, False),
        ({"nodeName": ""}, {"phase": "Pending"}, False, False),
        ({"hostNetwork": True}, {"phase": "Pending"}, False, False),
        ({}, {"phase": "Pending", "startTime": "2026-01-01T00:00:00Z"}, True, True),
        ({}, {"phase": "Failed", "startTime": "2026-01-01T00:00:00Z"}, False, False),
        ({}, {"phase": "Running"} | ADDRESSED, True, True),
        ({}, {"phase": "Succeeded"} | ADDRESSED, False, False),
        ({}, {"phase": "Failed"} | ADDRESSED, False, False),
        ({}, {"phase": "Failed"} | ADDRESSED | GIVEN_UP, False, True),
    ],
)
def test_the_life_of_a_pod(spec, status, needs_port, may_be_running):
    pod = Pod.of(obj("Pod", spec={"nodeName": "node"} | spec, status=status))
    assert (pod.needs_port, pod.may_be_running) == (needs_port, may_be_running)


def test_wiring_has_each_subnets_prefix_and_routes():
    host_route = ip_network("10.9.0.0/16"), ip_address("10.0.0.9")
    subnets = (
        PodSubnet("v6", ip_network("fd00::/64"), gateway=None),
        PodSubnet("v4", ip_network("10.0.0.0/24"), ip_address("10.0.0.1"), (host_route,)),
    )
    port = PoolPort(
        "id", METAL, "mac", (ip_address("10.0.0.5"), ip_address("fd00::5")), frozenset()
    )
    wiring = Wiring.for_port(port, PodNetwork("net", "project", 1442, subnets, frozenset()), None)
    status = wiring.status()
    assert status["addresses"] == ["10.0.0.5/24", "fd00::5/64"]
    assert status["routes"] == [
        {"destination": "0.0.0.0/0", "gateway": "10.0.0.1"},
        {"destination": "10.9.0.0/16", "gateway": "10.0.0.9"},
    ]
    assert Wiring.of(status) == wiring


def test_a_port_with_an_address_in_a_new_slaac_subnet_is_wired_at_once(options):
    store = FakePortStore()
    resolver = PoolResolver(store, options())
    resolver.network(METAL.subnet_ids)
    store.subnets.append(PodSubnet("v6", ip_network("fd00::/64"), gateway=None))
    port = PoolPort("id", METAL, "mac", (ip_address("0.0.0.5"), ip_address("fd00::5")), frozenset())
    assert resolver.wiring(port).status()["addresses"] == ["0.0.0.5/16", "fd00::5/64"]
