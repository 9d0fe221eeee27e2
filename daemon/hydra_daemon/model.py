"""The data that Hydra reports on sessions, messages, questions and events.

On the wire the keys are camelCase, and times are ISO 8601 in UTC. Runs are in `run_model`, and tasks in
`task_model`.
"""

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
    """The base of every struct that is reported. It gives the fields their camelCase names on the wire."""


class Exit(Data):
    """How one life of a session ended. A life is one run of the agent's process."""

    life: int
    cause: Cause
    reason: str
    exit_code: int | None
    signal: int | None
    session_vanished: bool
    """Whether tmux had lost the session."""
    fault: Fault | None
    in_flight: bool
    """Whether the agent was in the middle of a turn."""
    started_at: str
    ended_at: str
    crash_log: str | None
    """The directory of the crash log, if one was made."""
    rebooted: bool = False


class Settings(Data):
    """The settings of a session. None stands for the agent's own default."""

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
    """Something that an agent waits for a person to answer: a permission, a choice, a plan or a form."""

    question_id: str
    session: str
    session_id: str
    task: str | None
    kind: QuestionKind
    tool: str
    """The tool that the question is about or, for a form, the MCP server that asks."""
    input: dict[str, Any]
    text: str
    headline: str = ""
    """A short phrase that says what is asked, worded to follow the session's name."""
    shown: str
    """The whole question, with escapes and invisible characters written out."""
    options: list[str]
    """The options of the question's first part."""
    parts: list[QuestionPart]
    always: str | None
    """What `approve --always` would allow for the rest of the session."""
    subagent: str | None
    answerable: bool
    """Whether Hydra can pass an answer on. If not, a person answers in the agent's terminal."""
    next: str = ""
    """The command that answers the question."""
    asked_at: str
    denied_at: str | None = None
    """When the question will be denied, unless it is answered first."""
    status: Literal["open", "answered", "withdrawn"] = "open"
    reason: str | None = None
    """Why the question was withdrawn."""
    answer: str | None = None
    answered_by: str | None = None
    answered_at: str | None = None


class Session(Data):
    """One agent or command that Hydra knows, through all of its lives."""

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
    """The same value as `bridge`."""
    pid: int | None
    loop_pid: int | None
    pane_id: str | None
    life: int
    restarts_left: int | None
    generation: int
    """A number that rises whenever the bridge connects or disconnects."""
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
    """How many jobs the agent has running in the background."""
    last_answer: str | None = None
    """The beginning of the agent's latest final answer."""
    transcript: str | None = None
    cost_usd: float | None = None
    context_percent: float | None = None
    partial: tuple[Figure, ...] = ()
    """The figures that are known to be too low."""
    denials: int = 0
    """How many of the agent's requests for permission were denied."""
    repository: str | None = None
    branch: str | None = None
    restored_at: str | None = None
    """When the session was restored after a reboot. It is cleared at the end of the agent's next turn."""
    run: str | None = None
    task: str | None = None
    questions: tuple[str, ...] = ()
    """The ids of the open questions, oldest first."""
    question: Question | None = None
    """The oldest open question. Only `status` fills it in."""
    prompt: str | None = None
    """The latest prompt that the session was launched with. Only `status` fills it in."""
    prompt_on_resume: PromptOnResume | None = None
    """Whether a respawn that is not fresh gives the agent its prompt. Only `status` fills it in."""
    reads_messages: bool = True
    """Whether messages can reach the session.

    They cannot if it has no bridge and is not expected to get one.
    """
    needs_respawn: str | None = None
    """What this session, which an older Hydra started, cannot do until it is respawned."""


class Message(Data):
    """One message in a session's thread, to the agent or from it."""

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
    """Whether the message is the final answer of a turn."""


class Answer(Message):
    """The final answer of one of an agent's turns."""

    outdated: bool = False
    """Whether the agent has had a later turn, which has given no answer, or none yet."""
    replies: tuple[str, ...] = ()
    """What the agent sent with its `reply` tool between the message and this answer."""


class Event(Data, omit_defaults=True):
    """One entry of the journal, which records what the daemon saw and did."""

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
    """The name of the task that the event is about."""
    task_id: str | None = None


class Counts(Data):
    """How many sessions there are, and how many of them have a bridge connected."""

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
