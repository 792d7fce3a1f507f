---
upgrade:
  - |
    A request that gets no answer from Neutron now stays PENDING for three
    minutes before it ends in ERROR, so it outlasts a restart of Neutron. One
    that is refused still ends after 20 seconds of refusals.
  - |
    The audit compares every load balancer within a day, whatever their number.
    Above 12,000, with the default ``[ovn] audit_interval``, that is more load
    on Octavia than before.
fixes:
  - |
    Before OpenStack 2025.1, a pool that was created in one call with its load
    balancer, or without a listener, could be served without its session
    persistence until the next audit.
  - |
    A request's status no longer waits for another load balancer whose API call
    hangs on Neutron. An agent that takes over waits ten seconds before it
    repeats a status, which could unlock the next request early.
  - |
    ``ovn-lb-kube`` no longer takes its subnet for missing when Neutron has just
    started.
  - |
    Deleting or replacing many members uses up to four cores of Octavia's
    driver agent, and is that much quicker.
  - |
    The agent and ``ovn-lb`` load OVN's databases several times faster, and no
    longer lose the connection over a very big one.
  - |
    A VIP port that a slow or restarting Neutron makes for a create that has
    failed is deleted.
  - |
    While a Kubernetes Service cannot move to another load balancer, the former
    one follows its members and source ranges.
