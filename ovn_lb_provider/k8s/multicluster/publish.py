"""What the hub tells every member about one Service. Pure."""

from collections.abc import Collection

from ovn_lb_provider.k8s.lb.converge import Progress
from ovn_lb_provider.k8s.multicluster.api import Verdict
from ovn_lb_provider.k8s.multicluster.merge import Export, Merged
from ovn_lb_provider.k8s.multicluster.pools import MOST_MEMBERS
from ovn_lb_provider.k8s.runtime.kube import Json

_PENDING = Verdict("Pending", "Waiting for Octavia.")
_CROWDED = Verdict(
    "TooManyEndpoints",
    f"Some endpoints are left out: a pool holds {MOST_MEMBERS}, and older exports come first.",
)


def published(merged: Merged, lb: Progress, crowded_out: Collection[str], before: Json) -> Json:
    """A ClusterSetService's spec. A change of endpoints, done or under way, leaves it `before`."""
    headless = merged.type == "Headless"
    known = before.get("ips", ()) if lb.addresses is None else map(str, lb.addresses)
    by_family = {"IPv6" if ":" in each else "IPv4": each for each in known}
    families = [each for each in merged.families if headless or each in by_family]
    ips = [] if headless else [by_family[each] for each in families]

    outcome = None
    if lb.problem:
        outcome = Verdict(lb.problem.reason, str(lb.problem))
    elif lb.again is None:
        served = "Its slices are imported." if headless else f"Serving on {', '.join(ips)}."
        outcome = Verdict("Exported", served)
    earlier = before if before.get("type") == merged.type else {}
    served_before = {e["namespace"]: e for e in earlier.get("clusters", ()) if e["serving"]}

    def state(former: Json) -> Verdict:
        return outcome or (Verdict(**former["state"]) if former else _PENDING)

    def entry(export: Export) -> Json:
        excluded = merged.exclusion(export)
        crowded = _CROWDED if export.cluster in crowded_out else None
        verdict = excluded or crowded or state(served_before.get(export.namespace, {}))
        return {
            "cluster": export.cluster,
            "namespace": export.namespace,
            "serving": not excluded,
            "state": verdict._asdict(),
        }

    optional = {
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
