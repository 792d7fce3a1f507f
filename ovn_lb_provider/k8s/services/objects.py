"""The fields that we use of Services, EndpointSlices and Nodes. Other changes queue no work."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from ipaddress import ip_address
from typing import NamedTuple

from typing_extensions import Self

from ovn_lb_provider.k8s import GROUP
from ovn_lb_provider.k8s.lb.model import Address
from ovn_lb_provider.k8s.runtime.events import ObjectRef
from ovn_lb_provider.k8s.runtime.kube import Json
from ovn_lb_provider.k8s.services import cpo

CLASS = f"{GROUP}/ovn"
FINALIZER = f"{GROUP}/load-balancer"
CONDITION = f"{GROUP}/LoadBalancerReady"
ID_ANNOTATION = f"{GROUP}/load-balancer-id"
MOVING = f"{GROUP}/moving"
"""While `adopt` or `hand-back` works on a Service, this annotation keeps the controller off it."""
SERVICE_NAME = "kubernetes.io/service-name"
DEFAULT_AFFINITY = 10800

_EXCLUDED = "node.kubernetes.io/exclude-from-external-load-balancers"
_AUTOSCALER_TAINT = "ToBeDeletedByClusterAutoscaler"


class ServicePort(NamedTuple):
    name: str
    protocol: str
    port: int
    node_port: int | None = None


@dataclass(frozen=True)
class Service:
    ref: ObjectRef
    type: str
    lb_class: str | None
    cluster_ips: tuple[Address, ...]
    families: tuple[int, ...]
    ports: tuple[ServicePort, ...]
    annotations: Mapping[str, str]
    requested_ip: str
    source_ranges: tuple[str, ...]
    affinity: int | None
    local: bool
    publish_not_ready: bool
    deleting: bool
    has_finalizer: bool
    ingress: tuple[Json, ...]
    condition: Json | None
    health_check_port: int | None = None
    has_cpo_finalizer: bool = False
    version: int = field(default=0, compare=False)

    @classmethod
    def parse(cls, obj: Json) -> Self:
        meta, spec, status = obj["metadata"], obj["spec"], obj.get("status", {})
        timeout = spec.get("sessionAffinityConfig", {}).get("clientIP", {}).get("timeoutSeconds")
        sticky = spec.get("sessionAffinity") == "ClientIP"
        conditions = {each["type"]: each for each in status.get("conditions") or ()}
        return cls(
            ref=ObjectRef.to(obj),
            type=spec["type"],
            lb_class=spec.get("loadBalancerClass"),
            cluster_ips=_addresses(spec.get("clusterIPs") or []),
            families=tuple(int(family[-1]) for family in spec.get("ipFamilies") or ()),
            ports=tuple(
                ServicePort(p.get("name", ""), p["protocol"], p["port"], p.get("nodePort"))
                for p in spec.get("ports") or ()
            ),
            annotations=meta.get("annotations") or {},
            requested_ip=spec.get("loadBalancerIP", ""),
            source_ranges=tuple(spec.get("loadBalancerSourceRanges") or ()),
            affinity=(timeout or DEFAULT_AFFINITY) if sticky else None,
            local=spec.get("externalTrafficPolicy") == "Local",
            publish_not_ready=spec.get("publishNotReadyAddresses", False),
            deleting="deletionTimestamp" in meta,
            has_finalizer=FINALIZER in (meta.get("finalizers") or ()),
            ingress=tuple(status.get("loadBalancer", {}).get("ingress") or ()),
            condition=conditions.get(CONDITION),
            health_check_port=spec.get("healthCheckNodePort"),
            has_cpo_finalizer=cpo.FINALIZER in (meta.get("finalizers") or ()),
            version=_version(obj),
        )

    @property
    def key(self) -> str:
        return f"{self.ref.namespace}/{self.ref.name}"

    @property
    def published(self) -> tuple[Address, ...]:
        return _addresses([each.get("ip", "") for each in self.ingress])

    @property
    def ready(self) -> bool:
        return not self.deleting and (self.condition or {}).get("status") == "True"

    def differs_only_in_error(self, before: Self) -> bool:
        """Whether it is still not ready, and only the reason or message of that has changed."""
        failing = all((each.condition or {}).get("status") == "False" for each in (self, before))
        return failing and replace(before, condition=self.condition) == self


class Endpoint(NamedTuple):
    address: Address
    name: str
    """`namespace/pod`, or `namespace/address` for an endpoint with no pod."""
    node: str | None
    ready: bool
    serving: bool
    terminating: bool


@dataclass(frozen=True)
class EndpointSlice:
    service_key: str
    ports: Mapping[tuple[str, str], int]
    """Port numbers, by name and protocol."""
    endpoints: tuple[Endpoint, ...]
    version: int = field(default=0, compare=False)

    @classmethod
    def parse(cls, obj: Json) -> Self:
        namespace = obj["metadata"]["namespace"]
        ports = {
            (each.get("name") or "", each.get("protocol") or "TCP"): each["port"]
            for each in obj.get("ports") or ()
            if each.get("port")
        }
        endpoints = []
        for each in obj.get("endpoints") or () if obj["addressType"] != "FQDN" else ():
            state, target = each.get("conditions", {}), each.get("targetRef", {})
            ready = state.get("ready") is not False
            serving = ready if state.get("serving") is None else state["serving"]
            # An endpoint's addresses are interchangeable, and consumers use the first.
            for address in _addresses(each["addresses"][:1]):
                name = f"{namespace}/{target.get('name') or address}"
                terminating = bool(state.get("terminating"))
                endpoints.append(
                    Endpoint(address, name, each.get("nodeName"), ready, serving, terminating)
                )
        service = obj["metadata"].get("labels", {}).get(SERVICE_NAME, "")
        return cls(f"{namespace}/{service}", ports, tuple(endpoints), _version(obj))


@dataclass(frozen=True)
class Node:
    name: str
    addresses: tuple[Address, ...]
    """Internal addresses come first."""
    labels: Mapping[str, str]
    ready: bool
    leaving: bool

    @classmethod
    def parse(cls, obj: Json) -> Self:
        meta, status = obj["metadata"], obj.get("status", {})
        listed = [
            each["address"]
            for kind in ("InternalIP", "ExternalIP")
            for each in status.get("addresses") or ()
            if each["type"] == kind
        ]
        conditions = {each["type"]: each["status"] for each in status.get("conditions") or ()}
        taints = {each["key"] for each in obj.get("spec", {}).get("taints") or ()}
        return cls(
            name=meta["name"],
            addresses=_addresses(listed),
            labels=meta.get("labels") or {},
            ready=conditions.get("Ready", "True") == "True",
            leaving="deletionTimestamp" in meta or _AUTOSCALER_TAINT in taints,
        )

    @property
    def excluded(self) -> bool:
        return _EXCLUDED in self.labels


def _version(obj: Json) -> int:
    """Return a number that is higher for a later change. Only the order of work depends on it."""
    text = obj["metadata"].get("resourceVersion", "")
    return int(text) if text.isdecimal() else 0


def _addresses(texts: list[str]) -> tuple[Address, ...]:
    """Parse addresses, and skip anything else, such as the cluster IP "None"."""
    found = []
    for text in texts:
        try:
            found.append(ip_address(text))
        except ValueError:
            continue
    return tuple(found)
