---
features:
  - |
    The ``ovn-lb`` command gives operators ``list`` and ``show`` to inspect load
    balancers, ``diff`` to preview what would change in OVN, ``sync`` to rebuild
    OVN's rows from Octavia, ``doctor`` to find why there is no traffic, and
    ``hand-back`` to return to ``ovn-octavia-provider``.
upgrade:
  - |
    ``octavia-ovn-db-sync-util`` remains, as another name for ``ovn-lb sync``.
