"""A frame's size and depth, in the shapes that cost the most memory. tests/server has the exact bounds."""

from contextlib import suppress

import pytest

from support.hydra import MIB
from support.peers import Closed

HEAD = b'{"type":"cli","id":"big","command":"ping","pad":'


def ping_of(item):
    """As many of them as fit a frame."""
    return HEAD + b"[" + b",".join([item] * ((8 * MIB - len(HEAD) - 3) // (len(item) + 1))) + b"]}"


@pytest.mark.parametrize("text", ["x", "\N{SNAKE}"])
def test_largest_frame_of_text_is_answered_again_and_again(door, text):
    peer = door.open()
    for _ in range(40):  # more in all than the cap
        peer.write(HEAD + b'"' + text.encode() + b"x" * (8 * MIB - len(HEAD) - 7) + b'"}')
        assert peer.read()["ok"]


@pytest.mark.parametrize("item", [b"{}", b"[[]]", b'{"":{}}', b"0.5", b'"ab"'])
def test_largest_frame_of_tiny_values_gets_an_answer(door, item):
    peer = door.open()
    peer.write(ping_of(item))
    answer = peer.read()
    assert answer["ok"] or "at most" in answer["error"]


def test_frame_that_never_ends_is_refused_long_before_the_cap(unix):
    peer, sent = unix.open(), 0
    with suppress(ConnectionError):
        while sent < 64 * MIB:
            peer.socket.sendall(b"x" * MIB)
            sent += MIB
    assert sent <= 10 * MIB
    assert "8 MiB" in peer.last_words()


def test_frame_larger_than_the_cap_is_refused(door):
    peer = door.open()
    with suppress(Closed):
        peer.write(b" " * (300 * MIB))
    assert ("8 MiB" if door.transport == "unix" else f"{8 * MIB} bytes") in peer.last_words()


@pytest.mark.parametrize(("opening", "closing"), [(b"[", b"]"), (b'{"a":', b"}")])
def test_nesting_works_at_100_and_is_refused_however_deep(door, opening, closing):
    peer = door.open()
    peer.write(HEAD + opening * 99 + b"1" + closing * 99 + b"}")
    assert peer.read()["ok"]
    for depth in (100, 900, 1_000_000):
        peer.write(HEAD + opening * depth + b"1" + closing * depth + b"}")
        assert "at most" in peer.read()["error"]
    assert peer.has_nothing_waiting()
