"""What the doctor calls a problem stops packets, and its remedy lets them through."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.scenario.api import (
    Lb,
    answers,
    eventually_answers,
    listener,
    member,
    plug_in,
    pool,
    route,
    share,
)


@pytest.fixture
def command(cloud, tmp_path):
    """Runs `ovn-lb` where there is nothing but a clouds.yaml. The user demo is only a member."""
    variables = cloud.environment("demo")
    names = "auth_url username password project_name user_domain_id project_domain_id"
    auth = {name: variables[f"OS_{name.upper()}"] for name in names.split()}
    clouds = {"demo": {"auth": auth}, "wrong": {"auth": auth | {"password": "not-the-secret"}}}
    (tmp_path / "clouds.yaml").write_text(yaml.safe_dump({"clouds": clouds}))

    def run(*arguments, **environment):
        return subprocess.run(
            [Path(sys.executable).with_name("ovn-lb"), *arguments, "-f", "json"],
            env={"HOME": str(tmp_path)} | environment,
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )

    return run


@pytest.fixture
def doctor(command):
    """Returns the tenant's findings as lines, having checked that the exit code fits them."""

    def run(*chosen):
        done = command("--os-cloud", "demo", "doctor", *chosen)
        assert not done.stderr
        found = json.loads(done.stdout)
        assert done.returncode == any(each["Severity"] == "problem" for each in found)
        return [f"{each['Severity']}: {each['Cause']}" for each in found]

    return run


def serving(tenant, net, name="a", **fields):
    machine = tenant.machine(net, name, **fields)
    machine.serve(80)
    return machine


def fails_while_active(client, lb, address=None):
    lb.cloud.sync()
    statuses = lb.get()["provisioning_status"], lb.get()["operating_status"]
    assert statuses == ("ACTIVE", "ONLINE")
    return answers(client, address or lb.vip, count=5) == {None}


@pytest.mark.every_octavia
def test_a_tenant_mends_one_thing_after_another(tenant, doctor, cloud, ovn_lb):
    neutron = tenant.connection.network
    front, back = tenant.network("10.60.0.0/24"), tenant.network("10.61.0.0/24")
    group = neutron.create_security_group(name="members")
    server = serving(tenant, back, security_groups=[group.id], chassis=1)
    client = tenant.machine(front, "client")
    lb = Lb(tenant, front.v4, listener(80, pool(member(server), monitored=True)), name="shop")
    lb.expect({lb.member_id(server): "ONLINE"})

    def admit(cidr):
        neutron.create_security_group_rule(
            security_group_id=group.id,
            direction="ingress",
            protocol="tcp",
            port_range_min=80,
            port_range_max=80,
            remote_ip_prefix=cidr,
        )

    no_router, closed = doctor("shop")
    assert no_router.startswith("problem: The VIP's network has no router")
    assert closed.startswith("problem: Its security groups admit nobody to TCP port 80. Probes")
    assert fails_while_active(client, lb)

    router = tenant.router(front, gateway=True)
    admit(front.v4.cidr)
    assert "problem: No router connects the VIP with the subnet 10.61.0.0/24" in doctor(lb.vip)[0]
    assert fails_while_active(client, lb)

    neutron.add_interface_to_router(router, subnet=back.v4.id)
    eventually_answers(client, lb.vip, {"a:80"})
    (note,) = doctor(lb.id)
    assert note.startswith("note: Its security groups admit only 10.60.0.0/24")

    floating = tenant.floating_ip(lb.vip_port_id).floating_ip_address
    outsider = cloud.outsider()
    (shut_out,) = doctor(floating)
    assert shut_out.startswith("problem:")
    assert f"shuts out the clients that come through {floating}" in shut_out
    code, (finding,) = ovn_lb("doctor", floating)
    assert (code, f"problem: {finding['Cause']}") == (1, shut_out)
    assert fails_while_active(outsider, lb, floating)

    admit("0.0.0.0/0")
    eventually_answers(outsider, floating, {"a:80"})
    assert doctor() == []


