"""From provider to provider.

The other one is Octavia's amphora driver, which checks requests and makes real VIP ports. It has no
worker here, so it carries no traffic, and a thread marks its work as done.
"""

import threading

import pytest

from tests.kube.services.world import becomes, ours
from tests.scenario.api import eventually_answers

pytestmark = pytest.mark.long

FINISH = """
UPDATE octavia.listener SET provisioning_status = 'ACTIVE' WHERE load_balancer_id = '{0}';
UPDATE octavia.load_balancer SET provisioning_status = '{1}' WHERE id = '{0}';
"""


@pytest.fixture
def amphora(cloud):
    def work():
        while not done.wait(0.5):
            for lb in cloud.admin.load_balancer.load_balancers(provider="amphora"):
                if lb.provisioning_status == "PENDING_DELETE":
                    cloud.admin.network.delete_port(lb.vip_port_id)
                    cloud.mariadb.sql(FINISH.format(lb.id, "DELETED"))
                elif lb.provisioning_status.startswith("PENDING_"):
                    cloud.mariadb.sql(FINISH.format(lb.id, "ACTIVE"))

    enabled = "enabled_provider_drivers = "
    text = cloud.octavia_conf.read_text()
    cloud.octavia_conf.write_text(text.replace(enabled, f"{enabled}amphora:Amphora,"))
    cloud.stop("octavia-api")
    cloud.start("octavia-api")
    done, worker = threading.Event(), threading.Thread(target=work)
    worker.start()
    yield
    done.set()
    worker.join()


def test_a_new_provider_takes_over_the_floating_ip(amphora, site, driver, service):
    def moves_to(provider):
        driver.run(provider=provider)
        becomes(lambda: [lb.provider for lb in web.lbs()], [provider])
        (lb,) = web.lbs()
        assert (web.ready(), web.lb_id) == (address, lb.id)
        assert [ip.port_id for ip in web.neutron.ips(tags=web.tag)] == [lb.vip_port_id]
        return next(web.octavia.listeners(load_balancer_id=lb.id))

    driver.run()
    web = service(pods=[site.a], annotations=ours(timeout_client_data="1234"))
    address = web.ready()

    listener = moves_to("amphora")
    assert (listener.timeout_client_data, web.pool().lb_algorithm) == (1234, "ROUND_ROBIN")
    web.edit(ours(timeout_client_data=None))
    becomes(lambda: web.octavia.get_listener(listener.id).timeout_client_data, 50000)

    moves_to("ovn")
    eventually_answers(site.outsider, address, {"a:80"})
