"""Parses and validates a Service's annotations."""

import difflib
import re
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from typing import Any

from typing_extensions import Self

from ovn_lb_provider.k8s import GROUP
from ovn_lb_provider.k8s.lb.capabilities import ALGORITHMS
from ovn_lb_provider.k8s.lb.errors import Problem
from ovn_lb_provider.k8s.services import cpo, floating_subnets
from ovn_lb_provider.k8s.services.floating_subnets import Test
from ovn_lb_provider.k8s.services.objects import ID_ANNOTATION, MOVING
from ovn_lb_provider.k8s.services.options import IP_MODES, MEMBERS

_CPO = cpo.PREFIX
_DNS_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_LABEL = re.compile(r"([\w./-]+)\s*(?:==?\s*([\w.-]*))?", re.ASCII)


def _boolean(text: str) -> bool:
    return _one_of("true", "false")(text) == "true"


def _one_of(*choices: str) -> Callable[[str], str]:
    def convert(text: str) -> str:
        for choice in choices:
            if choice.lower() == text.lower():
                return choice
        raise ValueError(" or ".join(choices))

    return convert


def _between(low: int, high: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not (re.fullmatch(r"[0-9]{1,10}", text) and low <= int(text) <= high):
            raise ValueError(f"a whole number from {low} to {high}")
        return int(text)

    return convert


def _id(text: str) -> str:
    try:
        return str(uuid.UUID(text))
    except ValueError:
        raise ValueError("a UUID") from None


def _ids(text: str) -> tuple[str, ...]:
    return tuple(_id(each.strip()) for each in text.split(","))


def _hostname(text: str) -> str:
    if len(text) > 253 or not re.fullmatch(rf"(?![\d.]+$){_DNS_LABEL}(\.{_DNS_LABEL})*", text):
        raise ValueError("a DNS name in lower case")
    return text


def _selector(text: str) -> dict[str, str | None]:
    terms = [_LABEL.fullmatch(each.strip()) for each in text.split(",")]
    if not all(terms):
        raise ValueError("labels such as key=value or key, separated by commas")
    return {term[1]: term[2] for term in terms if term}


def _proxy_protocol(text: str) -> str:
    protocols = {"false": "", "true": "PROXY", "v1": "PROXY", "v2": "PROXYV2"}
    return protocols[_one_of(*protocols)(text)]


def _connection_limit(text: str) -> int:
    return -1 if text == "-1" else _between(0, 2**31 - 1)(text)


def _short_text(text: str) -> str:
    if len(text) > 255 or not text.isprintable():
        raise ValueError("one line of 255 characters at most")
    return text


def _host(text: str) -> str:
    with suppress(ValueError):
        return _id(text)
    if not re.fullmatch(rf"({_DNS_LABEL}/)?{_DNS_LABEL}", text):
        raise ValueError("the name of a Service, namespace/name, or the id of a load balancer")
    return text


def _setting(convert: Callable[[str], object], alias: str | None = None, lax: bool = False) -> Any:
    """Declare an annotation. `alias` is cloud-provider-openstack's key, or "" for the same name.

    With `lax`, a bad value under that key is only warned of: a release has served such Services.
    """
    return field(default=None, metadata={"convert": convert, "alias": alias, "lax": lax})


_SECONDS, _RETRIES, _MILLISECONDS = _between(1, 86400), _between(1, 10), _between(0, 2**31 - 1)


@dataclass(frozen=True)
class Annotations:
    """A field for each annotation, whose key is our prefix and the field's name with hyphens."""

    internal: bool | None = _setting(
        _boolean, "service.beta.kubernetes.io/openstack-internal-load-balancer"
    )
    subnet_id: tuple[str, ...] | None = _setting(_ids, "")
    port_id: str | None = _setting(_id, "")
    member_subnet_id: tuple[str, ...] | None = _setting(_ids, "")
    floating_network_id: str | None = _setting(_id, "")
    floating_subnet_id: str | None = _setting(_id, "")
    keep_floating_ip: bool | None = _setting(_boolean, f"{_CPO}keep-floatingip")
    provider: str | None = _setting(str)
    members: str | None = _setting(_one_of(*MEMBERS))
    node_selector: Mapping[str, str | None] | None = _setting(_selector, "")
    algorithm: str | None = _setting(_one_of(*ALGORITHMS), f"{_CPO}lb-method")
    hostname: str | None = _setting(_hostname, "")
    ip_mode: str | None = _setting(_one_of(*IP_MODES))
    health_monitor: bool | None = _setting(_boolean, f"{_CPO}enable-health-monitor")
    health_monitor_delay: int | None = _setting(_SECONDS, "")
    health_monitor_timeout: int | None = _setting(_SECONDS, "")
    health_monitor_max_retries: int | None = _setting(_RETRIES, "")
    health_monitor_max_retries_down: int | None = _setting(_RETRIES, "")
    timeout_client_data: int | None = _setting(_MILLISECONDS, "")
    timeout_member_data: int | None = _setting(_MILLISECONDS, "")
    timeout_member_connect: int | None = _setting(_MILLISECONDS, "")
    timeout_tcp_inspect: int | None = _setting(_MILLISECONDS, "")
    connection_limit: int | None = _setting(_connection_limit, "", lax=True)
    proxy_protocol: str | None = _setting(_proxy_protocol, "", lax=True)
    x_forwarded_for: bool | None = _setting(_boolean, "", lax=True)
    default_tls_container_ref: str | None = _setting(_short_text, "", lax=True)
    flavor_id: str | None = _setting(_id, "", lax=True)
    availability_zone: str | None = _setting(_short_text, "", lax=True)
    class_: str | None = _setting(_short_text, "", lax=True)
    network_id: str | None = _setting(_id, "", lax=True)
    floating_subnet: Test | None = _setting(  # noqa: RUF009
        floating_subnets.by_name, "", lax=True
    )
    floating_subnet_tags: Test | None = _setting(  # noqa: RUF009
        floating_subnets.by_tags, "", lax=True
    )
    share_with: str | None = _setting(_host, cpo.ID_ANNOTATION, lax=True)
    allow_sharing_from: str | None = _setting(str)

    @classmethod
    def parse(cls, given: Mapping[str, str], warn: Callable[[str], object] = str) -> Self:
        """Parse them, preferring our keys. A misspelt key is refused: it may mean `internal`."""
        _refuse_misspellings(given)
        values = {}
        for each, keys in zip(fields(cls), NAMES.values(), strict=True):
            if key := next((key for key in keys if given.get(key, "").strip()), None):
                try:
                    values[each.name] = each.metadata["convert"](given[key].strip())
                except ValueError as error:
                    message = f"The annotation {key} must be {error}, not {given[key][:80]!r}."
                    if not (each.metadata["lax"] and key.startswith(_CPO)):
                        raise Problem("InvalidAnnotation", message) from None
                    warn(f"{message} It has no effect.")
        return cls(**values)

    def with_prefix(self, prefix: str) -> dict[str, int]:
        return {k: v for k, v in vars(self).items() if k.startswith(prefix) and v is not None}


def text_of(given: Mapping[str, str], name: str) -> str:
    """Read one annotation by any of its keys, whatever is wrong with the others."""
    texts = (given.get(key, "").strip() for key in NAMES[f"{GROUP}/{name}"])
    return next(filter(None, texts), "")


def keeps_floating_ip(given: Mapping[str, str]) -> bool:
    """Read `keep-floating-ip` for a deletion, which must not fail. A malformed value keeps it."""
    return text_of(given, "keep-floating-ip").lower() not in ("", "false")


def ignored(given: Mapping[str, str]) -> list[str]:
    """List the OpenStack load balancer annotations that have no effect here."""
    return [key for key in given if key.startswith((_CPO, f"{GROUP}/")) and key not in _KNOWN]


def _refuse_misspellings(given: Mapping[str, str]) -> None:
    names = [name.partition("/")[2] for name in NAMES]
    for key in ignored(given):
        prefix, _, name = key.partition("/")
        if prefix == GROUP and (close := difflib.get_close_matches(name, names, 1, 0.75)):
            message = f"There is no annotation {key}. Did you mean {close[0]}?"
            raise Problem("InvalidAnnotation", message)


def _keys(name: str, alias: str | None) -> tuple[str, ...]:
    own = name.removesuffix("_").replace("_", "-")
    return (f"{GROUP}/{own}",) if alias is None else (f"{GROUP}/{own}", alias or _CPO + own)


NAMES = {
    keys[0]: keys for keys in (_keys(f.name, f.metadata["alias"]) for f in fields(Annotations))
}
"""Maps our key for each annotation to all its keys."""
_WRITTEN = ID_ANNOTATION, MOVING, cpo.ADDRESS_ANNOTATION
_KNOWN = {*_WRITTEN, *(key for keys in NAMES.values() for key in keys)}
