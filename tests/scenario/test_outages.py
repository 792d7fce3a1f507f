"""A part of the cloud is away. tests/functional/test_faults.py has the faults that need timing."""

from contextlib import suppress

import pytest
from openstack import exceptions

from sandbox.waiting import wait_for
from tests.scenario.api import answers, listener, member, monitor, pool


@pytest.mark.long
def test_with_the_northbound_database_down_calls_fail_and_nothing_is_pending(
    site, cloud, outage, footprint
):
    lb = site.lb(listener(80, pool(member(site.a))))
    before = footprint()
    outage("nb")
    for call in site.lb, lambda: lb.add_member(lb.pools[80], member(site.b)):
        with pytest.raises(
            exceptions.HttpException, match=r"500.*northbound database is not answering"
        ):
            call()
    assert (
        lb.get()["provisioning_status"] == lb.get(lb.pools[80])["provisioning_status"] == "ACTIVE"
    )
    assert answers(site.near, lb.vip) == {"a:80"}

    cloud.start("nb")
    assert footprint() == before
    lb.add_member(lb.pools[80], member(site.b))
    assert answers(site.near, lb.vip) == {"a:80", "b:80"}


@pytest.mark.long
def test_what_was_accepted_survives_the_death_of_all_of_octavia(site, cloud, outage):
    lb = site.lb(listener(80, pool(member(site.a), monitored=True)))
    lb.expect({lb.member_id(site.a): "ONLINE"})
    outage("driver-agent")
    b = lb.add_member(lb.pools[80], member(site.b), wait=False)
    site.a.stop_serving(80)
    outage("octavia-api")
    cloud.start("driver-agent")
    cloud.start("octavia-api")
    lb.settle()
    lb.expect({lb.member_id(site.a): "ERROR", b: "ONLINE"})
    assert answers(site.near, lb.vip) == {"b:80"}


@pytest.mark.long
@pytest.mark.timeout(600)
def test_with_neutron_down_a_delete_ends_in_error_and_can_be_repeated(
    site, cloud, outage, footprint
):
    before = footprint()
    doomed = site.lb(listener(80, pool(member(site.a))))
    kept = site.lb(listener(80, pool(member(site.a))))
    outage("neutron")
    doomed.delete(wait=False)
    monitor_id = kept.add("healthmonitors", wait=False, pool_id=kept.pools[80], **monitor())
    wait_for(lambda: doomed.get()["provisioning_status"] == "ERROR", "the delete to fail", 240)
    kept.settle()
    assert kept.get(monitor_id)["provisioning_status"] == "ERROR"
    assert answers(site.near, kept.vip) == {"a:80"}

    cloud.start("neutron")
    with suppress(exceptions.NotFoundException, exceptions.ConflictException):
        doomed.delete()
    site.tenant.settle_deleted(doomed.id)
    cloud.admin.load_balancer.failover_load_balancer(kept.id)
    kept.settle()
    assert kept.get(monitor_id)["provisioning_status"] == "ACTIVE"
    kept.expect({kept.member_id(site.a): "ONLINE"})
    kept.delete()
    wait_for(lambda: footprint() == before, "the agent to clean up", interval=0.5)


@pytest.mark.long
def test_a_create_that_octavia_gives_up_after_the_vip_port_leaves_nothing(site, footprint):
    before = footprint()
    with pytest.raises(exceptions.HttpException, match=r"40[09]"):
        site.lb(listener(80, pool(member(site.a), member(site.a))))
    assert footprint() != before
    wait_for(lambda: footprint() == before, "the agent to clean up", interval=0.5)


def test_rows_that_were_deleted_by_hand_come_back(site, cloud):
    lb = site.lb(listener(80, pool({"address": site.c.v4, "protocol_port": 80}, monitored=True)))
    lb.expect({lb.member_id(site.c): "ONLINE"})
    row = cloud.nb.ctl("get", "Load_Balancer", lb.id, "vips", "ip_port_mappings")
    for name in lb.id, f"ovn-lb-record-{lb.id}":
        cloud.nb.ctl("lb-del", name)
        cloud.nb.ctl("wait-until", "Load_Balancer", name)
        assert cloud.nb.ctl("get", "Load_Balancer", lb.id, "vips", "ip_port_mappings") == row
    cloud.sync()
    assert answers(site.near, lb.vip) == {"c:80"}
