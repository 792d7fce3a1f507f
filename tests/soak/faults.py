"""Each fault is a context manager: it strikes on entry, and is over on exit."""

from contextlib import contextmanager, suppress

from sandbox.errors import SandboxError
from sandbox.waiting import wait_for


def _killed(name):
    @contextmanager
    def fault(soak):
        chosen = name(soak)
        soak.cloud.kill(chosen)
        yield
        soak.cloud.service(chosen).launch()

    return fault


def _active_agent(soak):
    def last_activation(name):
        lines = soak.cloud.log(name).read_text().splitlines()
        return max((each for each in lines if each.endswith("Northbound: active")), default="")

    return max(["driver-agent", "driver-agent-2"], key=last_activation)


@contextmanager
def restart_the_cluster(soak):
    for each in soak.cloud.nb.members:
        each.kill()
    yield
    soak.cloud.nb.start()


@contextmanager
def hide_the_status_sockets(soak):
    driver_agent = list(soak.cloud.workspace.path.glob("status*.sock"))
    for each in driver_agent:
        each.rename(each.with_suffix(".away"))
    yield
    for each in driver_agent:
        # An agent that was restarted meanwhile has made a new one.
        away = each.with_suffix(".away")
        away.unlink() if each.exists() else away.rename(each)


@contextmanager
def fail_a_commit(soak):
    """Octavia writes an update after the driver has returned. A trigger makes that fail."""
    wait_for(soak.user.doom_a_member_update, "a commit to fail", 60)
    yield


def _by_hand(*commands):
    @contextmanager
    def fault(soak):
        listed = sorted(lb["id"] for lb in soak.user.listed())
        for lb_id in soak.random.sample(listed, min(2, len(listed))):
            command = soak.random.choice(commands).format(lb=lb_id, record=f"ovn-lb-record-{lb_id}")
            # The load balancer may just have been deleted, or have two rows of that name.
            with suppress(SandboxError):
                soak.cloud.nb.ctl(*command.split())
        yield

    return fault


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
    "delete rows": _by_hand("lb-del {lb}", "lb-del {record}"),
    "kill the active agent": _killed(_active_agent),
    "kill an API": _killed(lambda soak: soak.random.choice(["octavia-api", "octavia-api-2"])),
    "kill the southbound server": _killed(lambda soak: "sb"),
    "kill Neutron": _killed(lambda soak: "neutron"),
    "kill the leader": _killed(lambda soak: soak.cloud.nb.leader().name),
    "restart the northbound cluster": restart_the_cluster,
    "hide the status sockets": hide_the_status_sockets,
}
"""In the order in which they can strike together: a leader is needed until the cluster stops."""
