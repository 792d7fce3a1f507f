---
features:
  - |
    An optional section ``[octavia]`` says where the agent finds Octavia's API. Without it, the agent
    looks in the region of ``[neutron]``, and then in that of ``[service_auth]``.
  - |
    A name in ``[ovn]`` that is no option gives a warning in the log, with the nearest option.
fixes:
  - |
    The older names ``endpoint``, ``endpoint_type`` and ``ca_certificates_file`` in ``[neutron]`` are
    now read.
