"""The options of `ovn-lb-node`."""

from contextlib import suppress
from pathlib import Path

from oslo_config import cfg
from yarl import URL

from ovn_lb_provider import config_file
from ovn_lb_provider.errors import BadConfiguration

_REQUIRED = "agents", "private_key", "certificate", "ca_cert"

SECTIONS: config_file.Sections = {
    "DEFAULT": [cfg.BoolOpt("debug", default=False, help="Log every verdict.")],
    "node": [
        cfg.ListOpt("agents", help="Every agent's HOST:PORT, with commas between them."),
        cfg.StrOpt("private_key", help="The PEM file with this node's private key."),
        cfg.StrOpt("certificate", help="The PEM file with its certificate."),
        cfg.StrOpt("ca_cert", help="The PEM file with the CA certificate of the agents."),
        cfg.StrOpt(
            "ovsdb_socket",
            default="/run/openvswitch/db.sock",
            help="The socket of this host's Open vSwitch database, beside those of its bridges.",
        ),
        cfg.StrOpt("bridge", default="br-int", help="OVN's integration bridge."),
        cfg.IntOpt(
            "max_probes_per_second",
            default=1500,
            min=1,
            help="For each project. Beyond it, that project's probes come less often. One with TLS "
            "counts as ten.",
        ),
        cfg.StrOpt("haproxy", default="haproxy", help="The program. Without it, no proxies run."),
        cfg.IntOpt("max_proxies", default=500, min=0, max=100_000, help="The most on this node."),
        cfg.StrOpt(
            "state_dir", default="/run/ovn-lb-node", help="For the proxies' files and keys."
        ),
        cfg.IntOpt(
            "first_uid",
            default=1_900_000_000,
            min=1000,
            help="Each proxy runs as its own user, from this id on. Nothing else may use them.",
        ),
        cfg.IPOpt("monitoring_address", default="127.0.0.1", help="For monitoring_port."),
        cfg.PortOpt(
            "monitoring_port", default=0, help="For /healthz, /readyz and /metrics. 0 is off."
        ),
    ],
}


def load(path: Path) -> cfg.ConfigOpts:
    conf = config_file.load(path, SECTIONS)
    if missing := [name for name in _REQUIRED if not conf.node[name]]:
        raise BadConfiguration(f"{path}: set {', '.join(missing)} in [node]")
    return conf


def agent_urls(conf: cfg.ConfigOpts) -> list[URL]:
    """Read `agents`. A list that runs over several lines need not have commas at their ends."""
    words = (word for each in conf.node.agents for word in each.split())
    return list(dict.fromkeys(map(_url, words)))


def _url(text: str) -> URL:
    with suppress(ValueError):
        url = URL(f"https://{text.removeprefix('https://')}")
        if url.host and url.explicit_port and url.path == "/" and not url.user:
            return url.origin()
    raise BadConfiguration(f"[node] agents has {text!r}. Use HOST:PORT, or [ADDRESS]:PORT in IPv6.")
