"""Chooses the subnets of an external network, in cloud-provider-openstack's two notations."""

import re
from collections.abc import Callable
from fnmatch import fnmatchcase

from ovn_lb_provider.openstack import Json

Test = Callable[[Json], bool]

_MOST_REPEATS = 4


def by_name(text: str) -> Test:
    """A glob, or after `~` a regular expression. A leading `!` inverts it."""
    pattern, wanted = text.removeprefix("!"), not text.startswith("!")
    if not pattern.startswith("~"):
        return lambda subnet: fnmatchcase(subnet["name"], pattern) == wanted
    # Whoever edits a Service must not be able to stall the controller.
    if re.search(r"\)[*+{]", pattern) or len(re.findall(r"[*+?{|]", pattern)) > _MOST_REPEATS:
        raise ValueError(f"a pattern with no repeated group, and {_MOST_REPEATS} operators at most")
    try:
        compiled = re.compile(pattern[1:])
    except (re.error, OverflowError, RecursionError):
        raise ValueError("a glob, or ~ and a regular expression") from None
    return lambda subnet: bool(compiled.fullmatch(subnet["name"])) == wanted


def by_tags(text: str) -> Test:
    """Any of a list of tags, or after `&` all of them. A leading `!` inverts it."""
    listed, wanted = text.removeprefix("!"), not text.startswith("!")
    tags = [each.strip() for each in listed.removeprefix("&").split(",")]
    combine = all if listed.startswith("&") else any
    return lambda subnet: combine(each in subnet["tags"] for each in tags) == wanted
