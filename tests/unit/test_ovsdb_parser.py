import errno
import json
from types import SimpleNamespace

import ovs.json
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ovs import jsonrpc

from ovn_lb_provider.ovsdb import parser

TEXT = st.text('{}[]"\\ \né☃a')
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=8,
)


def received(chunks):
    """The parameters of each message, and the error that ends the reading."""
    parser.register()
    rest = iter(chunks)

    def recv(size):
        return (0, chunk.encode()) if (chunk := next(rest, "")) else (errno.EAGAIN, b"")

    connection = jsonrpc.Connection(SimpleNamespace(name="test", recv=recv, close=lambda: None))
    found = []
    while not (result := connection.recv())[0]:
        found.append(result[1].params)
    return found, result[0]


@pytest.mark.parametrize("chosen", [ovs.json.PARSER_PY, ovs.json.PARSER_C])
@settings(max_examples=100, derandomize=True, database=None, deadline=None)
@given(st.lists(st.lists(VALUES), max_size=3), st.integers(1, 200), st.sampled_from(["", " \n"]))
def test_messages_arrive_whole_wherever_the_stream_is_cut(chosen, sent, size, between):
    messages = ({"method": "update", "params": each, "id": None} for each in sent)
    text = between.join(json.dumps(each, ensure_ascii=False) for each in messages)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ovs.json, "PARSER", chosen)
        found = received(text[at : at + size] for at in range(0, len(text), size))
    assert found == (sent, errno.EAGAIN)


@pytest.mark.parametrize(
    "text", ["HTTP/1.1 400 Bad Request\r\n", "[]", "}", '{"id": }', '{"a":' * 9999 + "}" * 9999]
)
def test_what_is_no_message_ends_the_connection_at_once(text):
    assert received([text]) == ([], errno.EPROTO)
