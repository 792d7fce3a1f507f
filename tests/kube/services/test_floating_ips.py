"""Floating IPs follow the Service, and only the controller's own are released."""

import pytest

from tests.kube.services.world import becomes, ours
from tests.scenario.api import eventually_answers


def test_a_floating_ip_follows_edits_and_a_taken_one_changes_nothing(site, driver, service):
    driver.run()
    mine, taken = site.tenant.floating_ip(), site.tenant.floating_ip(site.client.port.id)
    web = service(pods=[site.a])
    allocated = web.ready()

    web.edit(loadBalancerIP=taken.floating_ip_address)
    assert f"{taken.floating_ip_address} is taken" in web.reaches("FloatingIPUnavailable")
    web.event("FloatingIPUnavailable", site.client.port.id)
    assert web.addresses == [allocated]
    eventually_answers(site.outsider, allocated, {"a:80"})

    web.edit(loadBalancerIP=mine.floating_ip_address)
    assert web.ready() == mine.floating_ip_address
    eventually_answers(site.outsider, mine.floating_ip_address, {"a:80"})
    assert not list(web.neutron.ips(floating_ip_address=allocated))

    web.edit(ours(internal="true"), loadBalancerIP=None)
    becomes(lambda: web.addresses, [web.lbs()[0].vip_address])
    assert web.neutron.get_ip(mine.id).port_id is None
    assert web.neutron.get_ip(taken.id).port_id == site.client.port.id
    web.neutron.delete_ip(taken.id)


@pytest.mark.long
def test_a_failed_allocation_is_retried_and_a_kept_address_stays(site, driver, service, tap):
    failures = [503]
    tap.before = lambda call: str(call) == "POST floatingips" and failures and failures.pop()
    driver.run()
    web = service(annotations={"loadbalancer.openstack.org/keep-floatingip": "true"})
    address = web.ready()
    web.event("CloudRefused", "Neutron answered 503")

    web.edit(type="ClusterIP")
    becomes(lambda: web.get()["metadata"].get("finalizers"), None)
    assert (web.belongings(), web.lb_id, web.condition) == ((0, 0, 0), None, {})
    (kept,) = web.neutron.ips(floating_ip_address=address)
    assert (kept.tags, kept.description, kept.port_id) == ([], "", None)
    web.neutron.delete_ip(kept)


@pytest.mark.long
def test_a_users_port_and_its_floating_ip_are_used_and_left(site, driver, service):
    driver.run()
    own = site.tenant.port(site.net)
    floating = site.tenant.floating_ip(own.id)
    web = service(pods=[site.a], annotations=ours(port_id=own.id))
    assert web.ready() == floating.floating_ip_address
    eventually_answers(site.outsider, floating.floating_ip_address, {"a:80"})
    web.edit(ours(hostname="web.example.org"))
    becomes(lambda: web.addresses, ["web.example.org"])
    web.delete()
    assert web.neutron.get_ip(floating.id).port_id == own.id
