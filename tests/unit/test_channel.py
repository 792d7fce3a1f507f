import json

from hypothesis import given, settings
from hypothesis import strategies as st

from ovn_lb_provider.ovsdb.channel import Framer

awkward = st.text('{}"\\é a', max_size=6)
messages = st.dictionaries(
    awkward, awkward | st.dictionaries(awkward, awkward, max_size=2), max_size=3
)


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(st.lists(messages, max_size=4), st.integers(1, 9), st.sampled_from(["", "\n"]))
def test_messages_come_out_whole_wherever_the_stream_is_cut(sent, size, gap):
    data = gap.join(json.dumps(each, ensure_ascii=False) for each in sent).encode()
    framer = Framer()
    chunks = [data[start : start + size] for start in range(0, len(data), size)]
    assert [message for chunk in chunks for message in framer.feed(chunk)] == sent
