"""HAProxy's configuration, as a pure function. Users' text enters it only through `_word`."""

import string
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import count
from urllib.parse import quote

from ovn_lb_provider.model.objects import HTTP_PROTOCOLS
from ovn_lb_provider.model.options import ListenerOptions, PoolOptions, split_ciphers
from ovn_lb_provider.model.proxy import Backend, Decision, Frontend, Match, ProxyConfig

MASTER_SOCKET, WORKER_SOCKET = "run/master", "run/worker"
_PLAIN = string.ascii_letters + string.digits + "._-/:"
_CODES = {n: chr(n) if chr(n) in _PLAIN else f"\\x{n:02x}" for n in range(256)}
_METHODS = {"EQUAL_TO": "str", "STARTS_WITH": "beg", "ENDS_WITH": "end", "CONTAINS": "sub"}
_BALANCE = {
    "LEAST_CONNECTIONS": "leastconn",
    "SOURCE_IP": "source",
    "SOURCE_IP_PORT": "hash src_port",
}
_SEND_PROXY = {"PROXY": "send-proxy", "PROXYV2": "send-proxy-v2"}
_TLS_VERSIONS = "SSLv3", "TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"
_HEADERS = {
    "X-Forwarded-Port": "%[dst_port]",
    "X-Forwarded-Proto": "%[ssl_fc,iif(https,http)]",
    **dict.fromkeys(["X-Forwarded-IP", "X-Client-IP", "X-Real-IP"], "%[src]"),
    "X-SSL-Client-Verify": "%[ssl_c_verify]",
    "X-SSL-Client-Has-Cert": "%[ssl_c_used]",
    "X-SSL-Client-DN": "%{+Q}[ssl_c_s_dn]",
    "X-SSL-Client-CN": "%{+Q}[ssl_c_s_dn(cn)]",
    "X-SSL-Issuer": "%{+Q}[ssl_c_i_dn]",
    "X-SSL-Client-SHA1": "%{+Q}[ssl_c_sha1,hex]",
    "X-SSL-Client-Not-Before": "%{+Q}[ssl_c_notbefore]",
    "X-SSL-Client-Not-After": "%{+Q}[ssl_c_notafter]",
}
_DEFAULTS = "retries 3", "option redispatch 1", "option contstats"
_LONGEST_TIMEOUT = 2**31 - 1
_FIRST_PEERS_PORT = 1025
STOP_SECONDS = 300
"""For how long an old worker may finish its connections."""
_OLD_WORKERS = 30
"""Each has the flavor's limits to itself, so a tenant must not be able to pile them up."""


@dataclass(frozen=True)
class Instance:
    """What one instance adds to its load balancer's configuration."""

    name: str
    addresses: Sequence[str]
    peers: Mapping[str, str] = field(default_factory=dict)
    """Every instance's address, by its name. The names are secret, and so admit only peers."""
    disabled: Collection[str] = ()
    """The ids of the members that get no traffic."""
    version: tuple[int, int] = (2, 6)


def secret_file(ref: str) -> str:
    return f"{blake2b(ref.encode(), digest_size=16).hexdigest()}.pem"


def backends_of(frontend: Frontend) -> dict[str, str]:
    """Name a listener's backends, by pool id. Each has its own, as the time-outs are its own."""
    targets = (each.target for each in frontend.decisions if each.action == "REDIRECT_TO_POOL")
    return {each: _word(f"{each}:{frontend.id}") for each in (frontend.pool_id, *targets) if each}


def servers_of(config: ProxyConfig) -> dict[str, list[str]]:
    """Return each member's names in HAProxy's commands, by its id."""
    backends, names = {each.id: each for each in config.backends}, defaultdict(list)
    for frontend in config.frontends:
        for pool_id, backend in backends_of(frontend).items():
            for server in backends[pool_id].servers:
                names[server.id].append(f"{backend}/{_word(server.id)}")
    return names


def digest(config: ProxyConfig, instance: Instance) -> str:
    """Sum up all that takes a reload to change."""
    return blake2b(render(config, instance).encode(), digest_size=16).hexdigest()


