"""The one parser of booleans that arrive as text: in a setting, a person's answer or an agent's argument."""

_WORDS = {
    **dict.fromkeys(("1", "true", "yes", "on"), True),
    **dict.fromkeys(("0", "false", "no", "off"), False),
}


def parse_boolean(text: str) -> bool:
    try:
        return _WORDS[text.strip().lower()]
    except KeyError:
        raise ValueError(f"{text!r} is not one of 1, true, yes, on, or 0, false, no, off") from None
