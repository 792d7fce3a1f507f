"""The main job: what is made through Octavia's API carries packets, and leaves nothing behind."""

import re

import pytest
from openstack import exceptions

from tests.scenario.api import (
    answers,
    conflict_status,
    listener,
    member,
    monitor,
    octavia_version,
    pool,
)

pytestmark = pytest.mark.every_octavia


def test_built_call_by_call_and_taken_apart_again(site, footprint):
    before = footprint()
    lb = site.lb()
    listener_id = lb.add("listeners", protocol="TCP", protocol_port=8080)
    pool_id = lb.add(
        "pools", listener_id=listener_id, protocol="TCP", lb_algorithm="SOURCE_IP_PORT"
    )
    a = lb.add_member(pool_id, member(site.a))
    c = lb.add_member(pool_id, member(site.c))
    assert answers(site.near, lb.vip, 8080) == {"a:80", "c:80"}
    assert answers(site.far, lb.vip, 8080) == {"a:80", "c:80"}
    assert lb.operating(lb.id, listener_id, pool_id, a) == [*["ONLINE"] * 3, "NO_MONITOR"]

    monitor_id = lb.add("healthmonitors", pool_id=pool_id, **monitor())
    lb.expect({a: "ONLINE", c: "ONLINE", monitor_id: "ONLINE"})
    lb.remove(monitor_id)
    assert lb.operating(a, c) == ["NO_MONITOR"] * 2

    lb.remove(c)
    assert answers(site.near, lb.vip, 8080) == {"a:80"}
    lb.remove(pool_id)
    assert answers(site.near, lb.vip, 8080) == {None}
    lb.remove(listener_id)
    lb.call("DELETE", f"loadbalancers/{lb.id}")
    site.tenant.settle_deleted(lb.id)
    assert footprint() == before


@pytest.mark.parametrize(
    ("protocol", "port", "family"),
    [
        ("TCP", 80, 4),
        ("UDP", 53, 6),
        pytest.param("TCP", 80, 6, marks=pytest.mark.long),
        pytest.param("UDP", 53, 4, marks=pytest.mark.long),
    ],
)
def test_one_call_create_serves_and_follows_health(site, protocol, port, family):
    members = [member(each, port, family) for each in (site.a, site.c)]
    lb = site.lb(
        listener(port, pool(*members, protocol=protocol, monitored=True)),
        subnet=site.net.v4 if family == 4 else site.net.v6,
    )
    a, c = (lb.member_id(each, port, port) for each in (site.a, site.c))
    for client in site.near, site.far:
        assert answers(client, lb.vip, port, protocol) == {f"a:{port}", f"c:{port}"}
    lb.expect({a: "ONLINE", c: "ONLINE"})

    site.a.stop_serving(port)
    lb.expect({a: "ERROR", c: "ONLINE", lb.id: "DEGRADED"})
    lb.cloud.sync()
    assert answers(site.near, lb.vip, port, protocol) == {f"c:{port}"}


def test_sctp_reaches_the_southbound_flows(site, cloud):
    """Packets need the kernel datapath: see test_kernel.py."""
    lb = site.lb(listener(9000, pool(member(site.a, 9001), protocol="SCTP")))
    flow = rf"{lb.vip} .*(sctp|== 132).* == 9000.*backends={site.a.v4}:9001"
    assert re.search(flow, cloud.sb.ctl("lflow-list"))


def test_batch_update_swaps_members_with_no_failed_request(site):
    lb = site.lb(listener(80, pool(member(site.a), member(site.b), monitored=True)))
    kept = lb.member_id(site.b)
    with site.near.traffic(lb.vip, 80) as seen:
        b, c = lb.batch(lb.pools[80], member(site.b), member(site.c))
    assert None not in seen
    assert b == kept
    assert answers(site.near, lb.vip) == {"b:80", "c:80"}
    lb.expect({b: "ONLINE", c: "ONLINE"})

    lb.batch(lb.pools[80])
    assert answers(site.near, lb.vip) == {None}


def test_active_means_that_the_rows_are_there(site, cloud):
    members = [{"address": f"10.0.0.{n}", "protocol_port": 80} for n in range(20, 70)]
    lb = site.lb(listener(80, pool(*members)), wait=False)
    site.tenant.settle(lb.id)
    assert cloud.nb.ctl("get", "Load_Balancer", lb.id, "vips").count("10.0.0.") == 1 + 50


def test_cascade_delete_is_never_active_and_frees_all_quota(site, cloud, footprint):
    project_id = site.tenant.connection.current_project_id
    before = footprint()
    cloud.admin.load_balancer.update_quota(project_id, members=2, pools=1, health_monitors=1)
    try:
        for _ in range(2):
            lb = site.lb(listener(80, pool(member(site.a), member(site.c), monitored=True)))
            lb.delete(wait=False)
            # This returns at the first status that is not PENDING, and fails unless it is gone.
            site.tenant.settle_deleted(lb.id)
            assert footprint() == before
    finally:
        cloud.admin.load_balancer.delete_quota(project_id)


@pytest.mark.long
def test_updates_that_change_no_row_still_finish(site):
    lb = site.lb(listener(80, pool(member(site.a), monitored=True)))
    for object_id in lb.id, lb.listeners[80], lb.pools[80], lb.member_id(site.a), lb.monitors[80]:
        lb.set(object_id, name="renamed")
        assert lb.get(object_id)["provisioning_status"] == "ACTIVE"
    assert answers(site.near, lb.vip) == {"a:80"}


def test_a_member_is_its_own_client(site):
    lb = site.lb(listener(80, pool(member(site.a), member(site.b))))
    assert answers(site.a, lb.vip) == {"a:80", "b:80"}


def test_the_vip_address_is_the_one_asked_for_and_a_taken_one_is_a_conflict(site, cloud, footprint):
    assert site.lb(vip_address="10.0.0.222").vip == "10.0.0.222"
    before = footprint()
    with pytest.raises(exceptions.HttpException, match=rf"{conflict_status(cloud)}: .*0\.0\.222"):
        site.lb(vip_address="10.0.0.222")
    assert footprint() == before


def test_a_vip_is_chosen_when_only_the_network_is_given(site, cloud):
    if octavia_version(cloud) < (14,) and not cloud.neutron_series:
        pytest.skip("this Octavia cannot read the newest Neutron's count of free addresses")
    lb = site.lb(listener(80, pool(member(site.a))), subnet=None, vip_network_id=site.net.id)
    assert answers(site.near, lb.vip) == {"a:80"}
