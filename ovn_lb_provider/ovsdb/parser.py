"""Gives python-ovs's connections a quick JSON parser.

Its own reads a megabyte a second, which is most of an agent's start, and pip seldom builds the one
in C. This one only finds where a message ends, and leaves the rest to msgspec.
"""

import re
from typing import Any

import msgspec
from ovs import json, jsonrpc

_UP_TO_A_BRACE = re.compile(r'[^{}"]*(?:"[^"\\]*(?:\\.[^"\\]*)*"[^{}"]*)*', re.DOTALL)
"""Passes over whole strings. It stops early at one that the text does not finish."""


class Parser:
    """Reads one JSON object, through the methods of `ovs.json.Parser` that a connection calls."""

    def __init__(self) -> None:
        self._read = bytearray()
        self._open_string = ""
        self._depth = 0
        self._is_done = False

    def feed(self, chunk: str) -> int:
        """Return how much of the chunk belongs to this object."""
        text, at = self._open_string + chunk, 0
        self._is_done = not self._depth and text.lstrip()[:1] not in ("", "{")
        while not self._is_done:
            at = _UP_TO_A_BRACE.match(text, at).end()  # type: ignore[union-attr]
            if at == len(text) or text[at] == '"':
                break
            self._depth += 1 if text[at] == "{" else -1
            self._is_done, at = not self._depth, at + 1
        self._read += text[:at].encode()
        used = chunk[: at - len(self._open_string)] if self._is_done else chunk
        self._open_string = text[at:]
        # A connection expects the unit of the parser that python-ovs has chosen.
        return len(used.encode() if json.PARSER == json.PARSER_C else used)

    def is_done(self) -> bool:
        return self._is_done

    def finish(self) -> Any:
        """Return the object, or else a string that says what is wrong."""
        try:
            return msgspec.json.decode(self._read) if self._read.strip() else "not a JSON object"
        except (msgspec.DecodeError, RecursionError) as error:
            return str(error)


class _Connection(jsonrpc.Connection):  # type: ignore[misc]
    parser: Parser | None

    def recv(self) -> Any:
        self.parser = self.parser or Parser()
        return super().recv()


def register() -> None:
    """An IDL makes its own connections, and has no argument for their class."""
    jsonrpc.Connection = _Connection
