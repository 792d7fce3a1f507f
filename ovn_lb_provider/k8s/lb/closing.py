"""Shuts a load balancer whose source ranges cannot be applied, so that it never stands open."""

from dataclasses import replace

from ovn_lb_provider.errors import ApiError
from ovn_lb_provider.k8s.lb import capabilities, diff
from ovn_lb_provider.k8s.lb.diff import Stage
from ovn_lb_provider.k8s.lb.errors import Problem, is_transient
from ovn_lb_provider.k8s.lb.model import LoadBalancer
from ovn_lb_provider.k8s.lb.placement import Placement
from ovn_lb_provider.k8s.lb.progress import Progress
from ovn_lb_provider.k8s.lb.sharing import in_error
from ovn_lb_provider.k8s.lb.writer import Writer


def unenforceable(lb: LoadBalancer, writer: Writer) -> str | None:
    """Return why it is no use asking Octavia for the source ranges."""
    if lb.source_ranges == frozenset():
        return "None is of an IP family that is served."
    if lb.source_ranges and writer.octavia.version < capabilities.SOURCE_RANGES:
        return "Octavia's API has them from version 2.12."
    return None


def leaves_open(write: diff.Write, error: ApiError) -> bool:
    """Whether a write that would shut clients out has failed for good."""
    return write.stage is Stage.RESTRICT and not is_transient(error)


def close(writer: Writer, lb: LoadBalancer, placed: Placement, why: str) -> Progress:
    """Disable whatever would admit clients outside the source ranges."""
    serving = False
    for each in placed.all:
        if not each.enabled or each.status == "PENDING_DELETE":
            continue
        outline = writer.outline(each)
        shared = writer.is_guest(each) or outline.others
        enabled = [one for one in outline.listeners if one["admin_state_up"]]
        if not (too_open := [one for one in enabled if diff.is_too_open(one, lb)]):
            serving |= len(enabled) == len(outline.listeners) > 0
        elif each.status != "ACTIVE" and not shared:
            # One in ERROR takes no update, but may still pass traffic.
            return writer.delete(each)
        elif each.busy:
            return writer.wait(each)
        elif each.status == "ERROR":
            raise in_error(each)
        elif shared:
            write = diff.set_admin_state("listeners", too_open[0]["id"], on=False)
            return replace(writer.send(write), addresses=())
        else:
            writer.send(diff.set_admin_state("loadbalancers", each.id, on=False))
    problem = Problem("SourceRangesNotEnforced", f"Cannot apply the source ranges. {why}")
    return Progress(addresses=None if serving else (), problem=problem)
