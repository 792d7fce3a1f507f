"""The filters of a list call, applied to its answer.

Octavia ignores them with `allow_filtering = false`, and Neutron may ignore one that it does not
know. Either then answers with other people's objects, and with no error.
"""

from collections.abc import Mapping

from ovn_lb_provider.openstack import Json

_FIELDS = {"loadbalancer_id": "loadbalancers", "tags-any": "tags", "not-tags": "tags"}
"""The filters that are not named after the field that they test."""


def field_of(name: str) -> str:
    return _FIELDS.get(name, name)


def values_of(obj: Json, name: str) -> set[str]:
    """Return the values of the filter `name` that select this object."""
    found = obj.get(field_of(name))
    if name == "loadbalancer_id":
        return {each["id"] for each in found or ()}
    if name == "fixed_ips":
        return {f"{key}={value}" for each in found or () for key, value in each.items()}
    return _strings(found)


def matches(obj: Json, filters: Mapping[str, object]) -> bool:
    """Whether the object passes every filter. One that is None is neither sent nor applied."""
    return all(_passes(obj, name, value) for name, value in filters.items() if value is not None)


def _passes(obj: Json, name: str, value: object) -> bool:
    found = values_of(obj, name)
    wanted = set(str(value).split(",")) if field_of(name) == "tags" else _strings(value)
    if name == "tags":
        return wanted <= found
    if name == "not-tags":
        return not wanted <= found
    if name == "fixed_ips":
        # One of the addresses, and one of the subnets if any is named.
        return _keys(wanted & found) == _keys(wanted)
    return bool(wanted & found)


def _strings(value: object) -> set[str]:
    values = value if isinstance(value, list) else [value]
    return {str(each) for each in values if each is not None}


def _keys(pairs: set[str]) -> set[str]:
    return {each.partition("=")[0] for each in pairs}
