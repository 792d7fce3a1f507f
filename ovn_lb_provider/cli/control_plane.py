"""The doctor's checks of the installation and its services. None costs more in a larger cloud."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from functools import partial
from importlib.metadata import entry_points
from typing import NamedTuple

from oslo_config import cfg

from ovn_lb_provider import config
from ovn_lb_provider.agent.core import LOCK, AgentContext
from ovn_lb_provider.background import in_background
from ovn_lb_provider.cli.finding import Finding
from ovn_lb_provider.errors import BadConfiguration, ProviderError, explain
from ovn_lb_provider.helper import operations as ops
from ovn_lb_provider.openstack.octavia import PROVIDER
from ovn_lb_provider.options import option_value
from ovn_lb_provider.ovsdb import locks, nodes, northd, rpc
from ovn_lb_provider.ovsdb.endpoint import Endpoint
from ovn_lb_provider.takeover import adoption

NORTHBOUND, NEUTRON = "northbound database", "Neutron"
_NO_SUCH_ID = "00000000-0000-0000-0000-000000000000"


class _Check(NamedTuple):
    subject: str
    run: Callable[[], object]
    """Raises a ProviderError that says what is wrong."""
    remedy: str
    asks_northbound: bool = False


def findings(context: AgentContext, conf: cfg.ConfigOpts, timeout: float) -> list[Finding]:
    """Ask all services at once, and give each `timeout` seconds to answer."""
    found = [*_of_packages(), *_of_configuration(conf)]
    running = {in_background(check.run): check for check in _checks(context, timeout)}
    done, _ = wait(running, timeout)
    for future, check in running.items():
        if check.asks_northbound and NORTHBOUND in {each.subject for each in found}:
            continue
        if cause := _failure(future) if future in done else f"No answer within {timeout:g} s.":
            found.append(Finding(check.subject, cause, check.remedy))
    return found


def _of_packages() -> Iterator[Finding]:
    drivers = {each.value for each in entry_points(group="octavia.api.drivers", name=PROVIDER)}
    if len(drivers) > 1:
        yield Finding(
            "packages",
            f"Several packages register the driver {PROVIDER}, so Octavia cannot load it: "
            f"{', '.join(sorted(drivers))}.",
            f"Uninstall {adoption.PACKAGE}, install ovn-lb-provider again, and restart Octavia.",
        )


def _of_configuration(conf: cfg.ConfigOpts) -> Iterator[Finding]:
    lists = {
        "api_settings": cfg.DictOpt("enabled_provider_drivers"),
        "driver_agent": cfg.ListOpt("enabled_provider_agents"),
    }
    for group, option in lists.items():
        if group not in conf or option.name not in conf[group]:
            conf.register_opt(option, group)
        try:
            if PROVIDER not in (option_value(conf, group, option.name) or ()):
                cause = f"[{group}] {option.name} lacks {PROVIDER} in the files that were given."
                yield Finding("configuration", cause, "Add it, and restart Octavia.")
        except BadConfiguration as error:
            yield Finding("configuration", str(error), "Correct it, and restart Octavia.")
    for cause in config.unknown_options(conf):
        remedy = "Correct or remove it, and restart Octavia."
        yield Finding("configuration", cause, remedy, harmless=True)


def _checks(context: AgentContext, timeout: float) -> list[_Check]:
    nb, sb = context.settings.nb, context.settings.sb
    # So that a frozen member of a cluster is given up while the others' answers still count.
    per_server = min(context.settings.api_timeout, timeout / 2)

    def ping(endpoint: Endpoint) -> None:
        with rpc.connect(endpoint, timeout * 0.9):
            pass

    def require_northd() -> None:
        if not northd.answers(nb, timeout * 0.9):
            raise ProviderError(
                "No ovn-northd is at work, so no change reaches the chassis, though Octavia "
                "shows ACTIVE."
            )

    def forbid_incumbent() -> None:
        # Twice, because another doctor holds a free lock for the moment in which it asks.
        if all(locks.is_locked(nb, adoption.LOCK, per_server) for _ in range(2)):
            raise ProviderError(f"The agent of {adoption.PACKAGE} is running on some host.")

    def require_agent() -> None:
        if not locks.is_locked(nb, LOCK, per_server):
            raise ProviderError(
                "No agent is active. Requests stay PENDING, and rows do not follow the cloud."
            )

    def require_nodes() -> None:
        (found,) = rpc.transact(nb, per_server, [ops.select("NB_Global", [], "external_ids")])
        known = nodes.read({k: v for row in found["rows"] for k, v in row["external_ids"][1]})
        if down := sorted(name for name in known if known[name].state == "down"):
            raise ProviderError(f"These do not poll the active agent: {', '.join(down)}.")

    return [
        _Check(
            NORTHBOUND,
            partial(ping, nb),
            "Check [ovn] ovn_nb_connection and its TLS files. API calls fail until then.",
        ),
        _Check(
            "southbound database",
            partial(ping, sb),
            "Check [ovn] ovn_sb_connection and its TLS files. Health is stale until then.",
        ),
        _Check(
            "northd",
            require_northd,
            "Start it, or see its log and `ovn-appctl -t ovn-northd status`. If it is only busy, "
            "raise --timeout.",
            asks_northbound=True,
        ),
        _Check(
            NEUTRON, context.neutron.ping, "Check Neutron, and [neutron] or else [service_auth]."
        ),
        _Check(
            "Octavia's API",
            partial(context.octavia.status, _NO_SUCH_ID),
            "Check the catalog, [octavia] and [service_auth]. Requests are slow until then.",
        ),
        _Check(
            "driver agent",
            partial(context.driver_agent.load_balancer, _NO_SUCH_ID),
            "Start octavia-driver-agent. Run this on its host, as a user who may use its sockets.",
        ),
        _Check(
            "agent",
            forbid_incumbent,
            "Finish the takeover on every host. The two must never run together.",
            asks_northbound=True,
        ),
        _Check(
            "agent",
            require_agent,
            f"Run octavia-driver-agent with {PROVIDER} in enabled_provider_agents. See its log.",
            asks_northbound=True,
        ),
        _Check(
            "nodes",
            require_nodes,
            "Start ovn-lb-node there, or see its log. Drain one that is meant to be down.",
            asks_northbound=True,
        ),
    ]


def _failure(future: Future[object]) -> str | None:
    try:
        future.result()
    except ProviderError as error:
        return explain(error)
    return None
