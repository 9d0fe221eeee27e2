"""Markdown and terminal output as data. No browser."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hydra_daemon.api.results import Markup, StyledText
from hydra_daemon.web.markup import LONGEST_MARKDOWN, markdown, spans


def words(nodes):
    return "".join(each if isinstance(each, str) else words(each.children) for each in nodes)


def test_markdown_becomes_a_tree():
    assert markdown("3. a *b*\n\n```py\n<x>\n```") == [
        Markup("ol", [Markup("li", ["a ", Markup("em", ["b"])])], start=3),
        Markup("pre", ["<x>\n"]),
    ]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("<!-- hidden --> <b>x</b>", "<!-- hidden --> <b>x</b>"),
        ("[todo]: rewrite", "[todo]: rewrite"),
        ("[app.py](src/app.py)", "app.py (src/app.py)"),
        ("\x1b[31mred\x1b[m \u202e\ud800", "red \ufffd\ufffd"),
        (deep := "> " * 200 + "deep", deep),
        (deep := "*a " * 200 + "b" + " c*" * 200, deep),
        (long := "*" * (LONGEST_MARKDOWN + 1), long),
    ],
    ids=range(7),
)
def test_no_text_vanishes(text, shown):
    assert words(markdown(text)) == shown


def test_colours_carry_over_lines_and_other_escapes_are_dropped():
    output = "\x1b[1;32mgreen\nstill\x1b[m plain\n10%\r\x1b[48;5;196m99%\x1b[m\x1b]0;title\x07\x1b[2K\r\n\n"
    assert spans(output) == [
        [StyledText("green", 2, effects=("bold",))],
        [StyledText("still", 2, effects=("bold",)), StyledText(" plain")],
        [StyledText("99%", background="#ff0000")],
    ]


@given(
    st.lists(
        st.sampled_from(
            [*"*_`[]()!#>-|\n\r 1.;m\\<&\x1b\0\ud800", "\x1b[", "38;5;", "38;2;", "999", "\x1b]8;;"]
        )
    )
)
def test_any_text_can_be_sent(pieces):
    text = "".join(pieces)
    assert b"\\u001b" not in msgspec.json.encode([markdown(text), spans(text)])
