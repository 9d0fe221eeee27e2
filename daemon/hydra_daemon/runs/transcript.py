"""Writes a run's transcript as Markdown.

What people and agents wrote is put in code fences, so that it cannot become HTML, a link or an image.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from hydra_daemon.base.text import harmless, one_line
from hydra_daemon.run_model import Run


def write_transcript(run: Run) -> None:
    path = Path(run.transcript)
    path.parent.mkdir(exist_ok=True)
    draft = path.with_suffix(".new")
    draft.write_text("\n\n".join(_sections(run)) + "\n", encoding="utf-8")
    os.replace(draft, path)


def _sections(run: Run) -> Iterator[str]:
    facts = {
        "Name": run.name,
        "Protocol": run.protocol,
        "Outcome": run.outcome or f"none yet ({run.phase})",
        "Reason": run.reason,
        "Participants": ", ".join(f"{role}: {name}" for role, name in run.participants.items()),
        "Directory": run.cwd,
        "Branch": run.branch,
        "Commit": run.commit or (run.no_commit and f"none: {run.no_commit}"),
        "Set aside": run.set_aside,
        "Check": run.check,
        "Tokens": run.tokens,
        "Started": run.started_at,
        "Ended": run.ended_at,
    }
    yield f"# Run {run.run_id}"
    yield "\n".join(
        f"- {label}: {_inline(str(value))}" for label, value in facts.items() if value is not None
    )
    yield _section("Topic", run.topic)
    turns = [
        (
            turn.turn,
            f"Turn {turn.turn}: {turn.role}, {turn.phase}, round {turn.round}",
            turn.verdict,
            turn.content,
        )
        for turn in run.turns
    ]
    checks = [
        (
            check.after_turn,
            check.of.capitalize(),
            "passed" if check.passed else "failed",
            f"{check.output}\n[{check.result}]" + (f"\n{check.remark}" if check.remark else ""),
        )
        for check in run.checks
    ]
    for _, heading, verdict, text in sorted([*turns, *checks], key=lambda entry: entry[0]):
        yield _section(heading + (f" ({verdict})" if verdict else ""), text)
    closing = {
        "Changes during the run": run.diffstat,
        "Changed since the commit": "\n".join(run.changed_since),
        "Notes": "\n".join(run.notes),
        "Uncommitted files": "" if run.worktree else "\n".join(run.uncommitted),
        "Permissions denied": "\n".join(f"{each.role}: {each.tool} {each.input}" for each in run.denials),
    }
    yield from (_section(heading, text) for heading, text in closing.items() if text)


def _section(heading: str, text: str) -> str:
    text = harmless(text).strip("\n")
    fence = _fence(text, 3)
    return f"## {heading}\n\n{fence}text\n{text}\n{fence}"


def _inline(text: str) -> str:
    text = one_line(text, 2000)
    fence, space = _fence(text, 1), " " if "`" in text else ""
    return f"{fence}{space}{text}{space}{fence}"


def _fence(text: str, shortest: int) -> str:
    """Returns a run of backticks that is longer than any in the text."""
    return "`" * max([shortest, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
