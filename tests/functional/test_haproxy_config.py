"""Users' text stays text: a real HAProxy runs what is rendered, on loopback."""

import http.client
import random
import string
from contextlib import closing, contextmanager
from urllib.parse import unquote

import pytest

from ovn_lb_provider.model.options import ListenerOptions, PoolOptions
from ovn_lb_provider.model.proxy import Backend, Decision, Frontend, Match, ProxyConfig, Server
from ovn_lb_provider.node.haproxy_config import Instance, render
from sandbox import programs
from sandbox.services import Service, accepts

ODD = [*string.punctuation, "%[src]", "${HOME}", " if TRUE", "\\x0a", "é", "-i", "}", "a", "b c"]
TOKEN = "!#$%&'*+.^_`|~-ab"
MISS = 503
"""HAProxy's answer if no policy matches, as the listener has no pool."""


def odd_texts(seed, parts=ODD, count=150):
    rng = random.Random(seed)
    made = ("".join(rng.choices(parts, k=rng.randint(1, 6))).strip() for _ in range(count))
    return sorted(set(made))


def rendered(workspace, port, decisions=(), backends=()):
    pool_id = backends[0].id if backends else ""
    frontend = Frontend("web", "HTTP", port, pool_id, ListenerOptions(), (), tuple(decisions))
    config = ProxyConfig((frontend,), tuple(backends), ("192.0.2.1",), 100, 128)
    (workspace.path / "run").mkdir(exist_ok=True)
    file = workspace.path / f"haproxy-{port}.cfg"
    file.write_text(render(config, Instance("me", ["127.0.0.1"])))
    return file


@contextmanager
def serving(workspace, decisions):
    """Yields a function that returns a request's status and its Location."""
    port = workspace.reserve_port()
    command = ["haproxy", "-db", "-f", rendered(workspace, port, decisions)]
    (haproxy := Service(workspace, "haproxy", command, lambda: accepts(port))).start()

    def ask(path="/", **headers):
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
            connection.request("GET", path, headers={k: v.encode() for k, v in headers.items()})
            response = connection.getresponse()
            return response.status, response.headers["Location"]

    try:
        yield ask
    finally:
        haproxy.kill()


def redirect(target, *matches):
    return Decision("REDIRECT_TO_URL", matches, str(target))


def test_an_odd_value_matches_only_itself(workspace):
    # A header is also compared piece by piece between its commas.
    values = odd_texts(1, [each for each in ODD if each != ","])
    rules = (Match("HEADER", "EQUAL_TO", each, "Odd") for each in values)
    with serving(workspace, [redirect(f"/{n}", each) for n, each in enumerate(rules)]) as ask:
        assert [ask(Odd=each)[1] for each in values] == [f"/{n}" for n in range(len(values))]
        assert {ask(Odd=f"{each}z")[0] for each in values} == {MISS}


@pytest.mark.parametrize("kind", ["HEADER", "COOKIE"])
def test_an_odd_name_matches_only_itself(workspace, kind):
    # A cookie that begins with a dollar sign is an attribute of the one before.
    names = [each for each in odd_texts(2, TOKEN) if kind == "HEADER" or each[0] != "$"]
    rules = (Match(kind, "EQUAL_TO", "1", each) for each in names)
    with serving(workspace, [redirect(f"/{n}", each) for n, each in enumerate(rules)]) as ask:
        sent = ({each: "1"} if kind == "HEADER" else {"Cookie": f"{each}=1"} for each in names)
        assert [ask(**each)[1] for each in sent] == [f"/{n}" for n in range(len(names))]


def test_an_odd_url_is_sent_as_it_is(workspace):
    urls = [f"https://shop.example/{each}" for each in odd_texts(3)]
    rules = [redirect(url, Match("PATH", "EQUAL_TO", f"/{n}")) for n, url in enumerate(urls)]
    with serving(workspace, rules) as ask:
        assert [unquote(ask(f"/{n}")[1]) for n in range(len(urls))] == [*map(unquote, urls)]


@pytest.mark.parametrize(
    ("match", "hits", "misses"),
    [
        (Match("PATH", "STARTS_WITH", "/api"), ["/api", "/api/x"], ["/x/api", "/?/api"]),
        (Match("PATH", "ENDS_WITH", "x"), ["/x?y"], ["/xy"]),
        (Match("PATH", "CONTAINS", "b"), ["/abc"], ["/a?b"]),
        (Match("PATH", "REGEX", r"^/v\d+/(a|b)$"), ["/v12/b"], ["/v/a"]),
        (Match("PATH", "EQUAL_TO", "/a", invert=True), ["/b"], ["/a"]),
        (Match("FILE_TYPE", "EQUAL_TO", "jpg"), ["/a.jpg"], ["/ajpg", "/a.jpg/b"]),
        (Match("HOST_NAME", "EQUAL_TO", "a.example"), ["A.example", "a.example:81"], ["b.example"]),
    ],
)
def test_rules(workspace, match, hits, misses):
    with serving(workspace, [Decision("REJECT", (match,))]) as ask:
        found = [ask(each) if each[0] == "/" else ask(Host=each) for each in hits + misses]
    assert [status for status, _ in found] == [403] * len(hits) + [MISS] * len(misses)


def test_odd_cookie_names_and_ciphers_add_no_line_or_word(workspace):
    def lines(cookie, ciphers):
        options = PoolOptions("APP_COOKIE", cookie, tls_enabled=True, tls_ciphers=ciphers)
        backend = Backend("pool", options=options, servers=(Server("a", "192.0.2.2", 80),))
        file = rendered(workspace, 80, backends=[backend])
        return file, [len(each.split()) for each in file.read_text().splitlines()]

    plain = lines("session", "HIGH")[1]
    for cookie, ciphers in zip(odd_texts(4, TOKEN, 20), odd_texts(5, count=40), strict=False):
        words = lines(cookie, f"HIGH:{ciphers}\n")[1]
        assert words == plain
        programs.run("haproxy", "-c", "-C", workspace.path, "-f", lines(cookie, "HIGH")[0])