@pytest.mark.long
def test_security_groups_that_admit_no_client_inside(tenant, doctor):
    neutron, net = tenant.connection.network, tenant.network("10.60.0.0/24")
    tenant.router(net)
    group = neutron.create_security_group(name="elsewhere")
    server, client = serving(tenant, net, security_groups=[group.id]), tenant.machine(net, "c")
    server.serve(53, "udp")
    udp = listener(53, pool(member(server, 53), protocol="UDP", monitored=True))
    lb = Lb(tenant, net.v4, listener(80, pool(member(server), monitored=True)), udp)
    lb.expect({lb.member_id(server): "ONLINE", lb.member_id(server, 53, 53): "ONLINE"})
    assert ["admit nobody" in each for each in doctor(lb.id)] == [True, True]
    assert fails_while_active(client, lb)

    office = neutron.create_address_group(name="office", addresses=["192.0.2.0/24"])
    neutron.create_security_group_rule(
        security_group_id=group.id, direction="ingress", remote_address_group_id=office.id
    )
    assert ["No such client can reach" in each for each in doctor(lb.id)] == [True, True]
    assert fails_while_active(client, lb)

    neutron.add_addresses_to_address_group(office, [net.v4.cidr])
    eventually_answers(client, lb.vip, {"a:80"})
    eventually_answers(client, lb.vip, {"a:53"}, 53, "udp")
    assert [each[:4] for each in doctor(lb.id)] == ["note", "note"]


@pytest.mark.long
def test_a_member_behind_a_second_router_needs_a_route_each_way(tenant, doctor, ovn_lb):
    front, transit, back = (tenant.network(f"10.6{n}.0.0/24") for n in range(3))
    first, second = tenant.router(front, transit, gateway=True), tenant.router(back)
    entrance = plug_in(tenant, second, transit)
    server, client = serving(tenant, back, chassis=1), tenant.machine(front, "client")
    lb = Lb(tenant, front.v4, listener(80, pool(member(server))))
    assert f"The way ends at router {first.id}" in doctor(lb.id)[-1]
    assert fails_while_active(client, lb)

    route(tenant, first, **{back.v4.cidr: entrance})
    lost = f"Replies from the subnet 10.62.0.0/24 are lost at router {second.id}."
    assert doctor(lb.id) == [f"problem: {lost}"]
    assert [each["Cause"] for each in ovn_lb("doctor", lb.id)[1]] == [lost]
    assert fails_while_active(client, lb)

    route(tenant, second, **{"0.0.0.0/0": transit.v4.gateway_ip})
    eventually_answers(client, lb.vip, {"a:80"})
    assert (doctor(lb.id), ovn_lb("doctor", lb.id)) == ([], (0, []))

    neutron = tenant.connection.network
    (by_vip,) = neutron.ports(device_id=first.id, network_id=front.v4.network_id)
    (by_member,) = neutron.ports(device_id=second.id, network_id=back.v4.network_id)
    for update, part, words in [
        (neutron.update_router, first, "so it does not answer for the VIP"),
        (neutron.update_router, second, f"passes the disabled router {second.id}"),
        (neutron.update_port, by_vip, "so its router does not answer for the VIP"),
        (neutron.update_port, by_member, f"passes the disabled port {by_member.id}"),
    ]:
        update(part.id, is_admin_state_up=False)
        (found,) = ovn_lb("doctor", lb.id)[1]
        assert words in found["Cause"]
        assert doctor(lb.id) == [f"problem: {found['Cause']}"]
        assert fails_while_active(client, lb), words
        update(part.id, is_admin_state_up=True)
        eventually_answers(client, lb.vip, {"a:80"})
    for each in first, second:
        route(tenant, each)


@pytest.mark.long
def test_a_subnet_that_the_router_lacks(tenant, doctor):
    neutron = tenant.connection.network
    net, apart = tenant.network("10.60.0.0/24", "fd60::/64"), tenant.network("10.61.0.0/24")
    router = tenant.router(gateway=True)
    for subnet in net.v4, apart.v4:
        neutron.add_interface_to_router(router, subnet=subnet.id)
    near, far, client = serving(tenant, net), serving(tenant, apart, "b"), tenant.machine(net, "c")
    members = member(near, 80, 6), {"address": far.v4, "protocol_port": 80}
    more = [{"subnet_id": net.v6.id, "ip_address": "fd60::50"}]
    lb = Lb(tenant, net.v4, listener(80, pool(*members)), additional_vips=more)
    # Octavia has no subnet for that member, so the doctor has to find one that is not routed.
    neutron.remove_interface_from_router(router, subnet=apart.v4.id)
    of_vip, of_member = doctor("[FD60:0:0::0050]")
    assert of_vip.startswith("problem: The subnet of fd60::50 has no router")
    assert of_member == "problem: No router connects the VIP with the subnet 10.61.0.0/24."
    assert fails_while_active(client, lb)
    assert fails_while_active(client, lb, "fd60::50")

    for subnet in net.v6, apart.v4:
        neutron.add_interface_to_router(router, subnet=subnet.id)
    eventually_answers(client, lb.vip, {"b:80"})
    eventually_answers(client, "fd60::50", {"a:80"})
    assert doctor(lb.id) == []


