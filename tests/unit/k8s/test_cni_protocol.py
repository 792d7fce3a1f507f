"""The plugin's answers that depend on no node."""

import io
import json

import pytest

from ovn_lb_provider.k8s.cni import plugin
from ovn_lb_provider.k8s.cni.protocol import CniError, Request
from ovn_lb_provider.k8s.ports.podport import Wiring

VARIABLES = {
    "CNI_COMMAND": "ADD",
    "CNI_CONTAINERID": "c1",
    "CNI_NETNS": "/run/netns/ovn-lb-none",
    "CNI_IFNAME": "eth0",
    "CNI_ARGS": "K8S_POD_NAMESPACE=ns;K8S_POD_NAME=web",
}
CONFIG = {"cniVersion": "1.0.0", "name": "pods", "type": "ovn-lb-cni"}
WIRING = Wiring.of({"portID": "p", "mac": "m", "mtu": 1400, "addresses": ["10.0.0.5/24"]})


@pytest.fixture
def call(monkeypatch, capsys):
    def run(variables, config):
        data = config if isinstance(config, bytes) else json.dumps(CONFIG | config).encode()
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))
        for name, value in (VARIABLES | variables).items():
            monkeypatch.setenv(name, value)
        return plugin.main(), json.loads(capsys.readouterr().out)

    return run


@pytest.mark.parametrize(
    ("config", "version"), [({"cniVersion": "1.1.0"}, "1.1.0"), (b"", "1.0.0")]
)
def test_version(call, config, version):
    supported = ["0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"]
    answer = {"cniVersion": version, "supportedVersions": supported}
    assert call({"CNI_COMMAND": "VERSION"}, config) == (0, answer)


@pytest.mark.parametrize(
    ("variables", "config", "code", "cause"),
    [
        ({}, {"cniVersion": "0.2.0"}, 1, "cniVersion is '0.2.0'"),
        ({}, {"cniVersion": None}, 1, "cniVersion is None"),
        ({"CNI_COMMAND": "CHECK"}, {"cniVersion": "0.3.1"}, 1, "CHECK needs one of 0.4.0"),
        ({"CNI_COMMAND": "SWEEP"}, {}, 4, "CNI_COMMAND"),
        ({"CNI_COMMAND": "GC"}, {}, 1, "GC needs one of 1.1.0"),
        ({"CNI_COMMAND": "GC"}, {"cniVersion": "1.1.0"}, 7, "valid-attachments is missing"),
        ({"CNI_CONTAINERID": ""}, {}, 4, "CNI_CONTAINERID is missing"),
        ({"CNI_CONTAINERID": "a/b"}, {}, 4, "CNI_CONTAINERID cannot be"),
        ({"CNI_NETNS": ""}, {}, 4, "CNI_NETNS is missing"),
        ({"CNI_IFNAME": "e" * 16}, {}, 4, "CNI_IFNAME cannot be"),
        ({"CNI_IFNAME": "eth%d"}, {}, 4, "CNI_IFNAME cannot be"),
        ({"CNI_IFNAME": ".."}, {}, 4, "CNI_IFNAME cannot be"),
        ({}, b"", 6, "not JSON"),
        ({}, b"\xff{", 6, "not JSON"),
        ({}, b"[]", 6, "not a JSON object"),
        ({}, {"timeout": "60"}, 7, "timeout is '60'"),
        ({}, {"timeout": True}, 7, "timeout is True"),
        ({}, {"ovsdbSocket": 1}, 7, "ovsdbSocket is 1"),
        ({}, {"prevResult": {"ips": "none"}}, 7, "prevResult"),
        ({"CNI_COMMAND": "CHECK"}, {}, 7, "prevResult"),
    ],
)
def test_a_bad_request_gets_an_error_object(call, variables, config, code, cause):
    status, answer = call(variables, config)
    assert (status, answer.keys(), answer["code"]) == (1, {"cniVersion", "code", "msg"}, code)
    assert cause in answer["msg"]


def test_a_pod_is_not_known_by_its_name_alone():
    with pytest.raises(CniError, match="CNI_ARGS lacks K8S_POD_UID"):
        _ = Request.parse(VARIABLES, CONFIG).pod


def test_an_older_result_names_the_ip_version():
    result = Request.parse(VARIABLES, {"cniVersion": "0.3.1"}).result(WIRING, None)
    assert result["ips"] == [{"address": "10.0.0.5/24", "interface": 0, "version": "4"}]


def test_an_earlier_plugins_result_is_passed_on():
    earlier = {
        "interfaces": [{"name": "lo"}],
        "ips": [{"address": "::1/128"}],
        "dns": {"domain": "x"},
    }
    result = Request.parse(VARIABLES, CONFIG | {"prevResult": earlier}).result(WIRING, None)
    assert [each["name"] for each in result["interfaces"]] == ["lo", "eth0"]
    assert result["ips"] == [{"address": "::1/128"}, {"address": "10.0.0.5/24", "interface": 1}]
    assert result["dns"] == {"domain": "x"}
