"""What the tests of nodes share."""

from sandbox.waiting import wait_for
from tests.scenario.api import member, monitor, pool

ADMIN_PORT = 8080


def checked(*machines, type="HTTP", **fields):
    """A pool whose members are probed on their admin port."""
    members = (member(each, monitor_port=ADMIN_PORT) for each in machines)
    return pool(*members, healthmonitor=monitor(type=type, **fields))


def checkers(cloud, subnet):
    return list(cloud.admin.network.ports(name=f"ovn-lb-checker-{subnet.id}"))


def nodes_of(cloud, subnet):
    """The two nodes that probe from a subnet, once their ports are up."""

    def placed():
        hosts = {p.binding_host_id for p in checkers(cloud, subnet) if p.status == "ACTIVE"}
        found = [n for c, n in zip(cloud.chassis, cloud.nodes, strict=True) if c.host in hosts]
        return found if len(found) == 2 else None

    return wait_for(placed, "two checkers", 60)


def interfaces(chassis):
    """Its checkers' interfaces, in the kernel and in Open vSwitch."""
    listed = chassis.namespace.run("ip", "-brief", "link").split()
    ports = chassis.ovs.ctl("list-ports", "br-int").split()
    return [
        sorted(w.partition("@")[0] for w in ws if w.startswith("olb")) for ws in (listed, ports)
    ]
