---
features:
  - |
    Port pools give each Kubernetes pod a Neutron port without waiting for
    Neutron, on bare-metal nodes or as VLAN subports on virtual machines. Set
    ``[ports] driver``, and label nodes ``ovn-lb.openstack.org/cni=true`` to
    install the CNI plugin ``ovn-lb-cni``. ``ovn-lb-kube pools`` inspects,
    fills and frees the pools. See ``docs/port-pools.md``.
