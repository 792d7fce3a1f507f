---
features:
  - |
    The monitored members of a dead chassis show ``ERROR`` and get no traffic,
    and backups take over. See ``[ovn] chassis_timeout`` and
    ``chassis_heartbeat_rate``.
  - |
    A VIP is reachable through transit networks and static routes, from VLAN
    project networks, by port forwarding, and from OVN 25.09 by clients with a
    stateless security group. Its rows carry the keys that ``ovn-bgp-agent``
    reads.
  - |
    The sandbox runs several chassis, one with the kernel datapath, and OVN
    23.03, 25.03 or 26.03.
upgrade:
  - |
    Upgrade the standby driver agents first and the active one last, and do not
    go back: an older agent does not maintain the rows that this one adds.
  - |
    While OVN checks any member, the agent raises ``NB_Global.nb_cfg`` at
    most every five seconds, and changes one flow on those members' chassis. A
    restart of ``ovn-controller`` or ``ovs-vswitchd`` that outlasts
    ``[ovn] chassis_timeout`` takes the members out. 0 turns all that off.
  - |
    A pool with the algorithm ``SOURCE_IP``, session persistence and no timeout
    is kept by hash, and no longer by pins, which lost each client's first
    packet. Give it a ``persistence_timeout`` to keep the pins.
  - |
    With ``[ovn] strict``, ``vip_qos_policy_id`` is refused, because it limits
    nothing that OVN serves.
fixes:
  - |
    A monitored member whose port has never been up gets no traffic until it
    passes a probe. Bare-metal and SR-IOV members are served unchecked, instead
    of staying in ``ERROR``.
  - |
    On OVN 25.03 and later, a load balancer that was disabled and enabled while
    ``ovn-northd`` was busy could be ``ACTIVE`` with no flows.
  - |
    With Neutron before 28, or networks of several segments, a load balancer on a
    router with VLAN networks broke the routed connections between their machines
    on different chassis.
  - |
    A member's own floating IP keeps answering on OVN 26.03, and when the VIP's
    floating IP is removed.
  - |
    A UDP client that keeps one socket leaves a member that is removed or fails.
    With ``cut_connections``, a lower weight cuts nothing.
  - |
    A member whose security group admits only that group can call its own VIP.
  - |
    A load balancer that faces the outside through a router with several
    gateways shows ``DEGRADED``.
  - |
    ``ovn-lb-cni`` makes a pod's VLAN link also on a node whose own interface is
    named ``eth0``.