def render(config: ProxyConfig, instance: Instance) -> str:
    backends = {each.id: each for each in config.backends}
    sections = {"global": _global(config, instance), "defaults": iter(_DEFAULTS)}
    if sticky := [each for each in config.backends if each.options.cookie_type == "APP_COOKIE"]:
        sections["peers instances"] = _peers(config, instance)
    for backend in sticky:
        table = "stick-table type string len 128 size 50k expire 24h peers instances"
        sections[f"backend {_word(backend.id)}"] = iter([table])
    for frontend in config.frontends:
        sections[f"frontend {_word(frontend.id)}"] = _frontend(config, frontend, instance)
        for pool_id, name in backends_of(frontend).items():
            sections[f"backend {name}"] = _backend(backends[pool_id], frontend, instance)
    return "".join("\n    ".join([title, *lines]) + "\n" for title, lines in sections.items())


def _global(config: ProxyConfig, instance: Instance) -> Iterator[str]:
    yield "nbthread 1"
    yield f"maxconn {config.max_connections}"
    yield f"localpeer {_word(instance.name)}"
    yield f"hard-stop-after {STOP_SECONDS}s"
    yield f"mworker-max-reloads {_OLD_WORKERS}"
    yield f"stats timeout {STOP_SECONDS}s"
    # A reload takes the listening sockets over through this one, so none is ever closed.
    yield f"stats socket unix@{WORKER_SOCKET} level admin expose-fd listeners"


def _peers(config: ProxyConfig, instance: Instance) -> Iterator[str]:
    taken = {each.port for each in config.frontends}
    port = next(each for each in count(_FIRST_PEERS_PORT) if each not in taken)
    for name, address in ({instance.name: instance.addresses[0]} | dict(instance.peers)).items():
        yield f"peer {_word(name)} {_address(address, port)}"


def _frontend(config: ProxyConfig, frontend: Frontend, instance: Instance) -> Iterator[str]:
    options, is_http = frontend.options, frontend.protocol in (*HTTP_PROTOCOLS, "PROMETHEUS")
    yield f"mode {'http' if is_http else 'tcp'}"
    yield f"timeout client {_timeout(options.timeout_client_data)}"
    if options.connection_limit > 0:
        yield f"maxconn {min(options.connection_limit, config.max_connections)}"
    tls = _server_side(options) if _terminates_tls(frontend) else ()
    ending = " ".join(tls)
    for address in instance.addresses:
        yield f"bind {_address(address, frontend.port)} {ending}"
    if options.connection_limit == 0:
        yield "tcp-request connection reject"
    if frontend.allowed_cidrs:
        yield from (f"acl allowed src {_word(each)}" for each in frontend.allowed_cidrs)
        yield "tcp-request connection reject unless allowed"
    # OVN has translated the VIP, which the PROXY protocol should name.
    for address in instance.addresses:
        for vip in [each for each in config.vips if (":" in each) == (":" in address)][:1]:
            value = f"{'ipv6' if ':' in vip else 'ipv4'}({_word(vip)})"
            yield f"tcp-request connection set-dst {value} if {{ dst {_word(address)} }}"
    if options.timeout_tcp_inspect:
        yield f"tcp-request inspect-delay {_timeout(options.timeout_tcp_inspect)}"
    if is_http:
        yield from _http(frontend)
    if frontend.pool_id:
        yield f"default_backend {backends_of(frontend)[frontend.pool_id]}"


