"""Which proxied listeners and pools the nodes can serve."""

import re
import ssl
from collections.abc import Collection, Iterator
from functools import lru_cache

from ovn_lb_provider.model.checks import Node
from ovn_lb_provider.model.objects import (
    HTTP_PROTOCOLS,
    L7Policy,
    L7Rule,
    Listener,
    LoadBalancer,
    Pool,
)
from ovn_lb_provider.model.options import ListenerOptions, PoolOptions, split_ciphers

LISTENER_PROTOCOLS = "HTTP", "TERMINATED_HTTPS", "PROMETHEUS"
POOL_PROTOCOLS = "HTTP", "PROXY", "PROXYV2"
HEADERS = {
    "X-Forwarded-For", "X-Forwarded-Port", "X-Forwarded-Proto", "X-Forwarded-IP", "X-Client-IP",
    "X-Real-IP", "X-SSL-Client-Verify", "X-SSL-Client-Has-Cert", "X-SSL-Client-DN",
    "X-SSL-Client-CN", "X-SSL-Issuer", "X-SSL-Client-SHA1", "X-SSL-Client-Not-Before",
    "X-SSL-Client-Not-After",
}  # fmt: skip
MAX_POLICIES, MAX_RULES = 500, 2500
MAX_RULES_OF_POLICY = 50
"""Octavia's own limit, save in a one-call create. A line of HAProxy's has room for 55."""
_ACTIONS = "REJECT", "REDIRECT_TO_POOL", "REDIRECT_TO_URL", "REDIRECT_PREFIX"
_TEXT_RULES = "HOST_NAME", "PATH", "FILE_TYPE", "HEADER", "COOKIE", "SSL_DN_FIELD"
_COMPARISONS = "EQUAL_TO", "STARTS_WITH", "ENDS_WITH", "CONTAINS", "REGEX"
_TOKEN = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_CIPHERS = re.compile(r"[A-Za-z0-9_:+!@=., -]*")
_SUITES = re.compile(r"TLS_(AES_(128|256)_[GC]CM(_8)?|CHACHA20_POLY1305)_SHA(256|384)")
_CONTROL = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_ALPN = {"http/1.0", "http/1.1", "h2"}


def lack_of_room(lb: LoadBalancer, nodes: Collection[Node]) -> str | None:
    """Say why a load balancer cannot begin to have proxied listeners."""
    there = [n for n in nodes if n.max_proxies and (not lb.zone or lb.zone in n.zones)]
    where = f" in the availability zone {lb.zone}" if lb.zone else ""
    if not there:
        return f"No node{where} runs proxies. Ask the cloud's operator, or use TCP."
    if all(node.full or node.drained for node in there):
        return f"No node{where} has room for another proxy. Ask the cloud's operator for more."
    return None


def problems(lb: LoadBalancer) -> Iterator[tuple[str, str]]:
    """Yield pairs of an object's id and what is wrong with it."""
    if len(lb.l7policies) > MAX_POLICIES:
        yield lb.id, f"A load balancer can have {MAX_POLICIES} L7 policies at most."
    if sum(len(lb.rules_of(each)) for each in lb.l7policies) > MAX_RULES:
        yield lb.id, f"A load balancer can have {MAX_RULES} L7 rules at most."
    for child in lb.children.values():
        match child:
            case Listener():
                yield from ((child.id, text) for text in _of_listener(child.options))
            case Pool():
                yield from ((child.id, text) for text in _of_pool(lb, child))
            case L7Policy():
                yield from ((child.id, text) for text in _of_policy(lb, child))
            case L7Rule():
                yield from ((child.id, text) for text in _of_rule(child))


def _of_listener(options: ListenerOptions) -> Iterator[str]:
    for name in sorted(set(options.insert_headers) - HEADERS):
        yield f"The header {name} cannot be inserted. Use {', '.join(sorted(HEADERS))}."
    yield from _of_tls(options)


def _of_pool(lb: LoadBalancer, pool: Pool) -> Iterator[str]:
    options = pool.options
    if options.cookie_type == "APP_COOKIE" and not _TOKEN.fullmatch(options.cookie_name):
        yield "cookie_name has a character that no cookie's name can have."
    if options.cookie_type and pool.protocol not in POOL_PROTOCOLS:
        yield f"A {pool.protocol} pool shows no cookie. Use the type SOURCE_IP, or an HTTP pool."
    if pool.transport != "tcp" and options != PoolOptions():
        yield f"A {pool.protocol} pool cannot be proxied, so it can have no TLS."
    yield from _of_tls(options)


def _of_tls(options: ListenerOptions | PoolOptions) -> Iterator[str]:
    if not _CIPHERS.fullmatch(options.tls_ciphers):
        yield "tls_ciphers has a character that no list of OpenSSL's ciphers has."
    elif not _names_a_cipher(options.tls_ciphers):
        yield "tls_ciphers names no cipher that OpenSSL knows. See: openssl ciphers"
    if not _ALPN.issuperset(options.alpn_protocols):
        yield f"Use alpn_protocols among {', '.join(sorted(_ALPN))}."


@lru_cache
def _names_a_cipher(text: str) -> bool:
    """HAProxy would refuse it too, but Octavia lets nobody mend a listener that is in ERROR."""
    ciphers, suites = split_ciphers(text)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).set_ciphers(ciphers or "ALL")
    except ssl.SSLError:
        return False
    return not suites or bool(_SUITES.search(suites))


def _of_policy(lb: LoadBalancer, policy: L7Policy) -> Iterator[str]:
    if lb.listeners[policy.listener_id].protocol not in HTTP_PROTOCOLS:
        yield "An L7 policy needs a listener of the protocol HTTP or TERMINATED_HTTPS."
    if len(lb.rules_of(policy.id)) > MAX_RULES_OF_POLICY:
        yield f"An L7 policy can have {MAX_RULES_OF_POLICY} rules at most."
    if policy.action not in _ACTIONS:
        yield f"Use one of the actions {', '.join(_ACTIONS)}."
    if _CONTROL.search(policy.url or ""):
        yield "The URL to redirect to has a control character."


def _of_rule(rule: L7Rule) -> Iterator[str]:
    if rule.type not in (*_TEXT_RULES, "SSL_CONN_HAS_CERT", "SSL_VERIFY_RESULT"):
        yield f"An L7 rule of type {rule.type} is not supported."
    if rule.compare_type not in _COMPARISONS:
        yield f"Use one of the comparisons {', '.join(_COMPARISONS)}."
    if not rule.value or _CONTROL.search(rule.value):
        yield "An L7 rule's value must not be empty, or have a control character."
    if rule.type in ("HEADER", "COOKIE", "SSL_DN_FIELD") and not _TOKEN.fullmatch(rule.key or ""):
        yield "The L7 rule's key is not the name of a header, a cookie or a field."
    if rule.type == "SSL_VERIFY_RESULT" and not re.fullmatch(r"[0-9]{1,9}", rule.value):
        yield "The value of a rule of type SSL_VERIFY_RESULT is a number."
