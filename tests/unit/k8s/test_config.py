import re
import subprocess
import sys

import pytest

from ovn_lb_provider import config_file
from ovn_lb_provider.k8s import cli
from ovn_lb_provider.k8s.parts import SECTIONS

SUBNET = "0b6c2a34-5d1e-4f70-9a88-1c2d3e4f5a6b"
PLAIN = f"[openstack]\ncloud = a$b%c\n[services]\nsubnet_id = {SUBNET}\nmembers = pods\n"


@pytest.mark.parametrize(
    "data",
    [
        PLAIN.encode(),
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.replace("pods", '"pods"  # or nodes').encode(),
        (PLAIN + "floating_network_id =\nworkers =\n").encode(),
        "".join(f"  {line}\n" for line in PLAIN.splitlines()).encode(),
        PLAIN.replace("members =", "\t; a note\nMEMBERS:").replace("]", "] note").encode(),
        PLAIN.replace(SUBNET, f"\n\n  # the only one\n  {SUBNET} ; IPv4").encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, data):
    (tmp_path / "f").write_bytes(data)
    read = config_file.load(tmp_path / "f", SECTIONS)
    assert (read.openstack.cloud, read.services.subnet_id) == ("a$b%c", [SUBNET])
    assert (read.services.members, read.services.workers) == ("pods", 8)


@pytest.mark.parametrize("text", ["$debug", "${debug}", "$$", r"a\$b\\$", "a#b;c", "'a", "a = b"])
def test_a_value_is_taken_literally(tmp_path, monkeypatch, text):
    monkeypatch.setenv("OS_OPENSTACK__TIMEOUT", "1")
    (tmp_path / "f").write_text(f"[openstack]\ncloud = {text}")
    assert dict(config_file.load(tmp_path / "f", SECTIONS).openstack) == {
        "cloud": text,
        "timeout": 60,
    }


def test_debug_logs_our_own_steps_to_stderr_and_not_the_libraries(tmp_path):
    (tmp_path / "f").write_text(f"[DEFAULT]\ndebug = true\n{PLAIN}")
    script = """
import logging, sys
from ovn_lb_provider.k8s import cli
from ovn_lb_provider.k8s.runtime.manager import LOG
try:
    cli.main(sys.argv[1:])
    1 / 0
except ZeroDivisionError:
    LOG.debug("step")
    LOG.warning("failure")
    for name in "keystoneauth.session", "openstack", "urllib3", "httpx2":
        logging.getLogger(name).info("secret")
"""
    command = [sys.executable, "-c", script, "controller", "--config-file", tmp_path / "f"]
    result = subprocess.run(command, capture_output=True, text=True, env={})
    logged = re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d{3}", "TIME", result.stderr).splitlines()
    assert (result.stdout, logged[1:]) == ("", ["TIME DEBUG step", "TIME WARNING failure"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "cannot read"),
        ("", "nothing is turned on; set [services] subnet_id"),
        ("members = pods", "no section headers"),
        ("[services]\nmembers", "at line 2, No ':' or '=' found"),
        ("[DEFAULT]\nlog_config_append = x", "[DEFAULT] has no option 'log_config_append'"),
        ("[service]", "no section [service]; did you mean services?"),
        (PLAIN + "subnet = x", "[services] has no option 'subnet'; did you mean subnet_id?"),
        (PLAIN + "members = nodes", "option 'members' in section 'services' already exists"),
        (PLAIN + "workers = 0", "[services] workers = '0'"),
        (PLAIN + "  workers = 1", "an indented line continues"),
        (PLAIN.replace("pods", "pod"), "[services] members = 'pod'"),
        (PLAIN.replace(SUBNET, "private"), "[services] subnet_id = 'private': give the ID"),
        (PLAIN + "[health]\nport = 70000", "[health] port"),
        (PLAIN + "[kubernetes]\nkubeconfig = /nowhere", "[kubernetes] kubeconfig: cannot use"),
    ],
)
def test_a_bad_file_stops_the_start_and_names_the_option(tmp_path, capsys, text, cause):
    if text is not None:
        (tmp_path / "f").write_text(text)
    assert cli.main(["controller", "--config-file", str(tmp_path / "f")]) == 2
    assert cause in capsys.readouterr().err


def test_a_broken_kubeconfig_is_not_quoted(tmp_path, capsys):
    (tmp_path / "k").write_text("users: [{token: hunter2\n")
    (tmp_path / "f").write_text(f"{PLAIN}[kubernetes]\nkubeconfig = {tmp_path / 'k'}")
    assert cli.main(["controller", "--config-file", str(tmp_path / "f")]) == 2
    assert "hunter2" not in capsys.readouterr().err


def test_without_the_extra_the_provider_loads_and_the_command_says_what_to_install():
    script = (
        "import sys; sys.modules.update(lightkube=None, httpx2=None)\n"
        "import ovn_lb_provider.driver, ovn_lb_provider.agent\n"
        "from ovn_lb_provider.k8s.__main__ import main; main()"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stderr.endswith("with its k8s extra: pip install '.[k8s]'\n")
