"""The entry points of `ovn-lb`, its global options, and its exit codes."""

import argparse
import logging
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property
from importlib.metadata import version
from typing import Any

from cliff import app, commandmanager
from oslo_config import cfg

from ovn_lb_provider.agent.core import Surroundings
from ovn_lb_provider.cli import commands
from ovn_lb_provider.cli.session import BadUsage, Session
from ovn_lb_provider.errors import BadConfiguration, ProviderError, Unavailable

_USAGE, _UNREACHABLE = 2, 3


class App(app.App):
    NAME = "ovn-lb"

    def __init__(
        self, around: Callable[[cfg.ConfigOpts], Surroundings] = Surroundings.read, **streams: Any
    ) -> None:
        manager = commandmanager.CommandManager("ovn_lb_provider.cli")
        for name, command in commands.ALL.items():
            manager.add_command(name, command)
        about = "Inspect and repair the load balancers of Octavia's ovn provider."
        super().__init__(about, version("ovn-lb-provider"), manager, deferred_help=True, **streams)
        self._around = around
        self._cleanup = ExitStack()
        self._failure: BaseException | None = None

    def build_option_parser(self, *arguments: Any, **options: Any) -> argparse.ArgumentParser:
        parser = super().build_option_parser(*arguments, **options)
        parser.allow_abbrev = False
        repeated: dict[str, Any] = {"action": "append", "default": [], "metavar": "PATH"}
        parser.add_argument(
            "--config-file", **repeated, help="Octavia's file. Default: /etc/octavia/octavia.conf"
        )
        parser.add_argument("--config-dir", **repeated, help="A folder of further *.conf files.")
        return parser

    def configure_logging(self) -> None:
        root = logging.getLogger()
        before = set(root.handlers)
        self._cleanup.callback(root.setLevel, root.level)
        super().configure_logging()
        for handler in set(root.handlers) - before:
            self._cleanup.callback(root.removeHandler, handler)
        if self.options.verbose_level < 2:
            root.setLevel(logging.WARNING)

    @cached_property
    def conf(self) -> cfg.ConfigOpts:
        conf = cfg.ConfigOpts()
        arguments = [f"--config-file={each}" for each in self.options.config_file]
        arguments += [f"--config-dir={each}" for each in self.options.config_dir]
        try:
            conf(arguments, project="octavia")
        except (cfg.Error, OSError, UnicodeError) as error:
            raise BadUsage(f"Cannot read the configuration: {error}") from error
        if not (conf.config_file or conf.config_dir):
            raise BadUsage("There is no /etc/octavia/octavia.conf. Name it with --config-file.")
        return conf

    @cached_property
    def session(self) -> Session:
        progress = self.stderr if self.options.verbose_level else None
        return self._cleanup.enter_context(Session(self._around(self.conf), progress))

    def interact(self) -> None:
        self.parser.error(f"name a command: {', '.join(commands.ALL)}")

    def clean_up(self, cmd: object, result: int, err: BaseException | None) -> None:
        self._failure = err

    def run(self, argv: list[str]) -> int:
        with self._cleanup:
            code = super().run(argv)
        match self._failure:
            case BadUsage() | BadConfiguration() | Unavailable(__cause__=BadConfiguration()):
                return _USAGE
            case Unavailable():
                return _UNREACHABLE
            case ProviderError():
                return 1
        return code


def main(argv: Sequence[str] | None = None) -> int:
    return App().run(list(sys.argv[1:] if argv is None else argv))


def sync_util(argv: Sequence[str] | None = None) -> int:
    """`octavia-ovn-db-sync-util`."""
    return main(["sync", *(sys.argv[1:] if argv is None else argv)])
