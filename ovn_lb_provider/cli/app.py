"""The entry points of `ovn-lb`, its global options, and its exit codes."""

import argparse
import logging
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cliff import app, commandmanager
from oslo_config import cfg

from ovn_lb_provider.agent.core import AgentContext
from ovn_lb_provider.cli import commands
from ovn_lb_provider.cli.errors import BadUsage
from ovn_lb_provider.cli.session import Session
from ovn_lb_provider.errors import BadConfiguration, ProviderError, Unavailable

_USAGE, _UNREACHABLE = 2, 3
_OCTAVIAS_FOLDER = Path("/etc/octavia")


class App(app.App):
    NAME = "ovn-lb"

    def __init__(
        self, context: Callable[[cfg.ConfigOpts], AgentContext] = AgentContext.read, **streams: Any
    ) -> None:
        manager = commandmanager.CommandManager("ovn_lb_provider.cli")
        for name, command in commands.ALL.items():
            manager.add_command(name, command)
        about = "Inspect and repair the load balancers of Octavia's ovn provider."
        super().__init__(about, version("ovn-lb-provider"), manager, deferred_help=True, **streams)
        self._context = context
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
        parser.add_argument(
            "--os-cloud",
            metavar="NAME",
            help="Run doctor as a tenant, with this cloud of clouds.yaml and no access to OVN.",
        )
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
            # It warns of each failed attempt, before the error that we show.
            keystoneauth = logging.getLogger("keystoneauth")
            self._cleanup.callback(keystoneauth.setLevel, keystoneauth.level)
            keystoneauth.setLevel(logging.ERROR)

    @cached_property
    def is_tenant(self) -> bool:
        """Variables count only where Octavia has no trace: operators have an openrc sourced too."""
        names_files = bool(self.options.config_file or self.options.config_dir)
        if self.options.os_cloud is not None:
            if names_files or not self.options.os_cloud:
                raise BadUsage("Give either --os-cloud with a name, or Octavia's configuration.")
            return True
        # A user who may not look into Octavia's folder finds no file in it.
        has_octavia = names_files or _OCTAVIAS_FOLDER.exists()
        if has_octavia or cfg.find_config_files("octavia") or cfg.find_config_dirs("octavia"):
            return False
        return bool(os.environ.get("OS_CLOUD") or os.environ.get("OS_AUTH_URL"))

    @cached_property
    def conf(self) -> cfg.ConfigOpts:
        if self.options.os_cloud is not None:
            raise BadUsage(
                "With --os-cloud, there is only `doctor [LB ...]`. This needs OVN's databases: "
                "run it on one of Octavia's hosts, with --config-file."
            )
        conf = cfg.ConfigOpts()
        arguments = [f"--config-file={each}" for each in self.options.config_file]
        arguments += [f"--config-dir={each}" for each in self.options.config_dir]
        try:
            conf(arguments, project="octavia")
        except (cfg.Error, OSError, UnicodeError) as error:
            cause = str(error)
            if isinstance(error, UnicodeError) or "\\ufeff" in cause:
                cause = "Octavia's files must be in UTF-8, with no byte order mark."
            raise BadUsage(f"Cannot read the configuration: {cause}") from error
        if not (conf.config_file or conf.config_dir):
            raise BadUsage(
                "There is no /etc/octavia/octavia.conf. Name it with --config-file. As a tenant, "
                "run: ovn-lb --os-cloud NAME doctor"
            )
        return conf

    @cached_property
    def session(self) -> Session:
        progress = self.stderr if self.options.verbose_level else None
        return self._cleanup.enter_context(Session(self._context(self.conf), progress))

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
    """Run `ovn-lb sync` under the name `octavia-ovn-db-sync-util`."""
    return main(["sync", *(sys.argv[1:] if argv is None else argv)])
