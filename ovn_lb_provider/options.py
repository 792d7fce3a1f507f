"""Reads one option of octavia.conf, with an error that an operator can read."""

from typing import Any

from oslo_config import cfg

from ovn_lb_provider.errors import BadConfiguration


def option_value(conf: cfg.ConfigOpts, section: str, name: str) -> Any:
    """Return an option's value, or None if there is no such option."""
    if name not in conf[section]:
        return None
    try:
        return conf[section][name]
    except cfg.NoSuchOptError:
        # The error would quote what follows the $, which may be part of a password.
        raise BadConfiguration(
            f"[{section}] {name} has a $ that names no option. Write $$ for a dollar sign."
        ) from None
    except cfg.ConfigFileValueError as error:
        # The type's complaint is plain. oslo.config wraps it in the repr of a location.
        raise BadConfiguration(f"[{section}] {name}: {error.__context__ or error}") from None
