"""The names by which cloud-provider-openstack marks its Services and finds its objects."""

PREFIX = "loadbalancer.openstack.org/"
ID_ANNOTATION = f"{PREFIX}load-balancer-id"
ADDRESS_ANNOTATION = f"{PREFIX}load-balancer-address"
FINALIZER = "service.kubernetes.io/load-balancer-cleanup"
FLOATING_IP_DESCRIPTION = "Floating IP for Kubernetes external service"
"""It deletes a floating IP only if the description begins so."""


def name(cluster: str, key: str) -> str:
    """Return the name of a Service's load balancer, which is also its tag on a shared one."""
    return f"kube_service_{cluster}_{key.replace('/', '_')}"[:255]


def legacy_name(uid: str) -> str:
    return f"a{uid.replace('-', '')}"[:32]


def group_name(uid: str, key: str) -> str:
    return f"lb-sg-{uid}-{key.replace('/', '-')}"[:255]
