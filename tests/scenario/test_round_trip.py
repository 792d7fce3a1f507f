"""Clients that read an object, and write all of it back."""

from ipaddress import ip_address

import pytest

from tests.scenario.api import answers, listener, member, pool

COMMON = "name admin_state_up tags"
UPDATABLE = {
    "lb": f"{COMMON} description vip_qos_policy_id vip_sg_ids",
    "listener": f"""{COMMON} description connection_limit default_pool_id allowed_cidrs
        insert_headers timeout_client_data timeout_member_connect timeout_member_data
        timeout_tcp_inspect default_tls_container_ref sni_container_refs client_authentication
        client_ca_tls_container_ref client_crl_container_ref tls_ciphers tls_versions
        alpn_protocols hsts_max_age hsts_include_subdomains hsts_preload""",
    "pool": f"""{COMMON} description lb_algorithm session_persistence tls_enabled tls_ciphers
        tls_versions alpn_protocols tls_container_ref ca_tls_container_ref crl_container_ref""",
    "member": f"{COMMON} weight backup monitor_address monitor_port",
    # Octavia itself rejects http_method, url_path and expected_codes here, even as null.
    "monitor": f"{COMMON} delay timeout max_retries max_retries_down http_version domain_name",
}


def read(lb, kind, object_id, *more):
    """An older Octavia lacks some of the fields."""
    names = [*UPDATABLE[kind].split(), *more]
    return {name: value for name, value in lb.get(object_id).items() if name in names}


def build(site, protocol, port):
    own = {"monitor_port": port, "monitor_address": ip_address(site.a.v6).exploded.upper()}
    members = member(site.b, port), member(site.a, port, family=6, **own)
    settings = {"lb_algorithm": "ROUND_ROBIN", "protocol": protocol}
    if protocol == "UDP":
        settings["session_persistence"] = {"type": "SOURCE_IP", "persistence_timeout": 30}
    made = listener(port, pool(*members, monitored=True, **settings))
    return site.lb(made, additional_vips=[{"subnet_id": site.net.v6.id}])


def put_everything_back(lb, port):
    members = list(lb.members[port].values())
    for kind, object_id in [
        ("lb", lb.id),
        ("listener", lb.listeners[port]),
        ("pool", lb.pools[port]),
        ("monitor", lb.monitors[port]),
        *(("member", each) for each in members),
    ]:
        lb.set(object_id, **read(lb, kind, object_id))
    fixed = "address", "protocol_port", "subnet_id"
    batch = [read(lb, "member", each, *fixed) for each in members]
    assert lb.batch(lb.pools[port], *batch) == members


def test_what_get_returned_can_be_put_back(site, cloud):
    lb = build(site, "TCP", 80)
    lb.set(lb.member_id(site.b), monitor_port=80, monitor_address=site.b.v4)
    columns = "--columns=_uuid,vips,health_check,ip_port_mappings"
    rows = cloud.nb.ctl(columns, "find", "Load_Balancer", f"name={lb.id}")
    put_everything_back(lb, 80)
    assert cloud.nb.ctl(columns, "find", "Load_Balancer", f"name={lb.id}") == rows
    assert answers(site.near, lb.vip) == {"b:80"}


@pytest.mark.long
def test_a_strict_operator_accepts_that_too_whatever_was_stored_before(site, cloud, request):
    earlier = build(site, "TCP", 80)
    earlier.set(earlier.listeners[80], timeout_client_data=1234, allowed_cidrs=["10.0.0.0/8"])
    request.addfinalizer(cloud.restart_octavia)
    cloud.restart_octavia(ovn_options={"strict": "true"})
    for lb, port in (earlier, 80), (build(site, "UDP", 53), 53), (build(site, "HTTPS", 81), 81):
        # The second time, GET returns the defaults that Octavia has put in the place of null.
        put_everything_back(lb, port)
        put_everything_back(lb, port)
