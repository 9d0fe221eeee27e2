"""Reads Claude Code's transcript: which messages arrived, tokens, final answers, and denied tool calls.

Each line is a JSON entry. An `assistant` entry is one block of a model's reply. A `user` entry is a prompt or
a tool's result. Each subagent has a file of its own, in a folder beside the transcript.
"""

import hashlib
import json
import re
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hydra_daemon.agents.transcript import Transcript, TranscriptCall, delivered_in
from hydra_daemon.base.times import iso
from hydra_daemon.store.messages import ID_PATTERN

_USAGE = ("input_tokens", "output_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_OF_INTEREST = (b'"type":"user"', b'"type":"assistant"', b'"queued_command"')
_BY_CHANNEL = re.compile(rf'<channel [^>]*\bmessage_id="({ID_PATTERN})"')
_FETCHED = re.compile(rf"  \(id: ({ID_PATTERN})\)$", re.MULTILINE)
_NEEDS_A_PERSON = ("AskUserQuestion", "EnterPlanMode", "ExitPlanMode")
_DENIALS_BY_A_PERSON = ("user", "interrupted")
_OUTPUT_PREFIXES = ("<task-notification>", "<bash-", "<local-command", "<command-", "Stop hook feedback")
"""A `user` entry that begins like this is the output of a job, a command or a hook, and is no prompt."""
_INTERRUPTED = "[Request interrupted by user"
_FINAL_STOP_REASONS = ("end_turn", "max_tokens", "refusal")
_RESULTS_KEPT = 50
_DENIED_BY_THE_HOOK = "so Hydra denied it"
"""These words are in a denial by claude-hook.sh, which has recorded that denial itself."""


class _TranscriptFile(Transcript):
    """Reads one file, which is the agent's own or a subagent's."""

    def __init__(self, path: Path, conversation: str, since: str) -> None:
        """Entries before `since` were another session's, whose conversation this one resumed or forked."""
        super().__init__(path, conversation)
        self.own_tokens = 0
        self._since = since
        self._last_reply: tuple[object, int] = (None, 0)
        """This is the id of the latest reply, and the tokens that have been counted for it."""
        self._open_calls: dict[str, tuple[TranscriptCall, str]] = {}
        """Each call that has no result yet is here under its id, with a digest of its input."""
        self._results = deque[tuple[str, str, str]](maxlen=_RESULTS_KEPT)
        """This holds the tool, the input's digest and the time of each recent result."""
        self._reply_texts: list[str] = []

    def parse_line(self, line: bytes) -> None:
        if not any(mark in line for mark in _OF_INTEREST):
            return
        # A `queue-operation` entry holds a message's text too, but only means that it was queued.
        match json.loads(line):
            case {"type": "assistant", "message": reply, "timestamp": at} if at >= self._since:
                if self.identity == self.conversation:
                    self.identity = f"{self.conversation} {at}"
                self._parse_reply(reply, at)
            case {"type": "attachment", "attachment": {"type": "queued_command", "prompt": prompt}} as entry:
                self._parse_prompt(_text(prompt), entry)
            case {"type": "user", "message": {"content": content}} as entry:
                self._parse_prompt(_text(content), entry)
                for block in _blocks(content, "tool_result"):
                    self._parse_result(block, entry.get("toolDenialKind"), entry.get("timestamp", ""))

    def has_result(self, tool: str, digest: str | None, since: float) -> bool:
        """Returns whether a call of the tool has ended since then. A digest of None matches any input."""
        moment = iso(since)
        return any(
            called == tool and digest in (None, input_digest) and ended_at > moment
            for called, input_digest, ended_at in list(self._results)
        )

    def _parse_reply(self, reply: dict[str, Any], at: str) -> None:
        used = sum(reply["usage"].get(kind) or 0 for kind in _USAGE)
        # Each block of one reply is an entry of its own, and repeats the reply's usage.
        last_id, last_used = self._last_reply
        self.own_tokens += used - (last_used if reply["id"] == last_id else 0)
        self._last_reply = (reply["id"], used)
        for call in _blocks(reply.get("content"), "tool_use"):
            given = next(
                (call["input"][key] for key in ("command", "file_path", "url") if key in call["input"]), ""
            )
            self._open_calls[call["id"]] = (
                TranscriptCall(call["id"], call["name"], str(given)),
                digest_of(call["input"]),
            )
        self._reply_texts = [
            *(self._reply_texts if reply["id"] == last_id else ()),
            _text(reply.get("content")),
        ]
        if reply.get("stop_reason") in _FINAL_STOP_REASONS:
            self.note_answer(reply["id"], "\n\n".join(filter(None, self._reply_texts)), at)

    def _parse_prompt(self, text: str, entry: dict[str, Any]) -> None:
        if not text or text.startswith(_OUTPUT_PREFIXES):
            return
        messages = delivered_in(text) | set(_BY_CHANNEL.findall(text))
        if text.startswith(_INTERRUPTED) and entry["timestamp"] >= self._since:
            self.note_answer(entry["uuid"], "", entry["timestamp"])
        elif messages or not (entry.get("isMeta") or entry.get("isCompactSummary")):
            self.note_prompt(messages, text)

    def _parse_result(self, result: dict[str, Any], denial: str | None, at: str) -> None:
        if result["tool_use_id"] not in self._open_calls:
            return
        call, digest = self._open_calls.pop(result["tool_use_id"])
        self._results.append((call.tool, digest, at))
        text = _text(result.get("content"))
        if call.tool.endswith("__fetch_messages"):
            fetched = set(_FETCHED.findall(text)) - self.receipts
            if fetched:
                self.note_prompt(fetched)
        withheld = call.tool in _NEEDS_A_PERSON and "is disabled for this session" in text
        if withheld or (
            denial and not denial.startswith(_DENIALS_BY_A_PERSON) and _DENIED_BY_THE_HOOK not in text
        ):
            self.denials.append(call)


class ClaudeTranscript(_TranscriptFile):
    """Adds the subagents' tokens and denials to the agent's. What a subagent is shown is no receipt."""

    def __init__(self, path: Path, conversation: str, since: str) -> None:
        super().__init__(path, conversation, since)
        self._subagents: dict[Path, _TranscriptFile] = {}

    def has_grown(self) -> bool:
        return super().has_grown() or any(each.has_grown() for each in self._find_subagents())

    def read_new_lines(self) -> None:
        super().read_new_lines()
        for subagent in self._find_subagents():
            subagent.read_new_lines()
            self.denials += subagent.denials
            subagent.denials.clear()
            subagent.answers.clear()
        self.tokens = sum(each.own_tokens for each in (self, *self._subagents.values()))

    def _find_subagents(self) -> list[_TranscriptFile]:
        for path in self.path.with_suffix("").glob("subagents/**/*.jsonl"):
            if path not in self._subagents:
                self._subagents[path] = _TranscriptFile(path, self.conversation, self._since)
        return list(self._subagents.values())


def digest_of(given: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(given, sort_keys=True).encode()).hexdigest()


def _blocks(content: object, kind: str) -> list[dict[str, Any]]:
    return [block for block in content if block["type"] == kind] if isinstance(content, list) else []


def _text(content: object) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(block["text"] for block in _blocks(content, "text"))
