---
features:
  - |
    With ``[ovn] monitoring_port``, the agent serves Prometheus metrics, ``/healthz`` and
    ``/readyz``. Alert rules and a Grafana dashboard are in ``etc/``. See ``docs/monitoring.md``.
  - |
    The agent logs each API call with Octavia's request id, how it ended and how long it took, and
    each member that goes down or comes back, with the cause. Floods of such lines are summed up.
upgrade:
  - |
    The log line ``committed N operations`` is now at DEBUG, and the lines about retries are worded
    differently.
