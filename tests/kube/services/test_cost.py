"""How many writes things take, counted on the wire."""

import pytest

from tests.kube.services.world import becomes, ours, port


@pytest.mark.long
def test_one_write_to_create_one_per_pool_to_change_and_none_to_restart(driver, service, tap):
    def addresses(first):
        return [f"10.0.1.{host}" for host in range(first, first + 50)]

    def settles_on(first):
        for pool in "TCP:80", "UDP:53":
            web.has_members(dict.fromkeys(addresses(first), 1), pool)

    driver.run()
    driver.process.stop()
    web = service(
        port(80),
        port(53, protocol="UDP"),
        selector=None,
        sessionAffinity="ClientIP",
        annotations=ours(health_monitor="true", health_monitor_delay="2"),
    )
    web.set_endpoints(addresses(20))
    driver.process.start()
    web.ready()
    assert tap.writes() == ["POST loadbalancers", "POST floatingips", "PUT floatingips", "PUT tags"]
    settles_on(20)

    web.set_endpoints(addresses(45))
    settles_on(45)
    assert tap.writes() == ["PUT members", "PUT members"]

    before = web.get()
    driver.process.stop()
    tap.writes()
    driver.process.start()
    becomes(lambda: driver.process.metric("reconciles_total", controller="services") >= 2, True)
    driver.process.stop()
    assert tap.writes() == []
    assert web.get() == before
