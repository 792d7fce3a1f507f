import pytest

from sandbox.kube import Kubernetes
from sandbox.tenant import Tenant
from tests.kube.ports.site import Site


@pytest.fixture(scope="package")
def cluster():
    """One of their own, so that the pods of other tests are given no ports."""
    with Kubernetes("ports") as kubernetes:
        kubernetes["ports"].install()
        yield kubernetes["ports"]


@pytest.fixture(scope="module")
def site(cloud, cluster):
    with Tenant(cloud, cloud.user) as tenant, Site(cluster, tenant) as made:
        yield made