def _http(frontend: Frontend) -> Iterator[str]:
    options = frontend.options
    # Otherwise a reload closes idle connections, on which a request may just be under way.
    yield "option idle-close-on-response"
    if frontend.protocol == "PROMETHEUS":
        yield "http-request use-service prometheus-exporter"
    for name in options.insert_headers:
        is_list = name == "X-Forwarded-For"
        yield "option forwardfor" if is_list else f"http-request set-header {name} {_HEADERS[name]}"
    if options.hsts_max_age >= 0:
        parts = f"max-age={options.hsts_max_age}", "includeSubDomains", "preload"
        wanted = zip(
            parts, (True, options.hsts_include_subdomains, options.hsts_preload), strict=True
        )
        value = " ".join(f"{part};" for part, is_on in wanted if is_on)
        yield f"http-after-response set-header Strict-Transport-Security {_word(value)}"
    # HAProxy runs every redirect before any choice of a pool. A variable keeps the positions.
    for number, decision in enumerate(frontend.decisions):
        conditions = ["!{ var(txn.policy) -m found }"]
        for index, match in enumerate(decision.matches):
            name = f"r{number}.{index}:{_word(match.id)}"
            yield from (f"acl {name} {each}" for each in _alternatives(match))
            conditions.append(f"{'!' * match.invert}{name}")
        yield f"http-request set-var(txn.policy) int({number}) if {' '.join(conditions)}"
    backends = backends_of(frontend)
    for is_pool in False, True:
        for number, decision in enumerate(frontend.decisions):
            if (decision.action == "REDIRECT_TO_POOL") == is_pool:
                yield f"{_action(decision, backends)} if {{ var(txn.policy) -m int {number} }}"


def _alternatives(match: Match) -> list[str]:
    """Write a rule as tests, of which any one may pass."""
    if match.type == "SSL_CONN_HAS_CERT":
        return ["ssl_c_used"]
    if match.type == "SSL_VERIFY_RESULT":
        return [f"ssl_c_verify eq {int(match.value)}"]
    method, value = _METHODS.get(match.compare_type, "reg"), match.value
    if match.type == "FILE_TYPE" and method == "str":
        method, value = "end", f".{value.removeprefix('.')}"
    key = _argument(match.key)
    samples = {
        "HOST_NAME": ["req.hdr(host) -i", f"req.hdr(host),regsub({_argument(':[0-9]+$')},) -i"],
        "PATH": ["path"],
        "FILE_TYPE": ["path,field(-1,/)"],
        "HEADER": [f"req.hdr({key})", f"req.fhdr({key})"],
        "COOKIE": [f"req.cook({key})"],
        "SSL_DN_FIELD": [f"ssl_c_s_dn({key})"],
    }
    return [f"{sample} -m {method} -- {_word(value)}" for sample in samples[match.type]]


def _action(decision: Decision, backends: Mapping[str, str]) -> str:
    if decision.action == "REJECT":
        return "http-request deny"
    if decision.action == "REDIRECT_TO_POOL":
        return f"use_backend {backends[decision.target]}"
    kind = "prefix" if decision.action == "REDIRECT_PREFIX" else "location"
    # The request's path follows a prefix, and begins with a slash of its own.
    target = decision.target.removesuffix("/") if kind == "prefix" else decision.target
    # This is a log format, in which a percent sign begins a variable.
    url = quote(target, safe=string.punctuation).replace("%", "%%")
    return f"http-request redirect {kind} {_word(url)} code {decision.http_code}"


def _backend(backend: Backend, frontend: Frontend, instance: Instance) -> Iterator[str]:
    options = backend.options
    is_http = frontend.protocol in HTTP_PROTOCOLS or bool(options.cookie_type)
    yield f"mode {'http' if is_http else 'tcp'}"
    yield f"timeout connect {_timeout(frontend.options.timeout_member_connect)}"
    yield f"timeout server {_timeout(frontend.options.timeout_member_data)}"
    yield "option allbackups"
    balance = "source" if backend.by_source else _BALANCE.get(backend.algorithm, "roundrobin")
    if balance.startswith("hash") and instance.version < (2, 6):
        balance = "roundrobin"
        yield from ["option prefer-last-server"] * is_http
    yield f"balance {balance}"
    if balance.startswith(("source", "hash")):
        # With the same server ids, all instances then choose alike, and share no state.
        yield "hash-type consistent"
    if options.cookie_type == "HTTP_COOKIE":
        yield "cookie SRV insert indirect nocache"
    elif options.cookie_type == "APP_COOKIE":
        cookie, table = _argument(options.cookie_name), f"table {_word(backend.id)}"
        yield f"stick store-response res.cook({cookie}) {table}"
        yield f"stick match req.cook({cookie}) {table}"
    common = [_SEND_PROXY.get(backend.protocol, ""), *_client_side(options, is_http)]
    numbers: set[int] = set()
    for server in backend.servers:
        first = zlib.crc32(server.id.encode()) % 1_000_000 + 1
        numbers.add(number := next(each for each in count(first) if each not in numbers))
        words = [
            f"server {_word(server.id)} {_address(server.address, server.port)}",
            f"id {number} weight {server.weight}",
            f"cookie {_word(server.id)}" * (options.cookie_type == "HTTP_COOKIE"),
            "backup" * server.backup,
            "disabled" * (server.id in instance.disabled),
        ]
        yield " ".join(filter(None, words + common))


