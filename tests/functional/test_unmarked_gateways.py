"""Neutron 22 does not say on a router's port whether it is a gateway. Its peer's owner does."""

from ovn_lb_provider.helper.topology import ACTIVE, GATEWAYS_OF, INTERFACES_OF

A = "10.0.0.10"


def networks(rig, lookup):
    rig.settle()
    with rig.agent.index.view() as topology:
        return {port.network_id for port in topology.find(lookup, "router")}


def add_unmarked_gateway(rig):
    rig.neutron.add_network("public", "172.24.4.0/24", provider=True)
    rig.neutron.link("router", "public", gateway=True, host=200, marked=False)


def test_a_members_floating_ip_is_centralised_and_the_external_network_left_alone(rig):
    add_unmarked_gateway(rig)
    rig.neutron.add_floating_ip("router", rig.machines[A].id, A, "172.24.4.2", distributed=True)
    ids = rig.lb(A, monitored=False)
    rig.add_floating_ip(ids.lb)
    rig.settle()
    assert rig.nat("172.24.4.2")["external_mac"] == []
    attached = {each for row in rig.serving(ids.lb) for each in row["attached_to"]}
    assert attached == {"front", "back", "router"}


def test_a_port_follows_its_peer_and_never_passes_for_an_interface(rig):
    add_unmarked_gateway(rig)
    rig.neutron.unlink("router", "back")
    rig.neutron.link("router", "back", marked=False)
    for _ in range(2):
        assert networks(rig, GATEWAYS_OF) == {"public"}
        assert networks(rig, INTERFACES_OF) == {"front", "back"}
        rig.nb_server.kill()
        assert rig.agent.index.wait_for(lambda topology: not topology.first(ACTIVE), 30)
        rig.nb_server.start()
        rig.wait_until_connected()

    # Neutron removes the two sides of a gateway in two transactions.
    rig.nb_server.ctl("lsp-del", "router-public")
    assert networks(rig, GATEWAYS_OF) == set()
    assert networks(rig, INTERFACES_OF) == {"front", "back"}

    owner = 'external_ids:"neutron:device_owner"="network:router_gateway"'
    rig.nb_server.ctl(
        *("lsp-add", "neutron-public", "router-public", "--"),
        *("set", "Logical_Switch_Port", "router-public", "type=router", owner),
    )
    assert networks(rig, GATEWAYS_OF) == {"public"}
