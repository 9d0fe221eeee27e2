"""External sessions: agents that somebody else started.

All that is known of them comes from their bridges.
"""

import json
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple

import msgspec

from hydra_daemon.agents.kinds import recognise
from hydra_daemon.host.processes import Process
from hydra_daemon.sessions.looking import keep_looking
from hydra_daemon.sessions.session import ExternalAgent, TrackedSession

_FILE = "outsider.json"
_LOOK_EVERY = 1.0


def record(session: TrackedSession, external_agent: ExternalAgent, cwd: str | None) -> None:
    """Takes in what a bridge said of its agent, and saves the agent's process for a later daemon."""
    session.set_external_agent(external_agent)
    # The bridge goes on naming the conversation that it was started in, after the agent has moved on.
    conversation = session.observer.conversation() or external_agent.introduction.conversation
    session.update_regardless(
        conversation=conversation or session.row.conversation, cwd=cwd or session.row.cwd
    )
    with suppress(OSError):
        if external_agent.process:
            session.files.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            known = {
                "v": 1,
                "process": astuple(external_agent.process),
                **external_agent.introduction.identifying_fields,
            }
            session.files.replace(_FILE, json.dumps(known).encode())
        else:
            session.files.remove(_FILE)


def restore(session: TrackedSession) -> None:
    """Reads the saved process, so that an end while the daemon was down is noticed."""
    with suppress(ValueError, KeyError, TypeError, msgspec.ValidationError):
        known = json.loads(session.files.read_text(_FILE))
        session.set_external_agent(ExternalAgent(Process(*known["process"]), recognise(known)))


async def watch(session: TrackedSession, end: Callable[[TrackedSession], None]) -> None:
    """Calls `end` when the agent's process ends. It runs in place of a supervisor."""

    async def look() -> float:
        if session.ended or session.agent is None:
            return math.inf
        if not session.agent.alive():
            session.set_external_agent(ExternalAgent(None, session.introduction))
            end(session)
        return _LOOK_EVERY

    await keep_looking(session, look, "watching")
