"""The `[ovn]` options of octavia.conf, and the immutable settings that are read from them."""

import difflib
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from oslo_config import cfg, types
from oslo_log import log
from typing_extensions import Self

from ovn_lb_provider.errors import BadConfiguration
from ovn_lb_provider.model.fields import NO_OPS, FieldValidator
from ovn_lb_provider.model.objects import Kind
from ovn_lb_provider.model.policy import Policy
from ovn_lb_provider.options import option_value
from ovn_lb_provider.ovsdb.endpoint import Endpoint, Tls

LOG = log.getLogger(__name__)

GROUP = "ovn"

_TLS_FILES = {
    "private_key": "The PEM file with the private key",
    "certificate": "The PEM file with the certificate",
    "ca_cert": "The PEM file with the CA certificate",
}


_OCTAVIA_DEFAULTS = {
    **{(Kind.LISTENER, name): ("haproxy_amphora", name) for name in NO_OPS},
    (Kind.LISTENER, "connection_limit"): ("haproxy_amphora", "default_connection_limit"),
    (Kind.LISTENER, "tls_ciphers"): ("api_settings", "default_listener_ciphers"),
    (Kind.LISTENER, "tls_versions"): ("api_settings", "default_listener_tls_versions"),
    (Kind.LISTENER, "alpn_protocols"): ("api_settings", "default_listener_alpn_protocols"),
    (Kind.POOL, "tls_ciphers"): ("api_settings", "default_pool_ciphers"),
    (Kind.POOL, "tls_versions"): ("api_settings", "default_pool_tls_versions"),
    (Kind.POOL, "alpn_protocols"): ("api_settings", "default_pool_alpn_protocols"),
}
"""The group and the option of octavia.conf that hold each field's default."""


def _database_options(short: str, name: str, port: int) -> list[cfg.Opt]:
    connection = cfg.ListOpt(
        f"ovn_{short}_connection",
        default=[f"tcp:127.0.0.1:{port}"],
        item_type=types.String(),
        help=f"Where the OVN {name} database listens: tcp:HOST:PORT, ssl:HOST:PORT or unix:PATH. "
        "For a RAFT cluster, list every member.",
    )
    return [connection] + [
        cfg.StrOpt(
            f"ovn_{short}_{suffix}",
            default="",
            help=f"{text} for ssl: connections to the {name} database.",
        )
        for suffix, text in _TLS_FILES.items()
    ]


