"""Builds the `model.Session` that clients are shown, from what the daemon tracks of a session."""

from hydra_daemon import model
from hydra_daemon.agents.launch import COMMAND
from hydra_daemon.base.times import iso
from hydra_daemon.sessions.session import TrackedSession


def view_of(session: TrackedSession, parent: str | None) -> model.Session:
    row, launch, doing = session.row, session.launch, session.doing
    agent, loop, pane = (None, None, None) if session.ended else (session.agent, session.loop, session.pane)
    return model.Session(
        session_id=row.id,
        name=row.name,
        role=row.role,
        agent=launch.agent if launch else "external",
        thread_id=row.thread_id,
        cwd=row.cwd,
        description=row.description,
        state=session.state,
        activity=doing.activity,
        activity_detail=doing.detail,
        activity_since=None if doing.activity == "unknown" else iso(session.activity_since),
        background=doing.background,
        bridge=session.bridge,
        status=session.bridge,
        pid=agent.pid if agent else None,
        loop_pid=loop.pid if loop else None,
        pane_id=pane.id if pane else None,
        life=session.life,
        restarts_left=session.restarts_left(),
        generation=row.generation,
        conversation_id=None if launch and launch.agent == COMMAND else session.conversation,
        transcript=row.transcript,
        last_answer=row.last_answer,
        worktree=row.worktree,
        settings=_settings(session),
        tokens=session.tokens if row.tokens or session.observer.counts_tokens else None,
        cost_usd=row.cost_usd,
        context_percent=row.context_percent,
        partial=row.partial,
        denials=row.denials,
        last_exit=session.last_exit,
        restored_at=None if session.ended else row.restored_at,
        parent=parent,
        run=row.run,
        task=row.task,
        questions=session.questions,
        reads_messages=session.reads_messages,
        needs_respawn=row.needs_respawn if session.is_listed else None,
        created_at=row.created_at,
        ended_at=row.ended_at if session.ended else None,
    )


def _settings(session: TrackedSession) -> model.Settings | None:
    """Returns the session's settings. What the agent last showed overrides what it was launched with."""
    if (launch := session.launch) is None:
        return None
    observed = session.observer.settings_last_shown()
    return model.Settings(
        model=observed.get("model", launch.model),
        effort=observed.get("effort", launch.effort),
        permission_mode=observed.get("permission_mode", launch.permission_mode),
        tools=None if launch.tools is None else list(launch.tools),
        allowed_tools=list(launch.allowed_tools),
        disallowed_tools=list(launch.disallowed_tools),
        restart=launch.restart,
        unattended=launch.unattended,
        max_cost=launch.max_cost,
        max_tokens=launch.max_tokens,
        answer_within=launch.answer_within,
        granted=session.observer.questions.granted(),
    )
