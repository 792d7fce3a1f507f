import itertools

import pytest

from ovn_lb_provider.k8s.multicluster import api
from ovn_lb_provider.k8s.runtime.kube import NAMESPACE, key_of
from sandbox.clusterset import ClusterSet
from tests.kube.multicluster.world import becomes

_numbers = itertools.count(1)


@pytest.fixture(scope="package")
def clusterset():
    with ClusterSet("one", "two") as started:
        yield started


@pytest.fixture(scope="module")
def hub_controller(clusterset):
    """With no cloud, which serves headless Services. A module that needs one overrides this."""
    clusterset.run_hub()
    return clusterset.controller


@pytest.fixture
def hub(clusterset):
    return clusterset.hub.admin


@pytest.fixture
def one(clusterset):
    return clusterset.members[0]


@pytest.fixture
def two(clusterset):
    return clusterset.members[1]


@pytest.fixture
def web(clusterset, hub_controller, hub):
    """A Service's key, in a new namespace of both members. Unexported, it must leave nothing."""
    members, namespace = clusterset.members, f"test-{next(_numbers)}"
    controllers = [hub_controller, *(each.controller for each in members)]
    starts = [each.log.stat().st_size for each in controllers]
    for member in members:
        member.kube.create(NAMESPACE, {"metadata": {"name": namespace}})
    yield f"{namespace}/web"

    logs = [
        each.log.read_bytes()[at:].decode() for each, at in zip(controllers, starts, strict=True)
    ]
    print(*logs, sep="\n----\n")
    clusterset.hub.api.start()
    hub_controller.start()
    for member in members:
        member.relay.mend()
        member.controller.start()
        for export in member.kube.list(api.SERVICE_EXPORT):
            member.kube.delete(api.SERVICE_EXPORT, key_of(export))
    for kind in api.EXPORTED_SERVICE, api.SLICE_EXPORT, api.SET_SERVICE:
        becomes(lambda kind=kind: hub.list(kind), [])
    for member in members:
        becomes(lambda member=member: member.kube.list(api.SERVICE_IMPORT), [])
    assert "Traceback" not in "".join(logs)
