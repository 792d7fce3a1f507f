"""The fields that we use of pods, namespaces and nodes, and the port that they ask for. No I/O."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import ip_address
from typing import NamedTuple

from typing_extensions import Self

from ovn_lb_provider.k8s import GROUP
from ovn_lb_provider.k8s.lb.model import Address
from ovn_lb_provider.k8s.ports.errors import PortRequestError
from ovn_lb_provider.k8s.ports.model import Groups, PodId
from ovn_lb_provider.k8s.ports.options import DRIVER_LABEL, PortOptions, parse_ids
from ovn_lb_provider.k8s.runtime.events import ObjectRef
from ovn_lb_provider.k8s.runtime.kube import Json, key_of

GROUPS_ANNOTATION = f"{GROUP}/security-groups"
SUBNET_ANNOTATION = f"{GROUP}/pod-subnet-id"
HOST_ANNOTATION = f"{GROUP}/host"


@dataclass(frozen=True)
class Pod:
    ref: ObjectRef
    pod_id: PodId
    node: str
    groups: str | None
    addresses: frozenset[str]
    needs_port: bool
    terminating: bool
    may_be_running: bool
    """Whether its kubelet has started on it, and has not reported that it has stopped."""
    labels: Mapping[str, str] = field(default_factory=dict, hash=False)

    @classmethod
    def of(cls, obj: Json) -> Self:
        meta, spec, status = obj["metadata"], obj["spec"], obj.get("status", {})
        finished = status.get("phase") in ("Succeeded", "Failed")
        # The control plane also fails the pods of a node that it has merely lost touch with.
        node_lost = "DeletionByPodGC" in (c.get("reason") for c in status.get("conditions") or ())
        addresses = frozenset(each["ip"] for each in status.get("podIPs") or ())
        # A pod is wired before its images are pulled, but its address is reported only after.
        begun = bool(addresses or status.get("startTime"))
        return cls(
            ObjectRef.to(obj),
            PodId(key_of(obj), meta["uid"]),
            spec.get("nodeName", ""),
            _annotation(obj, GROUPS_ANNOTATION),
            addresses,
            needs_port=bool(spec.get("nodeName")) and not spec.get("hostNetwork") and not finished,
            terminating="deletionTimestamp" in meta,
            may_be_running=begun and (node_lost or not finished),
            labels=meta.get("labels") or {},
        )


@dataclass(frozen=True)
class Namespace:
    name: str
    groups: str | None = None
    subnet_ids: str | None = None

    @classmethod
    def of(cls, obj: Json) -> Self:
        groups = _annotation(obj, GROUPS_ANNOTATION)
        return cls(key_of(obj), groups, _annotation(obj, SUBNET_ANNOTATION))


@dataclass(frozen=True)
class Node:
    ref: ObjectRef
    label: str | None
    host: str
    addresses: frozenset[Address]

    @classmethod
    def of(cls, obj: Json) -> Self:
        addresses = obj.get("status", {}).get("addresses") or ()
        return cls(
            ObjectRef.to(obj),
            obj["metadata"].get("labels", {}).get(DRIVER_LABEL),
            (_annotation(obj, HOST_ANNOTATION) or "").strip() or key_of(obj),
            frozenset(ip_address(a["address"]) for a in addresses if a["type"] == "InternalIP"),
        )


class PortRequest(NamedTuple):
    subnet_ids: tuple[str, ...]
    groups: Groups | None
    """None stands for the project's default group."""


def port_request(
    options: PortOptions, namespace: Namespace, pod_groups: str | None = None
) -> PortRequest:
    """Work out a pod's subnets and groups. A namespace may name any, a pod only allowed ones."""
    owner = f"the namespace {namespace.name}"
    subnet_ids, groups = options.subnet_ids, options.groups
    if namespace.subnet_ids is not None:
        subnet_ids = _ids(namespace.subnet_ids, SUBNET_ANNOTATION, owner)
    if namespace.groups is not None:
        groups = Groups(_ids(namespace.groups, GROUPS_ANNOTATION, owner))
    if pod_groups is not None:
        offered = options.allowed_groups | (groups or Groups())
        groups = Groups(_ids(pod_groups, GROUPS_ANNOTATION, "the pod"))
        if refused := sorted(groups - offered):
            raise PortRequestError(
                f"the pod's annotation {GROUPS_ANNOTATION} names {', '.join(refused)}, which is "
                "neither among its namespace's groups nor in [ports] allowed_security_groups"
            )
    return PortRequest(subnet_ids, groups)


def driver_of(options: PortOptions, node: Node) -> str:
    label = node.label if options.by_label else None
    if label not in options.drivers:
        has = "is missing" if label is None else f"is {label!r}"
        known = ", ".join(sorted(value for value in options.drivers if value))
        raise PortRequestError(
            f"the label {DRIVER_LABEL} of the node {node.ref.name} {has}; "
            f"[ports] multi_drivers knows: {known}"
        )
    return options.drivers[label]


def _annotation(obj: Json, name: str) -> str | None:
    value: str | None = obj["metadata"].get("annotations", {}).get(name)
    return value


def _ids(text: str, annotation: str, owner: str) -> tuple[str, ...]:
    try:
        if ids := parse_ids(text):
            return ids
        raise ValueError("it is empty")
    except ValueError as error:
        raise PortRequestError(f"the annotation {annotation} of {owner}: {error}") from None
