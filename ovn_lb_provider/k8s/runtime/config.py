"""The controller's configuration file. Unlike oslo.config, it refuses what it does not know."""

import codecs
import configparser
import difflib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace

from oslo_config import cfg

from ovn_lb_provider.errors import BadConfiguration
from ovn_lb_provider.k8s import NAMESPACE

Sections = Mapping[str, Sequence[cfg.Opt]]
Config = SimpleNamespace
"""Read as `config.section.option`."""

HEALTH_PORT = 9797
SECTIONS: Sections = {
    "DEFAULT": [cfg.BoolOpt("debug", default=False, help="Log the controller's every step.")],
    "openstack": [
        cfg.StrOpt("cloud", help="An entry of clouds.yaml. Unset, the OS_* variables are used."),
        cfg.IntOpt("timeout", default=60, min=1, help="Seconds to wait for an answer."),
    ],
    "kubernetes": [
        cfg.StrOpt("kubeconfig", help="A kubeconfig file. Unset, the pod's account is used."),
        cfg.StrOpt("namespace", default=NAMESPACE, help="Where the replicas' Lease is."),
        cfg.IntOpt(
            "lease_duration",
            default=15,
            min=2,
            help="Seconds until a replica takes over from a leader that has died.",
        ),
        cfg.IntOpt(
            "watch_timeout",
            default=60,
            min=1,
            help="Seconds that a watch lasts. A stalled one is noticed a quarter later.",
        ),
    ],
    "health": [
        cfg.IPOpt("address", default="0.0.0.0", help="Where to listen. On IPv6 nodes, use ::."),
        cfg.PortOpt(
            "port", default=HEALTH_PORT, help="For /healthz, /readyz and /metrics. 0 is off."
        ),
    ],
}


def load(path: Path, sections: Sections) -> Config:
    """Every value is converted now, so that a bad one stops the start."""
    given = _read(path)
    for section, values in given.items():
        if section not in sections:
            raise BadConfiguration(
                f"{path}: there is no section [{section}]{_hint(section, sections)}"
            )
        names = [option.dest for option in sections[section]]
        for name in sorted(values.keys() - names):
            raise BadConfiguration(
                f"{path}: [{section}] has no option {name!r}{_hint(name, names)}"
            )

    def value(section: str, option: cfg.Opt) -> object:
        if not (text := given.get(section, {}).get(option.dest)):
            return option.default
        try:
            if "\n" in text and not isinstance(option, cfg.ListOpt | cfg.DictOpt):
                raise ValueError("an indented line continues the value above it")
            return option.type(text)
        except ValueError as error:
            raise BadConfiguration(
                f"{path}: [{section}] {option.dest} = {text!r}: {error}"
            ) from None

    return Config(
        **{
            section: SimpleNamespace(**{option.dest: value(section, option) for option in options})
            for section, options in sections.items()
        }
    )


def _read(path: Path) -> dict[str, dict[str, str]]:
    # No header can be empty, so [DEFAULT] is a section like the others, and lends them nothing.
    parser = configparser.ConfigParser(
        interpolation=None, default_section="", inline_comment_prefixes=("#", ";")
    )
    try:
        data = path.read_bytes()
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        parser.read_file(data.decode("utf-16" if wide else "utf-8-sig").splitlines(), str(path))
    except (OSError, UnicodeError, configparser.Error) as error:
        raise BadConfiguration(f"cannot read {path}: {error}") from None
    return {
        section: {name: _unquoted(text) for name, text in parser[section].items()}
        for section in parser.sections()
    }


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _hint(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f"; did you mean {close[0]}?" if close else f"; there are: {', '.join(known)}"
