"""Creates a load balancer, or replaces one in ERROR, at its former address where it can."""

from collections.abc import Collection
from dataclasses import replace

from ovn_lb_provider.errors import ApiError
from ovn_lb_provider.k8s.lb import bodies
from ovn_lb_provider.k8s.lb.errors import Problem, is_transient
from ovn_lb_provider.k8s.lb.model import Address, LoadBalancer
from ovn_lb_provider.k8s.lb.observed import ObservedLoadBalancer
from ovn_lb_provider.k8s.lb.progress import Progress
from ovn_lb_provider.k8s.lb.sharing import in_error
from ovn_lb_provider.k8s.lb.writer import Writer
from ovn_lb_provider.openstack import Json
from ovn_lb_provider.openstack.octavia import Octavia


def check_provider(octavia: Octavia, name: str) -> None:
    names = [each["name"] for each in octavia.list("providers")]
    if name not in names:
        message = f"Octavia has no provider {name!r}, only {', '.join(names)}."
        raise Problem("UnknownProvider", message)


def create_at(
    writer: Writer, lb: LoadBalancer, body: Json, former: Collection[Address]
) -> Progress:
    """Create the load balancer at its former addresses, or at any if those are taken."""
    last = {vip: next((a for a in former if a in vip.subnet.cidr), None) for vip in lb.vips}
    vips = tuple(replace(vip, address=vip.address or last[vip]) for vip in lb.vips)
    try:
        progress = writer.create(body | bodies.vips(vips))
    except ApiError as error:
        if error.status != 409 or vips == lb.vips:
            raise
        return create_at(writer, lb, body, ())
    # Of several refusals, only the last is sure to have been the cause.
    writer.cache.refusals = dict([*writer.cache.refusals.items()][-1:])
    return progress


def recover_from_error(
    writer: Writer, broken: ObservedLoadBalancer, irreplaceable: bool
) -> Progress:
    """Try a failover, which keeps the VIP. If it is refused or did not help, delete it.

    By default only an administrator may ask for a failover.
    """
    writer.owner.warn("LoadBalancerError", f"Load balancer {broken.id} is in ERROR.")
    attempt = f"a failover of {broken.id}"
    if attempt not in writer.cache.written and not writer.is_guest(broken):
        try:
            writer.octavia.call("PUT", f"loadbalancers/{broken.id}/failover")
            writer.owner.info("Updated", f"Failed load balancer {broken.id} over.")
            return writer.after_write(attempt)
        except ApiError as error:
            if is_transient(error):
                raise
    if irreplaceable:
        raise in_error(broken)
    return writer.delete(broken)
