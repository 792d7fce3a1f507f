"""Servers that ignore every filter never make somebody else's objects count as ours."""

from dataclasses import replace
from ipaddress import ip_address

import pytest

from ovn_lb_provider.k8s.lb.model import FloatingIp, Listener, LoadBalancer, Vip
from ovn_lb_provider.k8s.lb.snapshot import CloudSnapshot
from ovn_lb_provider.k8s.lb.subnets import SubnetResolver, member_ports
from ovn_lb_provider.k8s.ports.store import PortStore
from ovn_lb_provider.openstack.neutron import Neutron
from ovn_lb_provider.openstack.octavia import Octavia
from tests import wire
from tests.unit.k8s.lb_cloud import Cloud
from tests.unit.k8s.service_builders import V4

PUBLIC = LoadBalancer("web", (Vip(V4),), (Listener("TCP", 80),), floating=FloatingIp("public"))
ADDRESS = ip_address("10.0.0.5")


class Server:
    """Ignores every filter, and honours `fields`, `limit` and `marker`."""

    def __init__(self, **tables):
        self.tables = {"extensions": [{"alias": "trunk"}]} | tables
        connection = wire.connection(self._answer, project_id="p")
        self.neutron, self.octavia = Neutron(connection), Octavia(connection)

    def _answer(self, method, path, query, body):
        assert method == "GET"
        name = path[0].replace("-", "_")
        rows = self.tables.get(name, [])
        ids = [each.get("id") for each in rows]
        rest = rows[ids.index(query["marker"][0]) + 1 :] if "marker" in query else rows
        page = rest[: int(query["limit"][0])] if "limit" in query else rest
        if fields := query.get("fields"):
            page = [{field: each[field] for field in each if field in fields} for each in page]
        links = [{"rel": "next"}] if len(page) < len(rest) else []
        return 200, {name: page, f"{name}_links": links}


def fixed(address, subnet_id="nodes"):
    return [{"ip_address": str(address), "subnet_id": subnet_id}]


def port(name, address=ADDRESS, subnet_id="nodes", **fields):
    return {
        "id": name,
        "name": "",
        "project_id": "p",
        "network_id": "net",
        "description": "",
        "tags": [],
        "status": "ACTIVE",
        "admin_state_up": True,
        "device_owner": "compute:nova",
        "device_id": name,
        "mac_address": "02:00:00:00:00:01",
        "fixed_ips": fixed(address, subnet_id),
        "trunk_details": {"trunk_id": f"trunk-{name}"},
    } | fields


def subnet(name, network_id, cidr):
    usual = {"gateway_ip": None, "host_routes": [], "ip_version": 6 if ":" in cidr else 4}
    return usual | {"id": name, "network_id": network_id, "cidr": cidr}


def port_store(**tables):
    return PortStore(Server(**tables).neutron, "cluster")


@pytest.mark.parametrize(
    ("name", "value", "passing", "failing"),
    [
        ("project_id", "p", {"project_id": "p"}, {"project_id": "pq"}),
        ("port_id", "a", {"port_id": "a"}, {"port_id": None}),
        ("description", "a,b", {"description": "a,b"}, {"description": "a"}),
        ("ip_version", 4, {"ip_version": 4}, {"ip_version": 6}),
        ("device_owner", ["a", "b"], {"device_owner": "b"}, {"device_owner": "c"}),
        ("security_groups", "a", {"security_groups": ["a", "b"]}, {"security_groups": ["b"]}),
        ("tags", "a,b", {"tags": ["a", "b", "c"]}, {"tags": ["b"]}),
        ("tags", "a", {"tags": ["a"]}, {}),
        ("tags-any", "a,b", {"tags": ["b"]}, {"tags": ["c"]}),
        ("not-tags", "a,b", {"tags": ["a"]}, {"tags": ["a", "b"]}),
        (
            "loadbalancer_id",
            "a",
            {"loadbalancers": [{"id": "a"}]},
            {"loadbalancers": [{"id": "b"}]},
        ),
        (
            "fixed_ips",
            ["ip_address=10.0.0.1", "ip_address=10.0.0.2"],
            {"fixed_ips": fixed("10.0.0.2")},
            {"fixed_ips": fixed("10.0.0.22")},
        ),
        (
            "fixed_ips",
            ["ip_address=10.0.0.1", "subnet_id=nodes"],
            {"fixed_ips": fixed("10.0.0.1")},
            {"fixed_ips": fixed("10.0.0.1", "other")},
        ),
    ],
)
@pytest.mark.parametrize("options", [{}, {"fields": ["name"], "limit": 1}])
def test_each_filter_is_applied_to_the_answer(name, value, passing, failing, options):
    rows = [failing | {"id": "before"}, passing | {"id": "ours"}, failing | {"id": "after"}]
    listed = Server(ports=rows).neutron.list("ports", **options, **{name: value})
    assert [each["id"] for each in listed] == ["ours"]


