"""The commands `adopt` and `hand-back`. Without `--apply`, they only say what they would do."""

import argparse
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import tenacity

from ovn_lb_provider import config_file
from ovn_lb_provider.config_file import Sections
from ovn_lb_provider.errors import BadConfiguration, ProviderError
from ovn_lb_provider.k8s import NAME
from ovn_lb_provider.k8s.adoption import adopt, hand_back
from ovn_lb_provider.k8s.adoption.inventory import Inventory, Move, keys
from ovn_lb_provider.k8s.adoption.service_writes import ServiceMover
from ovn_lb_provider.k8s.runtime import kubeconfig
from ovn_lb_provider.k8s.runtime.kube import SERVICE, Kube, key_of
from ovn_lb_provider.k8s.runtime.login import Login
from ovn_lb_provider.k8s.runtime.part import Commands
from ovn_lb_provider.k8s.services import cpo
from ovn_lb_provider.k8s.services.objects import CLASS, FINALIZER, ID_ANNOTATION, Service
from ovn_lb_provider.openstack.neutron import Neutron
from ovn_lb_provider.openstack.octavia import Octavia

_AT_ONCE = 8
_CONTROLLER_SECONDS = 15
"""A controller that has not answered by then is taken not to run."""


def add_commands(commands: Commands, sections: Sections) -> None:
    summaries = {
        adopt.COMMAND: "take over cloud-provider-openstack's load balancers where they are",
        hand_back.COMMAND: "give load balancers to cloud-provider-openstack where they are",
    }
    for command, summary in summaries.items():
        parser = commands.add_parser(command, help=summary, description=summary)
        add = parser.add_argument
        add("services", nargs="*", metavar="NAMESPACE/NAME", help="default: all")
        add("--config-file", type=Path, required=True, metavar="FILE", help="the controller's")
        add("--kubeconfig", metavar="FILE", help="default: the first file that kubectl would read")
        add(
            "--cluster-name",
            default="kubernetes",
            metavar="NAME",
            help="cloud-provider-openstack's flag of that name (default: %(default)s)",
        )
        add("--apply", action="store_true", help="do it; without this, nothing is changed")
        parser.set_defaults(run=partial(_run, command, sections))


def _run(command: str, sections: Sections, arguments: argparse.Namespace) -> int:
    settings = config_file.load(arguments.config_file, sections)
    if not settings.services.subnet_id:
        raise BadConfiguration(f"{arguments.config_file}: [services] subnet_id is not set")
    connection = Login(settings.openstack).connection
    with closing(
        Kube.connect(arguments.kubeconfig or kubeconfig.of_kubectl(), "--kubeconfig")
    ) as kube:
        clients = kube, Octavia(connection), Neutron(connection)
        read = partial(Inventory, *clients, settings.services, arguments.cluster_name)
        planner = adopt.plan if command == adopt.COMMAND else hand_back.plan
        inventory = read()
        moves = _chosen(planner(inventory), arguments.services, inventory, command)
        if arguments.apply:
            if command == hand_back.COMMAND:
                inventory, moves = _stop_the_controller(inventory, moves, read)
            with ThreadPoolExecutor(_AT_ONCE) as pool:
                [*pool.map(partial(_apply, inventory, command), _possible(moves))]
    _report(inventory, moves, command, arguments.apply)
    return int(any(each.obstacles for each in moves))


def _chosen(
    moves: list[Move], named: Sequence[str], inventory: Inventory, command: str
) -> list[Move]:
    for key in named:
        if key not in inventory.services:
            raise BadConfiguration(
                f"there is no Service {key!r}" + "; write NAMESPACE/NAME" * ("/" not in key)
            )
        if not any(each.key == key for move in moves for each in move.services):
            whose = "cloud-provider-openstack" if command == adopt.COMMAND else NAME
            print(f"{key}: {whose} does not serve it, so there is nothing to do.")
    chosen = [move for move in moves if not named or any(e.key in named for e in move.services)]
    for move in chosen:
        if others := [each for each in move.services if named and each.key not in named]:
            move.obstacles.append(f"They share a load balancer, so name {keys(others)} too.")
    return chosen


def _possible(moves: Sequence[Move]) -> list[Move]:
    return [each for each in moves if not each.obstacles]


def _stop_the_controller(
    inventory: Inventory, moves: list[Move], read: Callable[[], Inventory]
) -> tuple[Inventory, list[Move]]:
    """Wait until it has left the Services alone, and then plan again from what it has left."""
    services = {each.key: each for move in _possible(moves) for each in move.services}
    for service in services.values():
        ServiceMover(inventory.kube, service, hand_back.COMMAND).begin({})

    def have_stopped() -> bool:
        now = (Service.parse(e) for e in inventory.kube.list(SERVICE) if key_of(e) in services)
        return all((each.condition or {}).get("reason") == "Moving" for each in now)

    tenacity.Retrying(
        retry=tenacity.retry_if_result(lambda stopped: not stopped),
        stop=tenacity.stop_after_delay(_CONTROLLER_SECONDS),
        wait=tenacity.wait_fixed(0.25),
        retry_error_callback=lambda _: None,
    )(have_stopped)
    inventory = read()
    again = _chosen(hand_back.plan(inventory), [*services], inventory, hand_back.COMMAND)
    return inventory, [each for each in moves if each.obstacles] + again * bool(services)


def _apply(inventory: Inventory, command: str, move: Move) -> None:
    movers = {each.key: ServiceMover(inventory.kube, each, command) for each in move.services}
    try:
        for key, mover in movers.items():
            mover.begin(move.annotations.get(key, {}))
        for write in move.in_cloud:
            write()
        for service in move.services:
            if command == adopt.COMMAND:
                # With our class, cloud-provider-openstack can go on running for the others.
                lb_class = service.lb_class or (None if inventory.options.classless else CLASS)
                theirs = cpo.ID_ANNOTATION, cpo.ADDRESS_ANNOTATION
                movers[service.key].finish((cpo.FINALIZER, FINALIZER), theirs, lb_class)
            else:
                movers[service.key].finish((FINALIZER, cpo.FINALIZER), [ID_ANNOTATION], None)
    except ProviderError as error:
        move.obstacles.append(f"It stopped halfway. Run this again. {error}")


def _report(inventory: Inventory, moves: Sequence[Move], command: str, applied: bool) -> None:
    done = "adopted" if command == adopt.COMMAND else "handed back"
    for move in moves:
        where = f", {move.lb['id']} at {inventory.address(move.lb)}" if move.lb else ""
        outcome = "NOT " if move.obstacles else "" if applied else "can be "
        print(f"{keys(move.services)}{where}: {outcome}{done}")
        for line in dict.fromkeys(move.obstacles or move.notes):
            print(f"  {line}")
    count = sum(len(each.services) for each in _possible(moves))
    total = sum(len(each.services) for each in moves)
    ending = "." if applied else ". Nothing was changed: add --apply."
    print(f"{count} of {total} Services {'were' if applied else 'can be'} {done}{ending}")