def _server_side(options: ListenerOptions) -> Iterator[str]:
    yield f"ssl crt-list {_crt_list(options)}"
    if options.client_authentication != "NONE" and options.client_ca_tls_container_ref:
        yield f"verify {'required' if options.client_authentication == 'MANDATORY' else 'optional'}"
        yield f"ca-file {secret_file(options.client_ca_tls_container_ref)}"
        if options.client_crl_container_ref:
            yield f"crl-file {secret_file(options.client_crl_container_ref)}"
    yield from _negotiation(options, with_alpn=True)


def certificate_lists(config: ProxyConfig) -> dict[str, str]:
    """Return further files, by name. A line has room for only so many certificates."""
    return {
        _crt_list(each.options): "".join(f"{secret_file(r)}\n" for r in _certificates(each.options))
        for each in config.frontends
        if _terminates_tls(each)
    }


def _terminates_tls(frontend: Frontend) -> bool:
    return frontend.protocol == "TERMINATED_HTTPS" or bool(_certificates(frontend.options))


def _certificates(options: ListenerOptions) -> list[str]:
    return [
        *filter(
            None, dict.fromkeys([options.default_tls_container_ref, *options.sni_container_refs])
        )
    ]


def _crt_list(options: ListenerOptions) -> str:
    return secret_file(" ".join(_certificates(options))).replace(".pem", ".list")


def _client_side(options: PoolOptions, is_http: bool) -> Iterator[str]:
    if not options.tls_enabled:
        return
    yield "ssl"
    if options.tls_container_ref:
        yield f"crt {secret_file(options.tls_container_ref)}"
    if ca := options.ca_tls_container_ref:
        yield f"verify required ca-file {secret_file(ca)}"
        if options.crl_container_ref:
            yield f"crl-file {secret_file(options.crl_container_ref)}"
    else:
        yield "verify none"
    yield "sni ssl_fc_sni"
    yield from _negotiation(options, is_http)


def _negotiation(options: ListenerOptions | PoolOptions, with_alpn: bool) -> Iterator[str]:
    for keyword, names in split_ciphers(options.tls_ciphers)._asdict().items():
        if names:
            yield f"{keyword} {_word(names)}"
    if versions := [each for each in _TLS_VERSIONS if each in options.tls_versions]:
        lowest, highest = ("TLSv1.0" if v == "TLSv1" else v for v in (versions[0], versions[-1]))
        yield f"ssl-min-ver {lowest} ssl-max-ver {highest}"
    if with_alpn and options.alpn_protocols:
        yield f"alpn {_word(','.join(options.alpn_protocols))}"


def _timeout(milliseconds: int) -> int:
    return min(milliseconds, _LONGEST_TIMEOUT)


def _address(address: str, port: int) -> str:
    return f"{'ipv6' if ':' in address else 'ipv4'}@{_word(address)}:{port}"


def _argument(text: str) -> str:
    """Write the argument of a sample, which HAProxy parses a second time."""
    return _word('"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"')


def _word(text: str) -> str:
    """Write any text as one word, with every byte that could mean something as its code."""
    return text.encode().decode("latin-1").translate(_CODES)
