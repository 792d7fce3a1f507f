"""What a real HAProxy refuses is traced to its object, and the rest is served without it."""

import subprocess
from dataclasses import replace

import pytest

from ovn_lb_provider.model.options import ListenerOptions, PoolOptions
from ovn_lb_provider.model.proxy import Backend, Decision, Frontend, Match, ProxyConfig, Server
from ovn_lb_provider.node import refusals
from ovn_lb_provider.node.haproxy_config import Instance, certificate_lists, render, secret_file
from sandbox import programs
from sandbox.pki import make_pki

RULE = Match("PATH", "REGEX", "^/a", id="rule")
OUTER = ListenerOptions(default_tls_container_ref="good")
INNER = PoolOptions(tls_enabled=True)


def config(rule=RULE, outer=OUTER, inner=INNER):
    decisions = (Decision("REJECT", (rule,)),) if rule else ()
    secure = Frontend("secure", "TERMINATED_HTTPS", 443, "pool", outer)
    frontends = Frontend("plain", "HTTP", 80, "pool", decisions=decisions), secure
    pool = Backend("pool", options=inner, servers=(Server("a", "192.0.2.2", 80),))
    return ProxyConfig(frontends, (pool,), ("192.0.2.1",), 100, 128)


@pytest.fixture
def blamed(workspace, request):
    pki = make_pki(workspace, str(id(request)))
    good = pki.server_cert.read_text() + pki.server_key.read_text()

    def check(wanted):
        text = render(wanted, Instance("me", ["127.0.0.1"]))
        files = {secret_file("good"): good, secret_file("bad"): "nonsense", "next.cfg": text}
        for name, content in (files | certificate_lists(wanted)).items():
            (workspace.path / name).write_text(content)
        command = programs.find("haproxy"), "-c", "-f", "next.cfg"
        done = subprocess.run(command, cwd=workspace.path, capture_output=True, text=True)
        found = refusals.blame(text, refusals.alerts_in(done.stderr))
        assert bool(found) == bool(done.returncode), done.stderr
        return found

    return check


@pytest.mark.parametrize(
    ("bad", "culprit"),
    [
        (config(rule=replace(RULE, value=r"\u00e9 [next.cfg:1]")), "rule"),
        (config(outer=replace(OUTER, tls_ciphers="NOSUCH")), "secure"),
        (config(outer=replace(OUTER, sni_container_refs=("bad",))), "secure"),
        (config(inner=replace(INNER, tls_ciphers="NOSUCH")), "pool"),
        (config(inner=replace(INNER, ca_tls_container_ref="bad")), "pool"),
    ],
)
def test_a_refused_object_goes_back_to_what_was_served_or_is_left_out(blamed, bad, culprit):
    assert set(blamed(bad)) == {culprit}
    assert refusals.without(bad, {culprit}, config()) == config()
    whole = config()
    lacking = {
        "rule": config(rule=None),
        "secure": replace(whole, frontends=whole.frontends[:1]),
        "pool": replace(whole, backends=(replace(bad.backends[0], servers=()),)),
    }
    for earlier in None, bad:
        assert refusals.without(bad, {culprit}, earlier) == lacking[culprit]
    assert blamed(lacking[culprit]) == {}


def test_a_pool_whose_new_tls_is_refused_sends_nothing_in_the_clear():
    (pool,) = refusals.without(config(), {"pool"}, config(inner=PoolOptions())).backends
    assert pool.servers == ()


def test_haproxy_takes_a_configuration_whose_only_listener_was_left_out(blamed):
    assert blamed(replace(config(), frontends=())) == {}
