"""The daemon's side of the files through which Claude Code's hooks ask questions.

A hook (hydra_shell/agents/claude-ask.sh) writes KEY.ask, and waits on the pipe KEY.bell. Whoever first links
KEY.answer into place has settled the question, and writes to the pipe to wake the hook.

A hook is not told when a person says Yes in the pane. So this module releases the hook once the agent's
status or transcript shows that the dialog is gone. The agent ignores an answer that comes in between.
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
from hydra_daemon.agents.kind import ReadOnlySession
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
    """This digest of the tool's input finds the call in the transcript. Only a permission has one."""


class ClaudeQuestions(Questions):
    def __init__(self, session: ReadOnlySession, status: Callable[[], Status | None]) -> None:
        self._session = session
        self._status = status
        self._folder = session.files / "questions"
        self._requests: dict[str, _HookRequest] = {}

    def current(self) -> list[AgentQuestion]:
        try:
            keys = [name.removesuffix(".ask") for name in os.listdir(self._folder) if name.endswith(".ask")]
        except OSError:
            return []
        found = [
            replace(asked, settlement=self._settlement(asked))
            for key in keys
            if (asked := self._read_question(key))
        ]
        return sorted(found, key=lambda each: each.at)

    def answer(self, key: str, reply: Reply, by: str) -> bool:
        payload = self._requests[key].payload
        try:
            if not self._settle(key, Settlement(1, by, str(reply)), requests.output_for(payload, reply)):
                return False
        except OSError as error:
            raise HydraError(
                f"Cannot write in {self._folder}: {error.strerror}. Nothing was answered."
            ) from None
        if reply.verb == "always":
            with suppress(OSError):  # The present life has the rules even if this fails.
                launching.grant(self._session.files, requests.rules_in(payload))
        return True

    def granted(self) -> tuple[str, ...]:
        return tuple(launching.granted(self._session.files))

    def forget(self, key: str) -> None:
        if not self._is_waiting(key):  # A hook that still waits has yet to read the answer.
            self._requests.pop(key, None)
            for suffix in ("ask", "answer", "bell", "own"):
                with suppress(OSError):
                    self._file(key, suffix).unlink()

    def _read_question(self, key: str) -> AgentQuestion | None:
        """Returns the question in KEY.ask. An unreadable one is withdrawn, and left to the pane."""
        if key not in self._requests:
            try:
                with open_regular(self._file(key, "ask")) as file:
                    payload, at = json.load(file), os.fstat(file.fileno()).st_mtime
                if not wire.nests_within(payload, wire.MAX_NESTING // 2):
                    raise ValueError("it would not fit a frame")
                asked = requests.question_in(payload, key, at)
                self._requests[key] = _HookRequest(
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
        return self._requests[key].asked

    def _settlement(self, asked: AgentQuestion) -> Settlement | None:
        """Returns how the question was settled, or None. This withdraws one that nobody waits on any more."""
        # This is checked before the answer is read, since a hook that has its answer is soon gone.
        is_waiting = self._is_waiting(asked.key)
        if stored := self._read_settlement(asked.key):
            self._wake_hook(asked.key)  # A daemon may have died before it could do this.
            return stored
        agent = self._session.agent
        if not (asked.key.startswith(f"{self._session.life}-") and agent and Process.find(agent.pid)):
            settlement = _LIFE_ENDED
        elif not is_waiting or self._has_left_its_dialog(asked):
            settlement = _IN_THE_PANE
        else:
            return None
        with suppress(OSError):
            if not self._settle(asked.key, settlement):
                return self._read_settlement(asked.key)
        return settlement

    def _has_left_its_dialog(self, asked: AgentQuestion) -> bool:
        if asked.hides_dialog:
            return False
        status, transcript = self._status(), self._session.transcript
        if status and status.status != "waiting" and status.written_at > asked.at:
            return True
        # With another dialog open by now, the status tells nothing of this one.
        digest = self._requests[asked.key].digest
        return isinstance(transcript, ClaudeTranscript) and transcript.has_result(
            asked.tool, digest, asked.at
        )

    def _read_settlement(self, key: str) -> Settlement | None:
        with (
            suppress(OSError, ValueError, msgspec.ValidationError),
            open_regular(self._file(key, "answer")) as file,
        ):
            return msgspec.convert(json.loads(file.readline()), Settlement)
        return None

    def _settle(self, key: str, settlement: Settlement, output: str = "") -> bool:
        """Writes KEY.answer and wakes the hook. Returns False if the question was settled already."""
        draft = self._file(key, "draft")
        try:
            draft.write_text(f"{json.dumps(msgspec.to_builtins(settlement))}\n{output}\n")
            os.link(draft, self._file(key, "answer"))
        except FileExistsError:
            return False
        finally:
            draft.unlink(missing_ok=True)
        self._wake_hook(key)
        return True

    def _is_waiting(self, key: str) -> bool:
        return self._wake_hook(key, b"")

    def _wake_hook(self, key: str, line: bytes = b"\n") -> bool:
        """Writes to the hook's pipe. Returns False if no hook waits, as the pipe cannot be opened then."""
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
