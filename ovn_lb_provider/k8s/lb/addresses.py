"""The addresses at which clients reach a load balancer: its floating IP, or else its VIPs."""

from collections.abc import Sequence
from ipaddress import ip_address

from ovn_lb_provider.k8s.lb.floating_ips import FloatingIps
from ovn_lb_provider.k8s.lb.model import Address, LoadBalancer
from ovn_lb_provider.k8s.lb.observed import ADOPTED_TAG, ObservedLoadBalancer
from ovn_lb_provider.k8s.lb.placement import Placement
from ovn_lb_provider.k8s.lb.writer import Writer


def client_addresses(
    writer: Writer, floating_ips: FloatingIps, lb: LoadBalancer, placed: Placement
) -> tuple[Address, ...]:
    """Ensure the floating IP, and return the address that clients use for each IP family."""
    current = placed.current
    assert current
    is_guest, inputs = writer.is_guest(current), (lb.floating, lb.keep_floating, lb.internal)
    if is_guest or not writer.cache.addresses or writer.cache.addresses[0] != (current.id, inputs):
        writer.cache.addresses = None
        vips = current.by_family
        target, floating = vips.get(4, current.vips[0]), None
        if not is_guest:
            ports = vip_port_ids([e for e in placed.all if not writer.is_guest(e)])
            floating = floating_ips.ensure(lb, target, ports, ADOPTED_TAG in current.tags)
        elif hosts := floating_ips.attached_to(target):
            floating = ip_address(hosts["floating_ip_address"])
        served = (vips[vip.family] for vip in lb.vips)
        addresses = tuple((vip is target and floating) or vip.address for vip in served)
        writer.cache.addresses = (current.id, inputs), addresses
    return writer.cache.addresses[1]


def vip_port_ids(lbs: Sequence[ObservedLoadBalancer]) -> set[str]:
    return {vip.port_id for each in lbs for vip in each.vips}
