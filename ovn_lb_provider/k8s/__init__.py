"""The Kubernetes side. It needs the `k8s` extra, and talks only to public APIs."""

GROUP = "ovn-lb.openstack.org"
"""The API group, and the prefix of every annotation, label and finalizer."""
NAME = "ovn-lb-kube"
NAMESPACE = "ovn-lb-system"
