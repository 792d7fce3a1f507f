"""The list of nodes, in `NB_Global`. API workers, agents and `ovn-lb` all read it there."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress

from ovn_lb_provider.helper import operations as ops
from ovn_lb_provider.helper import syntax
from ovn_lb_provider.helper.operations import Operation
from ovn_lb_provider.model.checks import Node


def read(marks: Mapping[str, str]) -> dict[str, Node]:
    nodes = {}
    for name, text in syntax.suffixed(marks, syntax.NODE).items():
        with suppress(LookupError, TypeError, ValueError):
            data, drained = json.loads(text), syntax.DRAINED + name in marks
            nodes[name] = Node(name, bool(data["alive"]), str(data["release"]), drained)
    return nodes


def note(nodes: Iterable[Node]) -> list[Operation]:
    """Write what the agent knows. Whether a node is drained is the operator's to say."""
    values = ((n.name, json.dumps({"alive": n.alive, "release": n.release})) for n in nodes)
    return _change({}, {syntax.NODE + name: text for name, text in values})


def set_drained(name: str, drained: bool) -> list[Operation]:
    mark = {syntax.DRAINED + name: "true"}
    return _change({}, mark) if drained else _change(mark, {})


def forget(name: str) -> list[Operation]:
    return _change({syntax.NODE + name: "", syntax.DRAINED + name: ""}, {})


def set_checkers_owner(project_id: str) -> list[Operation]:
    return _change({}, {syntax.CHECKERS_OWNER: project_id})


def _change(old: Mapping[str, str], new: Mapping[str, str]) -> list[Operation]:
    return [*ops.mutate("NB_Global", None, ops.map_changes("external_ids", old, new))]
