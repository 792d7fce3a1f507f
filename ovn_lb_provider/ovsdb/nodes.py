"""The list of nodes, in `NB_Global`. API workers, agents and `ovn-lb` all read it there."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from ovn_lb_provider import strict_json
from ovn_lb_provider.helper import operations as ops
from ovn_lb_provider.helper import syntax
from ovn_lb_provider.helper.operations import Operation
from ovn_lb_provider.model.checks import Node


@dataclass
class _Mark:
    alive: bool
    release: str
    proxies: tuple[int, bool, tuple[str, ...]] = 0, False, ()


def read(marks: Mapping[str, str]) -> dict[str, Node]:
    nodes = {}
    for name, text in syntax.suffixed(marks, syntax.NODE).items():
        with suppress(ValueError):
            mark, drained = strict_json.decode(text, _Mark), syntax.DRAINED + name in marks
            nodes[name] = Node(name, mark.alive, mark.release, drained, *mark.proxies)
    return nodes


def note(nodes: Iterable[Node]) -> list[Operation]:
    """Write what the agent knows. Whether a node is drained is the operator's to say."""
    return _change({}, {syntax.NODE + each.name: _encode(each) for each in nodes})


def _encode(node: Node) -> str:
    proxies = {"proxies": (node.max_proxies, node.full, node.zones)} if node.max_proxies else {}
    return json.dumps({"alive": node.alive, "release": node.release, **proxies})


def set_drained(name: str, drained: bool) -> list[Operation]:
    mark = {syntax.DRAINED + name: "true"}
    return _change({}, mark) if drained else _change(mark, {})


def forget(name: str) -> list[Operation]:
    return _change({syntax.NODE + name: "", syntax.DRAINED + name: ""}, {})


def set_checkers_owner(project_id: str) -> list[Operation]:
    return _change({}, {syntax.CHECKERS_OWNER: project_id})


def _change(old: Mapping[str, str], new: Mapping[str, str]) -> list[Operation]:
    return [*ops.mutate("NB_Global", None, ops.map_changes("external_ids", old, new))]
