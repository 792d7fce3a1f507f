"""A Neutron or an Octavia that ignores every filter passes nothing off as ours."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
from oslo_config import cfg

from ovn_lb_provider.cli.ingress_rules import read_ingress_rules
from ovn_lb_provider.errors import OtherProvider
from ovn_lb_provider.openstack.neutron import Neutron
from ovn_lb_provider.openstack.octavia import Octavia


def port(name, network, device_id="", device_owner="", groups=()):
    return {
        "id": name,
        "name": name,
        "network_id": network,
        "project_id": "project",
        "device_id": device_id,
        "device_owner": device_owner,
        "fixed_ips": [{"subnet_id": f"{network}4", "ip_address": "10.0.0.5"}],
        "port_security_enabled": True,
        "security_groups": list(groups),
    }


def subnet(network, gateway="10.0.0.1"):
    ids = {"id": f"{network}4", "network_id": network, "project_id": "project"}
    return ids | {"cidr": "10.0.0.0/24", "ip_version": 4, "gateway_ip": gateway, "host_routes": []}


def rule(group, direction, number):
    ports = {"port_range_min": number, "port_range_max": number}
    return {"security_group_id": group, "direction": direction, "ethertype": "IPv4"} | ports


def octavias(name, /, **fields):
    return {"id": name, "provisioning_status": "ACTIVE", "operating_status": "ONLINE"} | fields


TABLES = {
    "ports": [
        port("stranger", "apart", groups=["theirs"]),
        port("machine", "front", "server", "compute:nova", ["ours"]),
        port("r-front", "front", "r", "network:router_interface"),
        port("r-back", "back", "r", "network:router_interface"),
        port("s-apart", "apart", "s", "network:router_interface"),
    ],
    "subnets": [subnet("apart", "10.0.0.254"), subnet("front"), subnet("back")],
    "routers": [
        {"id": "s", "project_id": "another", "external_gateway_info": {"network_id": "front"}}
    ],
    "security_group_rules": [
        rule("theirs", "ingress", 1),
        rule("ours", "egress", 2),
        rule("ours", "ingress", 3),
    ],
    "loadbalancers": [
        octavias("foreign", name="web", provider="amphora"),
        octavias("lb", name="web", provider="ovn"),
    ],
    "listeners": [octavias(f"{n}-listener", loadbalancers=[{"id": n}]) for n in ("foreign", "lb")],
    "pools": [
        octavias(f"{n}-pool", loadbalancers=[{"id": n}], members=[]) for n in ("foreign", "lb")
    ],
}


class Handler(BaseHTTPRequestHandler):
    """Of a query, it honours only `fields`."""

    def do_GET(self):
        url = urlsplit(self.path)
        fields = parse_qs(url.query).get("fields")
        *_, parent, name = f"/{url.path}".replace("-", "_").split("/")

        def shown(row):
            return {key: value for key, value in row.items() if not fields or key in fields}

        if name in TABLES:
            body = {name: [*map(shown, TABLES[name])]}
        elif parent in TABLES:
            body = {parent[:-1]: next(shown(row) for row in TABLES[parent] if row["id"] == name)}
        else:
            link = {"rel": "self", "href": f"http://{self.headers['Host']}/v2.0/"}
            body = {"versions": [{"id": "v2.0", "status": "CURRENT", "links": [link]}]}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def conf(tmp_path_factory):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        path = tmp_path_factory.mktemp("conf") / "octavia.conf"
        path.write_text(f"[service_auth]\nauth_type = none\nendpoint = {url}\n")
        parsed = cfg.ConfigOpts()
        parsed(["--config-file", str(path)])
        yield parsed
        server.shutdown()


def ids(found):
    return [each.id for each in found]


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"id": "machine"}, ["machine"]),
        ({"id": ["machine", "r-back", "gone"]}, ["machine", "r-back"]),
        ({"device_id": "lb-1"}, []),
        ({"name": "machine", "network_id": "front", "project_id": "project"}, ["machine"]),
        ({"name": "machine", "project_id": "service"}, []),
    ],
)
def test_ports(conf, filters, expected):
    assert ids(Neutron(conf).ports(**filters)) == expected


def test_subnets(conf):
    neutron = Neutron(conf)
    assert ids(neutron.subnets(["back4", "gone"])) == ["back4"]
    assert ids(neutron.subnets_on("front")) == ["front4"]
    assert ids(neutron.subnets_routed_to("front", "project")) == ["front4", "back4"]
    (only,) = neutron.subnet_routes(["front"])["front"]
    assert [str(route.next_hop) for route in only.routes] == ["10.0.0.1"]


def test_security_group_rules(conf):
    ingress_rules = read_ingress_rules(Neutron(conf), ["machine"])
    assert {k: [each.ports for each in v] for k, v in ingress_rules.items()} == {
        "machine": [range(3, 4)]
    }


def test_load_balancers(conf):
    octavia = Octavia(conf)
    listing = octavia.load_balancers()
    assert ([*listing.ours], listing.others, octavia.names()) == (
        ["lb"],
        {"foreign"},
        {"lb": "web"},
    )
    assert ids(octavia.statuses("lb")) == ["lb", "lb-listener", "lb-pool"]


@pytest.mark.parametrize("ask", [Octavia.status, Octavia.statuses])
def test_another_providers_load_balancer_is_named_as_such(conf, ask):
    with pytest.raises(OtherProvider, match="belongs to the provider amphora"):
        ask(Octavia(conf), "foreign")