@pytest.mark.long
def test_what_another_project_hides_is_no_problem(tenant, rival, doctor):
    shared, behind = rival.network("10.60.0.0/24"), rival.network("10.61.0.0/24")
    rival.router(shared, behind)
    for each in shared, behind:
        share(rival, each, tenant)
    own, theirs = serving(tenant, behind), serving(rival, shared, "b")
    members = pool(member(own), member(theirs), monitored=True)
    lb = Lb(tenant, shared.v4, listener(80, members))
    lb.expect({lb.member_id(own): "ONLINE"})
    eventually_answers(tenant.machine(shared, "client"), lb.vip, {"a:80", "b:80"})
    assert [each[:17] for each in doctor(lb.id)] == ["note: Cannot tell"] * 3
    tenant.close()


@pytest.mark.long
def test_a_vip_or_a_member_on_the_external_network_is_no_problem(tenant, doctor, cloud, request):
    net, outsider = tenant.network("10.60.0.0/24"), cloud.outsider()
    tenant.router(net, gateway=True)
    inner = serving(tenant, net)
    outward = Lb(tenant, net.v4, listener(80, pool(member(serving(tenant, cloud.public, "b")))))
    inward = Lb(tenant, cloud.public.v4, listener(80, pool(member(inner))))
    request.addfinalizer(inward.delete)
    eventually_answers(inner, outward.vip, {"b:80"})
    eventually_answers(outsider, inward.vip, {"a:80"})
    assert doctor(outward.id, inward.id) == []


@pytest.mark.long
def test_what_is_wrong_in_octavia_itself(tenant, doctor):
    net = tenant.network("10.60.0.0/24")
    tenant.router(net)
    silent, client = tenant.machine(net, "a"), tenant.machine(net, "client")
    nobody = {"address": "10.60.0.9", "protocol_port": 80}
    lb = Lb(
        tenant,
        net.v4,
        listener(80, pool(member(silent), nobody, monitored=True)),
        listener(81, pool()),
        listener(82, pool(member(silent)), admin_state_up=False),
    )
    lb.expect({lb.pools[80]: "ERROR"})
    assert sorted(each[:45] for each in doctor(lb.id)) == [
        "note: It is disabled.",
        "problem: It fails its health check.",
        "problem: It has no member that is enabled and",
        "problem: No Neutron port has this address in ",
    ]
    assert [answers(client, lb.vip, port, count=5) for port in (80, 81, 82)] == [{None}] * 3

    silent.serve(80)
    lb.remove(lb.members[80]["10.60.0.9", 80])
    lb.add_member(lb.pools[81], member(silent))
    lb.set(lb.listeners[82], admin_state_up=True)
    lb.expect({lb.id: "ONLINE"})
    for port in 80, 81, 82:
        eventually_answers(client, lb.vip, {"a:80"}, port)
    assert doctor(lb.id) == []


def test_keystone_refuses_a_wrong_password_and_takes_the_variables(command, cloud):
    done = command("--os-cloud", "wrong", "--debug", "doctor")
    assert (done.returncode, "Keystone refused the credentials" in done.stderr) == (2, True)
    assert "not-the-secret" not in done.stderr
    done = command("doctor", "no-such", **cloud.environment("demo"))
    assert (done.returncode, "has the id, name or address 'no-such'" in done.stderr) == (2, True)


@pytest.mark.long
@pytest.mark.parametrize(
    ("service", "subject"),
    [
        ("northd", "northd"),
        ("sb", "southbound database"),
        ("neutron", "Neutron"),
        ("octavia-api", "Octavia's API"),
        ("driver-agent", "driver agent"),
    ],
)
def test_the_control_plane_names_a_frozen_service(cloud, ovn_lb, service, subject):
    assert ovn_lb("doctor", "--control-plane") == (0, [])
    cloud.service(service).pause()
    try:
        code, found = ovn_lb("doctor", "--control-plane", "--timeout", "4")
    finally:
        cloud.service(service).resume()
    assert (code, subject in [each["Subject"] for each in found]) == (1, True)
