"""Codex refuses a flag that is given twice, and some beside each other. Here the later one wins."""

from collections.abc import Iterator, Sequence

_WITH_A_VALUE = {
    **dict.fromkeys(("-m", "--model"), frozenset({"model"})),
    **dict.fromkeys(("-p", "--profile"), frozenset({"profile"})),
    **dict.fromkeys(("-s", "--sandbox"), frozenset({"sandbox"})),
    **dict.fromkeys(("-a", "--ask-for-approval"), frozenset({"approvals"})),
}
_NEVER_ASK = ("--dangerously-bypass-approvals-and-sandbox", "--yolo", "--approve-for-me")
_ALONE = {
    "--no-daemon": frozenset({"daemon"}),
    **dict.fromkeys(_NEVER_ASK, frozenset({"sandbox", "approvals"})),
}


def without_collisions(words: Sequence[str]) -> list[str]:
    kept: list[str] = []
    decided: set[str] = set()
    for flag, decides in reversed(list(_flags(words))):
        if decided.isdisjoint(decides):
            kept[:0] = flag
            decided |= decides
    return kept


def never_asks(words: Sequence[str]) -> bool:
    return any(word in _NEVER_ASK for word in without_collisions(words))


def _flags(words: Sequence[str]) -> Iterator[tuple[list[str], frozenset[str]]]:
    """Each with its value, and with the settings that it decides."""
    rest = list(words)
    while rest:
        word = rest.pop(0)
        name = word.partition("=")[0] if word.startswith("--") else word[:2]
        value = [rest.pop(0)] if word in _WITH_A_VALUE and rest else []
        yield [word, *value], _WITH_A_VALUE.get(name) or _ALONE.get(name) or frozenset()
