"""Gives python-ovs's connections a quick JSON parser.

Its own reads a megabyte a second, which is most of an agent's start, and pip seldom builds the one
in C. This one only finds where a message ends, and leaves the rest to msgspec.
"""

import gc
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from ovs import json, jsonrpc

from ovn_lb_provider import strict_json

_UP_TO_A_BRACE = re.compile(r'[^{}"]*(?:"[^"\\]*(?:\\.[^"\\]*)*"[^{}"]*)*', re.DOTALL)
"""Passes over whole strings. It stops early at one that the text does not finish."""
_BIG = 20_000_000


class Parser:
    """Reads one JSON object, through the methods of `ovs.json.Parser` that a connection calls."""

    def __init__(self) -> None:
        self._read = bytearray()
        self._resume = ""
        """If the last chunk ended inside a string: its quote, and any unfinished escape."""
        self._depth = 0
        self._is_done = False

    def feed(self, chunk: str) -> int:
        """Return how much of the chunk belongs to this object."""
        text, at = self._resume + chunk, 0
        self._is_done = not self._depth and text.lstrip()[:1] not in ("", "{")
        while not self._is_done:
            at = _UP_TO_A_BRACE.match(text, at).end()  # type: ignore[union-attr]
            if at == len(text) or text[at] == '"':
                break
            self._depth += 1 if text[at] == "{" else -1
            self._is_done, at = not self._depth, at + 1
        used = chunk[: at - len(self._resume)] if self._is_done else chunk
        self._read += used.encode()
        backslashes = len(text) - len(text.rstrip("\\"))
        self._resume = '"' + "\\" * (backslashes % 2) if at < len(text) else ""
        # A connection expects the unit of the parser that python-ovs has chosen.
        return len(used.encode() if json.PARSER == json.PARSER_C else used)

    def is_done(self) -> bool:
        return self._is_done

    def finish(self) -> Any:
        """Return the object, or else a string that says what is wrong."""
        try:
            with _without_garbage_collection() if len(self._read) > _BIG else nullcontext():
                return strict_json.decode_object(self._read)
        except ValueError as error:
            return str(error)


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Searching a whole database for cycles takes seconds, in which no thread runs."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


class _Connection(jsonrpc.Connection):  # type: ignore[misc]
    parser: Parser | None

    def recv(self) -> Any:
        self.parser = self.parser or Parser()
        return super().recv()


def register() -> None:
    """An IDL makes its own connections, and has no argument for their class."""
    jsonrpc.Connection = _Connection
