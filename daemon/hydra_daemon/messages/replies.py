"""Words an agent's question for a person, and parses the person's reply. It uses no clock and no I/O.

A permission request or a plan is approved or denied. A choice has one or more parts, each answered by an
option's number, its label, or free text. A form has typed fields, which are filled in as FIELD=VALUE. `words`
are the arguments of `hydra answer`.
"""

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
    """Returns the question as text, with everything that an answer would allow.

    Characters that a terminal would hide or act on are made visible.
    """
    lines = [] if asked.kind == "choice" or not asked.text else [asked.text]
    for name, value in asked.details.items():
        text = value if isinstance(value, str) else json.dumps(value)
        # Further lines are indented, so that part of a value cannot pass for another key.
        lines.append(f"[{name}] {text}".replace("\n", "\n    "))
    for part in asked.parts:
        lines += _lines_of(part, is_a_field=asked.kind == "form")
    return visible("\n".join(lines))


def how_to_answer(question: Question) -> str:
    """Returns the command with which a person answers the question."""
    question_id = question.question_id
    if not question.answerable:
        return f"hydra attach {question.session}"
    if question.kind in ("permission", "plan") or not question.parts:
        return f"hydra approve {question_id}"
    words = (f"{each.name}=VALUE" if question.kind == "form" else "ANSWER" for each in question.parts)
    return one_line(f"hydra answer {question_id} {' '.join(words)}", 400)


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
        question_id = question.question_id
        raise UsageError(
            f"{question_id} has no options."
            f" Give `hydra approve {question_id}`, or `hydra deny {question_id} MESSAGE`."
        )
    wire.check_size("".join(words), "reply")
    parse = _parse_form if question.kind == "form" else _parse_choices
    return Reply("answer", values=parse(question.parts, words))


def _lines_of(part: QuestionPart, *, is_a_field: bool) -> Iterator[str]:
    facts = {part.type: is_a_field, "required": part.required, "several may be chosen": part.multiple}
    notes = [note for note, holds in facts.items() if holds]
    name = f"{part.name}: " if part.name != part.text else ""
    yield f"{name}{part.text}" + (f" ({', '.join(notes)})" if notes else "")
    for number, label in enumerate(part.options, start=1):
        description = part.descriptions[number - 1] if part.descriptions else ""
        option = label if description in ("", label) else f"{label}: {description}"
        yield f"  {number}. {option}".replace("\n", "\n     ")


def _parse_choices(parts: Sequence[QuestionPart], words: Sequence[str]) -> dict[str, str]:
    """Returns the answer to each part, by the part's name.

    Each part takes one word, except that a lone part with multiple choice takes them all.
    """
    if len(parts) == 1 and parts[0].multiple:
        labels = [label for word in words for label in _chosen_labels(parts[0], word)]
        return {parts[0].name: ", ".join(dict.fromkeys(labels))}
    if len(words) != len(parts):
        raise UsageError(
            f"It asks {counted(len(parts), 'question')}, and takes one ANSWER for each, not {len(words)}."
            " Put quotes around an answer that has spaces."
        )
    return {part.name: ", ".join(_chosen_labels(part, word)) for part, word in zip(parts, words, strict=True)}


def _chosen_labels(part: QuestionPart, word: str) -> list[str]:
    """Returns the labels of the options that the word chooses, or else the word itself as free text.

    A word may list several numbers or labels. What follows a leading `=` is always text, and never an
    option's number.
    """
    if not word.removeprefix("=").strip():
        raise UsageError("An answer must not be empty.")
    if word.startswith("="):
        return [word[1:]]
    if not _is_a_number(word) and (label := _matching_label(part, word)):
        return [label]
    pieces = re.split(r"[,\s]+", word.strip()) if re.fullmatch(r"[\d\s,]+", word) else word.split(",")
    if not part.options or not all(_is_a_number(each) or _matching_label(part, each) for each in pieces):
        return [word]
    if len(pieces) > 1 and not part.multiple:
        raise UsageError(f"Only one option can be chosen for {one_line(part.text, 80)!r}.")
    return list(dict.fromkeys(_option(part, each) for each in pieces))


def _is_a_number(word: str) -> bool:
    return bool(re.fullmatch(r"[0-9]{1,3}\.?", word.strip()))


def _matching_label(part: QuestionPart, word: str) -> str | None:
    """Returns the option whose label is the word in any case. An exact match comes first."""
    matches = [each for each in part.options if each.casefold() == word.strip().casefold()]
    return word if word in matches else next(iter(matches), None)


def _option(part: QuestionPart, word: str) -> str:
    """Returns the label of the option that the word names or numbers. An ambiguous word is refused."""
    by_label = _matching_label(part, word)
    number = int(word.strip(" .")) if _is_a_number(word) else 0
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


def _parse_form(parts: Sequence[QuestionPart], words: Sequence[str]) -> dict[str, Any]:
    """Returns the value of each field that is given. A form with a single field also takes a bare value."""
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
        if unknown := [each for each in _chosen_labels(part, text) if each not in part.options]:
            raise HydraError(
                f"There is no option {one_line(unknown[0], 80)!r} for {one_line(part.name, 80)}."
            )
        return _chosen_labels(part, text) if part.multiple else _chosen_labels(part, text)[0]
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
