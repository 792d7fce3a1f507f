import itertools

import pytest

from ovn_lb_provider.k8s.runtime.kube import NAMESPACE
from sandbox.cloud import Cloud
from sandbox.kube import Kubernetes

_namespaces = itertools.count(1)


@pytest.fixture(scope="session")
def cloud():
    with Cloud() as started:
        yield started


@pytest.fixture(scope="session")
def cluster():
    """A control plane with the CRDs and RBAC of `ovn-lb-kube manifests`."""
    with Kubernetes() as kubernetes:
        kubernetes["main"].install()
        yield kubernetes["main"]


@pytest.fixture
def namespace(cluster):
    name = f"test-{next(_namespaces)}"
    cluster.admin.create(NAMESPACE, {"metadata": {"name": name}})
    return name
