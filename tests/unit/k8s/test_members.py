import pytest

from ovn_lb_provider.k8s.lb import capabilities
from tests.unit.k8s.service_builders import (
    PUBLIC,
    endpoint,
    endpoint_slice,
    node,
    service,
    translated,
)

ENDING = {"ready": False, "serving": True, "terminating": True}
ENDED = {"ready": False, "serving": False, "terminating": True}
EXCLUDED = {"node.kubernetes.io/exclude-from-external-load-balancers": ""}


def weights(wanted, *objects, **options):
    (listener,) = capabilities.adapt(translated(wanted, *objects, **options).lb, (2, 29))[
        0
    ].listeners
    found = {
        f"{str(m.address).removeprefix('10.0.1.')}:{m.port}": m.weight for m in listener.members
    }
    assert len(found) == len(listener.members)
    return found


@pytest.mark.parametrize(
    ("slices", "expected"),
    [
        ([endpoint_slice(port=None)], {}),
        ([endpoint_slice(endpoint(1), endpoint(2, ready=False))], {"1:8080": 1}),
        ([endpoint_slice(endpoint(1), endpoint(2, **ENDING))], {"1:8080": 1, "2:8080": 0}),
        ([endpoint_slice(endpoint(1, **ENDED), endpoint(2, **ENDING))], {"1:8080": 0, "2:8080": 1}),
        # Slices are joined on the port's name and protocol, whatever its number.
        (
            [endpoint_slice(endpoint(1)), endpoint_slice(endpoint(2), port=9090)],
            {"1:8080": 1, "2:9090": 1},
        ),
        ([endpoint_slice(endpoint(1), name="other")], {}),
        ([endpoint_slice(endpoint(1), protocol="UDP")], {}),
        # One address twice: a pod and its successor on the host's network.
        ([endpoint_slice(endpoint(1)), endpoint_slice(endpoint(1, **ENDING))], {"1:8080": 1}),
        ([endpoint_slice(endpoint("fd01::1"), kind="IPv6")], {}),
        ([endpoint_slice(endpoint("example.org"), kind="FQDN")], {}),
    ],
)
def test_pods(slices, expected):
    assert weights(service(), slices) == expected


def test_unready_pods_serve_if_published_and_none_drains_if_that_is_off():
    slices = [endpoint_slice(endpoint(1), endpoint(2, ready=False), endpoint(3, **ENDING))]
    assert sum(weights(service(publishNotReadyAddresses=True), slices).values()) == 3
    assert weights(service(), slices, drain=False) == {"1:8080": 1}


def test_members_are_named_after_their_pods():
    slices = [endpoint_slice(endpoint(1, pod="web-0"), endpoint(2))]
    (listener,) = translated(service(), slices).lb.listeners
    assert {each.name for each in listener.members} == {"ns/web-0:8080", "ns/10.0.1.2:8080"}


@pytest.mark.parametrize(
    ("nodes", "selector", "expected"),
    [
        ([node(1), node(2, labels=EXCLUDED)], "", {1: 1}),
        ([node(1), node(2, ready="Unknown")], "", {1: 1, 2: 0}),
        ([node(1, ready="Unknown"), node(2, ready="False")], "", {1: 1, 2: 1}),
        ([node(1, labels={"a": "x", "b": ""}), node(2, labels={"a": "x"})], "a = x, b", {1: 1}),
    ],
)
def test_nodes(nodes, selector, expected):
    wanted = service({"loadbalancer.openstack.org/node-selector": selector})
    assert weights(wanted, [], nodes, members="nodes") == {
        f"{n}:30080": w for n, w in expected.items()
    }


@pytest.mark.parametrize(
    ("endpoints", "expected"),
    [
        ([], {}),
        ([endpoint(7, "n1"), endpoint(8, "n2", ready=False)], {1: 1}),
        (
            [endpoint(7, "n1"), endpoint(8, "n1", **ENDING), endpoint(9, "n2", **ENDING)],
            {1: 1, 2: 0},
        ),
        # A ready pod on an excluded node is no reason to drain the last one that can be used.
        ([endpoint(7, "n3"), endpoint(8, "n2", **ENDING)], {2: 1}),
    ],
)
def test_nodes_under_the_local_policy(endpoints, expected):
    nodes = [node(1), node(2), node(3, labels=EXCLUDED)]
    wanted, slices = service(externalTrafficPolicy="Local"), [endpoint_slice(*endpoints)]
    found = weights(wanted, slices, nodes, members="nodes")
    assert found == {f"{n}:30080": weight for n, weight in expected.items()}


def test_with_a_check_the_nodes_that_have_no_serving_pod_are_backups():
    wanted = service(externalTrafficPolicy="Local", healthCheckNodePort=31000)
    slices = [endpoint_slice(endpoint(7, "n1"), endpoint(8, "n2", **ENDING))]
    lb = translated(wanted, slices, [*map(node, (1, 2, 3)), node(4, "False")], members="nodes").lb
    found = {
        (m.name, m.weight, m.backup)
        for m in capabilities.adapt(lb, (2, 29))[0].listeners[0].members
    }
    assert found == {("n1:30080", 1, False), ("n2:30080", 1, True), ("n3:30080", 1, True)}


def test_a_node_on_two_networks_is_a_member_in_the_named_subnet():
    wanted = service({"loadbalancer.openstack.org/member-subnet-id": PUBLIC.id})
    assert weights(wanted, [], [node(1)], members="nodes") == {"192.0.2.1:30080": 1}
