"""Which of a catalog's endpoints the provider asks."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from oslo_config import cfg

from ovn_lb_provider.openstack.neutron import Neutron
from ovn_lb_provider.openstack.octavia import Octavia


class Handler(BaseHTTPRequestHandler):
    """Keystone, and every endpoint. An answer holds the first part of the path that was asked."""

    def do_POST(self):
        def service(kind, *regions):
            endpoints = [
                {"region_id": region, "interface": face, "url": f"{self.url}/{region}-{face}"}
                for region in regions
                for face in ("public", "internal")
            ]
            return {"type": kind, "endpoints": endpoints}

        self.rfile.read(int(self.headers["Content-Length"]))
        catalog = [service("load-balancer", "One", "Two"), service("network", "One", "Two", "Edge")]
        self.answer({"token": {"expires_at": "2999-01-01T00:00:00Z", "catalog": catalog}})

    def do_GET(self):
        place = self.path.split("/")[1]
        link = {"rel": "self", "href": f"{self.url}/{place}/v2.0/"}
        self.answer(
            {
                "versions": [{"id": "v2.0", "status": "CURRENT", "links": [link]}],
                "loadbalancers": [{"id": place, "name": "", "provider": "ovn"}],
                "ports": [{"id": place, "fixed_ips": []}],
            }
        )

    @property
    def url(self):
        return f"http://{self.headers['Host']}"

    def answer(self, body):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("X-Subject-Token", "token")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def url():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("lines", "octavia", "neutron"),
    [
        ("region_name = Two", "Two-public", "Two-public"),
        ("[neutron]|region_name = Two", "Two-public", "Two-public"),
        ("region_name = One|[neutron]|region_name = Two", "Two-public", "Two-public"),
        ("region_name = Two|[neutron]|region_name = Edge", "Two-public", "Edge-public"),
        ("[neutron]|region_name = One|[octavia]|region_name = Two", "Two-public", "One-public"),
        ("[octavia]|valid_interfaces = internal", "One-internal", "One-public"),
        ("[neutron]|endpoint_type = internalURL", "One-public", "One-internal"),
        ("endpoint_override = {}/own/v2", "own", "One-public"),
        ("[octavia]|endpoint_override = {}/own|[neutron]|region_name = Two", "own", "Two-public"),
        ("[neutron]|endpoint = {}/old", "One-public", "old"),
        ("[neutron]|endpoint = {0}/old|endpoint_override = {0}/new", "One-public", "new"),
    ],
)
def test_the_configured_endpoint_is_asked(url, tmp_path, lines, octavia, neutron):
    login = f"[service_auth]|auth_type = v3password|auth_url = {url}/v3|user_id = u|password = p|"
    (path := tmp_path / "octavia.conf").write_text((login + lines.format(url)).replace("|", "\n"))
    conf = cfg.ConfigOpts()
    conf(["--config-file", str(path)])
    assert list(Octavia(conf).names()) == [octavia]
    assert [port["id"] for port in Neutron(conf).list("ports")] == [neutron]
