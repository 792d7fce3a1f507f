"""Warns of each NetworkPolicy that selects a pod with a pool's port, since nothing enforces it."""

from collections.abc import Mapping
from typing import NamedTuple

from typing_extensions import Self

from ovn_lb_provider.k8s.ports.objects import GROUPS_ANNOTATION, Pod
from ovn_lb_provider.k8s.runtime.controller import DEBOUNCE
from ovn_lb_provider.k8s.runtime.events import ObjectRef
from ovn_lb_provider.k8s.runtime.informer import Informer
from ovn_lb_provider.k8s.runtime.kube import NETWORK_POLICY, Json
from ovn_lb_provider.k8s.runtime.manager import Manager

_REPEAT_SECONDS = 1800
"""By default, Kubernetes forgets an Event after an hour."""
_WARNING = (
    "It selects pods that have Neutron ports, for which no NetworkPolicy is enforced. Give them "
    f"security groups, by the annotation {GROUPS_ANNOTATION}."
)


class NetworkPolicy(NamedTuple):
    ref: ObjectRef
    selector: Json

    @classmethod
    def of(cls, obj: Json) -> Self:
        return cls(ObjectRef.to(obj), obj.get("spec", {}).get("podSelector") or {})


def selects(selector: Json, labels: Mapping[str, str]) -> bool:
    def holds(term: Json) -> bool:
        by_value = term["operator"] in ("In", "NotIn")
        found = labels.get(term["key"]) in term["values"] if by_value else term["key"] in labels
        return found == (term["operator"] in ("In", "Exists"))

    equal = (selector.get("matchLabels") or {}).items() <= labels.items()
    return equal and all(map(holds, selector.get("matchExpressions") or ()))


class PolicyWarnings:
    """Reconciles by namespace."""

    def __init__(self, manager: Manager, pods: Informer[Pod]) -> None:
        self._events, self._pods_in = manager.events, pods.index(lambda pod: [pod.ref.namespace])
        self._warned: set[ObjectRef] = set()
        self._queue = manager.controller("network-policies", self._reconcile)
        # Not required, so that pods get their ports under an earlier release's RBAC too.
        self._policies = manager.informer(NETWORK_POLICY, NetworkPolicy.of, required=False)
        self._policies_in = self._policies.index(lambda each: [each.ref.namespace])
        for informer in pods, self._policies:
            informer.subscribe(self._changed)
        manager.every(_REPEAT_SECONDS, "network-policy-warnings", self._repeat)

    def _changed(self, key: str, *_: object) -> None:
        self._queue.add(key.partition("/")[0], DEBOUNCE)

    def _repeat(self) -> None:
        self._warned = set()
        self._queue.resync({each.ref.namespace for each in self._policies.snapshot().values()})

    def _reconcile(self, namespace: str) -> None:
        for policy in self._policies_in(namespace):
            pods = () if policy.ref in self._warned else self._pods_in(namespace)
            if any(each.needs_port and selects(policy.selector, each.labels) for each in pods):
                self._warned.add(policy.ref)
                self._events.warning(policy.ref, "NotEnforced", _WARNING)
