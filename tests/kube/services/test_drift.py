"""What others do to the cloud is undone, and what belongs to others is left alone."""

import pytest

from ovn_lb_provider.k8s.runtime.kube import SERVICE
from sandbox.kube import Kubernetes
from tests.kube.services.world import Driver, Svc, becomes, ours
from tests.scenario.api import eventually_answers


def set_status(site, table, object_id, status):
    """The provider cannot be made to fail on demand, so Octavia is told that it has."""
    site.cloud.mariadb.sql(
        f"UPDATE octavia.{table} SET provisioning_status = '{status}' WHERE id = '{object_id}'"
    )


@pytest.mark.long
def test_changes_by_hand_are_undone_with_an_event(site, driver, service):
    driver.run(audit_interval=2)
    web = service(pods=[site.a], annotations=ours(health_monitor="true"))
    address = web.ready()
    web.has_members({site.a: 1})
    web.octavia.delete_health_monitor(web.pool().health_monitor_id)
    web.event("Drifted", "Created healthmonitor TCP:80")

    driver.process.stop()
    lb, pool, octavia = site.tenant.settle(web.lb_id), web.pool(), web.octavia
    assert pool.health_monitor_id
    for change in [
        lambda: octavia.create_listener(load_balancer_id=lb.id, protocol="TCP", protocol_port=9),
        lambda: octavia.create_member(pool, address=site.b.v4, protocol_port=80),
        lambda: octavia.update_load_balancer(lb.id, is_admin_state_up=False),
        lambda: web.neutron.update_ip(next(web.neutron.ips(tags=web.tag)), port_id=None),
    ]:
        change()
        site.tenant.settle(lb)
    driver.process.start()
    web.has_members({site.a: 1})
    eventually_answers(site.outsider, address, {"a:80"})
    assert [each.protocol_port for each in octavia.listeners(load_balancer_id=lb.id)] == [80]


@pytest.mark.long
@pytest.mark.parametrize("fate", ["ERROR", "gone"])
def test_a_lost_load_balancer_is_rebuilt_at_its_address_and_can_be_deleted(
    site, driver, service, fate
):
    def lose():
        driver.process.stop()
        lost = web.lb_id
        if fate == "ERROR":
            set_status(site, "load_balancer", lost, "ERROR")
        else:
            web.octavia.delete_load_balancer(lost, cascade=True)
            site.tenant.settle_deleted(lost)
        return lost

    driver.run()
    web = service(pods=[site.a], annotations=ours(internal="true"))
    vip = web.ready()
    web.has_members({site.a: 1})
    lost = lose()
    driver.process.start()
    becomes(lambda: web.lb_id != lost, True)
    assert web.ready() == vip
    eventually_answers(site.client, vip, {"a:80"})

    lose()
    web.delete(wait=False)
    driver.process.start()
    becomes(web.get, None)


@pytest.mark.long
def test_errors_are_repaired_in_place_where_the_policy_allows_a_failover(site, driver, service):
    driver.run(audit_interval=2)
    web = service(pods=[site.a], annotations=ours(internal="true"))
    vip = web.ready()
    web.has_members({site.a: 1})
    lb_id = web.lb_id
    set_status(site, "pool", web.pool().id, "ERROR")
    web.event("Drifted", "Deleted pool TCP:80, in ERROR")
    web.event("Drifted", "Created pool TCP:80")
    web.has_members({site.a: 1})

    identity, member = site.cloud.admin.identity, site.tenant.connection
    grant = member.current_project_id, member.current_user_id, identity.find_role("admin")
    driver.process.stop()
    identity.assign_project_role_to_user(*grant)
    try:
        set_status(site, "load_balancer", lb_id, "ERROR")
        driver.process.start()
        web.event("Updated", f"Failed load balancer {lb_id} over", kind="Normal")
        assert site.tenant.settle(lb_id).vip_address == vip
    finally:
        driver.process.stop()
        identity.unassign_project_role_from_user(*grant)
    eventually_answers(site.client, vip, {"a:80"})


def test_a_stuck_service_holds_up_no_other_and_its_orphan_is_removed(site, driver, service):
    driver.run(workers=1)
    old = service()
    old.ready()
    stuck = old.lb_id
    set_status(site, "load_balancer", stuck, "PENDING_UPDATE")
    driver.crash()
    old.kube.patch(SERVICE, old.key, {"metadata": {"finalizers": None}})
    old.delete()

    new = service(pods=[site.a], annotations=ours(internal="true"))
    driver.process.start()
    eventually_answers(site.client, new.ready(), {"a:80"})
    assert new.lb_id != stuck
    assert old.belongings() == (1, 1, 0)

    set_status(site, "load_balancer", stuck, "ACTIVE")
    becomes(old.belongings, (0, 0, 0))
    assert new.belongings() == (1, 0, 0)


@pytest.mark.long
def test_two_clusters_of_one_name_keep_their_own(site, driver, service, tap):
    driver.run(audit_interval=1)
    web = service(pods=[site.a], annotations=ours(internal="true"))
    vip, lb_id = web.ready(), web.lb_id
    with Kubernetes(driver.cluster.name) as kubernetes:
        twin = kubernetes[driver.cluster.name]
        twin.install()
        twin.kubectl("create", "namespace", web.namespace)
        twin_driver = Driver(twin, site, tap)
        twin_driver.run(audit_interval=1)
        namesake = Svc(twin, site, web.key, selector=None, annotations=ours(internal="true"))
        namesake.set_endpoints([site.b.v4])
        eventually_answers(site.client, namesake.ready(), {"b:80"})
        namesake.delete()
    assert [lb.id for lb in web.lbs()] == [lb_id]
    eventually_answers(site.client, vip, {"a:80"})
