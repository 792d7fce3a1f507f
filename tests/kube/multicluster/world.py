"""What the tests look at."""

import time
from contextlib import contextmanager
from functools import partial

from ovn_lb_provider.k8s.multicluster import api, imports
from ovn_lb_provider.k8s.runtime.kube import ENDPOINT_SLICE, LEASE
from sandbox.waiting import wait_for

TIMEOUT = 60
A, B, C, D = (f"10.0.1.{host}" for host in range(11, 15))
QUEUES = [f"multicluster-{each}" for each in ("exports", "slices", "imports", "audit", "hub")]


def becomes(read, wanted):
    try:
        wait_for(lambda: read() == wanted, "a value", TIMEOUT, interval=0.2)
    except TimeoutError:
        assert (found := read()) == wanted, f"{found!r} did not become {wanted!r}"


def reaches(member, key, kind, reason):
    """Wait for a condition of the member's export to have this reason, and return it."""
    becomes(lambda: member.condition(key, kind).get("reason"), reason)
    return member.condition(key, kind)


def export(member, key, *addresses, **spec):
    member.add_service(key, **spec)
    made = member.set_slice(key, addresses, spec.get("ports", ()))
    member.export(key)
    return made


def export_headless(member, key, *addresses, **spec):
    return export(member, key, *addresses, clusterIP="None", **spec)


def imported_slices(member, key):
    namespace, name = key.split("/")
    return member.kube.list(ENDPOINT_SLICE, namespace, f"{imports.IMPORT_NAME}={name}")


def sees(member, key, **wanted):
    """Wait until the member's imported slices have these addresses, by source cluster."""

    def addresses():
        found = {}
        for each in imported_slices(member, key):
            source = found.setdefault(each["metadata"]["labels"][imports.SOURCE_CLUSTER], [])
            source += [endpoint["addresses"][0] for endpoint in each["endpoints"] or ()]
        return {cluster: sorted(listed) for cluster, listed in found.items()}

    becomes(addresses, wanted)


def hub_key(member, local_slice):
    return f"{member.home}/{api.slice_export_name(member.name, local_slice['metadata']['uid'])}"


def versions(clusterset):
    """Of all that the controllers write, but for Leases."""
    kinds = {clusterset.hub.admin: [api.EXPORTED_SERVICE, api.SLICE_EXPORT, api.SET_SERVICE]}
    for member in clusterset.members:
        kinds[member.kube] = [api.SERVICE_EXPORT, api.SERVICE_IMPORT, ENDPOINT_SLICE]
    return {
        (kind.name, each["metadata"]["uid"]): each["metadata"]["resourceVersion"]
        for kube, listed in kinds.items()
        for kind in listed
        for each in kube.list(kind)
    }


def restart(controllers):
    """Returns when each has finished a pass in each of its queues."""
    for each in controllers:
        each.stop()
        each.launch()
    for each in controllers:
        each.wait()
        for queue in (name for name in QUEUES if f'"{name}"' in each.get("/metrics")[1]):
            done = partial(each.metric, "reconciles_total", controller=queue, result="done")
            wait_for(done, f"a pass of {queue}")


@contextmanager
def short_leases(clusterset, seconds):
    def rejoin(**options):
        for member in clusterset.members:
            member.relay.mend()
            member.join(**options)
        restart([member.controller for member in clusterset.members])

    rejoin(member_lease_duration=seconds)
    try:
        yield
    finally:
        rejoin()


def outages(clusterset, term=12):
    """For longer than a Lease, all members are cut off, and then the hub's API server is down."""
    members, hub = clusterset.members, clusterset.hub

    def renewed(member):
        return hub.admin.get(LEASE, f"{member.home}/{api.MEMBER_LEASE}")["spec"]["renewTime"]

    def hear_all():
        for member in members:
            last = renewed(member)
            wait_for(lambda member=member, last=last: renewed(member) != last, "a renewal")

    with short_leases(clusterset, term):
        hear_all()
        for member in members:
            member.relay.cut()
        time.sleep(term + 2)  # The passing of time is itself the fault.
        for member in members:
            member.relay.mend()
        hear_all()

        hub.api.kill()
        time.sleep(term + 2)
        hub.api.start()
        hear_all()