OPTIONS = [
    *_database_options("nb", "northbound", 6641),
    *_database_options("sb", "southbound", 6642),
    cfg.IntOpt(
        "ovsdb_connection_timeout",
        default=180,
        min=1,
        help="Seconds that the agent waits for a database's contents, or for a transaction.",
    ),
    cfg.IntOpt(
        "ovsdb_retry_max_interval",
        default=2,
        min=1,
        help="The longest pause, in seconds, between the agent's attempts to reconnect.",
    ),
    cfg.IntOpt(
        "ovsdb_probe_interval",
        default=60000,
        min=0,
        help="Milliseconds of silence after which the agent tests a connection. 0 turns that off.",
    ),
    cfg.FloatOpt(
        "api_timeout",
        default=5.0,
        min=0.1,
        help="Seconds that an API call waits for the northbound database before it fails.",
    ),
    cfg.BoolOpt(
        "strict",
        default=False,
        help="Refuse listener timeouts, connection limits and VIP QoS policies, which have no "
        "effect in OVN.",
    ),
    cfg.IntOpt(
        "max_members_per_pool",
        default=1000,
        min=1,
        max=2000,
        help="The most members that a pool may have. Open vSwitch 3.1 cannot list a group of "
        "1,024 or more, and crashes when asked to list one of 2,048.",
    ),
    cfg.IntOpt(
        "max_allowed_cidrs",
        default=100,
        min=0,
        max=1000,
        help="The most source ranges that a load balancer may have. Listeners with the same list "
        "count once. A range can cost each chassis 150 flows, or 720 in IPv6.",
    ),
    cfg.IntOpt(
        "max_load_balancer_cost",
        default=150000,
        min=1,
        help="The most that one load balancer may cost OVN. For each VIP, a listener "
        "costs 20, plus 1 for each member, or 10 with persistence. An IPv4 VIP counts twice.",
    ),
    cfg.ListOpt(
        "trusted_projects",
        default=[],
        item_type=types.String(),
        help="The ids of projects whose load balancers may use other projects' ports: as a VIP, "
        "as members to probe, and by centralising their floating IPs.",
    ),
    cfg.IntOpt(
        "chassis_timeout",
        default=15,
        min=0,
        help="Seconds for which a chassis may ignore the southbound database while at least half "
        "of the others answer, before its monitored members get no traffic. 0 turns that off.",
    ),
    cfg.FloatOpt(
        "chassis_heartbeat_rate",
        default=5.0,
        min=0.01,
        help="The most answers a second, on average, that the agent asks of all chassis together. "
        "Each is one write to the southbound database, which Neutron's workers also read. A "
        "chassis's metadata agent adds another.",
    ),
    cfg.BoolOpt(
        "fast_refusal",
        default=True,
        help="Refuse connections at once while a pool is empty or all down, instead of letting "
        "them time out. A flavor can override this.",
    ),
    cfg.BoolOpt(
        "round_robin_by_hash",
        default=True,
        help="Accept the algorithm ROUND_ROBIN, and serve it as SOURCE_IP_PORT: a hash of each "
        "connection, which spreads evenly but not in turn. With false, proxies serve it, or it "
        "is refused.",
    ),
    cfg.IntOpt(
        "audit_interval",
        default=300,
        min=1,
        help="Seconds for each round of the audit. A round compares 50 load balancers with "
        "Octavia's database, or as many more as it takes to get to all within a day. It also looks "
        "for stuck or unknown ones, which a cloud of 5,000 or more does less often.",
    ),
    cfg.IPOpt(
        "monitoring_address",
        default="127.0.0.1",
        help="Where the agent listens on monitoring_port. There is no authentication, so choose "
        "an address that only operators can reach.",
    ),
    cfg.PortOpt(
        "monitoring_port",
        default=0,
        help="The port of the agent's health endpoint and Prometheus metrics. 0 turns them off.",
    ),
    cfg.IPOpt(
        "node_api_address",
        default="127.0.0.1",
        help="Where the agent listens on node_api_port. Choose an address that the nodes reach.",
    ),
    cfg.PortOpt(
        "node_api_port",
        default=0,
        help="The port on which the agent serves nodes, over mutual TLS. 0 turns that off.",
    ),
    *(
        cfg.StrOpt(f"node_api_{suffix}", default="", help=f"{text} for node_api_port.")
        for suffix, text in _TLS_FILES.items()
    ),
    cfg.IntOpt(
        "node_timeout",
        default=6,
        min=4,
        help="Seconds without a poll after which a node is down: its verdicts no longer "
        "count, and its proxies get no traffic. After as long again, its work moves to others.",
    ),
]


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    return [(GROUP, OPTIONS)]


def register(conf: cfg.ConfigOpts) -> None:
    for option in OPTIONS:
        # Inside Neutron's repair tool, Neutron has registered the same names already.
        with suppress(cfg.DuplicateOptError):
            conf.register_opt(option, GROUP)


@dataclass(frozen=True)
class NodeApiSettings:
    address: str
    port: int
    tls: Tls


