---
features:
  - |
    ``ovn-lb doctor --control-plane`` checks only the services and the configuration, for an alert.
  - |
    ``ovn-lb --os-cloud NAME doctor`` runs with a tenant's rights and no access to OVN. It finds a
    missing router, a member with no route, and closed security groups.
  - |
    ``ovn-lb`` finds a load balancer by its VIP or floating IP.
fixes:
  - |
    The doctor now exits with 1 when ``ovn-northd`` is stopped, and when the members' security groups
    shut out the clients of a floating IP.
