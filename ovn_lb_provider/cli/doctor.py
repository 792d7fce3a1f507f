"""`doctor`: examines the installation, and has `diagnosis` examine each load balancer."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from importlib.metadata import entry_points

from oslo_config import cfg

from ovn_lb_provider.cli import describe, diagnosis
from ovn_lb_provider.cli.describe import State
from ovn_lb_provider.cli.finding import Finding
from ovn_lb_provider.cli.session import Session
from ovn_lb_provider.clients.octavia import PROVIDER
from ovn_lb_provider.errors import ProviderError
from ovn_lb_provider.helper.probes import port_of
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
_NO_SUCH_ID = "00000000-0000-0000-0000-000000000000"


def examine(session: Session, conf: cfg.ConfigOpts, chosen: Collection[str]) -> Iterator[Finding]:
    yield from _installation(conf)
    broken = dict(_connections(session))
    yield from broken.values()
    if "northbound database" in broken:
        return
    yield from _agents(session)
    ids = [*map(session.resolve, chosen)] or sorted({*session.stored_ids(), *session.names})
    work = partial(_load_balancer, session, "Neutron" not in broken)
    for lb_id, found in session.each("Examined", ids, work):
        if isinstance(found, ProviderError):
            found = [Finding("", f"It could not be examined: {found}", "Try again.")]
        yield from (each._replace(subject=f"{lb_id} {each.subject}".strip()) for each in found)


def _installation(conf: cfg.ConfigOpts) -> Iterator[Finding]:
    drivers = {each.value for each in entry_points(group="octavia.api.drivers", name=PROVIDER)}
    if len(drivers) > 1:
        yield Finding(
            "packages",
            f"Several packages register the driver {PROVIDER}, so Octavia cannot load it: "
            f"{', '.join(sorted(drivers))}.",
            f"Uninstall {PACKAGE}, install ovn-lb-provider again, and restart Octavia.",
        )
    lists = {"api_settings": "enabled_provider_drivers", "driver_agent": "enabled_provider_agents"}
    for group, name in lists.items():
        if group not in conf or name not in conf[group]:
            conf.register_opt(cfg.StrOpt(name, default=""), group)
        if PROVIDER not in [
            each.partition(":")[0].strip() for each in conf[group][name].split(",")
        ]:
            cause = f"[{group}] {name} lacks {PROVIDER} in the files that were given."
            yield Finding("configuration", cause, "Add it, and restart Octavia.")


def _connections(session: Session) -> Iterator[tuple[str, Finding]]:
    around = session.around
    checks: dict[str, tuple[Callable[[], object], str]] = {
        "northbound database": (
            partial(session.ping, around.settings.nb),
            "Check [ovn] ovn_nb_connection and its TLS files. API calls fail until then.",
        ),
        "southbound database": (
            partial(session.ping, around.settings.sb),
            "Check [ovn] ovn_sb_connection and its TLS files. Health is stale until then.",
        ),
        "Neutron": (around.neutron.ping, "Check Neutron, and [neutron] or else [service_auth]."),
        "Octavia's API": (
            partial(around.octavia.status, _NO_SUCH_ID),
            "Check the catalog and [service_auth]. Requests are slow until then.",
        ),
        "driver agent": (
            partial(around.sockets.load_balancer, _NO_SUCH_ID),
            "Start octavia-driver-agent. Run this on its host, as a user who may use its sockets.",
        ),
    }
    for name, (check, remedy) in checks.items():
        try:
            check()
        except ProviderError as error:
            why = str(error.__cause__ or "")
            yield name, Finding(name, str(error) if why in str(error) else f"{error} {why}", remedy)


def _agents(session: Session) -> Iterator[Finding]:
    if session.incumbent_is_active():
        yield Finding(
            "agent",
            f"The agent of {PACKAGE} is running on some host.",
            "Finish the takeover on every host. The two must never run together.",
        )
    if not session.agent_is_active():
        yield Finding(
            "agent",
            "No agent is active. Requests stay PENDING, and rows do not follow the cloud.",
            f"Run octavia-driver-agent with {PROVIDER} in enabled_provider_agents. See its log.",
        )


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
    with session.view() as topology:
        ports = [port_of(member, topology) for member in record.lb.members.values()]
    port_ids = {port.id for port in ports if port}
    openings = session.around.neutron.openings(port_ids) if ask_neutron and port_ids else {}
    if ask_neutron:
        session.learn_routes(record)
    with session.view() as topology:
        plan = session.plan(record, topology)
        return found + list(diagnosis.findings(record.lb, plan, openings, topology))
