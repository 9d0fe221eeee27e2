"""What a person may reply to a question, and how a question is shown to them. No clock, no I/O."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from hydra_daemon.agents.asking import AgentQuestion, Reply
from hydra_daemon.base import wire
from hydra_daemon.base.booleans import parse_boolean
from hydra_daemon.base.text import counted, one_line, visible
from hydra_daemon.errors import HydraError, UsageError
from hydra_daemon.model import Question, QuestionPart


def shown(asked: AgentQuestion) -> str:
    """All that an answer allows, with nothing left that a terminal would hide or act on."""
    lines = [] if asked.kind == "choice" or not asked.text else [asked.text]
    for name, value in asked.details.items():
        # Indented, so that a value cannot pass for another key.
        lines.append(
            f"[{name}] {value if isinstance(value, str) else json.dumps(value)}".replace("\n", "\n    ")
        )
    for part in asked.parts:
        lines += _lines_of(part, is_a_field=asked.kind == "form")
    return visible("\n".join(lines))


def how_to_answer(question: Question) -> str:
    key = question.question_id
    if not question.answerable:
        return f"hydra attach {question.session}"
    if question.kind in ("permission", "plan") or not question.parts:
        return f"hydra approve {key}"
    words = (f"{each.name}=VALUE" if question.kind == "form" else "ANSWER" for each in question.parts)
    return one_line(f"hydra answer {key} {' '.join(words)}", 400)


def approval(question: Question, *, always: bool) -> Reply:
    if question.kind == "choice" or any(each.required for each in question.parts):
        raise UsageError(f"{question.question_id} needs an answer: `{question.next}`.")
    if always and not question.always:
        raise UsageError(
            f"The agent offers nothing that {question.question_id} could always allow. Leave --always out."
        )
    return Reply("always" if always else "approve")


def denial(message: str | None) -> Reply:
    wire.check_size(message or "", "message")
    return Reply("deny", (message or "").strip())


def answer(question: Question, words: Sequence[str]) -> Reply:
    if question.kind in ("permission", "plan"):
        key = question.question_id
        raise UsageError(f"{key} has no options. Give `hydra approve {key}`, or `hydra deny {key} MESSAGE`.")
    wire.check_size("".join(words), "reply")
    return Reply("answer", values=(_filled_in if question.kind == "form" else _chosen)(question.parts, words))


def _lines_of(part: QuestionPart, *, is_a_field: bool) -> Iterator[str]:
    facts = {part.type: is_a_field, "required": part.required, "several may be chosen": part.multiple}
    notes = [note for note, holds in facts.items() if holds]
    name = f"{part.name}: " if part.name != part.text else ""
    yield f"{name}{part.text}" + (f" ({', '.join(notes)})" if notes else "")
    for number, label in enumerate(part.options, start=1):
        about = part.descriptions[number - 1] if part.descriptions else ""
        yield f"  {number}. {label}{f': {about}' if about not in ('', label) else ''}".replace(
            "\n", "\n     "
        )


def _chosen(parts: Sequence[QuestionPart], words: Sequence[str]) -> dict[str, str]:
    if len(parts) == 1 and parts[0].multiple:
        return {
            parts[0].name: ", ".join(
                dict.fromkeys(label for word in words for label in _labels(parts[0], word))
            )
        }
    if len(words) != len(parts):
        raise UsageError(
            f"It asks {counted(len(parts), 'question')}, and takes one ANSWER for each, not {len(words)}."
            " Put quotes around an answer that has spaces."
        )
    return {part.name: ", ".join(_labels(part, word)) for part, word in zip(parts, words, strict=True)}


def _labels(part: QuestionPart, word: str) -> list[str]:
    """What follows a `=` is text, and never an option's number."""
    if not word.removeprefix("=").strip():
        raise UsageError("An answer must not be empty.")
    if word.startswith("="):
        return [word[1:]]
    if not _is_a_number(word) and (label := _labelled(part, word)):
        return [label]
    pieces = re.split(r"[,\s]+", word.strip()) if re.fullmatch(r"[\d\s,]+", word) else word.split(",")
    if not part.options or not all(_is_a_number(each) or _labelled(part, each) for each in pieces):
        return [word]
    if len(pieces) > 1 and not part.multiple:
        raise UsageError(f"Only one option can be chosen for {one_line(part.text, 80)!r}.")
    return list(dict.fromkeys(_option(part, each) for each in pieces))


def _is_a_number(word: str) -> bool:
    return bool(re.fullmatch(r"[0-9]{1,3}\.?", word.strip()))


def _labelled(part: QuestionPart, word: str) -> str | None:
    alike = [each for each in part.options if each.casefold() == word.strip().casefold()]
    return word if word in alike else next(iter(alike), None)


def _option(part: QuestionPart, word: str) -> str:
    by_label, number = _labelled(part, word), int(word.strip(" .")) if _is_a_number(word) else 0
    by_number = part.options[number - 1] if 1 <= number <= len(part.options) else None
    if by_label and by_number and by_label != by_number:
        raise UsageError(
            f"{number} is the label of one option and the number of another. "
            f"Give `={by_label}`, or `={one_line(by_number, 80)}`."
        )
    if (label := by_label or by_number) is None:
        raise HydraError(
            f"There is no option {number} for {one_line(part.text, 80)!r}. To give that as text: `={number}`."
        )
    return label


def _filled_in(parts: Sequence[QuestionPart], words: Sequence[str]) -> dict[str, Any]:
    fields, values = {part.name: part for part in parts}, {}
    for word in words:
        name, equals, value = word.partition("=")
        if len(parts) == len(words) == 1 and not (equals and name in fields):
            name, value = parts[0].name, word
        elif not equals or name not in fields:
            raise UsageError(
                f"Give each answer as FIELD=VALUE. The fields are: {one_line(', '.join(fields), 400)}."
            )
        values[name] = _value_of(fields[name], value)
    if missing := [part.name for part in parts if part.required and part.name not in values]:
        raise UsageError(f"The form needs a value for {one_line(', '.join(missing))}.")
    return values


def _value_of(part: QuestionPart, text: str) -> object:
    if part.options:
        if strangers := [each for each in _labels(part, text) if each not in part.options]:
            raise HydraError(
                f"There is no option {one_line(strangers[0], 80)!r} for {one_line(part.name, 80)}."
            )
        return _labels(part, text) if part.multiple else _labels(part, text)[0]
    try:
        match part.type:
            case "boolean":
                return parse_boolean(text)
            case "integer":
                return int(text)
            case "number" if math.isfinite(float(text)):
                return float(text)
            case "string":
                return text
    except ValueError:
        pass
    raise UsageError(
        f"{one_line(part.name, 80)} takes a value of the type {part.type}, not {one_line(text, 80)!r}."
    )
