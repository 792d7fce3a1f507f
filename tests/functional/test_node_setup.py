"""What docs/nodes.md has an operator do, and what `ovn-lb-node` says when it is done wrongly."""

import re
import ssl
import subprocess
import sys
from pathlib import Path

import pytest

from ovn_lb_provider.ovsdb.endpoint import Tls
from tests.functional.tls import name_after_handshake
from tests.watching import ROOT

MANUAL = (ROOT / "docs/nodes.md").read_text()
PROGRAM = Path(sys.prefix) / "bin/ovn-lb-node"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    commands = re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL)[0]
    subprocess.run(
        ["sh", "-ec", commands], cwd=(made := tmp_path_factory.mktemp("pki")), check=True
    )
    return made


def files(folder, name):
    return Tls(*(str(folder / each) for each in (f"{name}.key", f"{name}.crt", "ca.crt")))


@pytest.mark.parametrize("host", ["192.0.2.11", "octavia2.example.org"])
def test_the_manuals_certificates_work(folder, host):
    assert (
        name_after_handshake(files(folder, "network2"), files(folder, "agent"), host) == "network2"
    )


@pytest.mark.parametrize(
    ("node", "agent", "host"),
    [
        ("network1", "network2", "network2"),
        ("agent", "agent", "192.0.2.11"),
        ("network1", "agent", "192.0.2.12"),
    ],
)
def test_no_certificate_passes_for_anothers(folder, node, agent, host):
    with pytest.raises(ssl.SSLCertVerificationError):
        name_after_handshake(files(folder, node), files(folder, agent), host)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ca.crt", "none.crt", "Cannot use the CA certificate"),
        ("network1.key", "network2.key", "belong together"),
        (":9875,", ",", "Use HOST:PORT"),
    ],
)
def test_a_mistake_in_the_manuals_file_is_named(folder, tmp_path, old, new, message):
    pytest.importorskip("pyroute2", reason="the node extra is only in the newest environment")
    text = re.findall(r"```ini\n(\[node].*?)```", MANUAL, re.DOTALL)[0]
    (tmp_path / "f").write_text(text.replace(old, new).replace("/etc/ovn-lb-node", str(folder)))
    done = subprocess.run(
        [PROGRAM, "--config-file", tmp_path / "f"], capture_output=True, text=True
    )
    assert (done.returncode, message in done.stderr.splitlines()[-1]) == (2, True)
