"""Reads JSON that somebody else may have written or edited."""

from typing import Any, TypeVar

import msgspec

T = TypeVar("T")


def decode(text: str | bytes | bytearray, kind: type[T]) -> T:
    """Raise ValueError for whatever is not a `kind`.

    The standard library would take NaN and half of a surrogate pair, which cannot be written again.
    """
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None


def decode_object(text: str | bytes | bytearray) -> dict[str, Any]:
    return decode(text, dict[str, Any])
