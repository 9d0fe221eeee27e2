"""The files in which Claude Code's hooks leave their questions; see hydra_shell/agents/claude-ask.sh.

A hook is not told when a person says Yes in the pane. So it is released from here, once the agent's status or
its transcript shows that the dialog is gone. An answer that comes before that is ignored by the agent.
"""

import json
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from hydra_daemon.agents.asking import AgentQuestion, Questions, Reply, Settlement
from hydra_daemon.agents.claude import launching, requests
from hydra_daemon.agents.claude.state import Status
from hydra_daemon.agents.claude.transcript import ClaudeTranscript, digest_of
from hydra_daemon.agents.kind import Subject
from hydra_daemon.base import wire
from hydra_daemon.errors import HydraError
from hydra_daemon.host.processes import Process
from hydra_shell.files import open_regular

log = logging.getLogger(__name__)

_IN_THE_PANE = Settlement(1, withdrawn="it was settled in the pane")
_LIFE_ENDED = Settlement(1, withdrawn="the life that asked it has ended")
_UNREADABLE = Settlement(1, withdrawn="Hydra could not read it, so it was left to the pane")


class _HookRequest(NamedTuple):
    asked: AgentQuestion
    payload: requests.Payload
    digest: str | None
    """Of the input, where the transcript has the same."""


class ClaudeQuestions(Questions):
    def __init__(self, subject: Subject, status: Callable[[], Status | None]) -> None:
        self._subject = subject
        self._status = status
        self._folder = subject.files / "questions"
        self._read: dict[str, _HookRequest] = {}

    def look(self) -> list[AgentQuestion]:
        try:
            keys = [name.removesuffix(".ask") for name in os.listdir(self._folder) if name.endswith(".ask")]
        except OSError:
            return []
        found = [
            replace(asked, settlement=self._settlement(asked)) for key in keys if (asked := self._asked(key))
        ]
        return sorted(found, key=lambda each: each.at)

    def answer(self, key: str, reply: Reply, by: str) -> bool:
        payload = self._read[key].payload
        try:
            if not self._settle(key, Settlement(1, by, str(reply)), requests.output_for(payload, reply)):
                return False
        except OSError as error:
            raise HydraError(
                f"Cannot write in {self._folder}: {error.strerror}. Nothing was answered."
            ) from None
        if reply.verb == "always":
            with suppress(OSError):  # the present life has them all the same
                launching.grant(self._subject.files, requests.rules_in(payload))
        return True

    def granted(self) -> tuple[str, ...]:
        return tuple(launching.granted(self._subject.files))

    def forget(self, key: str) -> None:
        if not self._is_waiting(key):  # or it has yet to read the answer
            self._read.pop(key, None)
            for suffix in ("ask", "answer", "bell", "own"):
                with suppress(OSError):
                    self._file(key, suffix).unlink()

    def _asked(self, key: str) -> AgentQuestion | None:
        if key not in self._read:
            try:
                with open_regular(self._file(key, "ask")) as file:
                    payload, at = json.load(file), os.fstat(file.fileno()).st_mtime
                if not wire.nests_within(payload, wire.MAX_NESTING // 2):
                    raise ValueError("it would not fit a frame")
                asked = requests.question_in(payload, key, at)
                self._read[key] = _HookRequest(
                    asked, payload, digest_of(asked.input) if asked.kind == "permission" else None
                )
            except OSError:
                return None
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
                log.warning("A question in %s has a form that Hydra does not know: %r", self._folder, error)
                with suppress(OSError):
                    self._settle(key, _UNREADABLE)
                    self._file(key, "ask").unlink()
                return None
        return self._read[key].asked

    def _settlement(self, asked: AgentQuestion) -> Settlement | None:
        is_waiting = self._is_waiting(asked.key)  # first, since a hook that has its answer is soon gone
        if stored := self._stored(asked.key):
            self._ring(asked.key)  # a daemon may have died before it could
            return stored
        agent = self._subject.agent
        if not (asked.key.startswith(f"{self._subject.life}-") and agent and Process.find(agent.pid)):
            settlement = _LIFE_ENDED
        elif not is_waiting or self._has_left_its_dialog(asked):
            settlement = _IN_THE_PANE
        else:
            return None
        with suppress(OSError):
            if not self._settle(asked.key, settlement):
                return self._stored(asked.key)
        return settlement

    def _has_left_its_dialog(self, asked: AgentQuestion) -> bool:
        if asked.hides_dialog:
            return False
        status, transcript = self._status(), self._subject.transcript
        if status and status.status != "waiting" and status.written_at > asked.at:
            return True
        # With another dialog open by now, the status tells nothing of this one.
        digest = self._read[asked.key].digest
        return isinstance(transcript, ClaudeTranscript) and transcript.has_result(
            asked.tool, digest, asked.at
        )

    def _stored(self, key: str) -> Settlement | None:
        with (
            suppress(OSError, ValueError, msgspec.ValidationError),
            open_regular(self._file(key, "answer")) as file,
        ):
            return msgspec.convert(json.loads(file.readline()), Settlement)
        return None

    def _settle(self, key: str, settlement: Settlement, output: str = "") -> bool:
        draft = self._file(key, "draft")
        try:
            draft.write_text(f"{json.dumps(msgspec.to_builtins(settlement))}\n{output}\n")
            os.link(draft, self._file(key, "answer"))
        except FileExistsError:
            return False
        finally:
            draft.unlink(missing_ok=True)
        self._ring(key)
        return True

    def _is_waiting(self, key: str) -> bool:
        return self._ring(key, b"")

    def _ring(self, key: str, line: bytes = b"\n") -> bool:
        """A pipe that nobody reads cannot be opened so."""
        try:
            bell = os.open(self._file(key, "bell"), os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            return False
        with suppress(OSError):
            os.write(bell, line)
        os.close(bell)
        return True

    def _file(self, key: str, suffix: str) -> Path:
        return self._folder / f"{key}.{suffix}"
