"""The DevStack plugin's phases, on the sample local.conf."""

import shutil
from pathlib import Path

import pytest
from oslo_config import cfg, types

from ovn_lb_provider.config import Settings
from ovn_lb_provider.model.policy import FLAVOR_KEYS
from ovn_lb_provider.node import config as node_config
from ovn_lb_provider.ovsdb.endpoint import Tls
from sandbox.ovsdb import OvsdbServer
from sandbox.pki import make_pki
from tests.functional.devstack import STACK, Died, Host, read
from tests.functional.rig import Rig
from tests.functional.tls import name_after_handshake


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def settings_in(path):
    conf = cfg.ConfigOpts()
    conf([], default_config_files=[str(path)], default_config_dirs=[])
    return Settings.read(conf)


def providers(host):
    """The names of the drivers and of the agents, parsed as Octavia does."""
    conf = read(host.octavia_conf)
    return (
        list(types.Dict()(conf["api_settings"]["enabled_provider_drivers"])),
        types.List()(conf["driver_agent"]["enabled_provider_agents"]),
    )


def test_stack_unstack_and_clean(host):
    host.run(*STACK, extra="disable_service tls-proxy")
    assert host.packages() == ["ovn-lb-provider"]
    assert providers(host) == (["amphora", "octavia", "ovn"], ["ovn"])
    assert read(host.octavia_conf)["api_settings"]["default_provider_driver"] == "ovn"
    settings = settings_in(host.octavia_conf)
    assert (settings.nb.remotes, settings.nb.tls) == (("tcp:127.0.0.1:6641",), None)
    assert (settings.sb.remotes, settings.sb.tls) == (("tcp:127.0.0.1:6642",), None)
    tempest = read(host.tempest_conf)
    assert tempest["load_balancer"]["provider"] == "ovn"
    capability = types.Dict()(tempest["load_balancer"]["expected_flavor_capability"])
    assert capability == {"cut_connections": FLAVOR_KEYS["cut_connections"]}
    assert not tempest.getboolean("loadbalancer-feature-enabled", "l7_protocol_enabled")

    host.run("unstack")
    assert host.packages() == ["ovn-lb-provider"]
    host.run("clean")
    assert host.packages() == []


def test_a_node_gets_certificates_that_the_agent_accepts(host):
    host.run(*STACK, extra="enable_service ovn-lb-node")
    user, program, _, path = (host.folder / "ovn-lb-node.running").read_text().split()
    assert (user, program) == ("root:", str(host.venv / "bin/ovn-lb-node"))
    assert (host.folder / "installed").read_text() == "haproxy\n"
    node, agent = node_config.load(Path(path)).node, settings_in(host.octavia_conf).node_api
    assert node.agents == [f"{agent.address}:{agent.port}"]
    files = Tls(node.private_key, node.certificate, node.ca_cert)
    assert name_after_handshake(files, agent.tls, agent.address) == "the-chassis"
    host.run("unstack", "clean")
    assert not (host.folder / "ovn-lb-node.running").exists()
    assert not Path(node.private_key).exists()


def test_the_tls_options_connect_to_both_databases(host, workspace):
    pki = make_pki(workspace, "devstack")
    (host.ca / "private").mkdir(parents=True)
    shutil.copy(pki.ca_cert, host.ca / "ca-chain.pem")
    shutil.copy(pki.client_cert, host.ca / "devstack-cert.crt")
    shutil.copy(pki.client_key, host.ca / "private/devstack-cert.key")
    nb, sb = (OvsdbServer(workspace, f"devstack-{db}", f"ovn-{db}", pki) for db in ("nb", "sb"))

    host.run(*STACK, extra=f"OVN_NB_REMOTE={nb.ssl} OVN_SB_REMOTE={sb.ssl}")

    settings = settings_in(host.octavia_conf)
    assert (settings.nb.remotes, settings.sb.remotes) == ((nb.ssl,), (sb.ssl,))
    nb.start()
    sb.start()
    try:
        with Rig(workspace, settings.nb, settings.sb) as rig:
            ids = rig.lb("10.0.0.10")
            rig.verdicts("online", "10.0.0.10")
            rig.settle()
            assert rig.backends(ids.lb) == ["10.0.0.10:80"]
            assert rig.operating(ids.members["10.0.0.10"]) == ["ONLINE"]
    finally:
        nb.kill()
        sb.kill()


