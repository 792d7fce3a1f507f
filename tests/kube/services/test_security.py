"""Who gets through: security groups, source ranges, and members' own subnets."""

import pytest

from sandbox import peers
from tests.kube.services.world import becomes, ours, port
from tests.scenario.api import answers, eventually_answers


@pytest.mark.long
def test_a_managed_group_admits_the_service_and_nothing_else(site, driver, service):
    driver.run(manage_security_groups=True)
    shut = site.tenant.machine(site.pod_net, "shut", security_groups=[])
    shut.serve(80)
    shut.serve(81)
    web = service(pods=[shut], annotations=ours(internal="true"))
    vip = web.ready()
    eventually_answers(site.client, vip, {"shut:80"})
    assert site.client.ask(shut.v4, 81) is None
    (group,) = web.neutron.security_groups(tags=web.tag)
    assert [rule["direction"] for rule in group.security_group_rules] == ["ingress"]

    web.add_pod(site.a)
    web.end_pod(shut)
    becomes(lambda: web.neutron.get_port(shut.port.id).security_group_ids, [])
    assert group.id in web.neutron.get_port(site.a.port.id).security_group_ids
    web.delete()
    assert web.neutron.get_port(site.a.port.id).security_group_ids == [site.tenant.open_group]


def test_source_ranges_admit_some_clients_and_follow_edits(site, driver, service):
    driver.run()
    stranger = site.cloud.outsider()
    ranges = [f" {site.outsider.v4}/32 ", "2001:db8::/32"]
    web = service(pods=[site.a], loadBalancerSourceRanges=ranges)
    address = web.ready()
    eventually_answers(site.outsider, address, {"a:80"})
    assert answers(stranger, address) == answers(site.client, web.lbs()[0].vip_address) == {None}

    web.edit(loadBalancerSourceRanges=[f"{stranger.v4}/32"])
    eventually_answers(stranger, address, {"a:80"})
    assert answers(site.outsider, address) == {None}
    web.edit(loadBalancerSourceRanges=None)
    eventually_answers(site.outsider, address, {"a:80"})


@pytest.mark.long
def test_ranges_that_the_provider_refuses_take_the_address_away(site, driver, service, tap):
    tap.before = lambda call: b'"allowed_cidrs": ["' in call.body and 501
    driver.run()
    never = service(name="never", loadBalancerSourceRanges=["192.0.2.0/24"])
    web = service(pods=[site.a], annotations=ours(internal="true"))
    never.reaches("SourceRangesNotEnforced")
    assert (never.addresses, never.belongings()) == ([], (0, 0, 0))
    never.delete()

    vip = web.ready()
    web.edit(loadBalancerSourceRanges=["192.0.2.0/24"])
    assert "501" in web.reaches("SourceRangesNotEnforced")
    web.event("SourceRangesNotEnforced")
    assert web.addresses == []
    eventually_answers(site.client, vip, {None})

    web.edit(loadBalancerSourceRanges=["0.0.0.0/0"])
    assert web.ready() == vip
    assert answers(site.client, vip) == {"a:80"}


@pytest.mark.long
def test_layer_2_members_get_their_own_subnet_and_never_a_guess(site, driver, service):
    elsewhere = site.tenant.network("10.0.1.0/24")
    site.tenant.port(elsewhere, site.a.v4)
    driver.run(network_mode="layer2")
    web = service(port(80), selector=None, annotations=ours(internal="true"))
    web.set_endpoints([site.a.v4, "10.0.1.250"])
    becomes(lambda: len(web.addresses), 1)
    assert "10.0.1.250" in web.reaches("UnknownMemberSubnet")
    web.event("UnknownMemberSubnet")
    web.has_members({site.a: 1})
    assert [each.subnet_id for each in web.octavia.members(web.pool())] == [site.pod_net.v4.id]
    assert answers(site.client, web.addresses[0]) == {"a:80"}


@pytest.mark.long
def test_a_failure_to_widen_the_ranges_closes_nothing(site, driver, service, tap):
    driver.run()
    web = service(pods=[site.a], loadBalancerSourceRanges=[f"{site.outsider.v4}/32"])
    address, failures = web.ready(), iter([500])
    eventually_answers(site.outsider, address, {"a:80"})
    tap.before = lambda call: str(call) == "PUT listeners" and next(failures, None)
    tap.writes()
    with site.outsider.traffic(address, 80) as seen:
        web.edit(loadBalancerSourceRanges=["172.24.0.0/16"])
        eventually_answers(site.cloud.outsider(), address, {"a:80"})
    assert (set(seen), tap.writes()) == ({"a:80"}, ["PUT listeners"] * 2)


@pytest.mark.long
def test_on_the_incumbent_the_managed_group_enforces_the_ranges(site, driver, service, tap):
    shut = site.tenant.machine(site.pod_net, "guarded", security_groups=[])
    shut.serve(80)
    driver.process.stop()
    site.cloud.restart_octavia(peers.incumbent())
    try:
        driver.run(manage_security_groups=True, drain=False)
        ranged = {"loadBalancerSourceRanges": [f"{site.c.v4}/32"]}
        web = service(
            pods=[shut],
            annotations=ours(internal="true", member_subnet_id=site.pod_net.v4.id),
            **ranged,
        )
        vip = web.ready()
        web.event("Unsupported", "security group alone")
        eventually_answers(site.c, vip, {"guarded:80"})
        assert answers(site.b, vip) == {None}

        # Neutron refuses the new range. The old one is closed all the same.
        tap.before = lambda call: str(call) == "POST security-group-rules" and 500
        web.edit(loadBalancerSourceRanges=[f"{site.b.v4}/32"])
        eventually_answers(site.c, vip, {None})
        tap.reset()
        web.edit(**ranged)
        eventually_answers(site.c, vip, {"guarded:80"})

        web.add_pod(site.a)
        assert "open to everybody" in web.reaches("SourceRangesNotEnforced")
        assert (answers(site.c, vip), answers(site.b, vip)) == ({"guarded:80"}, {None})
        web.delete()
    finally:
        site.cloud.restart_octavia()
