---
features:
  - |
    Member weights, draining at weight 0, backup members, and listeners'
    ``allowed_cidrs`` work. Session persistence lets go of a dead member, and a
    change of members moves few other clients.
  - |
    Flavors choose ``fast_refusal``, ``persistence_timeout`` and
    ``cut_connections``. ``openstack loadbalancer failover`` rebuilds a load
    balancer from Octavia's state.
  - |
    Pools may ask for ``ROUND_ROBIN``, and are served by a hash of each
    connection. See ``[ovn] round_robin_by_hash``.
upgrade:
  - |
    Backup members, which ``ovn-octavia-provider`` serves like any other, get
    traffic only while no primary can.
  - |
    Connections to an empty or dead pool are refused at once. Set
    ``[ovn] fast_refusal = false`` to let them time out.
