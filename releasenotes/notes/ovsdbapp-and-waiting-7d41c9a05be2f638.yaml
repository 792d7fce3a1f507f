---
upgrade:
  - |
    The package needs ``ovsdbapp`` and ``prometheus-client``. The agent needs
    more memory: see ``docs/sizing.md``.
  - |
    In a cloud of 100 load balancers or more, each pool gets one
    ``Load_Balancer_Health_Check`` row with no VIP. It lets an API worker find
    the pool without a scan, and OVN ignores it.
fixes:
  - |
    ``ovn-lb-kube`` exits with 2, as for any other mistake in its configuration,
    when ``clouds.yaml`` is not UTF-8, names a file that is missing, or has an
    ``auth_url`` or a scope that cannot work.
  - |
    A slow Neutron or Octavia, or one huge load balancer, delays only the
    requests that need it. A switch to a backup member waits for no REST call.
  - |
    Status messages are sized by what they cost Octavia, so a cascade delete of
    hundreds of listeners or members no longer times out again and again.
  - |
    A standby that takes over serves new requests first. So does a replica of
    ``ovn-lb-kube``.
  - |
    A new subnet on a router with many load balancers takes a few transactions,
    and not one for each.
  - |
    The southbound address may be a relay. Every address of a host name is
    tried, and a cluster member that is slow to answer is still used.
