---
features:
  - |
    ``ovn-lb-kube controller``, in the ``k8s`` extra, gives each Kubernetes
    Service of the class ``ovn-lb.openstack.org/ovn`` an Octavia load balancer
    and a floating IP. Members are nodes or pods. It follows
    ``loadBalancerSourceRanges``, drains terminating pods, repairs drift, and
    accepts the annotations of cloud-provider-openstack. ``ovn-lb-kube
    manifests`` prints what deploys it.
