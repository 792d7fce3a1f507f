"""Nobody waits for somebody else's trouble. tests/functional/test_waiting.py has every case."""

import pytest

from sandbox.waiting import wait_for
from tests.scenario.api import answers, eventually_answers, listener, member, pool


def test_a_frozen_neutron_holds_up_only_the_deletes_that_need_it(site, cloud):
    members = member(site.a), member(site.b, backup=True)
    lb = site.lb(listener(80, pool(*members, monitored=True)))
    lb.expect({lb.member_id(site.a): "ONLINE", lb.member_id(site.b): "ONLINE"})
    doomed = [site.lb() for _ in range(4)]
    cloud.service("neutron").pause()
    try:
        for each in doomed:
            each.delete(wait=False)
        site.a.stop_serving(80)
        eventually_answers(site.near, lb.vip, {"b:80"})
        lb.expect({lb.member_id(site.a): "ERROR"})
        assert {each.get()["provisioning_status"] for each in doomed} == {"PENDING_DELETE"}
    finally:
        cloud.service("neutron").resume()
    for each in doomed:
        site.tenant.settle_deleted(each.id)


@pytest.mark.long
@pytest.mark.timeout(1500)
@pytest.mark.parametrize(("listeners", "members"), [(200, 0), (1, 975)])
def test_a_huge_cascade_delete_holds_up_nobody_and_sends_nothing_twice(
    site, cloud, listeners, members
):
    backends = [member(site.a, port) for port in range(1, members + 1)]
    bare = [{"protocol": "TCP", "protocol_port": port} for port in range(2, listeners + 1)]
    huge = site.lb(listener(1, pool(*backends)), *bare, wait=False)
    site.tenant.settle(huge.id, timeout=300)
    other = site.lb(listener(80, pool(member(site.a))))
    log = cloud.log("driver-agent")
    offset = log.stat().st_size

    def is_deleted():
        query = f"SELECT provisioning_status FROM octavia.load_balancer WHERE id = '{huge.id}'"
        return "PENDING_DELETE" not in cloud.mariadb.sql(query)

    huge.delete(wait=False)
    other.add_member(other.pools[80], member(site.b))
    assert answers(site.near, other.vip) == {"a:80", "b:80"}
    assert not is_deleted()
    wait_for(is_deleted, "the delete to end", 1200, interval=2)
    assert b"will be tried again" not in log.read_bytes()[offset:]
