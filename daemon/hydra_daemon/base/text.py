"""Other people's text, made fit to show."""

import re
from collections.abc import Iterable, Sequence

TERMINAL_COMMANDS = re.compile(r"\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)")
"""Such as for a title or a link."""
_ESCAPES = re.compile(rf"\x1b\[[0-?]*[ -/]*[@-~]|{TERMINAL_COMMANDS.pattern}")
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
"""Fillers and selectors, which count as printable and show nothing."""


def harmless(text: str) -> str:
    """Without anything that a terminal would act on."""
    return _CONTROLS.sub("\ufffd", _ESCAPES.sub("", text).replace("\r\n", "\n"))


def visible(text: str) -> str:
    """With each character that a terminal would act on, or not show, written out as in <U+001B>."""
    hidden = (each for each in set(text) - {"\n"} if not each.isprintable() or _BLANK.match(each))
    return text.translate({ord(each): f"<U+{ord(each):04X}>" for each in hidden})


def one_line(text: str, width: int = 200) -> str:
    line = " ".join(harmless(text[: width * 20]).split())
    return line if len(line) <= width else line[: width - 1] + "…"


def activity_in_words(activity: str, detail: str | None) -> str:
    """To follow "it"."""
    return ("needs input" if activity == "needs_input" else f"is {activity}") + (
        f": {detail}" if detail else ""
    )


def counted(count: int, what: str) -> str:
    return f"{count:,} {what}{'s' * (count != 1)}"


def some_of(names: Sequence[str], most: int = 20) -> str:
    more = f", and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(one_line, names[:most])) + more


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 or not amount else f"${amount:.2g}"


def last_lines(text: str, count: int) -> str:
    return "\n".join(text.rstrip().split("\n")[-count:])


def well_formed(text: str) -> str:
    """Without lone surrogates, which UTF-8 cannot hold."""
    return re.sub("[\ud800-\udfff]", "\ufffd", text)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append, or nothing."""
    from difflib import get_close_matches

    close = get_close_matches(word[:100], list(known), n=1)
    return f" Did you mean {close[0]}?" if close else ""
