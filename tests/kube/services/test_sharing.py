"""Several Services on one address."""

import re
from functools import partial

import pytest

from ovn_lb_provider.k8s.services.cpo import ID_ANNOTATION
from tests.kube.services.world import becomes, ours, port
from tests.scenario.api import answers, eventually_answers, listener, member, pool


def test_guests_need_consent_and_a_free_port_and_the_last_cleans_up(site, driver, service):
    driver.run()
    host = service(pods=[site.a])
    guest = service(port(81), name="guest", pods=[site.b], annotations=ours(share_with="web"))
    address = host.ready()
    assert (guest.ready(), guest.lb_id) == (address, host.lb_id)
    eventually_answers(site.outsider, address, {"b:81"}, 81)

    stranger = service(
        name="default/stranger", pods=[site.c], annotations={ID_ANNOTATION: host.lb_id}
    )
    assert "allow-sharing-from" in stranger.reaches("SharingRefused")
    host.edit(ours(allow_sharing_from="other, default"))
    assert f"TCP:80 by {host.key}" in stranger.reaches("PortConflict")
    assert (stranger.addresses, answers(site.outsider, address)) == ([], {"a:80"})

    with site.outsider.traffic(address, 81, timeout=5) as seen:
        guest.edit(ours(allow_sharing_from="*"))
        host.delete()
        eventually_answers(site.outsider, address, {"c:80"})
        stranger.delete()
    assert (set(seen), host.belongings()) == ({"b:81"}, (1, 1, 0))
    guest.delete()
    assert host.belongings() == (0, 0, 0)


@pytest.mark.long
def test_a_guest_comes_and_goes_and_cannot_outstay_its_welcome(site, driver, service):
    driver.run()
    host = service(pods=[site.a], annotations=ours(allow_sharing_from="default"))
    guest = service(port(81), name="default/guest", pods=[site.b])
    address, own = host.ready(), guest.ready()
    guest.edit(ours(share_with=host.key), ports=[port(80, 81)])
    guest.event("Unsupported", "a port is taken")
    eventually_answers(site.outsider, own, {"b:81"})
    guest.edit(ports=[port(81)])
    becomes(lambda: (guest.addresses, guest.belongings()), ([address], (0, 0, 0)))
    eventually_answers(site.outsider, address, {"b:81"}, 81)

    driver.crash()
    guest.edit(ours(share_with=None))
    driver.run()
    becomes(lambda: guest.addresses not in ([address], [own]), True)
    eventually_answers(site.outsider, address, {None}, 81)

    guest.edit(ours(share_with=host.key))
    becomes(lambda: (guest.addresses, guest.belongings()), ([address], (0, 0, 0)))
    guest.edit(ours(algorithm="nonsense"))
    guest.reaches("InvalidAnnotation")
    host.edit(ours(allow_sharing_from=None))
    eventually_answers(site.outsider, address, {None}, 81)
    guest.edit(ours(algorithm=None))
    guest.reaches("SharingRefused")
    assert (guest.addresses, answers(site.outsider, address)) == ([], {"a:80"})


@pytest.mark.long
def test_ranges_that_cannot_be_applied_close_only_the_guests_ports(site, driver, service, tap):
    driver.run()
    host = service(pods=[site.a])
    guest = service(port(81), name="guest", pods=[site.b], annotations=ours(share_with="web"))
    inner = service(port(82), name="inner", annotations=ours(share_with="web", internal="true"))
    address = guest.ready()
    becomes(lambda: "is internal" in inner.condition.get("message", ""), True)
    tap.before = lambda call: b'"allowed_cidrs": ["' in call.body and 501
    guest.edit(loadBalancerSourceRanges=["192.0.2.0/24"])
    guest.reaches("SourceRangesNotEnforced")
    eventually_answers(site.outsider, address, {None}, 81)
    assert (host.addresses, answers(site.outsider, address)) == ([address], {"a:80"})


@pytest.mark.long
def test_a_users_load_balancer_takes_an_invitation_and_is_left_as_it_was(site, driver, service):
    driver.run()
    own = site.tenant.load_balancer(
        vip_subnet_id=site.net.v4.id, listeners=[listener(81, pool(member(site.b, 81)))]
    )
    web = service(pods=[site.a], annotations={ID_ANNOTATION: own.id})
    (tag,) = re.findall(r"--tag (\S+)", web.reaches("SharingRefused"))
    web.octavia.update_load_balancer(own.id, tags=[tag])
    assert web.ready() == own.vip_address
    assert answers(site.client, own.vip_address) == {"a:80"}
    web.delete()
    left = site.tenant.settle(own)
    assert (left.listeners, left.pools, left.tags) == (own.listeners, own.pools, [tag])
    assert answers(site.client, own.vip_address, 81) == {"b:81"}


@pytest.mark.long
def test_the_last_guest_keeps_the_address_while_it_has_no_port(site, driver, service, tap):
    driver.run(audit_interval=1)
    host = service()
    guest = service(port(81), name="guest", pods=[site.b], annotations=ours(share_with="web"))
    address = guest.ready()
    host.delete()
    tap.before = lambda call: str(call) == "POST listeners" and 500
    guest.edit(ports=[port(80)])
    guest.reaches("CloudRefused")
    audits = partial(driver.process.metric, "reconciles_total", controller="services-audit")
    before = audits()
    becomes(lambda: audits() > before + 2, True)
    tap.reset()
    assert guest.ready() == address
    eventually_answers(site.outsider, address, {"b:80"})
