"""The `ovn-lb-kube` command."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from oslo_log import log as logging

from ovn_lb_provider import config_file
from ovn_lb_provider.errors import BadConfiguration, ProviderError
from ovn_lb_provider.k8s import NAME
from ovn_lb_provider.k8s.adoption import commands as adoption
from ovn_lb_provider.k8s.multicluster import admission, crds
from ovn_lb_provider.k8s.parts import PARTS, SECTIONS
from ovn_lb_provider.k8s.runtime import manifests
from ovn_lb_provider.k8s.runtime.manager import Manager
from ovn_lb_provider.logs import set_up_logging

LOG = logging.getLogger(__name__)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    # The SDK warns of deprecations in its own code.
    warnings.filterwarnings("ignore", module="openstack")
    try:
        return int(arguments.run(arguments) or 0)
    except ProviderError as error:
        print(f"{NAME}: {error}", file=sys.stderr)
        return 2 if isinstance(error, BadConfiguration) else 1
    except KeyboardInterrupt:
        return 130


def _parser() -> argparse.ArgumentParser:
    version = metadata.version("ovn-lb-provider")
    parser = argparse.ArgumentParser(prog=NAME, description="Kubernetes on Octavia and Neutron.")
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    run = commands.add_parser("controller", help="run the controller")
    run.add_argument("--config-file", type=Path, required=True, metavar="FILE")
    run.add_argument(
        "--part",
        choices=[part.name for part in PARTS],
        help="run only this part, beside the others' processes (default: all that are turned on)",
    )
    run.set_defaults(run=_controller)

    show = commands.add_parser("manifests", help="print objects for `kubectl apply -f -`")
    show.add_argument("--image", default=f"localhost/{NAME}:{version}", help="default: %(default)s")
    show.add_argument(
        "--part",
        action="append",
        choices=[part.name for part in PARTS],
        help="only this part; it can be repeated (default: all)",
    )
    show.add_argument(
        "--no-mcs-crds",
        action="store_true",
        help="leave out ServiceExport and ServiceImport, for a cluster that has upstream's",
    )
    show.add_argument(
        "--admit", metavar="CLUSTER_ID", help="print instead what a hub needs to admit this member"
    )
    show.set_defaults(run=_manifests)

    adoption.add_commands(commands, SECTIONS)
    for part in PARTS:
        part.commands(commands)
    return parser


def _controller(arguments: argparse.Namespace) -> None:
    settings = config_file.load(arguments.config_file, SECTIONS)
    parts = [part for part in PARTS if settings[part.name][part.enabled_by]]
    if not parts:
        switches = " or ".join(f"[{part.name}] {part.enabled_by}" for part in PARTS)
        raise BadConfiguration(f"{arguments.config_file}: nothing is turned on; set {switches}")
    set_up_logging(NAME, settings.debug)
    if namespace := os.environ.get(manifests.NAMESPACE_VARIABLE):
        settings.set_default("namespace", namespace, "kubernetes")
    if arguments.part and not (parts := [each for each in parts if each.name == arguments.part]):
        # The manifests deploy every part unless they are told otherwise.
        LOG.warning(
            "[%s] is not turned on in %s, so this process idles",
            arguments.part,
            arguments.config_file,
        )
    manager = Manager(settings, arguments.part)
    for part in parts:
        part.setup(manager)
    manager.run()


def _manifests(arguments: argparse.Namespace) -> None:
    if arguments.admit is not None:
        objects = admission.admit(arguments.admit)
    else:
        parts = [part for part in PARTS if not arguments.part or part.name in arguments.part]
        objects = manifests.manifests(parts, arguments.image)
    if arguments.no_mcs_crds:
        objects = [each for each in objects if not crds.is_standard(each)]
    sys.stdout.write(manifests.render(objects))
