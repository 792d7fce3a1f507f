"""The commands' arguments and columns. What they do is in the modules beside this one."""

import argparse
import logging
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, ClassVar

import yaml
from cliff import columns, command, lister, show

from ovn_lb_provider import config
from ovn_lb_provider.cli import control_plane, describe, doctor, hand_back, nodes, sync, tenant
from ovn_lb_provider.cli.errors import BadUsage
from ovn_lb_provider.cli.finding import Finding

Rows = Iterable[Sequence[object]]

_LB_HELP = "A load balancer's id or its beginning, its name, a VIP or a floating IP."


class _Table(lister.Lister):
    """A command that prints rows, and exits with 1 if it sets `failed`."""

    app: Any
    headings: ClassVar[Sequence[str]]
    when_empty: ClassVar[str]
    failed = False

    def rows(self, arguments: argparse.Namespace) -> Rows:
        raise NotImplementedError

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[Sequence[str], Rows]:
        parsed_args.fit_width |= self.app.stdout.isatty()
        rows = list(self.rows(parsed_args))
        if not rows and parsed_args.formatter == "table":
            self.app.stdout.write(self.when_empty)
        return self.headings, rows

    def run(self, parsed_args: argparse.Namespace) -> int:
        return super().run(parsed_args) or int(self.failed)


class _OfSome(_Table):
    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("lb", nargs="*", metavar="LB", help=f"{_LB_HELP} Default: all.")
        return parser


class List(_Table):
    """List the load balancers that OVN holds."""

    headings = ("ID", "Name", "Project", "VIPs", "Listeners", "Members", "Health", "State")
    when_empty = "OVN holds no load balancer of this provider."

    def rows(self, arguments: argparse.Namespace) -> Rows:
        session = self.app.session
        return (describe.summary(session, lb_id) for lb_id in session.stored_ids())


class _Nested(columns.FormattableColumn):  # type: ignore[type-arg]  # Generic from cliff 4.9.
    def human_readable(self) -> str:
        return str(yaml.safe_dump(self._value, sort_keys=False, width=1000)).strip()


class Show(show.ShowOne):
    """Show a load balancer's tree with its health, attachments, rows and mapped addresses."""

    app: Any

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("lb", metavar="LB", help=_LB_HELP)
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[Sequence[str], list[object]]:
        session = self.app.session
        found = describe.details(session, session.resolve(parsed_args.lb))
        return list(found), [
            _Nested(value) if isinstance(value, list | dict) else value for value in found.values()
        ]


class Diff(_OfSome):
    """Show what a reconcile from Octavia's state would change. Writes nothing."""

    headings = ("Load balancer", "What", "Now", "Wanted")
    when_empty = "OVN agrees with Octavia."

    def rows(self, arguments: argparse.Namespace) -> Rows:
        session = self.app.session
        found = list(sync.preview(session, [*map(session.resolve, arguments.lb)]))
        self.failed = bool(found)
        return found


class Sync(_OfSome):
    """Rebuild OVN's rows from Octavia's state, and report orphans."""

    headings = ("Object", "Outcome", "Detail")
    when_empty = "Octavia has no load balancer of this provider, and nothing is orphaned."

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "--remove-orphans",
            action="store_true",
            help="Delete the rows and ports of load balancers that Octavia does not have.",
        )
        return parser

    def rows(self, arguments: argparse.Namespace) -> Rows:
        session = self.app.session
        chosen = [*map(session.resolve, arguments.lb)]
        found = list(sync.sync(session, chosen, arguments.remove_orphans))
        self.failed = any(each.outcome == sync.FAILED for each in found)
        return found


