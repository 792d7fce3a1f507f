"""Rows and ports whose load balancer Octavia does not have. Only an operator removes them."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial

from ovn_lb_provider.cli.session import Session
from ovn_lb_provider.errors import NewerRecord
from ovn_lb_provider.helper.topology import PROBE_PORTS, STORED, VIP_PORTS, VIP_USERS


@dataclass(frozen=True)
class Orphan:
    lb_id: str
    """Or for a probe port, the subnet's."""
    what: str
    remove: Callable[[], None]


def find(session: Session, known: Collection[str], chosen: Collection[str]) -> Iterator[Orphan]:
    """Yield what is not among Octavia's `known` ids. Remove each before asking for the next."""
    candidates = {*session.stored_ids(), *(str(key[0]) for key in session.index.scan(VIP_PORTS))}
    for lb_id in sorted(candidates - set(known)):
        if (chosen and lb_id not in chosen) or _is_busy(session, lb_id):
            continue
        with session.view() as topology:
            rows = sum(len(topology.find(each, lb_id)) for each in STORED)
            ports = [
                port.id
                for port in topology.find(VIP_PORTS, lb_id)
                if not port.up and set(topology.find(VIP_USERS, port.id)) <= {lb_id}
            ]
        # The list shows only the projects that the service user may see. The socket shows all.
        if (rows or ports) and session.context.driver_agent.load_balancer(lb_id) is None:
            parts = [f"{rows} rows"] * bool(rows) + [f"VIP port {each}" for each in ports]
            yield Orphan(lb_id, ", ".join(parts), partial(_remove, session, lb_id, ports))
    probe_ports = session.core.probe_ports
    for subnet_id in sorted(str(key[0]) for key in session.index.scan(PROBE_PORTS) if not chosen):
        if unused := probe_ports.unused(subnet_id):
            what = ", ".join(f"probe port {each}" for each in unused)
            yield Orphan(subnet_id, what, partial(probe_ports.collect, subnet_id))


def _is_busy(session: Session, lb_id: str) -> bool:
    """Whether it has a request that Octavia may yet commit, or is a later release's."""
    try:
        record = session.record(lb_id)
    except NewerRecord:
        return True
    return bool(record and record.request)


def _remove(session: Session, lb_id: str, port_ids: Collection[str]) -> None:
    for port_id in port_ids:
        session.context.neutron.delete_port(port_id)
    session.core.reconciler.discard(lb_id)
