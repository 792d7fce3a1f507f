---
features:
  - |
    ``ovn-lb-kube adopt`` takes Services over from cloud-provider-openstack at
    their addresses, and ``hand-back`` returns them. See ``docs/adoption.md``.
  - |
    Services can share a load balancer. They can ask for the PROXY protocol,
    ``X-Forwarded-For``, TLS termination, a flavor, an availability zone, a
    connection limit and classes of networks. ``externalTrafficPolicy: Local``
    gets a monitor on ``healthCheckNodePort`` where the provider has one.
  - |
    ``charts/ovn-lb-kube`` is a Helm chart. ``ovn-lb-cni`` speaks CNI 1.1. A
    ServiceImport has the traffic policies, labels and annotations of its export.
upgrade:
  - |
    Each part of ``ovn-lb-kube`` is now a Deployment with its own service
    account. Apply the manifests once with every part that you use, as
    ``docs/kubernetes.md`` describes. They label the namespace ``privileged``.
  - |
    cloud-provider-openstack's annotations ``proxy-protocol``,
    ``x-forwarded-for``, ``default-tls-container-ref`` and ``connection-limit``
    now take effect. Remove those that you do not want.
  - |
    ``classless`` no longer gives a new address to a Service that another
    controller has served. Adopt it, or set ``readdress``.
fixes:
  - |
    Pools of any size up to the provider's limit reach Octavia, and a larger one
    serves a subset. A failure to widen source ranges closes nothing. A managed
    security group enforces ranges that the provider refuses. A node with two
    networks is a member in ``member-subnet-id``.
  - |
    Replaced credentials are read, and a refused one is named. Credential
    plugins of version ``v1``, ``Retry-After`` and older cluster CAs work.
