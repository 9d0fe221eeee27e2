"""The commands that show and answer what agents ask: `questions`, `approve`, `deny` and `answer`."""

import textwrap
from collections.abc import Iterator

import click

from hydra_daemon.api import table
from hydra_daemon.base.text import one_line, visible
from hydra_daemon.cli.arguments import complete_name, text_or_stdin
from hydra_daemon.cli.connecting import request
from hydra_daemon.cli.flags import flag
from hydra_daemon.cli.output import json_option, local_time, report
from hydra_daemon.model import Question

_id_argument = click.argument("question_id", metavar="ID", shell_complete=complete_name)


@click.command(epilog="Example: hydra questions tests")
@click.argument("name", required=False, shell_complete=complete_name)
@json_option
def questions(name: str | None, as_json: bool) -> None:
    """Show what agents are waiting for an answer to, whole and oldest first."""
    found = request(table.QUESTIONS, name=name)
    report(found, as_json, "\n\n".join(map(format_question, found)) or "No question is open.")


@click.command(epilog="Example: hydra approve q-3f9a1c07d2 --always")
@_id_argument
@flag(table.APPROVE, "always")
@json_option
def approve(question_id: str, always: bool | None, as_json: bool) -> None:
    """Allow a request, or approve a plan. ID may be the name of a session that has just one question."""
    question = request(table.APPROVE, question_id=question_id, always=always)
    granted = f"\nFrom now on it also has: {_on_a_line(question.always or '')}" if always else ""
    report(question, as_json, f"Approved, for {question.session}:\n{_quoted(question)}{granted}")


@click.command(epilog='Example: hydra deny tests "Use the staging database"')
@_id_argument
@click.argument("words", metavar="[MESSAGE]", nargs=-1)
@json_option
def deny(question_id: str, words: tuple[str, ...], as_json: bool) -> None:
    """Refuse a request, or send a plan back. The agent is told MESSAGE, and goes on."""
    question = request(table.DENY, question_id=question_id, message=text_or_stdin(" ".join(words), "message"))
    report(
        question,
        as_json,
        f"Denied, for {question.session}: {one_line(visible(question.text) or question.tool, 100)}",
    )


@click.command(epilog='Example: hydra answer tests 2 1,3 "Something else"')
@_id_argument
@click.argument("answers", metavar="ANSWER...", nargs=-1, required=True)
@json_option
def answer(question_id: str, answers: tuple[str, ...], as_json: bool) -> None:
    """Answer a choice, or fill in a form.

    Give one ANSWER for each of its questions: an option's number or label, several with commas between them,
    or free text, which may begin with `=` so as not to be taken for a number. For a form, give FIELD=VALUE.
    """
    question = request(table.ANSWER, question_id=question_id, answers=answers)
    report(question, as_json, f"{question.session} was told: {one_line(question.answer or '', 400)}")


def format_question(question: Question) -> str:
    """Formats a question in full: who asks, what is asked, and how to answer."""
    asker = f", for its {one_line(question.subagent, 40)} subagent" if question.subagent else ""
    what = f"{question.session} {question.headline}{asker}"
    heading = f"{question.question_id}  {local_time(question.asked_at)}  {what}"
    return "\n".join((heading, _quoted(question), *(f"  {_on_a_line(each)}" for each in _footer(question))))


def _footer(question: Question) -> Iterator[str]:
    """Yields the lines that say how to answer the question, or what became of it."""
    if question.status == "withdrawn":
        yield f"Withdrawn: {question.reason}"
    elif question.status == "answered":
        yield f"{question.answered_by} answered: {question.answer}"
    elif not question.answerable:
        yield f"Hydra cannot answer for this kind of agent. Answer it in: {question.next}"
    else:
        yield f"{question.next}   or: hydra deny {question.question_id} [MESSAGE]"
        if question.always:
            yield f"With --always, for the session: {question.always}"
        if question.denied_at:
            yield f"It is denied at {local_time(question.denied_at)}, unless you answer."


def _on_a_line(text: str) -> str:
    """Puts the text on one line without cutting it, since it may say what is granted."""
    return visible(text).replace("\n", "<U+000A>")


def _quoted(question: Question) -> str:
    """Returns the question with a bar before each line, so that nothing in it can pass for Hydra's words."""
    return textwrap.indent(question.shown, "  | ", lambda _: True)
