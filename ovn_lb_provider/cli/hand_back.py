"""`hand-back`. Each load balancer is one transaction, so an interrupted run is simply repeated."""

from functools import partial

import tenacity

from ovn_lb_provider.cli import describe
from ovn_lb_provider.cli.describe import State
from ovn_lb_provider.cli.errors import BadUsage
from ovn_lb_provider.cli.session import Session
from ovn_lb_provider.errors import ProviderError, Rejected, RevisionConflict
from ovn_lb_provider.helper import canary
from ovn_lb_provider.helper.topology import CHECKER_PORTS, PROBE_PORTS, RECORD
from ovn_lb_provider.ovsdb import records
from ovn_lb_provider.takeover import adoption
from ovn_lb_provider.takeover import hand_back as theirs
from ovn_lb_provider.takeover import losses as lost

_UNREADABLE = State.NO_RECORD, State.CORRUPT_RECORD, State.NEWER_RECORD


def losses(session: Session) -> list[tuple[str, str, str]]:
    held = [record for lb_id in _recorded(session) if (record := session.record(lb_id))]
    general = [("all", *each) for each in lost.EVERYWHERE if held]
    with session.view() as now:
        return general + [(r.lb.id, *each) for r in held for each in lost.losses(r, now)]


def hand_back(session: Session) -> int:
    """Rewrite every load balancer, and return how many there were."""
    if session.agent_is_active():
        raise BadUsage("An agent is active, and would take everything over again. Stop Octavia.")
    if session.incumbent_is_active():
        raise BadUsage(f"The agent of {adoption.PACKAGE} is already running. Stop Octavia.")
    ids, probe_ports = _recorded(session), session.core.probe_ports
    held = filter(None, map(session.record, ids))
    if found := [f"{r.lb.id}, {what}: {why}" for r in held for what, why in lost.obstacles(r.lb)]:
        raise Rejected("\n".join(["Nothing was handed back, because of these:", *found]))
    # Neutron is needed at the end, so find out now if it is away.
    session.context.neutron.ping()
    failures = [
        f"{lb_id}: {result}"
        for lb_id, result in session.each("Handed back", ids, partial(one, session))
        if isinstance(result, ProviderError)
    ]
    if failures:
        raise Rejected("\n".join(["Some were not handed back. Run this again.", *failures]))
    with session.view() as topology:
        removal = canary.removal(topology)
    if removal:
        session.core.nb.commit(removal)
    for key in session.index.scan(CHECKER_PORTS):
        session.core.checkers.collect(str(key[0]))
    for subnet_id in (str(key[0]) for key in session.index.scan(PROBE_PORTS)):
        probe_ports.collect(subnet_id)
        with session.view() as topology:
            ports = topology.find(PROBE_PORTS, subnet_id)
        if ports and not any(port.advertised for port in ports):
            name = adoption.PROBE_PREFIX + subnet_id
            fields = {"name": name, "device_id": name, "device_owner": adoption.PROBE_OWNER}
            session.context.neutron.update_port(min(port.id for port in ports), **fields)
    return len(ids)


@tenacity.retry(
    retry=tenacity.retry_if_exception_type(RevisionConflict),
    stop=tenacity.stop_after_attempt(5),
    reraise=True,
)
def one(session: Session, lb_id: str) -> None:
    with session.view() as topology:
        if (stored := topology.first(RECORD, lb_id)) is None:
            return
        record = records.decode(lb_id, stored)
        lacking = theirs.probes(record.lb, topology).lacking
    session.core.probe_ports.provide(lacking)
    with session.view() as topology:
        operations = theirs.operations(record, session.context.settings.policy, topology)
    session.core.nb.commit(records.write(lb_id, stored, None)[0] + operations)


def _recorded(session: Session) -> list[str]:
    """List the load balancers. Refuse if rows of ours have no record to rewrite them from."""
    states = {lb_id: describe.state(session, lb_id)[0] for lb_id in session.stored_ids()}
    if stuck := [f"{lb_id} ({state})" for lb_id, state in states.items() if state in _UNREADABLE]:
        raise BadUsage(
            f"These cannot be handed back: {', '.join(stuck)}. With Octavia running on the latest "
            "release, run: ovn-lb sync --remove-orphans"
        )
    return sorted(str(key[0]) for key in session.index.scan(RECORD))
