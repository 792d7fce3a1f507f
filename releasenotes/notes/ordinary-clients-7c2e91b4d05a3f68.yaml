---
features:
  - |
    Listeners and pools of protocol ``HTTPS`` are served as TCP. The members
    terminate TLS. Without nodes, a monitor must have the type ``TCP``.
upgrade:
  - |
    ``[ovn] round_robin_by_hash`` is now on by default, so ``ROUND_ROBIN`` is
    accepted and served by a hash of each connection. Set it to ``false`` to
    refuse that algorithm as before.
  - |
    A load balancer with an ``HTTPS`` listener or pool is stored in a format
    that release 1.0 leaves alone. It stays PENDING until an upgraded
    driver agent is the active one, and only upgraded API workers can change it.
fixes:
  - |
    An update that sends back what Octavia returned is accepted, also with
    ``strict``. So are a ``monitor_address`` and a ``monitor_port`` that are the
    member's own.
  - |
    A new member is refused if its address is link-local, IPv4-mapped, a network
    or broadcast address, or a VIP of its load balancer, or if the pool has it in
    another spelling. Existing members stay, and block no change.
  - |
    A VIP subnet with no free address gives a 409, or a 501 before Octavia 17,
    instead of a 500.
  - |
    A load balancer in ERROR is no longer deleted when Octavia rolls back the
    request to delete it.
