---
upgrade:
  - |
    To take over from ``ovn-octavia-provider``, stop Octavia's API and driver
    agent on every host. Then uninstall it, install ``ovn-lb-provider`` and
    start Octavia, in that order. ``octavia.conf`` needs no change, and existing
    load balancers are adopted in place. Never have both packages installed:
    each registers the driver ``ovn``, and Octavia then cannot load it. See
    ``docs/takeover.md``.
  - |
    Member weights take effect. ``ovn-octavia-provider`` ignores them, so a pool
    whose members have different weights spreads its traffic differently after
    the takeover, and a member of weight 0 gets no new connections. Check the
    weights first.
  - |
    Admin state takes effect at every level: load balancer, listener, pool,
    member and health monitor. Anything with ``admin_state_up`` false that still
    works under ``ovn-octavia-provider`` stops at the takeover. Enable what
    should go on working first.
  - |
    A pool can have 1,000 members by default. ``[ovn] max_members_per_pool``
    raises the limit as far as 2,000. A pool that is already larger cannot grow.
