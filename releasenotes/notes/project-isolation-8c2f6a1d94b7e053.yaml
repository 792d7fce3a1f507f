---
security:
  - |
    One project's load balancer could take or disturb another project's traffic.
    Upgrading corrects existing rows by itself. These clouds were exposed:

    * Where projects share a network, by ``shared`` or by RBAC. A project that
      plugged a router into it could give a VIP the address of a server that
      others on that network use, and so answer, drop or refuse their
      connections. It could list another project's machine as a member, and so
      centralise that machine's floating IP, change the timers of its health
      check, and probe it past its security groups. The network's owner could
      use a guest's port as a VIP port.
    * Where projects may put a VIP on an external or shared network. After its
      VIP port was deleted, a load balancer went on taking the traffic of
      whoever got the address next.
    * Every cloud. A monitor with a ``delay`` or ``timeout`` above 2,147,483
      seconds made a chassis send thousands of probes a second, which starved
      other projects' load balancers. One load balancer with many listeners,
      VIPs and weights could occupy ``ovn-northd`` for most of a minute on every
      unrelated change.
    * Where Octavia has ``allow_filtering = false`` and a second provider. That
      provider's load balancers were given rows in OVN, and statuses.

    Check before you upgrade, because the correction leaves no trace. Install
    this release into a virtualenv of its own on a driver agent's host, and run
    ``ovn-lb --config-file /etc/octavia/octavia.conf diff``, which writes
    nothing. Look at the load balancers that have any of these lines:

    * ``attachment to …`` or ``backends``, with nothing wanted: it
      takes packets on that network or router, or for that address, which
      Neutron would not bring to it;
    * ``floating IP``, from ``central`` to ``released``: it holds another
      project's floating IP on the gateway;
    * ``mapping of <address>`` with nothing wanted: it probes another project's
      port, or one that OVN cannot probe;
    * ``check``, from a larger ``interval`` or ``timeout`` to 86400;
    * ``cannot be compared``, with another provider's name.

    A monitor that is cut to 86400 keeps its last verdicts for up to a day, so
    replace it with a new one.

    Octavia's API log shows the load balancers that have been deleted since.
upgrade:
  - |
    A monitored member on another project's port is served unchecked, and shows
    ``NO_MONITOR``. A VIP on another project's port is no longer served. Before
    you upgrade, list the projects that rightly do either in
    ``[ovn] trusted_projects``.
  - |
    A monitor's ``delay`` and ``timeout`` are limited to 86,400 seconds, and a
    load balancer's size by ``[ovn] max_load_balancer_cost``. One that is
    already beyond a limit serves on.