def test_a_snapshot_applies_every_filter():
    rows = [port("ours", tags=["a", "b"]), port("one tag", tags=["b"])]
    rows.append(port("theirs", tags=["a", "b"], project_id="other"))
    server = Server(loadbalancers=rows)
    snapshot = CloudSnapshot(server.octavia, server.neutron)
    server.tables.clear()
    assert snapshot.octavia.list("loadbalancers", project_id="p", tags="a,b") == rows[:1]


def test_the_floating_ip_of_another_port_is_not_detached():
    cloud = Cloud()
    theirs = cloud.floating_ip(port_id="theirs")
    assert not cloud.settle(PUBLIC).problem
    assert theirs["port_id"] == "theirs"


def test_only_the_requested_floating_ip_is_taken():
    cloud = Cloud()
    spare, requested = cloud.floating_ip(), cloud.floating_ip()
    address = ip_address(requested["floating_ip_address"])
    wanted = replace(PUBLIC, floating=FloatingIp("public", address=address))
    assert list(cloud.settle(wanted).addresses) == [address]
    assert spare["port_id"] is None


def test_our_tags_in_another_project_are_neither_counted_nor_deleted():
    cloud = Cloud()
    cloud.settle(PUBLIC)
    for table in cloud.tables.values():
        for each in table.values():
            each["project_id"] = "other"
    cloud.restart()
    cloud.writes.clear()
    assert cloud.load_balancers.audit() == set()
    assert cloud.load_balancers.release("owner", print).finished
    assert cloud.writes == []


def test_the_only_subnet_is_of_the_network_and_the_family():
    server = Server(subnets=[subnet("theirs", "other", "fd01::/64")])
    assert SubnetResolver(server.neutron).only_subnet("net", 6) is None
    server.tables["subnets"] += subnet("v4", "net", "10.0.0.0/24"), subnet("v6", "net", "fd::/64")
    assert SubnetResolver(server.neutron).only_subnet("net", 6).id == "v6"


def test_a_server_on_two_networks_is_not_taken_for_a_router():
    ports = [
        port("here", "10.0.1.1", device_id="vm"),
        port("far", network_id="far", device_id="vm"),
    ]
    assert member_ports(Server(ports=ports).neutron, [ADDRESS], "net") == {}


def test_pods_get_only_their_networks_subnets_and_their_projects_default_group():
    network = port_store(
        networks=[{"id": "net", "project_id": "p", "shared": False, "mtu": 1400}],
        subnets=[
            subnet("pods", "net", "10.0.0.0/24"),
            subnet("theirs", "other", "fd00::/64") | {"ipv6_address_mode": "slaac"},
        ],
        security_groups=[
            {"id": "ours", "project_id": "p", "name": "default"},
            {"id": "open", "project_id": "p", "name": "open"},
            {"id": "theirs", "project_id": "other", "name": "default"},
        ],
    ).network(["pods"])
    assert ([each.id for each in network.subnets], network.default_groups) == (["pods"], {"ours"})


def test_only_a_group_with_a_services_tag_counts_as_a_services():
    (ours,) = port_store(
        subnets=[subnet("nodes", "net", "10.0.0.0/24")],
        ports=[
            port("ours", description="ovn-lb-cluster=cluster", security_groups=["own", "added"]),
            port("theirs"),
        ],
        security_groups=[
            {"id": "own", "tags": []},
            {"id": "added", "tags": ["ovn-lb-part=services"]},
        ],
    ).ports()
    assert (ours.groups, ours.has_service_groups) == ({"own"}, True)


def test_a_nodes_trunk_has_its_address_on_the_named_subnet():
    ports = [port("node"), port("neighbour", "10.0.0.6"), port("twin", subnet_id="other")]
    found = port_store(ports=ports).trunks_at([ADDRESS], "nodes", "p")
    assert [each.id for each in found] == ["trunk-node"]


def test_only_the_trunk_that_holds_a_port_is_found():
    trunks = [
        {"port_id": "node", "sub_ports": [{"port_id": "pod", "segmentation_id": 7}]},
        {"port_id": "theirs", "sub_ports": []},
    ]
    found = port_store(ports=[port("node"), port("theirs")], trunks=trunks).trunks(["pod"])
    assert [each.id for each in found] == ["trunk-node"]


@pytest.mark.parametrize(
    ("owner", "subnet_id", "found"),
    [("pods", None, 1), ("p", None, 1), ("stranger", None, 0), ("stranger", "nodes", 1)],
)
def test_another_projects_trunk_counts_only_on_the_named_subnet(owner, subnet_id, found):
    store = port_store(ports=[port("parent", project_id=owner)])
    assert len(store.trunks_at([ADDRESS], subnet_id, "pods")) == found
