"""The operator's `doctor`: the control plane, and then each load balancer as OVN holds it."""

from collections.abc import Collection, Iterator
from functools import partial

from oslo_config import cfg

from ovn_lb_provider.cli import control_plane, describe, diagnosis
from ovn_lb_provider.cli.describe import State
from ovn_lb_provider.cli.finding import Finding
from ovn_lb_provider.cli.ingress_rules import read_ingress_rules
from ovn_lb_provider.cli.session import Session
from ovn_lb_provider.errors import ProviderError
from ovn_lb_provider.takeover.adoption import PACKAGE

_SYNC = "If the agent's log does not say why, run: ovn-lb sync"
_STATES = {
    State.CORRUPT_RECORD: ("Its record cannot be read. Its rows serve on unchanged.", _SYNC),
    State.NEWER_RECORD: (
        "A later release wrote its record.",
        "Upgrade ovn-lb-provider on all hosts.",
    ),
    State.NOT_ADOPTED: (f"Its rows are still those of {PACKAGE}.", _SYNC),
    State.NO_RECORD: ("OVN has no record of it, or Octavia no longer has it.", _SYNC),
    State.OUT_OF_SYNC: ("Its rows differ from its record: see ovn-lb diff.", _SYNC),
}


def examine(
    session: Session, conf: cfg.ConfigOpts, chosen: Collection[str], timeout: float
) -> Iterator[Finding]:
    yield from (central := control_plane.findings(session.context, conf, timeout))
    broken = {each.subject for each in central}
    if control_plane.NORTHBOUND in broken:
        return
    ids = [*map(session.resolve, chosen)] or sorted({*session.stored_ids(), *session.names})
    work = partial(_load_balancer, session, control_plane.NEUTRON not in broken)
    for lb_id, found in session.each("Examined", ids, work):
        if isinstance(found, ProviderError):
            found = [Finding("", f"It could not be examined: {found}", "Try again.")]
        yield from (each.of(lb_id) for each in found)


def _load_balancer(session: Session, ask_neutron: bool, lb_id: str) -> list[Finding]:
    state, record = describe.state(session, lb_id)
    found = []
    if state in _STATES:
        found.append(Finding("", *_STATES[state]))
    elif state is not State.IN_SYNC:
        remedy = "Wait. If it lasts, the agent's log says why."
        found.append(Finding("", f"It is busy: {state}.", remedy, harmless=True))
    if record is None or record.deleting:
        return found
    if ask_neutron:
        session.learn_routes(record)
    with session.view() as topology:
        plan = session.plan(record, topology)
        port_ids = diagnosis.port_ids(record.lb, plan, topology)
        ingress_rules = read_ingress_rules(session.context.neutron, port_ids) if ask_neutron else {}
        return found + list(
            diagnosis.findings(record.lb, plan, ingress_rules, topology, record.reported)
        )