class Doctor(_OfSome):
    """Find why there is no traffic, and say what to do about it."""

    headings = ("Severity", "Subject", "Cause", "Remedy")
    when_empty = "Nothing is wrong that can be seen from here."

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "--control-plane",
            action="store_true",
            help="Check only the services and the configuration, as for an alert.",
        )
        parser.add_argument(
            "--timeout",
            type=_seconds,
            metavar="SECONDS",
            help="How long each service may take to answer. Default: 10 with --control-plane, "
            "else 30.",
        )
        return parser

    def rows(self, arguments: argparse.Namespace) -> Rows:
        found = sorted(self._findings(arguments), key=lambda each: each.harmless)
        self.failed = not all(each.harmless for each in found)
        return [("note" if f.harmless else "problem", f.subject, f.cause, f.remedy) for f in found]

    def _findings(self, arguments: argparse.Namespace) -> Iterable[Finding]:
        app = self.app
        if arguments.control_plane:
            if arguments.lb:
                raise BadUsage("--control-plane examines no load balancer, so name none.")
            return control_plane.findings(
                self._session().context, app.conf, arguments.timeout or 10
            )
        timeout = arguments.timeout or 30
        if not app.is_tenant:
            return doctor.examine(self._session(), app.conf, arguments.lb, timeout)
        if not app.options.os_cloud and app.options.verbose_level:
            print("There is no octavia.conf, so this asks the public APIs.", file=app.stderr)
        return tenant.examine(app.options.os_cloud or os.getenv("OS_CLOUD"), arguments.lb, timeout)

    def _session(self) -> Any:
        """Open the session without warning of unknown options, which become findings."""
        unknown = set(config.unknown_options(self.app.conf))

        def is_other(record: logging.LogRecord) -> bool:
            return record.getMessage() not in unknown

        logger = logging.getLogger(config.__name__)
        logger.addFilter(is_other)
        try:
            return self.app.session
        finally:
            logger.removeFilter(is_other)


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) <= 3600:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0 and up to 3600")


class HandBack(_Table):
    """Rewrite all rows for ovn-octavia-provider. Stop Octavia everywhere first."""

    headings = ("Load balancer", "Object", "Loss")
    when_empty = "There is nothing to hand back."

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "--confirm", action="store_true", help="Go on. Without this, only list what is lost."
        )
        return parser

    def rows(self, arguments: argparse.Namespace) -> Rows:
        return hand_back.losses(self.app.session)

    def run(self, parsed_args: argparse.Namespace) -> int:
        super().run(parsed_args)
        self.app.stdout.flush()
        if not parsed_args.confirm:
            print("Nothing was changed. Add --confirm to go on.", file=self.app.stderr)
            return 1
        count = hand_back.hand_back(self.app.session)
        print(f"Handed back {count}. Now install ovn-octavia-provider.", file=self.app.stderr)
        return 0


class NodeList(_Table):
    """List the nodes, and how much work each has."""

    headings = ("Name", "Host", "State", "Drained", "Checkers", "Checks", "Proxies", "Release")
    when_empty = "No node has reached an agent."

    def rows(self, arguments: argparse.Namespace) -> Rows:
        return nodes.summaries(self.app.session)


class _OfNode(command.Command):
    app: Any

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("node", metavar="NODE", help="Its chassis's name, or its host's.")
        return parser

    def say(self, text: str) -> None:
        if self.app.options.verbose_level:
            print(text, file=self.app.stderr)


class NodeDrain(_OfNode):
    """Move a node's work to the others, and give it no more."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        text = "How long to wait until it has no work. Default: %(default)s."
        parser.add_argument("--timeout", type=_seconds, default=300, metavar="SECONDS", help=text)
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        self.say(nodes.drain(self.app.session, parsed_args.node, parsed_args.timeout))


class NodeUndrain(_OfNode):
    """Let a drained node take work again."""

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        self.say(nodes.undrain(self.app.session, parsed_args.node))


class NodeForget(_OfNode):
    """Remove a node that is down for good from the list."""

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        self.say(nodes.forget(self.app.session, parsed_args.node))


ALL: dict[str, type[command.Command]] = {
    "list": List,
    "show": Show,
    "diff": Diff,
    "sync": Sync,
    "doctor": Doctor,
    "hand-back": HandBack,
    "node list": NodeList,
    "node drain": NodeDrain,
    "node undrain": NodeUndrain,
    "node forget": NodeForget,
}
