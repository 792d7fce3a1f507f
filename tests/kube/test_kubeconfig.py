"""The ways to the API server: credential plugins, replaced tokens, and being told to wait."""

import json
import ssl
import sys
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import tenacity

from ovn_lb_provider.errors import BadConfiguration
from ovn_lb_provider.k8s.runtime import kubeconfig
from ovn_lb_provider.k8s.runtime.errors import KubeError
from ovn_lb_provider.k8s.runtime.kube import NAMESPACE, Kube
from sandbox.pki import sign
from sandbox.waiting import wait_for

WHO = "POST", "apis/authentication.k8s.io/v1/selfsubjectreviews", {}
PLUGIN = """
import json, os, sys
request = json.loads(os.environ["KUBERNETES_EXEC_INFO"])
print(json.dumps(request | {"status": json.loads(os.environ["STATUS"])}))
"""


def written(cluster, tmp_path, user, server=None):
    config = json.loads(cluster.kubeconfig.read_text())
    config["users"][0]["user"] = user
    config["clusters"][0]["cluster"]["server"] = server or cluster.url
    (tmp_path / "config").write_text(json.dumps(config))
    return str(tmp_path / "config")


def admin(cluster):
    return json.loads(cluster.kubeconfig.read_text())["users"][0]["user"]


@pytest.mark.parametrize(("version", "name"), [("v1", "admin"), ("v1beta1", "admin"), ("v1", "x")])
def test_a_plugin_gives_a_token_or_a_certificate(cluster, tmp_path, version, name):
    key, certificate = (each.read_text() for each in sign(cluster.pki, name))
    pair = {"clientKeyData": key, "clientCertificateData": certificate}
    plugin = {
        "apiVersion": f"client.authentication.k8s.io/{version}",
        "command": sys.executable,
        "args": ["-c", PLUGIN],
        "env": [{"name": "STATUS", "value": json.dumps(pair if name == "x" else admin(cluster))}],
        "interactiveMode": "Never",
    }
    with closing(Kube.connect(written(cluster, tmp_path, {"exec": plugin}))) as kube:
        assert kube.request(*WHO)["status"]["userInfo"]["username"] == name
    with pytest.raises(BadConfiguration, match="exited with 3"):
        Kube.connect(written(cluster, tmp_path, {"exec": plugin | {"args": ["-c", "exit(3)"]}}))


def test_a_refused_token_is_named_and_its_replacement_is_read(cluster, tmp_path):
    def works():
        try:
            return kube.list(NAMESPACE)
        except KubeError:
            return False

    with closing(Kube.connect(written(cluster, tmp_path, {"token": "revoked"}))) as kube:
        with pytest.raises(KubeError, match="refused our credential"):
            kube.list(NAMESPACE)
        written(cluster, tmp_path, admin(cluster))
        assert wait_for(works, "the new token")


def test_a_request_is_repeated_after_the_time_that_a_429_asks_for(cluster, tmp_path, monkeypatch):
    statuses, pauses = iter([429, 429, 200]), []

    class Busy(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(next(statuses))
            self.send_header("Retry-After", "7")
            self.end_headers()
            self.wfile.write(b'{"kind": "Namespace"}')

    monkeypatch.setattr(tenacity.nap.time, "sleep", pauses.append)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Busy) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        path = written(cluster, tmp_path, admin(cluster), f"http://127.0.0.1:{server.server_port}")
        with closing(Kube.connect(path)) as kube:
            assert kube.get(NAMESPACE, "any") == {"kind": "Namespace"}
        server.shutdown()
    assert pauses.count(7) == 2


def test_an_older_ca_is_taken_where_python_is_strict_by_default(cluster, monkeypatch):
    def as_in_python_3_13(*arguments, make=ssl.create_default_context, **options):
        context = make(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    with closing(kubeconfig.client(str(cluster.kubeconfig), "")) as http:
        assert http.get("readyz").is_success
