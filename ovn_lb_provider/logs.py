"""Sends the log of `ovn-lb-kube` or `ovn-lb-node` to standard error, by oslo.log."""

import logging

from oslo_config import cfg
from oslo_log import log


def set_up_logging(program: str, debug: bool) -> None:
    conf = cfg.ConfigOpts()
    log.register_options(conf)
    conf([], default_config_files=[], default_config_dirs=[], use_env=False)
    conf.set_default("use_stderr", True)
    # Not oslo.log's own `debug`: the libraries would log whole requests, with their secrets.
    levels = ["=WARNING", f"{__package__}={'DEBUG' if debug else 'INFO'}"]
    conf.set_default("default_log_levels", levels)
    log.setup(conf, program)
    # oslo.log's formatter would repeat the error after every line logged in an `except` block.
    for handler in logging.getLogger().handlers:
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
