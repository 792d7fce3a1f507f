"""Each fault is a context manager: it strikes on entry, and is over on exit."""

import os
import signal
import subprocess
from contextlib import contextmanager, suppress

from sandbox.errors import SandboxError
from sandbox.waiting import wait_for
from tests.soak.world import COMPUTE, GATEWAYS, STEADY


def _killed(choose):
    @contextmanager
    def fault(world):
        (service := choose(world)).kill()
        yield
        service.launch()

    return fault


def _frozen(choose):
    @contextmanager
    def fault(world):
        (service := choose(world)).pause()
        yield
        service.resume()

    return fault


def _named(*names):
    """Choose among those of the services that there are."""
    return lambda world: world.random.choice([e for e in world.services if e.name in names])


def _active_agent(world):
    def last_activation(service):
        lines = service.log.read_text().splitlines()
        return max((each for each in lines if each.endswith("Northbound: active")), default="")

    agents = (each for each in world.services if each.name.startswith("driver-agent"))
    return max(agents, key=last_activation)


@contextmanager
def restart_the_cluster(world):
    for each in world.cloud.nb.members:
        each.kill()
    yield
    world.cloud.nb.start()


@contextmanager
def hide_the_status_sockets(world):
    driver_agent = list(world.cloud.workspace.path.glob("status*.sock"))
    for each in driver_agent:
        each.rename(each.with_suffix(".away"))
    yield
    for each in driver_agent:
        # An agent that was restarted meanwhile has made a new one.
        away = each.with_suffix(".away")
        away.unlink() if each.exists() else away.rename(each)


@contextmanager
def fail_a_commit(world):
    """Octavia writes an update after the driver has returned. A trigger makes that fail."""
    wait_for(world.user.doom_a_member_update, "a commit to fail", 90)
    yield


@contextmanager
def stall_neutron(world):
    """Invariant 14: a change that needs no Neutron is finished all the same."""
    neutron, seen = world.cloud.service("neutron"), world.switcher.seen
    neutron.pause()
    if not world.release:
        wanted = seen["served"] + 2
        try:
            wait_for(lambda: seen["served"] >= wanted, "a change while Neutron stalls", 25)
        except TimeoutError:
            seen["held up"] += 1
    yield
    neutron.resume()


@contextmanager
def sync_beside_the_agent(world):
    """Invariant 5: a second writer, which holds no lock, and is killed."""
    cloud = world.cloud
    command = [cloud.octavia_venv / "bin/ovn-lb", "--config-file", cloud.octavia_conf, "sync"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as sync:
        try:
            yield
        finally:
            sync.kill()


def _by_hand(*commands):
    @contextmanager
    def fault(world):
        listed = sorted(lb["id"] for each in world.users for lb in each.listed())
        for lb_id in world.random.sample(listed, min(2, len(listed))):
            command = world.random.choice(commands).format(
                lb=lb_id, record=f"ovn-lb-record-{lb_id}"
            )
            # The load balancer may just have been deleted, or have two rows of that name.
            with suppress(SandboxError):
                world.cloud.nb.ctl(*command.split())
        yield

    return fault


def _powered_off(*indexes):
    @contextmanager
    def fault(world):
        world.dark.add(chassis := world.cloud.chassis[world.random.choice(indexes)])
        chassis.power_off()
        yield
        chassis.power_on()
        world.dark.remove(chassis)

    return fault


def _node(world):
    """Any but the steady one, so that one is always left."""
    others = [each for n, each in enumerate(world.cloud.nodes) if n != STEADY]
    return world.random.choice([each for each in others if each.running] or others)


@contextmanager
def cut_a_node_off(world):
    (node := _node(world)).cut_off()
    yield
    node.reconnect()


def _to_a_proxy(number):
    """Nothing undoes this. The node has to."""

    @contextmanager
    def fault(world):
        nodes = [each for each in world.cloud.nodes if each.running]
        groups = sorted(group for node in nodes for group in node.proxies())
        for group in world.random.sample(groups, min(2, len(groups))):
            with suppress(ProcessLookupError):
                os.killpg(group, number)
        yield

    return fault


@contextmanager
def stop_a_server(world):
    world.sick.add(machine := world.random.choice(world.servers))
    machine.stop_serving(80)
    world.web[machine].status = 503
    yield
    machine.serve(80)
    world.web[machine].status = 200
    world.sick.remove(machine)


FAULTS = {
    "fail a commit": fail_a_commit,
    "edit rows": _by_hand(
        "clear Load_Balancer {lb} vips",
        "clear Load_Balancer {lb} ip_port_mappings",
        "clear Load_Balancer {lb} health_check",
        "set Load_Balancer {lb} protocol=udp",
        "set Load_Balancer {record} external_ids:balancer=garbage",
        "remove Load_Balancer {record} external_ids request",
        "remove Load_Balancer {record} external_ids revision",
    ),
    "delete rows": _by_hand("lb-del {lb}", "lb-del {record}", "lb-del {lb}-node-checks"),
    "stall Neutron": stall_neutron,
    "sync beside the agent": sync_beside_the_agent,
    "stop a server": stop_a_server,
    "power a chassis off": _powered_off(COMPUTE),
    "power a gateway off": _powered_off(*GATEWAYS),
    "kill a proxy": _to_a_proxy(signal.SIGKILL),
    "freeze a proxy": _to_a_proxy(signal.SIGSTOP),
    "kill a node": _killed(_node),
    "freeze a node": _frozen(_node),
    "cut a node off": cut_a_node_off,
    "pause northd": _frozen(lambda world: world.cloud.ovn.northd),
    "freeze the active agent": _frozen(_active_agent),
    "kill the active agent": _killed(_active_agent),
    "kill an API": _killed(_named("octavia-api", "octavia-api-2")),
    "kill the southbound server": _killed(_named("sb")),
    "kill Neutron": _killed(_named("neutron")),
    "kill Barbican": _killed(_named("barbican")),
    "kill the Kubernetes controller": _killed(lambda world: world.controller),
    "kill the leader": _killed(lambda world: world.cloud.nb.leader()),
    "restart the northbound cluster": restart_the_cluster,
    "hide the status sockets": hide_the_status_sockets,
}
"""In the order in which they can strike together: a leader is needed until the cluster stops."""

LASTING = {"stop a server", "power a chassis off", "power a gateway off"}
LASTING |= {"kill a node", "freeze a node", "cut a node off"}
"""These end last, and the promises hold before that too."""
BREAK_PROXIES = {"power a chassis off", "power a gateway off", "kill a proxy", "freeze a proxy"}
"""Only these may cost a proxied listener a request."""
NEED_TODAYS_RELEASE = {"kill Barbican", "sync beside the agent"}
NEED_TODAYS_RELEASE |= {name for name in FAULTS if "node" in name or "proxy" in name}
