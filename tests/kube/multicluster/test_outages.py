"""Changes while something is down. No cloud is needed."""

import pytest

from ovn_lb_provider.k8s.multicluster import api
from ovn_lb_provider.k8s.runtime.kube import ENDPOINT_SLICE, SERVICE
from tests.kube.multicluster.world import (
    A,
    B,
    C,
    D,
    becomes,
    export_headless,
    outages,
    reaches,
    restart,
    sees,
    short_leases,
    versions,
)


@pytest.fixture
def gone(one, two, web):
    """`web` is exported by both, and this other Service by `one`."""
    key = f"{web}-gone"
    export_headless(one, web, A)
    export_headless(two, web, B)
    export_headless(one, key, D)
    for member in one, two:
        sees(member, web, one=[A], two=[B])
        sees(member, key, one=[D])
    return key


def change(one, web, gone):
    one.kube.delete(SERVICE, gone)
    one.kube.delete(ENDPOINT_SLICE, web)
    one.set_slice(web, [C])


def catch_up(hub, one, two, web, gone):
    for member in one, two:
        sees(member, web, one=[C], two=[B])
        sees(member, gone)
    becomes(lambda: len(hub.list(api.SLICE_EXPORT)), 2)
    reaches(one, web, "Ready", "Exported")


def test_changes_while_the_member_is_down(hub, one, two, web, gone):
    one.controller.stop()
    change(one, web, gone)
    one.controller.start()
    catch_up(hub, one, two, web, gone)


def test_changes_while_the_hubs_controller_is_down(hub, hub_controller, one, two, web, gone):
    hub_controller.stop()
    change(one, web, gone)
    export_headless(two, f"{web}-new", D)
    reaches(two, f"{web}-new", "Ready", "Pending")
    hub_controller.start()
    sees(one, f"{web}-new", two=[D])
    two.kube.delete(api.SERVICE_EXPORT, f"{web}-new")
    catch_up(hub, one, two, web, gone)


@pytest.mark.long
def test_changes_while_the_hubs_api_server_is_down(clusterset, hub, one, two, web, gone):
    clusterset.hub.api.kill()
    change(one, web, gone)
    assert "did not answer" in reaches(one, web, "Ready", "Failed")["message"]

    # A member starts without the hub, and takes its silence for no news.
    two.controller.stop()
    two.controller.start()
    export_headless(two, f"{web}-new", D)
    assert "not answered" in reaches(two, f"{web}-new", "Ready", "Pending")["message"]
    two.kube.delete(api.SERVICE_EXPORT, f"{web}-new")
    sees(two, web, one=[A], two=[B])
    assert two.condition(web, "Ready")["reason"] == "Exported"

    clusterset.hub.api.start()
    catch_up(hub, one, two, web, gone)


@pytest.mark.long
def test_a_lapse_outlasts_a_restart_and_ends_with_the_return(
    clusterset, hub, hub_controller, one, two, web, gone
):
    with short_leases(clusterset, 5):
        one.relay.cut()
        sees(two, web, two=[B])
        sees(one, web, one=[A], two=[B])
        sees(two, gone)
        before = versions(clusterset)
        restart([hub_controller, two.controller])
        assert versions(clusterset) == before

        change(one, web, gone)
        one.relay.mend()
        catch_up(hub, one, two, web, gone)


@pytest.mark.long
def test_when_every_lease_runs_out_nothing_leaves(clusterset, one, two, web, gone):
    for member in one, two:
        reaches(member, web, "Ready", "Exported")
    reaches(one, gone, "Ready", "Exported")
    before = versions(clusterset)
    outages(clusterset)
    assert versions(clusterset) == before
