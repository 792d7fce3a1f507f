---
features:
  - |
    Nodes that have HAProxy serve ``HTTP``, ``TERMINATED_HTTPS`` and
    ``PROMETHEUS`` listeners, ``HTTP``, ``PROXY`` and ``PROXYV2`` pools, L7
    policies, cookies, ``LEAST_CONNECTIONS``, statistics, availability zones and
    members of the other IP family.
    ``docs/proxies.md`` describes them.
upgrade:
  - |
    A load balancer that needs proxies has a record of format 4, which earlier
    releases leave alone. ``ovn-lb hand-back`` refuses while there is one.
