"""Makes text that Hydra did not write safe to show, and words small phrases such as counts and amounts."""

import re
from collections.abc import Iterable, Sequence

TERMINAL_COMMANDS = re.compile(r"\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)")
"""Matches the OSC escape sequences, which set a terminal's title or make a link, for instance."""
_ESCAPES = re.compile(rf"\x1b\[[0-?]*[ -/]*[@-~]|{TERMINAL_COMMANDS.pattern}")
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
"""Matches the fillers and variation selectors, which count as printable but show nothing."""


def harmless(text: str) -> str:
    """Returns the text with escape sequences removed, and other control characters replaced by U+FFFD."""
    return _CONTROLS.sub("\ufffd", _ESCAPES.sub("", text).replace("\r\n", "\n"))


def visible(text: str) -> str:
    """Writes out each character that a terminal would act on, or would not show, as in <U+001B>."""
    hidden = (each for each in set(text) - {"\n"} if not each.isprintable() or _BLANK.match(each))
    return text.translate({ord(each): f"<U+{ord(each):04X}>" for each in hidden})


def one_line(text: str, width: int = 200) -> str:
    """Returns the text as one harmless line, cut to `width` characters."""
    line = " ".join(harmless(text[: width * 20]).split())
    return line if len(line) <= width else line[: width - 1] + "…"


def activity_in_words(activity: str, detail: str | None) -> str:
    """Returns a phrase to follow a session's name, such as "is idle" or "needs input: DETAIL"."""
    phrase = "needs input" if activity == "needs_input" else f"is {activity}"
    return f"{phrase}: {detail}" if detail else phrase


def counted(count: int, what: str) -> str:
    """Returns a count with its noun, as in "1 task" or "3 tasks"."""
    return f"{count:,} {what}{'s' * (count != 1)}"


def some_of(names: Sequence[str], most: int = 20) -> str:
    """Joins the first `most` names with commas, and says how many more there are."""
    more = f", and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(one_line, names[:most])) + more


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 or not amount else f"${amount:.2g}"


def last_lines(text: str, count: int) -> str:
    return "\n".join(text.rstrip().split("\n")[-count:])


def well_formed(text: str) -> str:
    """Returns the text with U+FFFD in place of lone surrogates, which UTF-8 cannot hold."""
    return re.sub("[\ud800-\udfff]", "\ufffd", text)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Returns a sentence to append that suggests the closest known word, or "" if none is close."""
    from difflib import get_close_matches

    close = get_close_matches(word[:100], list(known), n=1)
    return f" Did you mean {close[0]}?" if close else ""
