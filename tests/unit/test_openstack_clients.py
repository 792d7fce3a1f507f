"""What the clients make of odd answers."""

from contextlib import suppress

import pytest
from keystoneauth1.exceptions import ConnectFailure
from octavia_lib.api.drivers.driver_lib import DriverLibrary

from ovn_lb_provider.errors import ApiRefused, ApiUnavailable, Unavailable
from ovn_lb_provider.openstack.driver_agent import DriverAgentClient
from ovn_lb_provider.openstack.neutron import Neutron
from ovn_lb_provider.openstack.octavia import Octavia
from tests import wire

SUBNET = {"id": "a", "network_id": "net", "cidr": "10.0.0.0/24", "project_id": "p"}
GONE = {"NeutronError": {"type": "PortNotFound", "message": "No such port."}}


def starting(hidden):
    """Neutron's policy hides everything from the first requests after its start."""
    calls = []

    def answer(*request):
        calls.append(request)
        return 200, {"subnets": [SUBNET] * (len(calls) > hidden)}

    return Neutron(wire.connection(answer))


def answering(status, body, client=Neutron):
    return client(wire.connection(lambda *request: (status, body)))


@pytest.mark.parametrize("ask", [lambda n: n.subnets(["a"]), lambda n: n.subnets_on("net")])
def test_an_empty_answer_is_not_believed(ask):
    assert [each.id for each in ask(starting(hidden=1))] == ["a"]
    with pytest.raises(Unavailable):
        ask(starting(hidden=9))


def test_an_object_is_missing_only_once_neutron_has_had_time_to_start():
    assert starting(hidden=2).get("subnets", "a") == SUBNET
    assert starting(hidden=0).get("subnets", "gone") is None
    assert starting(hidden=9).get("subnets", "a") is None


def test_nor_is_it_believed_that_an_expected_port_is_gone():
    with pytest.raises(Unavailable, match="no subnet at all"):
        answering(200, {"ports": [], "subnets": []}).expected_ports(id="p")
    assert answering(200, {"ports": [], "subnets": [SUBNET]}).expected_ports(id="p") == []


@pytest.mark.parametrize(("error", "attempts"), [(BlockingIOError, 2), (TimeoutError, 1)])
def test_a_status_is_sent_again_only_if_the_socket_refused_it(
    monkeypatch, tmp_path, error, attempts
):
    library, calls = DriverLibrary(*[str(tmp_path)] * 3), []

    def send(path, message):
        calls.append(message)
        if len(calls) == 1:
            raise error
        return {"status_code": 200}

    monkeypatch.setattr(library, "_send", send)
    with suppress(Unavailable):
        DriverAgentClient(library).send({})
    assert len(calls) == attempts


def test_a_subnet_that_is_gone_is_reported_so():
    assert starting(hidden=0).subnets(["gone"]) == []


def test_only_the_service_itself_can_say_that_something_is_gone():
    assert answering(404, GONE).call("DELETE", "ports/p") == {}
    with pytest.raises(ApiRefused, match="Neutron answered 404: Not Found"):
        answering(404, "a proxy's page").delete_port("p")
    fault = {"faultcode": "Client", "faultstring": "Not found."}
    assert answering(404, fault, Octavia).status("lb") is None
    with pytest.raises(ApiUnavailable):
        answering(404, "a proxy's page", Octavia).status("lb")


@pytest.mark.parametrize(
    ("method", "status", "error"),
    [("GET", 403, ApiUnavailable), ("PUT", 409, ApiRefused), ("PUT", 503, ApiUnavailable)],
)
def test_only_a_write_is_refused_and_only_by_a_4xx(method, status, error):
    with pytest.raises(error) as caught:
        answering(status, GONE).call(method, "ports/p")
    assert (caught.value.status, caught.value.kind) == (status, "PortNotFound")


def test_another_service_at_the_endpoint_is_named_as_such():
    with pytest.raises(ApiUnavailable, match="is not its API"):
        answering(200, {"servers": []}).ports()


@pytest.mark.parametrize(("method", "attempts"), [("GET", 2), ("POST", 1)])
def test_only_a_read_is_sent_again_after_a_lost_connection(method, attempts):
    seen = []

    def answer(*request):
        seen.append(request)
        raise ConnectFailure

    with pytest.raises(ApiUnavailable, match="Neutron did not answer"):
        Neutron(wire.connection(answer)).call(method, "ports")
    assert len(seen) == attempts


def test_the_routes_of_many_networks_cost_one_call_for_each_hundred():
    seen = []

    def answer(method, path, query, body):
        seen.append(query)
        plain = SUBNET | {"gateway_ip": None}
        return 200, {"subnets": [plain | {"network_id": each} for each in query["network_id"]]}

    routes = Neutron(wire.connection(answer)).subnet_routes([f"net{n}" for n in range(150)])
    assert (len(routes), len(seen)) == (150, 2)
