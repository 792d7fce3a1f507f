"""What a provider may turn out to lack, and how a load balancer does without it. No I/O.

A member of a project cannot ask whether the cloud has nodes, or which `ovn` provider it runs. So
the controller asks for what it wants, and learns from the answer. Each audit asks again.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from enum import Enum
from typing import NamedTuple

from ovn_lb_provider.errors import ApiError
from ovn_lb_provider.k8s.lb.capabilities import may_proxy
from ovn_lb_provider.k8s.lb.model import LoadBalancer

_PROXIED = "HTTP", "TERMINATED_HTTPS", "PROXY", "PROXYV2"


class Feature(Enum):
    """Each has the name of its field in `LoadBalancer`, and says what its loss means."""

    flavor_id = "The load balancer is made without the flavor."
    zone = "The load balancer is made without the availability zone."
    proxying = "The ports are served as plain TCP, with no PROXY protocol, X-Forwarded-For or TLS."
    node_check = "No monitor asks healthCheckNodePort, so only this controller follows the pods."
    source_ranges = "The Service's security group alone enforces the source ranges."


class Refusal(NamedTuple):
    asked: object
    why: str


Refusals = dict[Feature, Refusal]


def features_in(body: object) -> Iterator[Feature]:
    """Yield those that a request asks for, or that objects of Octavia's have."""
    if isinstance(body, list | tuple):
        yield from (feature for each in body for feature in features_in(each))
    elif isinstance(body, dict):
        signs = {
            Feature.flavor_id: body.get("flavor_id"),
            Feature.zone: body.get("availability_zone"),
            Feature.proxying: body.get("protocol") in _PROXIED,
            Feature.node_check: body.get("monitor_port") or body.get("type") == "HTTP",
            Feature.source_ranges: body.get("allowed_cidrs"),
        }
        yield from (feature for feature, sign in signs.items() if sign)
        yield from features_in([each for each in body.values() if isinstance(each, list | dict)])


def suspects(error: ApiError, lb: LoadBalancer, new: Collection[Feature]) -> list[Feature]:
    """List the `new` features that the error may be about and that `lb` can do without."""
    said = error.details.lower()
    named = {Feature.flavor_id: "flavor" in said, Feature.zone: "zone" in said}
    found = {
        feature: error.status in (400, 404, 501) and is_named for feature, is_named in named.items()
    }
    found |= dict.fromkeys([Feature.proxying, Feature.node_check], error.status == 501)
    # Behind a proxy, a security group would not see the clients' addresses.
    can_stand_in = lb.manage_security_group and not may_proxy(lb)
    found[Feature.source_ranges] = error.status == 501 and can_stand_in
    return [feature for feature in Feature if found[feature] and feature in new]


def without(lb: LoadBalancer, refusals: Refusals) -> tuple[LoadBalancer, list[str]]:
    """Remove what was refused and is still wanted in that form. Return a warning for each."""
    warnings = []
    for feature, (asked, why) in sorted(refusals.items(), key=lambda e: [*Feature].index(e[0])):
        if feature is Feature.source_ranges:
            if not (lb.source_ranges and lb.manage_security_group) or may_proxy(lb):
                continue
            lb = replace(lb, ranges_in_group=True)
        elif asked and asked == getattr(lb, feature.name):
            lb = replace(lb, **{feature.name: None})  # type: ignore[arg-type]
        else:
            continue
        warnings.append(f"{feature.value} {why}")
    return lb, warnings
