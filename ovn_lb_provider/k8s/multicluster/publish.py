"""Builds the ClusterSetService, by which the hub describes a Service to the members. No I/O."""

from collections.abc import Collection

from ovn_lb_provider.k8s.lb.model import MAX_MEMBERS
from ovn_lb_provider.k8s.lb.progress import Progress
from ovn_lb_provider.k8s.multicluster.api import Reason
from ovn_lb_provider.k8s.multicluster.merge import Export, Merged
from ovn_lb_provider.k8s.runtime.kube import Json

_PENDING = Reason("Pending", "Waiting for Octavia.")
_TRUNCATED = Reason(
    "TooManyEndpoints",
    f"Some endpoints are left out: a pool holds {MAX_MEMBERS}, and older exports come first.",
)


def published(merged: Merged, lb: Progress, truncated: Collection[str], before: Json) -> Json:
    """Return the spec. If only endpoints change, it equals `before`, even while that is applied."""
    headless = merged.type == "Headless"
    known = before.get("ips", ()) if lb.addresses is None else map(str, lb.addresses)
    by_family = {"IPv6" if ":" in each else "IPv4": each for each in known}
    families = [each for each in merged.families if headless or each in by_family]
    ips = [] if headless else [by_family[each] for each in families]

    outcome = None
    if lb.problem:
        outcome = Reason(lb.problem.reason, str(lb.problem))
    elif lb.requeue_after is None:
        served = "Its slices are imported." if headless else f"Serving on {', '.join(ips)}."
        outcome = Reason("Exported", served)
    earlier = before if before.get("type") == merged.type else {}
    served_before = {e["namespace"]: e for e in earlier.get("clusters", ()) if e["serving"]}

    def state(former: Json) -> Reason:
        return outcome or (Reason(**former["state"]) if former else _PENDING)

    def entry(export: Export) -> Json:
        excluded = merged.exclusion(export)
        too_many = _TRUNCATED if export.cluster in truncated else None
        reason = excluded or too_many or state(served_before.get(export.namespace, {}))
        return {
            "cluster": export.cluster,
            "namespace": export.namespace,
            "serving": not excluded,
            "state": reason._asdict(),
        }

    optional = {
        **merged.passed_on,
        "affinitySeconds": merged.affinity,
        "loadBalancerID": ips and (lb.id or before.get("loadBalancerID")),
    }
    return {
        "type": merged.type,
        "ports": [*merged.ports],
        "ipFamilies": families,
        "ips": ips,
        "clusters": [entry(each) for each in merged.exports],
        "state": state(earlier)._asdict(),
        "conflict": merged.conflict._asdict(),
    } | {field: value for field, value in optional.items() if value}
