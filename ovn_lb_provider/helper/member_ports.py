"""What a load balancer needs of the ports and floating IPs of its members."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ovn_lb_provider.helper.attachments import Attachments
from ovn_lb_provider.helper.probes import port_of
from ovn_lb_provider.helper.served_pools import ServedPool
from ovn_lb_provider.helper.topology import FLOATING_IPS_AT, GATEWAYS_OF, PORT, FloatingIp, Topology
from ovn_lb_provider.model.objects import Address, LoadBalancer
from ovn_lb_provider.model.policy import Policy


@dataclass(frozen=True)
class MemberPorts:
    own: frozenset[str] = frozenset()
    """The ids of the members on ports that the project may use."""
    filtered_networks: frozenset[str] = frozenset()
    """Those where some member has a security group."""
    centralised: tuple[FloatingIp, ...] = ()
    """A reply that left by a distributed floating IP would miss the gateway that balanced it."""
    bypassing: frozenset[Address] = frozenset()
    """Members whose floating IP stays distributed, and which no router may therefore list.

    From OVN 25.09, a router would also pull their replies to the gateway, and so break that IP.
    """


def member_ports(
    lb: LoadBalancer,
    served_pools: Iterable[ServedPool],
    attachments: Sequence[Attachments],
    faces_outside: bool,
    policy: Policy,
    topology: Topology,
) -> MemberPorts:
    routers = {r for each in attachments for r in each.routers if topology.find(GATEWAYS_OF, r)}
    own, filtered, centralised, bypassing = set(), set(), {}, set()
    # Draining members still have connections to answer.
    for member in (each for served in served_pools for each in lb.members_of(served.pool.id)):
        if member.subnet and (port := port_of(member, topology)):
            if policy.may_use(lb.project_id, port.project_id):
                own.add(member.id)
            if port.has_security_groups:
                filtered.add(member.subnet.network_id)
        # By address, because a member's subnet is only the user's word.
        for nat in (n for r in routers for n in topology.find(FLOATING_IPS_AT, r, member.address)):
            owner = topology.first(PORT, nat.port_id)
            if faces_outside and owner and policy.may_use(lb.project_id, owner.project_id):
                centralised[nat.uuid] = nat
            elif nat.external_mac:
                bypassing.add(member.address)
    return MemberPorts(
        frozenset(own), frozenset(filtered), tuple(centralised.values()), frozenset(bypassing)
    )
