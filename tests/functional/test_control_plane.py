"""`doctor --control-plane` on real OVSDB servers and a real ovn-northd, with no chassis at all."""

import json
import subprocess
import sys
import threading
from dataclasses import replace
from io import StringIO
from uuid import uuid4

import pytest

from ovn_lb_provider.cli.app import App
from ovn_lb_provider.ovsdb.database import Database
from sandbox.ovsdb import OvsdbServer
from sandbox.services import Service, accepts
from sandbox.waiting import wait_for

MODES = [["--control-plane"], []]
ENABLED = """\
[api_settings]
enabled_provider_drivers = ovn:x
[driver_agent]
enabled_provider_agents = ovn
"""


@pytest.fixture
def doctor(rig, tmp_path):
    """Unlike `rig.cli`, with no stand-in for northd. Returns the exit code and the subjects."""

    def run(*arguments):
        (conf := tmp_path / "octavia.conf").write_text(ENABLED)
        app = App(lambda _: rig.context(), stdout=(out := StringIO()), stderr=StringIO())
        code = app.run([f"--config-file={conf}", "doctor", *arguments, "-f", "json"])
        return code, [each["Subject"] for each in json.loads(out.getvalue())]

    return run


@pytest.fixture
def northd(rig, workspace):
    """`northd(status)` starts one, and waits until it says that it is active or standby."""

    def start(status):
        control = workspace.path / f"northd-{uuid4().hex[:6]}.ctl"
        databases = f"--ovnnb-db={rig.nb_server.unix}", f"--ovnsb-db={rig.sb_server.unix}"
        command = [workspace.ovn.bin / "ovn-northd", *databases, f"--unixctl={control}"]
        service = Service(workspace, control.stem, command, lambda: accepts(control))
        service.ask = lambda *words: workspace.ovn.run("ovn-appctl", "-t", control, *words)
        rig.callback(service.kill)
        service.start()
        wait_for(lambda: status in service.ask("status"), f"northd to be {status}")
        wait_for(lambda: rig.nb.rows("NB_Global"), "northd's first run")
        return service

    return start


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "harm",
    [Service.kill, Service.pause, lambda it: it.ask("pause")],
    ids=["killed", "frozen", "paused"],
)
def test_a_northd_that_does_no_work_is_a_problem(doctor, northd, harm, mode):
    only = northd("active")
    assert doctor(*mode) == (0, [])
    harm(only)
    assert doctor(*mode, "--timeout", "1.5") == (1, ["northd"])


def test_a_northd_that_never_ran_is_a_problem(doctor):
    assert doctor("--control-plane") == (1, ["northd"])


def test_a_paused_standby_is_fine_and_can_take_over(doctor, northd):
    first, second = northd("active"), northd("standby")
    second.ask("pause")
    assert doctor("--control-plane") == (0, [])
    first.kill()
    assert doctor("--control-plane", "--timeout", "1.5") == (1, ["northd"])
    second.ask("resume")
    assert doctor("--control-plane") == (0, [])


def test_asking_again_costs_the_chassis_nothing_and_loads_nothing(rig, doctor, northd, monkeypatch):
    rig.lb("10.0.0.99")
    northd("active")
    monkeypatch.setattr(Database, "start", lambda self: pytest.fail("a database was loaded"))
    for _ in range(3):
        assert doctor("--control-plane") == (0, [])
    assert [(row["nb_cfg"], row["sb_cfg"]) for row in rig.nb.rows("NB_Global")] == [(1, 1)]
    assert [row["nb_cfg"] for row in rig.sb.rows("SB_Global")] == [1]


def test_every_frozen_service_is_named(rig, doctor, northd):
    northd("active")
    thawed = threading.Event()
    rig.callback(thawed.set)
    rig.stop_agent()
    rig.neutron.ping = thawed.wait
    rig.octavia.before_answer = rig.octavia.get_loadbalancer = lambda *lb_id: thawed.wait()
    rig.nb_server.pause()
    rig.sb_server.pause()
    assert doctor("--control-plane", "--timeout", "1") == (
        1,
        ["northbound database", "southbound database", "Neutron", "Octavia's API", "driver agent"],
    )


def test_frozen_members_of_a_cluster_do_not_hide_the_agent(rig, doctor, northd, workspace):
    northd("active")
    frozen = [OvsdbServer(workspace, f"frozen-{uuid4().hex[:6]}") for _ in range(2)]
    for each in frozen:
        rig.callback(each.kill)
        each.start()
        each.pause()
    remotes = rig.nb_server.tcp, *(each.tcp for each in frozen)
    rig.settings = replace(rig.settings, nb=replace(rig.settings.nb, remotes=remotes))
    assert doctor("--control-plane", "--timeout", "4") == (0, [])


@pytest.fixture
def real_command(rig, tmp_path):
    """With no credentials, and a driver agent that is not there."""

    def run(option, *arguments):
        (conf := tmp_path / "octavia.conf").write_text(
            f"{ENABLED}get_socket_path = {tmp_path}/get.sock\n[ovn]\n{option}\n"
            f"ovn_nb_connection = {rig.nb_server.tcp}\novn_sb_connection = {rig.sb_server.tcp}\n"
        )
        main = "import sys; from ovn_lb_provider.cli.app import main; sys.exit(main())"
        command = [sys.executable, "-c", main, f"--config-file={conf}", *arguments, "-f", "json"]
        return subprocess.run(command, capture_output=True, text=True)

    return run


def test_a_misspelt_option_is_shown_once(real_command):
    done = real_command("fast_refusl = true", "doctor", "--control-plane", "--timeout", "1")
    (found,) = [each for each in json.loads(done.stdout) if each["Subject"] == "configuration"]
    assert found["Severity"] == "note"
    assert found["Cause"].endswith("so it is ignored. Did you mean fast_refusal?")
    assert "fast_refusl" not in done.stderr


def test_a_list_of_drivers_that_octavia_cannot_read_is_a_problem(real_command):
    lines = "[api_settings]\nenabled_provider_drivers = amphora,ovn"
    done = real_command(lines, "doctor", "--control-plane", "--timeout", "1")
    (found,) = [each for each in json.loads(done.stdout) if each["Subject"] == "configuration"]
    assert found["Cause"].startswith("[api_settings] enabled_provider_drivers: Value should be")


def test_a_bad_boolean_gets_a_plain_message(real_command):
    done = real_command("strict = maybe", "doctor", "--control-plane")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == "[ovn] strict: Unexpected boolean value 'maybe'\n"


def test_it_takes_no_load_balancer(rig):
    code, _, said = rig.cli("doctor", "--control-plane", "web")
    assert (code, "name none" in said) == (2, True)
