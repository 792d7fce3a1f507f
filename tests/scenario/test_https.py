"""HTTPS that the members terminate is TCP to OVN."""

import pytest
from openstack import exceptions

from tests.scenario.api import answers, eventually_answers, listener, member, pool


def test_https_is_balanced_checked_filtered_and_refused_as_tcp(site, ways, ovn_lb):
    lb = site.lb(
        listener(80, pool(member(site.a), member(site.b), protocol="HTTPS", monitored=True)),
        listener(81, pool(member(site.a, 81), protocol="HTTPS"), protocol="TCP"),
        listener(443, pool(member(site.c)), protocol="HTTPS", allowed_cidrs=["10.0.0.0/24"]),
        listener(444, pool(protocol="HTTPS")),
    )
    inside, outside = ways(lb)
    for client, address in inside, outside:
        eventually_answers(client, address, {"a:80", "b:80"})
        assert answers(client, address, 81) == {"a:81"}
        with pytest.raises(ConnectionRefusedError):
            client.connect(address, 444)
    assert answers(*inside, 443) == {"c:80"}
    assert answers(*outside, 443, count=3) == {None}

    with pytest.raises(exceptions.ConflictException):
        lb.add("listeners", protocol="TCP", protocol_port=443)
    lb.remove(lb.listeners[444])
    lb.remove(lb.pools[444])
    lb.expect({lb.member_id(site.a): "ONLINE", lb.member_id(site.b): "ONLINE"})
    code, (note,) = ovn_lb("doctor", lb.id)
    assert (code, note["Subject"]) == (0, f"{lb.id} listener HTTPS:443")

    site.b.stop_serving(80)
    lb.expect({lb.member_id(site.b): "ERROR", lb.listeners[80]: "DEGRADED"})
    eventually_answers(*inside, {"a:80"})
