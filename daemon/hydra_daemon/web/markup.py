"""Markdown and terminal output as plain data, from which the page makes elements and never HTML.

The libraries are imported on first use: a daemon whose page is never opened need not hold them.
"""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from hydra_daemon.api.results import Markup, StyledText
from hydra_daemon.base.text import TERMINAL_COMMANDS, harmless, well_formed

if TYPE_CHECKING:
    from markdown_it.tree import SyntaxTreeNode
    from rich.color import Color
    from rich.style import Style

LONGEST_MARKDOWN = 200_000
"""The most characters that are parsed as Markdown. More would take seconds."""

_DEEPEST_NESTING = 40
_EFFECTS = ("bold", "dim", "italic", "underline", "strike", "reverse")


def markdown(text: str) -> list[Markup | str]:
    """Parses Markdown into a tree. Text that is too long or too deeply nested is left as it was written."""
    from markdown_it import MarkdownIt
    from markdown_it.tree import SyntaxTreeNode

    text = harmless(text)
    if len(text) <= LONGEST_MARKDOWN:
        # The definition of a reference would vanish, and `&amp;` in a sentence about HTML would change.
        parser = MarkdownIt("js-default", {"breaks": True}).disable(["reference", "entity"])
        tokens = parser.parse(text)
        inner = (child for token in tokens for child in token.children or ())
        if all(each.level < _DEEPEST_NESTING for each in (*tokens, *inner)):
            return list(_children(SyntaxTreeNode(tokens)))
    return [Markup("pre", [text])]


def _children(parent: "SyntaxTreeNode") -> Iterator[Markup | str]:
    for node in parent.children:
        match node.type:
            case "text":
                yield node.content
            case "code_inline":
                yield Markup("code", [node.content])
            case "fence" | "code_block":
                yield Markup("pre", [node.content])
            case "link" | "image":  # An image is shown as a link, and never loaded.
                yield from _link(str(node.attrs.get("href") or node.attrs.get("src") or ""), node)
            case _ if node.type == "inline" or node.hidden:
                yield from _children(node)
            case _:
                start = node.attrs.get("start")
                yield Markup(node.tag, list(_children(node)), start=None if start is None else int(start))


def _link(address: str, node: "SyntaxTreeNode") -> Iterator[Markup | str]:
    words = list(_children(node)) or [address]
    if re.match(r"https?://", address, re.IGNORECASE):
        yield Markup("a", words, href=address)
    else:  # This is usually a path in the agent's directory, which means nothing to a browser.
        yield from words if words == [address] else (*words, f" ({address})")


def spans(output: str) -> list[list[StyledText]]:
    """Parses terminal output into styled spans, line by line.

    A line that was overwritten, as by a progress bar, gives only its last state.
    """
    from rich.ansi import AnsiDecoder

    decoder, lines = AnsiDecoder(), []
    # Rich would show the commands that end with a bell.
    for written in TERMINAL_COMMANDS.sub("", well_formed(output)).split("\n"):
        line, found, end = decoder.decode_line(written.rstrip("\r")), [], 0
        for span in line.spans:
            found += [
                _span(line.plain[end : span.start]),
                _span(line.plain[span.start : span.end], span.style),
            ]
            end = span.end
        lines.append([each for each in (*found, _span(line.plain[end:])) if each.text])
    while lines and not "".join(each.text for each in lines[-1]).strip():
        lines.pop()
    return lines


def _span(text: str, style: "Style | str" = "") -> StyledText:
    if isinstance(style, str):
        return StyledText(harmless(text))
    effects = tuple(each for each in _EFFECTS if getattr(style, each))
    return StyledText(harmless(text), _colour(style.color), _colour(style.bgcolor), effects)


def _colour(colour: "Color | None") -> int | str | None:
    """Returns the number of a basic colour, the hex code of any other, or None for the default."""
    if colour is None or colour.is_default:
        return None
    return colour.number if colour.number is not None and colour.number < 16 else colour.get_truecolor().hex
