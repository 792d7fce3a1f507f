"""Deletes a load balancer's VIP ports, and checks in OVN that they have gone."""

from collections import OrderedDict
from collections.abc import Callable, Collection

import tenacity

from ovn_lb_provider.helper.topology import RECORD, STORED, VIP_PORTS, VIP_USERS, Key, Topology
from ovn_lb_provider.model.objects import LoadBalancer
from ovn_lb_provider.openstack.vip_ports import VipPorts
from ovn_lb_provider.ovsdb.index import Index

_REMEMBERED = 10_000


# For a moment after it starts, Neutron can deny having the port that it is to delete.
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


class LateVipPorts:
    """A call that Neutron was slow to work off can make a port after the cleaning up.

    Only the ports of a record that this process has seen go are deleted. Any others are orphans,
    and an operator's to remove.
    """

    def __init__(
        self, vip_ports: VipPorts, index: Index, octavia_knows: Callable[[str], bool]
    ) -> None:
        self._vip_ports, self._index, self._octavia_knows = vip_ports, index, octavia_knows
        self._gone: OrderedDict[str, None] = OrderedDict()

    def left_by(self, keys: Collection[Key]) -> list[str]:
        """List the load balancers that these changes leave with a port and nothing else."""
        recorded, ported = ({str(k[1]) for k in keys if k[0] is e} for e in (RECORD, VIP_PORTS))
        with self._index.view() as topology:
            self._gone |= {each: None for each in recorded if not topology.first(RECORD, each)}
            touched = (each for each in recorded | ported if each in self._gone)
            left = [each for each in touched if _has_only_ports(each, topology)]
        while len(self._gone) > _REMEMBERED:
            self._gone.popitem(last=False)
        return left

    def collect(self, lb_id: str) -> None:
        with self._index.view() as topology:
            is_left = _has_only_ports(lb_id, topology)
            if any(topology.find(VIP_USERS, each.id) for each in topology.find(VIP_PORTS, lb_id)):
                # Another load balancer has its port now, even if OVN should lose that one's record.
                self._gone.pop(lb_id, None)
        if is_left and lb_id in self._gone and not self._octavia_knows(lb_id):
            release_vip_ports(LoadBalancer(lb_id), self._vip_ports, self._index)


def _has_only_ports(lb_id: str, topology: Topology) -> bool:
    return bool(topology.find(VIP_PORTS, lb_id)) and not any(
        topology.find(e, lb_id) for e in STORED
    )