@dataclass(frozen=True)
class Settings:
    nb: Endpoint
    sb: Endpoint
    api_timeout: float
    field_validator: FieldValidator
    policy: Policy
    audit_interval: float
    chassis_timeout: float = 15
    chassis_heartbeat_rate: float = 5
    monitoring_address: str = "127.0.0.1"
    monitoring_port: int = 0
    node_api: NodeApiSettings | None = None
    node_timeout: float = 6

    @classmethod
    def read(cls, conf: cfg.ConfigOpts) -> Self:
        register(conf)
        options = conf[GROUP]
        for option in OPTIONS:
            # An empty value reads as None, even for a number.
            if option_value(conf, GROUP, option.dest) is None:
                conf.set_override(option.dest, option.default, GROUP)
        for complaint in unknown_options(conf):
            LOG.warning("%s", complaint)
        return cls(
            nb=_endpoint(conf, "nb", "OVN_Northbound"),
            sb=_endpoint(conf, "sb", "OVN_Southbound"),
            api_timeout=options.api_timeout,
            field_validator=FieldValidator(options.strict, _octavia_defaults(conf)),
            policy=Policy(
                max_members=options.max_members_per_pool,
                max_ranges=options.max_allowed_cidrs,
                round_robin=options.round_robin_by_hash,
                fast_refusal=options.fast_refusal,
                max_cost=options.max_load_balancer_cost,
                trusted_projects=frozenset(options.trusted_projects),
            ),
            audit_interval=options.audit_interval,
            chassis_timeout=options.chassis_timeout,
            chassis_heartbeat_rate=options.chassis_heartbeat_rate,
            monitoring_address=options.monitoring_address,
            monitoring_port=options.monitoring_port,
            node_api=_node_api(conf),
            node_timeout=options.node_timeout,
        )


def unknown_options(conf: cfg.ConfigOpts) -> Iterator[str]:
    """Yield a sentence for each name in `[ovn]` that is no option. oslo.config ignores those."""
    register(conf)
    folders = (sorted(Path(each).glob("*.conf")) for each in conf.config_dirs)
    for path in chain(conf.get("config_file") or [], *folders):
        sections: dict[str, dict[str, list[str]]] = {}
        # A service may have dropped the right to read its files since it started.
        with suppress(OSError):
            cfg.ConfigParser(str(Path(path).expanduser()), sections).parse()
        names = {name for each in sections if each.lower() == GROUP for name in sections[each]}
        for name in sorted(names - set(conf[GROUP])):
            alike = difflib.get_close_matches(name, [each.dest for each in OPTIONS], n=1)
            hint = f" Did you mean {alike[0]}?" if alike else ""
            yield f"{path}: [{GROUP}] has no option {name}, so it is ignored.{hint}"


def _endpoint(conf: cfg.ConfigOpts, short: str, database: str) -> Endpoint:
    options, name = conf[GROUP], f"ovn_{short}_connection"
    listed = options[name]
    remotes = tuple(listed.split(",") if isinstance(listed, str) else listed)
    for remote in remotes or [""]:
        found = re.fullmatch(r"unix:.+|(?:tcp|ssl):[^\s;/]+:(\d+)", remote)
        if not found or int(found[1] or 0) > 65535:
            raise BadConfiguration(
                f"[{GROUP}] {name} has {remote!r}. Use tcp:HOST:PORT, ssl:HOST:PORT or unix:PATH, "
                "with commas between several."
            )
    uses_tls = any(remote.startswith("ssl:") for remote in remotes)
    tls = _tls(conf, f"ovn_{short}", f"{name} uses ssl:") if uses_tls else None
    return Endpoint(
        database,
        remotes,
        tls,
        timeout=options.ovsdb_connection_timeout,
        max_backoff=options.ovsdb_retry_max_interval,
        probe_interval_ms=options.ovsdb_probe_interval,
    )


def _node_api(conf: cfg.ConfigOpts) -> NodeApiSettings | None:
    if not (port := conf[GROUP].node_api_port):
        return None
    tls = _tls(conf, "node_api", "node_api_port is set")
    return NodeApiSettings(conf[GROUP].node_api_address, port, tls)


def _tls(conf: cfg.ConfigOpts, prefix: str, reason: str) -> Tls:
    files = {suffix: conf[GROUP][f"{prefix}_{suffix}"] for suffix in _TLS_FILES}
    if missing := [f"{prefix}_{suffix}" for suffix, path in files.items() if not path]:
        raise BadConfiguration(f"[{GROUP}] {reason}, so set {', '.join(missing)}.")
    return Tls(**files)


def _octavia_defaults(conf: cfg.ConfigOpts) -> dict[tuple[Kind, str], object]:
    """Return what this Octavia puts in a field that the user left out, or set to null."""
    defaults = {}
    for field, (group, option) in _OCTAVIA_DEFAULTS.items():
        with suppress(cfg.NoSuchOptError):
            defaults[field] = conf[group][option]
    return defaults
