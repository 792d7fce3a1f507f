"""What OVN cannot do is a 501 that says what to use instead. It changes and leaks nothing."""

from ipaddress import ip_address

import pytest
from openstack import exceptions

from sandbox.tenant import Tenant
from tests.scenario.api import (
    Lb,
    answers,
    conflict_status,
    listener,
    member,
    monitor,
    octavia_version,
    pool,
)

pytestmark = pytest.mark.every_octavia


def refused(advice, status=501):
    return pytest.raises(exceptions.HttpException, match=f"{status}.*{advice}")


def test_refusals_on_a_live_load_balancer_change_nothing(site, cloud):
    lb = site.lb(listener(80, pool(member(site.a))))
    listener_id, pool_id, a = lb.listeners[80], lb.pools[80], lb.member_id(site.a)
    before = cloud.nb.ctl("list", "Load_Balancer"), site.tenant.statuses(lb.id)
    cookie = {"type": "HTTP_COOKIE"}
    many = [{"address": f"10.9.{n // 250}.{n % 250 + 1}", "protocol_port": 80} for n in range(3)]
    for advice, call in {
        "Use TCP, UDP or SCTP": lambda: lb.add("listeners", protocol="HTTP", protocol_port=81),
        "Use SOURCE_IP_PORT": lambda: lb.set(pool_id, lb_algorithm="LEAST_CONNECTIONS"),
        "Use the type SOURCE_IP": lambda: lb.set(pool_id, session_persistence=cookie),
        "TLS on the members": lambda: lb.set(pool_id, tls_enabled=True),
        "own address and port": lambda: lb.set(a, monitor_port=81),
        "Leave it out": lambda: lb.batch(pool_id, member(site.b), member(site.c, monitor_port=81)),
        "Give its subnet_id": lambda: lb.batch(pool_id, *many),
        "an IPv6 VIP": lambda: lb.add_member(pool_id, member(site.b, family=6)),
        "Use the type TCP": lambda: lb.add(
            "healthmonitors", pool_id=pool_id, **monitor(type="PING")
        ),
        "amphora provider": lambda: lb.call(
            "POST", "l7policies", {"l7policy": {"listener_id": listener_id, "action": "REJECT"}}
        ),
    }.items():
        with refused(advice):
            call()
    assert (cloud.nb.ctl("list", "Load_Balancer"), site.tenant.statuses(lb.id)) == before
    assert answers(site.near, lb.vip) == {"a:80"}


def test_a_create_that_is_refused_in_part_leaves_no_port_and_no_row(site, footprint):
    before = footprint()
    with refused("Use SOURCE_IP_PORT"):
        site.lb(
            listener(80, pool(member(site.a), monitored=True)),
            listener(81, pool(member(site.b), lb_algorithm="LEAST_CONNECTIONS")),
            additional_vips=[{"subnet_id": site.net.v6.id}],
        )
    assert footprint() == before
    assert not list(site.tenant.connection.load_balancer.load_balancers())


def test_a_member_that_is_no_server_is_refused_with_the_cause(site):
    both = pool(member(site.a), member(site.a, family=6))
    lb = site.lb(listener(80, both), additional_vips=[{"subnet_id": site.net.v6.id}])
    respelt = ip_address(site.a.v6).exploded
    for address, cause in {
        "169.254.0.1": "link-local",
        "fe80::1": "link-local",
        "10.0.0.0": "network address of 10.0.0.0/24",
        "10.0.1.255": "broadcast address of 10.0.1.0/24",
        "::ffff:10.0.0.10": "IPv4-mapped",
        lb.vip: "own VIP",
        lb.additional_vips[0]["ip_address"]: "own VIP",
        respelt: "two spellings",
    }.items():
        wanted = {"address": address, "protocol_port": 80}
        with refused(cause):
            lb.add_member(lb.pools[80], wanted)
        with refused(cause):
            lb.batch(lb.pools[80], *both["members"], wanted)
    lb.batch(lb.pools[80], member(site.b), {"address": respelt, "protocol_port": 80})
    assert answers(site.near, lb.additional_vips[0]["ip_address"]) == {"a:80"}


def test_a_full_vip_subnet_is_a_refusal_that_leaves_no_port_and_no_record(site, footprint):
    tenant, before = site.tenant, footprint()
    with Tenant(tenant.cloud, tenant.connection, range(2, 3)) as cramped:
        net = cramped.network("10.7.0.0/24", "10.7.1.0/24")
        full, free = net.subnets
        cramped.port(net, "10.7.0.2")
        status = conflict_status(site.tenant.cloud)
        with refused("No more IP addresses", status):
            Lb(cramped, full)
        with refused("No more IP addresses", status):
            Lb(cramped, free, additional_vips=[{"subnet_id": full.id}])
        assert footprint() == before


def test_vip_security_groups_are_never_a_silent_no_op(site, cloud):
    if octavia_version(cloud) < (16,):
        pytest.skip("this Octavia has no VIP security groups")
    groups = [site.tenant.open_group]
    with refused("security groups on the members"):
        site.lb(vip_sg_ids=groups)
    # Octavia does not ask the driver about them in an update.
    lb = site.lb()
    lb.set(lb.id, vip_sg_ids=groups)
    assert lb.operating(lb.id) == ["DEGRADED"]
    lb.set(lb.id, vip_sg_ids=[])
    assert lb.operating(lb.id) == ["ONLINE"]


@pytest.mark.every_ovn
def test_a_feature_that_this_ovn_lacks_is_refused_with_the_version(site, cloud):
    if "ipv6_src" in cloud.nb.schema.read_text():
        pytest.skip("this OVN lacks none of the features")
    with refused(r"needs OVN 25\.03 or later, and this cloud runs 2\d\.\d\d"):
        site.lb(
            listener(80, pool(member(site.a, family=6), lb_algorithm="SOURCE_IP")),
            subnet=site.net.v6,
        )


@pytest.mark.long
def test_no_ops_are_accepted_until_the_operator_is_strict(site, cloud):
    lb = site.lb(listener(80, pool(member(site.a)), timeout_client_data=1234, connection_limit=5))
    cloud.restart_octavia(ovn_options={"strict": "true", "max_members_per_pool": "1"})
    try:
        with refused("timeout_member_data has no effect"):
            lb.set(lb.listeners[80], timeout_member_data=1234)
        with refused("connection_limit has no effect"):
            site.lb(listener(80, pool(), connection_limit=5))
        with refused("1 members at most"):
            lb.add_member(lb.pools[80], member(site.b))
        policy = cloud.admin.network.create_qos_policy(name="unheeded", is_shared=True)
        with refused("vip_qos_policy_id has no effect"):
            lb.set(lb.id, vip_qos_policy_id=policy.id)
        lb.set(lb.listeners[80], name="still changeable", timeout_client_data=None)
        lb.add("listeners", protocol="TCP", protocol_port=81)
    finally:
        cloud.restart_octavia()
