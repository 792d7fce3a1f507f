---
features:
  - |
    One load balancer can serve a Service in several Kubernetes clusters. Set
    ``[multicluster] role``, admit each member with ``ovn-lb-kube manifests
    --admit``, and create a ``ServiceExport`` in each cluster: the VIP appears
    in a ``ServiceImport``. The annotation ``ovn-lb.openstack.org/weight`` sets
    a cluster's share, and 0 drains it. A cluster that stops renewing its Lease
    gives way to the others until it returns.
