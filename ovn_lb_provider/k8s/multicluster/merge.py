"""Merges the clusters' exports of one Service. No I/O."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ovn_lb_provider.k8s.multicluster.api import PASSED_ON, Reason
from ovn_lb_provider.k8s.runtime.kube import Json


@dataclass(frozen=True)
class Export:
    """One cluster's ExportedService, with what the hub knows of that cluster."""

    cluster: str
    namespace: str
    """The cluster's namespace on the hub."""
    spec: Json
    slices: Sequence[Json] = ()
    """The specs of its EndpointSliceExports."""
    lapsed: bool = False


@dataclass(frozen=True)
class Merged:
    exports: Sequence[Export]
    """The oldest first."""
    type: str
    ports: Sequence[Json]
    families: Sequence[str]
    affinity: int | None
    conflict: Reason

    def exclusion(self, export: Export) -> Reason | None:
        """Return why an export's endpoints are not used, or None if they are."""
        if export.spec["type"] != self.type:
            older = f"{self.type}, as in the older export of {self.exports[0].cluster}"
            return Reason("TypeConflict", f"Its endpoints are not used: the type is {older}.")
        if export.lapsed:
            return Reason("LeaseLapsed", "The cluster has not renewed its Lease on the hub.")
        return None

    @property
    def passed_on(self) -> Json:
        return {k: v for k, v in self.exports[0].spec.items() if k in PASSED_ON}

    @property
    def same_type(self) -> list[Export]:
        """The exports that have the merged type, including those of lapsed clusters."""
        return [each for each in self.exports if each.spec["type"] == self.type]


def merge(exports: Iterable[Export], previous_order: Sequence[str] = ()) -> Merged:
    """Merge the exports. In a conflict the oldest wins, and in a tie `previous_order` decides.

    A lapsed cluster's export still counts, so that its absence changes only the endpoints.
    """
    ranks = {cluster: rank for rank, cluster in enumerate(previous_order)}
    ordered = sorted(
        exports, key=lambda e: (e.spec["exportedAt"], ranks.get(e.cluster, len(ranks)), e.cluster)
    )
    oldest = ordered[0]
    same_type = [each for each in ordered if each.spec["type"] == oldest.spec["type"]]
    ports, port_conflicts = _union_of_ports(same_type)
    conflicts = [*_type_conflicts(ordered), *port_conflicts, *_other_conflicts(same_type)]
    reasons = ",".join(dict.fromkeys(each.reason for each in conflicts))
    messages = " ".join(each.message for each in conflicts[:10])
    return Merged(
        exports=ordered,
        type=oldest.spec["type"],
        ports=ports,
        families=[*dict.fromkeys(f for each in same_type for f in each.spec["ipFamilies"])],
        affinity=oldest.spec.get("affinitySeconds"),
        conflict=Reason(reasons or "NoConflicts", messages or "All exports agree."),
    )


def port_key(port: Json) -> tuple[str, int]:
    """Return a port's protocol and number. Different clusters' ports are matched by these."""
    return port["protocol"], port["port"]


def _union_of_ports(exports: Sequence[Export]) -> tuple[list[Json], list[Reason]]:
    taken: list[tuple[Json, str]] = []
    messages = []
    for export in exports:
        for port in export.spec["ports"]:
            # A clash by number comes first: the port then serves even if its name clashes too.
            clashes = [each for each in taken if port_key(each[0]) == port_key(port)]
            clashes += [each for each in taken if each[0]["name"] == port["name"]]
            if not clashes:
                taken.append((port, export.cluster))
            elif clashes[0][0] != port:
                winner, cluster = clashes[0]
                messages.append(
                    f"The port {_show(port)} of {export.cluster} gives way to {_show(winner)} of "
                    f"{cluster}, whose export is older."
                )
    for export in exports:
        has = {port_key(port) for port in export.spec["ports"]}
        if lacking := [_show(port) for port, _ in taken if port_key(port) not in has]:
            messages.append(f"The cluster {export.cluster} does not serve {', '.join(lacking)}.")
    return [port for port, _ in taken], [Reason("PortConflict", each) for each in messages]


def _type_conflicts(exports: Sequence[Export]) -> Iterator[Reason]:
    oldest, *others = exports
    for other in others:
        if other.spec["type"] != oldest.spec["type"]:
            yield Reason(
                "TypeConflict",
                f"The type {other.spec['type']} of {other.cluster} gives way to "
                f"{oldest.spec['type']} of {oldest.cluster}, whose export is older.",
            )


def _other_conflicts(exports: Sequence[Export]) -> Iterator[Reason]:
    oldest, *others = exports
    for other in others:
        won, lost = (each.spec.get("affinitySeconds") for each in (oldest, other))
        if won != lost:
            yield Reason(
                "SessionAffinityConfigConflict" if won and lost else "SessionAffinityConflict",
                f"The session affinity of {other.cluster} gives way to that of {oldest.cluster}, "
                "whose export is older.",
            )
        for field, reason in PASSED_ON.items():
            if other.spec.get(field) != oldest.spec.get(field):
                older = f"{oldest.cluster}, whose export is older"
                yield Reason(reason, f"In {field}, {other.cluster} gives way to {older}.")
        if differing := {*oldest.spec["ipFamilies"]} ^ {*other.spec["ipFamilies"]}:
            yield Reason(
                "IPFamilyConflict",
                f"Of {oldest.cluster} and {other.cluster}, only one serves "
                f"{' or '.join(sorted(differing))}.",
            )


def _show(port: Json) -> str:
    words = port["name"], f"{port['port']}/{port['protocol']}", port.get("appProtocol")
    return " ".join(filter(None, words))
