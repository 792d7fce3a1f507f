---
prelude: >
  ovn-lb-provider is an Octavia provider driver for OVN. It replaces
  ``ovn-octavia-provider`` in place, under the same provider name, ``ovn``.
features:
  - |
    Load balancers serve TCP, UDP and SCTP over IPv4 and IPv6, with health
    monitors for TCP and UDP. ``docs/features.md`` lists what works, and on
    which version of OVN.
  - |
    A request that the API has accepted is stored in OVN's northbound database,
    and completes even if an Octavia process is killed. ``docs/faults.md`` says
    what is promised under each outage.
  - |
    Each change, a batch update of members included, reaches OVN in one
    transaction, so traffic never sees half of it.
  - |
    A request for something that OVN cannot do is refused, with a message that
    says what to use instead. Listener timeouts and connection limits are
    accepted and have no effect in OVN; set ``[ovn] strict`` to refuse them too.
