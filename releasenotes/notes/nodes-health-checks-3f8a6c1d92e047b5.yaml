---
features:
  - |
    ``ovn-lb-node`` runs the health checks that OVN lacks: ``HTTP``, ``HTTPS``,
    ``TLS-HELLO``, ``PING`` and ``SCTP``, ``monitor_address`` and
    ``monitor_port``, and members that have no Neutron port. Traffic stays in
    OVN. It is optional, and ``docs/nodes.md`` sets it up.
  - |
    ``ovn-lb node list``, ``drain``, ``undrain`` and ``forget`` manage the nodes.
    The doctor checks that members' security groups admit their probes.
upgrade:
  - |
    The package needs ``aiohttp`` and ``msgspec``.
  - |
    Upgrade all of Octavia's hosts before you add a node. A load balancer with a
    check that needs nodes has a record of format 3, which earlier releases
    leave alone.