@pytest.mark.parametrize(
    ("drivers", "agents", "wanted"),
    [
        ("f5:Hardware", "f5", ["f5", "ovn"]),
        ("f5:Hardware, ovn:Mine", "f5, ovn", ["f5", "ovn"]),
        ("ovn2:Not ovn,kovn:ovn,", "ovn2,kovn,", ["ovn2", "kovn", "ovn"]),
    ],
)
def test_other_providers_stay_and_stacking_again_changes_nothing(host, drivers, agents, wanted):
    host.octavia_conf.write_text(
        f"[api_settings]\nenabled_provider_drivers = {drivers}\ndefault_provider_driver = other\n"
        f"[driver_agent]\nenabled_provider_agents = {agents}\n"
    )
    host.run("stack post-config", extra="unset OVN_LB_PROVIDER_IS_DEFAULT")
    assert providers(host) == (wanted, wanted)
    assert read(host.octavia_conf)["api_settings"]["default_provider_driver"] == "other"

    first = host.octavia_conf.read_text()
    host.run("stack post-config", extra="unset OVN_LB_PROVIDER_IS_DEFAULT")
    assert host.octavia_conf.read_text() == first


def test_the_incumbents_variables_carry_over(host):
    extra = "OCTAVIA_PROVIDER_DRIVERS='ovn:Only this' OCTAVIA_PROVIDER_AGENTS=noop_agent"
    host.run("stack post-config", extra=extra)
    assert providers(host) == (["ovn"], ["noop_agent", "ovn"])


@pytest.mark.parametrize(
    ("incumbent_in", "ours_in"), [("venv", "venv"), ("system", "venv"), ("system", "system")]
)
def test_the_incumbent_is_removed_and_our_script_survives_it(host, incumbent_in, ours_in):
    host.install_incumbent(getattr(host, incumbent_in))
    assert host.packages() == ["ovn-octavia-provider"]
    host.run("stack install", extra=f"GLOBAL_VENV={ours_in == 'venv'}")
    assert host.packages() == ["ovn-lb-provider"]
    script = getattr(host, ours_in) / "bin/octavia-ovn-db-sync-util"
    assert script.read_text() == "ovn-lb-provider\n"


def test_an_incumbent_that_cannot_be_removed_stops_the_stack(host):
    host.install_incumbent(host.venv)
    with pytest.raises(Died, match="ovn-octavia-provider is still installed"):
        host.run(*STACK, extra="OFFLINE=True")
    assert host.packages() == ["ovn-octavia-provider"]


@pytest.mark.parametrize(
    ("mistake", "remedy"),
    [
        ("Q_AGENT=openvswitch", "Set Q_AGENT=ovn"),
        ("DEVSTACK_PLUGINS=,ovn-lb-provider,octavia", "'enable_plugin octavia' before"),
        ("DEVSTACK_PLUGINS=,octavia-tempest-plugin,ovn-lb-provider", "'enable_plugin octavia'"),
        ("enable_plugin ovn-octavia-provider URL", "Enable only one"),
        ("disable_service o-da", "Do not disable o-da"),
    ],
)
def test_a_local_conf_that_cannot_work_stops_before_the_install(host, mistake, remedy):
    with pytest.raises(Died, match=remedy):
        host.run(*STACK, extra=mistake)
    assert host.packages() == []


def test_a_node_without_octavia_is_left_alone(host):
    host.run(*STACK, "unstack", "clean", extra="disable_service o-api")
    assert host.packages() == []
    assert not host.octavia_conf.exists()
    assert not host.tempest_conf.exists()
