"""Finds what HAProxy refuses in a configuration, and does without it. Pure.

Only HAProxy can judge a regular expression, a cipher or a certificate. One that it refuses must
not hold up the rest of its load balancer.
"""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import TypeVar

from ovn_lb_provider.model.proxy import Backend, Frontend, Match, ProxyConfig

T = TypeVar("T")

_LINE_NUMBER = re.compile(r"\[[^][]*\.cfg:(\d+)\]")
_SECTIONS = "frontend", "backend"


def alerts_in(output: str) -> list[str]:
    return re.findall(r"(?m)^\[ALERT\].*? : (.*)", output)


def blame(text: str, alerts: Iterable[str]) -> dict[str, str]:
    """Return the alert for each L7 rule, listener and pool that one points at, by its id."""
    lines, blamed = [each.split() for each in text.splitlines()], {}
    for alert in alerts:
        if found := _LINE_NUMBER.search(alert):
            above = lines[: int(found[1])]
            keyword, *words = above[-1]
            if keyword == "acl":
                blamed[words[0].partition(":")[2]] = alert
            elif keyword in ("bind", "server"):
                title = next(each for each in reversed(above) if each[0] in _SECTIONS)
                blamed[title[1].partition(":")[0]] = alert
    return blamed


def without(config: ProxyConfig, ids: Collection[str], earlier: ProxyConfig | None) -> ProxyConfig:
    """Put these objects back as they were served `earlier`, or else leave them out."""
    frontends, backends = (earlier.frontends, earlier.backends) if earlier else ((), ())
    listeners = {each.id: each.options for each in frontends}
    pools = {each.id: each.options for each in backends}
    rules = {m.id: m for each in frontends for d in each.decisions for m in d.matches}

    def rule(match: Match) -> Match | None:
        return _other(rules.get(match.id), match) if match.id in ids else match

    def listener(each: Frontend) -> Frontend | None:
        options = _other(listeners.get(each.id), each.options) if each.id in ids else each.options
        decisions = (
            replace(d, matches=tuple(filter(None, map(rule, d.matches)))) for d in each.decisions
        )
        kept = tuple(d for d in decisions if d.matches)
        return replace(each, options=options, decisions=kept) if options else None

    def pool(each: Backend) -> Backend:
        options = _other(pools.get(each.id), each.options) if each.id in ids else each.options
        # Traffic that was meant to be encrypted never goes out plain.
        if options and options.tls_enabled == each.options.tls_enabled:
            return replace(each, options=options)
        return replace(each, servers=())

    return replace(
        config,
        frontends=tuple(filter(None, map(listener, config.frontends))),
        backends=tuple(map(pool, config.backends)),
    )


def _other(earlier: T | None, refused: T) -> T | None:
    return None if earlier == refused else earlier
