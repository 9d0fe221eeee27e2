"""The frame decoder, on anything that a stream can hold."""

import json
from contextlib import suppress
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hydra_daemon.base import wire

any_text = st.text(st.characters(exclude_categories=()))
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | any_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(any_text, inner, max_size=3),
    max_leaves=8,
)
frames = st.dictionaries(any_text, values, max_size=3)
unhurried = settings(deadline=None, database=None)


@unhurried
@given(st.lists(frames, max_size=4), st.data())
def test_frames_survive_any_split_of_the_stream(sent, data):
    stream = b"".join(wire.encode(frame) + b"\n" for frame in sent)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)), max_size=8)))
    splitter = wire.LineSplitter()
    lines = [line for a, b in pairwise([0, *cuts, len(stream)]) for line in splitter.feed(stream[a:b])]
    assert stream.isascii()
    # Through JSON, which joins two neighbouring surrogates into one character.
    assert [wire.decode(line) for line in lines] == json.loads(json.dumps(sent))


@unhurried
@given(st.binary() | st.text('{}[]":,\\u019e-tn \n').map(str.encode))
def test_any_bytes_are_a_frame_or_a_refusal(data):
    with suppress(wire.BadFrame):
        assert isinstance(wire.decode(data), dict)


@unhurried
@given(st.lists(st.binary(max_size=12) | st.just(b"\n"), max_size=10))
def test_splitter_refuses_exactly_the_streams_with_an_overlong_line(chunks):
    splitter, lines = wire.LineSplitter(limit=16), b"".join(chunks).split(b"\n")
    if max(map(len, lines)) > 16:
        with pytest.raises(wire.BadFrame):
            [splitter.feed(chunk) for chunk in chunks]
    else:
        assert [line for chunk in chunks for line in splitter.feed(chunk)] == list(
            filter(bytes.strip, lines[:-1])
        )


def test_raw_utf8_split_inside_a_character_is_whole():
    splitter = wire.LineSplitter()
    lines = [line for byte in '{"a":"🐙"}\n'.encode() for line in splitter.feed(bytes([byte]))]
    assert [wire.decode(line) for line in lines] == [{"a": "🐙"}]
