---
features:
  - |
    The DevStack plugin ``ovn-lb-provider`` installs and enables the provider,
    over TLS when ``tls-proxy`` is on. Enable it after Octavia's plugin, and in
    place of ``ovn-octavia-provider``'s. See ``docs/devstack.md``.
