"""The data that Hydra reports. On the wire the keys are camelCase and times are ISO 8601 in UTC."""

from typing import Any, Literal

import msgspec

from hydra_shell.records import Cause

State = Literal[
    "starting", "running", "restarting", "unreachable", "stopping", "finished", "stopped", "failed"
]
Activity = Literal["working", "idle", "needs_input", "blocked", "stalled", "unknown"]
Fault = Literal["auth", "rate_limit", "server", "network", "disk_full"]
Connectedness = Literal["connected", "disconnected"]
Delivery = Literal["queued", "sent", "received", "withdrawn"]
RestartPolicy = Literal["on-failure", "always", "never"]
Figure = Literal["tokens", "costUsd"]
QuestionKind = Literal["permission", "choice", "plan", "form"]
PromptOnResume = Literal["always", "if_new", "never"]
Wanted = Literal["run", "stop", "respawn"]

ENDED: tuple[State, ...] = ("finished", "stopped", "failed")


class Data(msgspec.Struct, rename="camel"):
    pass


class Exit(Data):
    life: int
    cause: Cause
    reason: str
    exit_code: int | None
    signal: int | None
    session_vanished: bool
    fault: Fault | None
    in_flight: bool
    started_at: str
    ended_at: str
    crash_log: str | None
    rebooted: bool = False


class Settings(Data):
    """None is the agent's own default."""

    model: str | None
    effort: str | None
    permission_mode: str | None
    tools: list[str] | None
    allowed_tools: list[str]
    disallowed_tools: list[str]
    restart: RestartPolicy
    unattended: bool
    max_cost: float | None
    max_tokens: int | None
    answer_within: float | None = None
    granted: tuple[str, ...] = ()
    """The rules that `approve --always` has added."""


class QuestionPart(Data):
    """One question of a choice, or one field of a form."""

    name: str
    text: str
    options: list[str]
    descriptions: list[str] = []
    multiple: bool = False
    type: Literal["string", "number", "integer", "boolean"] = "string"
    required: bool = False


class Question(Data, kw_only=True):
    question_id: str
    session: str
    session_id: str
    task: str | None
    kind: QuestionKind
    tool: str
    """For a form, the MCP server."""
    input: dict[str, Any]
    text: str
    headline: str = ""
    """To follow the session's name."""
    shown: str
    """All of it, with escapes and invisible characters written out."""
    options: list[str]
    """Those of its first part."""
    parts: list[QuestionPart]
    always: str | None
    """What `--always` would allow."""
    subagent: str | None
    answerable: bool
    next: str = ""
    """The command that answers it."""
    asked_at: str
    denied_at: str | None = None
    """When it will be, unless it is answered."""
    status: Literal["open", "answered", "withdrawn"] = "open"
    reason: str | None = None
    """Why it was withdrawn."""
    answer: str | None = None
    answered_by: str | None = None
    answered_at: str | None = None


class Session(Data):
    session_id: str
    name: str
    role: str
    agent: str
    thread_id: str
    cwd: str | None
    description: str | None
    state: State
    activity: Activity
    activity_detail: str | None
    bridge: Connectedness
    status: Connectedness
    pid: int | None
    loop_pid: int | None
    pane_id: str | None
    life: int
    restarts_left: int | None
    generation: int
    conversation_id: str | None
    worktree: str | None
    tokens: int | None
    last_exit: Exit | None
    parent: str | None
    created_at: str
    ended_at: str | None
    memory_bytes: int | None = None
    cpu_percent: float | None = None
    settings: Settings | None = None
    activity_since: str | None = None
    background: int = 0
    last_answer: str | None = None
    """Its beginning."""
    transcript: str | None = None
    cost_usd: float | None = None
    context_percent: float | None = None
    partial: tuple[Figure, ...] = ()
    """The figures that are known to be too low."""
    denials: int = 0
    repository: str | None = None
    branch: str | None = None
    restored_at: str | None = None
    """From a reboot until the end of its next turn."""
    run: str | None = None
    task: str | None = None
    questions: tuple[str, ...] = ()
    """The ids of those that are open, oldest first."""
    question: Question | None = None
    """The oldest. Only `status` fills it in."""
    prompt: str | None = None
    """The latest that it was launched with. Likewise."""
    prompt_on_resume: PromptOnResume | None = None
    """Likewise. Whether a respawn that is not fresh gives it its prompt."""
    reads_messages: bool = True
    """False if it has no bridge and is not expected to get one."""
    needs_respawn: str | None = None
    """What this session, which an older Hydra started, cannot do until it is respawned."""


class Message(Data):
    message_id: str
    seq: int
    sender: str = msgspec.field(name="from")
    to: str | None
    text: str
    at: str
    delivery: Delivery | None
    final: bool
    """Whether `delivery` will change no more: `sent` is final where a bridge gives no receipts."""
    answer: bool = False
    """It is the final answer of a turn."""


class Answer(Message):
    outdated: bool = False
    """The agent has had a later turn, which has given no answer, or none yet."""
    replies: tuple[str, ...] = ()
    """What it sent with `reply` between the message and this."""


class Event(Data, omit_defaults=True):
    seq: int
    at: str
    kind: str
    text: str
    session: str | None = None
    session_id: str | None = None
    run: str | None = None
    reason: str | None = None
    data: dict[str, Any] = msgspec.field(default_factory=dict)
    task: str | None = None
    """Its name."""
    task_id: str | None = None


class Counts(Data):
    total: int
    connected: int
    disconnected: int


class Health(Data):
    pid: int
    version: str
    socket: str
    ws_url: str | None
    tmux_socket: str
    tmux: str
    sessions: Counts
    roles: dict[str, Counts]
