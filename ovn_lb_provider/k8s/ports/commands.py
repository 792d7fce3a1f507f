"""`ovn-lb-kube pools`: sends a request to the running controller, and prints the answer."""

import argparse
import json
import re
import sys
from collections.abc import Sequence
from contextlib import closing, suppress

import tenacity

from ovn_lb_provider.errors import Rejected, Unavailable
from ovn_lb_provider.k8s import NAME
from ovn_lb_provider.k8s.ports.command_controller import ACTIONS, LIFETIME, QUERY, REQUEST
from ovn_lb_provider.k8s.ports.options import parse_ids
from ovn_lb_provider.k8s.runtime import kubeconfig
from ovn_lb_provider.k8s.runtime.errors import KubeError, NotFound
from ovn_lb_provider.k8s.runtime.kube import Json, Kube, key_of
from ovn_lb_provider.k8s.runtime.part import Commands

MAX_IDLE = 1000

_POLL = 0.1
_NAME = re.compile(r"[a-z0-9][-a-z0-9.]{0,252}")
_SPEC = ("action", "nodes", "networkID", "namespace", "count", "securityGroupID")
_POOL_COLUMNS = {
    "NODE": "node",
    "DRIVER": "driver",
    "NETWORK": "networkID",
    **{name.upper(): name for name in ("idle", "held", "recycling", "waiting", "failure")},
}
_PORT_COLUMNS = {
    "NODE": "node",
    "PORT": "portID",
    "STATE": "state",
    "ADDRESSES": "addresses",
    "VLAN": "vlanID",
    "POD": "pod",
    "SECURITY GROUPS": "securityGroupIDs",
}


def add_commands(commands: Commands) -> None:
    pools = commands.add_parser("pools", help="inspect and change the port pools")
    actions = pools.add_subparsers(required=True, metavar="ACTION", dest="action")

    def add(name: str, summary: str, timeout: int, nodes: bool = True) -> argparse.ArgumentParser:
        parser = actions.add_parser(name, help=summary, description=summary)
        if nodes:
            parser.add_argument("nodes", nargs="*", type=_name, metavar="NODE", help="default: all")
        parser.add_argument(
            "--kubeconfig", metavar="FILE", help="default: the first file that kubectl would read"
        )
        parser.add_argument("-o", "--output", choices=["table", "json"], default="table")
        parser.add_argument(
            "--timeout",
            type=lambda text: _number(text, LIFETIME),
            default=timeout,
            metavar="SECONDS",
            help="default: %(default)s",
        )
        parser.set_defaults(run=_run)
        return parser

    for parser in (
        add("list", "count each pool's ports", 10),
        add("show", "list the ports", 10),
        add("free", "delete the idle ports, and fill no more until a pod asks", 300),
    ):
        parser.add_argument(
            "--network", dest="networkID", type=_id, metavar="ID", help="only this network's pools"
        )
    populate = add("populate", "fill pools ahead of need", 300)
    populate.add_argument(
        "--count",
        type=lambda text: _number(text, MAX_IDLE),
        help="idle ports to have on each node (default: pool_batch, or pool_min if greater)",
    )
    populate.add_argument(
        "--namespace", type=_name, help="with this namespace's subnet and security groups"
    )
    drop = add("drop-group", "take a security group off all ports but those in use", 300, False)
    drop.add_argument("securityGroupID", type=_id, metavar="ID")


def _run(arguments: argparse.Namespace) -> int:
    spec = {name: value for name in _SPEC if (value := getattr(arguments, name, None))}
    with closing(
        Kube.connect(arguments.kubeconfig or kubeconfig.of_kubectl(), "--kubeconfig")
    ) as kube:
        answer = _ask(kube, spec, arguments.timeout)
    pools, ports, problems = (answer.get(name, []) for name in ("pools", "ports", "problems"))
    if arguments.action == "drop-group" and ports:
        problems.append("these ports keep the group while their pods have it")
    if arguments.output == "json":
        print(json.dumps({"pools": pools, "ports": ports, "problems": problems}, indent=2))
    elif arguments.action == "show" or ports:
        _print_table(_PORT_COLUMNS, ports)
    elif pools or not problems:
        _print_table(_POOL_COLUMNS, pools)
    for problem in problems:
        print(f"{NAME}: {problem}", file=sys.stderr)
    return 1 if problems else 0


def _ask(kube: Kube, spec: Json, timeout: int) -> Json:
    kind = QUERY if spec["action"] in ACTIONS[QUERY] else REQUEST
    try:
        made = kube.create(kind, {"metadata": {"generateName": f"{spec['action']}-"}, "spec": spec})
    except NotFound:
        raise Rejected(f"the cluster has no {kind.plural}: apply `{NAME} manifests`") from None
    poll = tenacity.Retrying(
        retry=tenacity.retry_if_result(lambda obj: bool(obj) and "status" not in obj),
        stop=tenacity.stop_after_delay(timeout),
        wait=tenacity.wait_fixed(_POLL),
        retry_error_callback=lambda _: None,
    )
    try:
        if answered := poll(kube.get, kind, key_of(made)):
            return dict(answered["status"])
        raise Unavailable(
            f"no answer within {timeout} s. Is the controller ready, with [ports] driver set? "
            "Work that it has begun goes on."
        )
    finally:
        # Otherwise a controller that starts later would act on it.
        with suppress(KubeError):
            kube.delete(kind, key_of(made))


def _print_table(columns: dict[str, str], objects: Sequence[Json]) -> None:
    def cell(value: object) -> str:
        return (",".join(value) or "-") if isinstance(value, list) else str(value)

    rows = [
        [*columns],
        *([cell(obj.get(name, "-")) for name in columns.values()] for obj in objects),
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def _id(text: str) -> str:
    with suppress(ValueError):
        (only,) = parse_ids(text)
        return only
    raise argparse.ArgumentTypeError(f"{text!r} is not one id; names are not looked up")


def _name(text: str) -> str:
    if _NAME.fullmatch(text):
        return text
    raise argparse.ArgumentTypeError(f"{text!r} cannot be the name of a Kubernetes object")


def _number(text: str, maximum: int) -> int:
    with suppress(ValueError):
        if 1 <= int(text) <= maximum:
            return int(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to {maximum}")
