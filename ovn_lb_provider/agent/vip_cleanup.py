"""Deletes a load balancer's VIP ports, and checks in OVN that they have gone."""

import tenacity

from ovn_lb_provider.helper.topology import VIP_PORTS, VIP_USERS, Topology
from ovn_lb_provider.model.objects import LoadBalancer
from ovn_lb_provider.openstack.vip_ports import VipPorts
from ovn_lb_provider.ovsdb.index import Index


# For a moment after it starts, Neutron can list nothing at all.
@tenacity.retry(
    retry=tenacity.retry_if_result(lambda gone: not gone),
    stop=tenacity.stop_after_attempt(3),
    retry_error_callback=lambda retry_state: False,
)
def release_vip_ports(lb: LoadBalancer, vip_ports: VipPorts, index: Index) -> bool:
    """Delete the VIP ports, except one that another load balancer uses."""

    def named(topology: Topology) -> set[str]:
        return {port.id for port in topology.find(VIP_PORTS, lb.id)}

    with index.view() as topology:
        ours = named(topology) | {vip.port_id for vip in lb.vips}
        spared = {each for each in ours if set(topology.find(VIP_USERS, each)) - {lb.id}}
    vip_ports.release(lb, spared)
    return index.wait_for(lambda now: named(now) <= spared, 1)
