"""Removes conflicting flags from Codex's command line.

Codex refuses a flag that is given twice, and two flags that decide the same setting. The tables say which
settings each flag decides, and the later flag wins.
"""

from collections.abc import Iterator, Sequence

_WITH_A_VALUE = {
    **dict.fromkeys(("-m", "--model"), frozenset({"model"})),
    **dict.fromkeys(("-p", "--profile"), frozenset({"profile"})),
    **dict.fromkeys(("-s", "--sandbox"), frozenset({"sandbox"})),
    **dict.fromkeys(("-a", "--ask-for-approval"), frozenset({"approvals"})),
}
_NEVER_ASK = ("--dangerously-bypass-approvals-and-sandbox", "--yolo", "--approve-for-me")
_WITHOUT_A_VALUE = {
    "--no-daemon": frozenset({"daemon"}),
    **dict.fromkeys(_NEVER_ASK, frozenset({"sandbox", "approvals"})),
}


def without_collisions(words: Sequence[str]) -> list[str]:
    """Returns the words without any flag that decides a setting which a later flag decides too."""
    kept: list[str] = []
    decided: set[str] = set()
    for flag, decides in reversed(list(_flags(words))):
        if decided.isdisjoint(decides):
            kept[:0] = flag
            decided |= decides
    return kept


def never_asks(words: Sequence[str]) -> bool:
    """Returns whether a flag that turns off approvals is in force."""
    return any(word in _NEVER_ASK for word in without_collisions(words))


def _flags(words: Sequence[str]) -> Iterator[tuple[list[str], frozenset[str]]]:
    """Yields each word together with its value, if it takes one, and the settings that it decides."""
    rest = list(words)
    while rest:
        word = rest.pop(0)
        name = word.partition("=")[0] if word.startswith("--") else word[:2]
        value = [rest.pop(0)] if word in _WITH_A_VALUE and rest else []
        yield [word, *value], _WITH_A_VALUE.get(name) or _WITHOUT_A_VALUE.get(name) or frozenset()
