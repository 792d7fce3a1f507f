"""Which load balancer a user means. Pure."""

from collections.abc import Callable, Iterable, Mapping
from ipaddress import ip_address
from typing import NamedTuple

from ovn_lb_provider.cli.errors import BadUsage
from ovn_lb_provider.model.objects import Address


class Holder(NamedTuple):
    """A load balancer that clients reach at some address."""

    id: str
    project_id: str


def resolve(
    text: str, names: Mapping[str, str], holders: Callable[[Address], Iterable[Holder]]
) -> str:
    """Return the id for an id or its beginning, a name or an address. `names` has all, by id."""
    if text in names:
        return text
    projects = dict(holders(address)) if (address := _address(text)) else {}
    # Any tenant can choose a name that reads like another's address, so neither wins.
    found = {lb_id for lb_id, name in names.items() if name == text} | projects.keys()
    found = found or {lb_id for lb_id in names if lb_id.startswith(text)}
    if not (text and found):
        raise BadUsage(f"No load balancer of this provider has the id, name or address {text!r}.")
    if len(found) > 1:
        lines = (_line(each, names.get(each), projects.get(each)) for each in sorted(found))
        raise BadUsage("\n".join([f"{text!r} could be any of these. Give the id.", *lines]))
    return next(iter(found))


def _address(text: str) -> Address | None:
    try:
        address = ip_address(text.strip().strip("[]").partition("%")[0])
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _line(lb_id: str, name: str | None, project_id: str | None) -> str:
    named = f" {name!r}" if name else ""
    return f"  {lb_id}{named}" + (f" of project {project_id}" if project_id else "")
