import pytest
from oslo_config import cfg

from ovn_lb_provider.config import Settings
from ovn_lb_provider.errors import BadConfiguration, Rejected
from ovn_lb_provider.openstack.credentials import Credentials
from ovn_lb_provider.ovsdb.endpoint import Tls


@pytest.fixture
def load(tmp_path):
    def parse(text):
        (path := tmp_path / "octavia.conf").write_text(text)
        conf = cfg.ConfigOpts()
        conf(["--config-file", str(path)])
        return conf

    return parse


def test_no_option_is_required(load):
    settings = Settings.read(load(""))
    assert settings.nb.remotes + settings.sb.remotes == ("tcp:127.0.0.1:6641", "tcp:127.0.0.1:6642")


def test_no_project_is_trusted_unless_it_is_named(load):
    def trusted(line):
        return Settings.read(load(f"[ovn]\n{line}\n")).policy.trusted_projects

    assert trusted("") == trusted("trusted_projects =") == set()
    assert trusted("trusted_projects = a, b") == {"a", "b"}


def test_an_empty_number_means_the_default(load):
    assert Settings.read(load("[ovn]\napi_timeout =\n")).api_timeout == 5


def test_the_options_of_ovn_octavia_provider_are_read(load):
    settings = Settings.read(
        load("""[ovn]
ovn_nb_connection = ssl:10.0.0.1:6641, ssl:[fd00::1]:6641
ovn_nb_private_key = key
ovn_nb_certificate = cert
ovn_nb_ca_cert = ca
ovn_sb_connection = unix:/run/ovn/ovnsb_db.sock
ovsdb_connection_timeout = 7
ovsdb_retry_max_interval = 8
ovsdb_probe_interval = 9000
""")
    )
    nb = settings.nb
    assert nb.remotes == ("ssl:10.0.0.1:6641", "ssl:[fd00::1]:6641")
    assert (nb.tls, settings.sb.tls) == (Tls("key", "cert", "ca"), None)
    assert (nb.timeout, nb.max_backoff, nb.probe_interval_ms) == (7, 8, 9000)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("ovn_nb_connection =", "ovn_nb_connection has ''"),
        ("ovn_nb_connection = 10.0.0.1:6641", "Use tcp:HOST:PORT"),
        ("ovn_sb_connection = tcp:10.0.0.1", "ovn_sb_connection has 'tcp:10.0.0.1'"),
        ("ovn_sb_connection = tcp:10.0.0.1:99999", "ovn_sb_connection"),
        ("ovn_sb_connection = tcp:a:1 tcp:b:1", "with commas between"),
        ("ovn_sb_connection = tcp:a:1;tcp:b:1", "with commas between"),
        ("ovn_sb_connection = tcp://a:1", "Use tcp:HOST:PORT"),
        ("ovn_nb_connection = ssl:a:1\novn_nb_ca_cert = ca", "set ovn_nb_private_key, ovn_nb_cert"),
        ("max_members_per_pool = 5000", "max_members_per_pool"),
        ("strict = perhaps", r"^\[ovn\] strict: Unexpected boolean value 'perhaps'$"),
        ("monitoring_address = localhost", r"^\[ovn\] monitoring_address: localhost is not IP"),
        ("max_load_balancer_cost = 0", "max_load_balancer_cost"),
        ("chassis_timeout = -1", "chassis_timeout"),
        ("chassis_heartbeat_rate = 0", "chassis_heartbeat_rate"),
    ],
)
def test_a_bad_value_names_its_option(load, line, message):
    with pytest.raises(BadConfiguration, match=message):
        Settings.read(load(f"[ovn]\n{line}\n"))


def test_a_misspelt_option_is_a_warning_in_any_file(tmp_path, caplog):
    (tmp_path / "octavia.conf").write_text("[ovn]\nstrict = true\novn_nb_conection = tcp:a:1\n")
    (folder := tmp_path / "more").mkdir()
    (folder / "b.conf").write_text("[OVN]\ncolour = red\n[other]\nshape = round\n")
    conf = cfg.ConfigOpts()
    conf([f"--config-file={tmp_path}/octavia.conf", f"--config-dir={folder}"])
    assert Settings.read(conf).field_validator.strict
    assert caplog.messages == [
        f"{tmp_path}/octavia.conf: [ovn] has no option ovn_nb_conection, so it is ignored. "
        "Did you mean ovn_nb_connection?",
        f"{folder}/b.conf: [ovn] has no option colour, so it is ignored.",
    ]


def account(section, user, *more):
    lines = [f"[{section}]", f"auth_url = http://127.0.0.1/{user}", f"username = {user}", *more]
    return "\n".join(lines) + "\n"


SERVICE = account(
    "service_auth", "octavia", "auth_type = password", "region_name = One", "insecure = true"
)


@pytest.mark.parametrize(
    ("text", "user", "region", "interface", "verify"),
    [
        (SERVICE, "octavia", "One", "public", False),
        (
            SERVICE + "[neutron]\nregion_name = Two\nvalid_interfaces = internal\ncafile = /ca",
            "octavia", "Two", ["internal"], "/ca",
        ),
        (
            SERVICE + "[neutron]\nendpoint_type = internalURL\nca_certificates_file = /old",
            "octavia", "One", "internal", "/old",
        ),
        (
            SERVICE + "[neutron]\nendpoint_type = admin\nvalid_interfaces = internal\n"
            "ca_certificates_file = /old\ncafile = /new",
            "octavia", "One", ["internal"], "/new",
        ),
        (SERVICE + account("neutron", "n", "interface = admin"), "n", "One", "admin", False),
        (
            "[service_auth]\nauth_section = c\n" + account("c", "c", "auth_type = password"),
            "c", None, "public", True,
        ),
    ],
)  # fmt: skip
def test_neutrons_settings_fall_back_to_service_auth(load, text, user, region, interface, verify):
    credentials = Credentials(load(text), "neutron", "service_auth")
    session = credentials.session()
    assert (session.auth.auth_url, session.verify) == (f"http://127.0.0.1/{user}", verify)
    assert credentials.location() == {"region_name": region, "interface": interface}


def test_the_default_of_an_older_name_hides_no_setting(load):
    conf = load(SERVICE + "valid_interfaces = internal")
    conf.register_opt(cfg.StrOpt("endpoint_type", default="publicURL"), "neutron")
    assert Credentials(conf, "neutron", "service_auth").location()["interface"] == ["internal"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("insecure = maybe", r"^\[service_auth\] insecure: .*'maybe'$"),
        ("password = pa$word", r"^\[service_auth\] password has a \$ that names no option"),
        ("auth_url = keystone:5000/v3", r"auth_url of \[service_auth\] must begin with https://"),
        ("auth_type = pasword", "unknown auth_type"),
        ("auth_type =", "no credentials with an auth_type"),
    ],
)
def test_a_bad_value_among_the_credentials_names_its_option(load, line, message):
    with pytest.raises(BadConfiguration, match=message):
        Credentials(load(SERVICE + line), "service_auth").session()


def test_missing_credentials_name_the_sections(load):
    with pytest.raises(Rejected, match=r"\[neutron\] or \[service_auth\]"):
        Credentials(load(""), "neutron", "service_auth").session()
