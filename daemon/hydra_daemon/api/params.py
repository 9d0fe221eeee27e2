"""The params of the commands, except for those on tasks. table.py says which command takes which struct.

What `about` says of a param is the help of its flag.
"""

from typing import Annotated, Literal

from msgspec import Meta, field

from hydra_daemon.api.operation import Limit, Params, Seq, about
from hydra_daemon.api.options import Dollars, Options, Tokens, WorktreeOptions
from hydra_daemon.model import Activity, State

Rounds = Annotated[int, Meta(ge=1, le=1000)]

Key = Annotated[str, Meta(min_length=1, max_length=1024)]
_Seconds = Annotated[float, Meta(ge=0)]
Clearable = Literal["model", "effort", "permissionMode", "tools", "maxCost", "maxTokens"]
"""The settings that `respawn` can give back to the agent's own default."""
KEY_HELP = about("Exit 2, doing nothing, if KEY was used before.", "KEY")


# The daemon


class Down(Params):
    all: Annotated[bool, about("Stop every agent and the tmux server too.")] = False


class Events(Params):
    after: Seq = 0
    since: Seq = 0
    """This means the same as `after`. The greater of the two holds."""
    limit: Limit | None = None


class Subscribe(Params):
    since: Seq | None = None


# Sessions


class Named(Params):
    """The params of a command that acts on one session, run or task, given by its name or id."""

    name: str


class Spawn(WorktreeOptions, kw_only=True):
    name: Annotated[str | None, about("Default: the agent's name and a number.")] = None
    role: Annotated[str, about("A label. Default: worker.")] = "worker"
    fork: Annotated[str | None, about("Copy a session's conversation.", "SESSION")] = None
    initiator: str | None = None
    idempotency_key: Annotated[Annotated[str, Meta(max_length=1024)] | None, KEY_HELP] = None
    settle: bool = False
    """Whether to answer only once the agent is seen to be working, idle or at a dialog."""


class Respawn(Options, kw_only=True):
    name: str | None = None
    all: Annotated[bool, about("Every session that `hydra list` shows, in place of NAME.")] = False
    fresh: Annotated[bool, about("Drop the conversation, and give the first prompt again.")] = False
    keep_env: Annotated[bool, about("Keep its environment, in place of the present one.")] = False
    unset: list[Clearable] = []  # noqa: RUF012
    settle: bool = False
    """This is as in Spawn."""


class Remove(Named):
    force: Annotated[bool, about("Remove its worktree even with uncommitted or unmerged work.")] = False


class SessionListing(Params):
    ended: Annotated[bool, about("Also those that finished or were stopped.")] = False
    usage: Annotated[bool, about("Also memory, CPU and tokens.")] = False
    after: str | None = None
    limit: Limit | None = None


class Wait(Params):
    name: str | Annotated[list[str], Meta(min_length=1)]
    until: Annotated[
        State | Activity | list[State | Activity] | None, about("Any of those given. Default: its end.")
    ] = field(default=None, name="for")
    any: Annotated[bool, about("Of several sessions, wait only for the first.")] = False
    timeout: _Seconds | None = None


class Peek(Named):
    history: Annotated[int, Meta(ge=0, le=10_000), about("Also N lines above the screen.", "N")] = 0


class OutputParams(Peek):
    stderr: bool = False


class Texts(Params):
    texts: list[str]


class OfLife(Named):
    """The params of a command on one life of a session."""

    life: Annotated[Annotated[int, Meta(ge=0)] | None, about("Default: the latest.", "N")] = None


class Exits(Named):
    after: int = -1
    """Only the exits of later lives than this are returned."""
    limit: Limit | None = None


# Messages


class Waiting(Params, kw_only=True):
    """The params of a command that can wait for its result, for at most `timeout` seconds."""

    wait: bool = False
    timeout: _Seconds | None = None


class Deliver(Waiting, kw_only=True):
    session: str
    message: str
    initiator: str | None = None
    """The name of the sender."""
    idempotency_key: Annotated[Key | None, KEY_HELP] = None


class OfMessage(Waiting, kw_only=True):
    message_id: Annotated[str, Meta(max_length=100)]


class Thread(Waiting, kw_only=True):
    name: str
    after: Seq = 0
    limit: Limit | None = None
    answers: Annotated[bool, about("With --json, each turn's final answer too.")] = False


class Keyed(Params):
    """The params of a command on an idempotency key, or on the key of a set-up."""

    key: Key


# Answers and questions


class Last(Waiting, kw_only=True):
    name: str
    message_id: Annotated[str, Meta(max_length=100)] | None = None


class Ask(Params):
    name: str
    message: str
    wait: bool = True
    timeout: _Seconds | None = None
    initiator: str | None = None
    idempotency_key: Annotated[Key | None, KEY_HELP] = None


class QuestionListing(Params):
    name: str | None = None


class OfQuestion(Params):
    question_id: str


class Approve(OfQuestion):
    always: Annotated[bool, about("Also grant, for the session, what the question says.")] = False


class Deny(OfQuestion):
    message: str | None = None


class AnswerQuestion(OfQuestion):
    answers: Annotated[list[str], Meta(min_length=1, max_length=1000)]


# Runs


class StartRun(WorktreeOptions, kw_only=True):
    """The params of `start-run`.

    The settings of an agent hold for every role that is spawned, except where `roles` says otherwise.
    """

    protocol: str
    topic: str
    name: Annotated[str | None, about("Also its branch's. Default: the protocol's name.")] = None
    idempotency_key: Annotated[Key | None, KEY_HELP] = None
    owner: Annotated[str | None, about("Default: one is spawned.", "SESSION")] = None
    agents: dict[str, str] = {}  # noqa: RUF012
    """The profile for each role."""
    roles: dict[str, Options] = {}  # noqa: RUF012
    rounds: Annotated[Rounds | None, about("Default: 3.", "N")] = None
    windows: dict[str, str | float] = {}  # noqa: RUF012
    """The time allowed for each phase."""
    deadline: Annotated[str | float | None, about("Cancel the run after this long.", "TIME")] = None
    check: Annotated[str | None, about("Must pass before the run can complete.", "COMMAND")] = None
    detach: bool = False
    """Whether to answer at once, without waiting for the set-up."""


class OfRun(Params):
    run_id: str


class ContinueRun(OfRun):
    hint: str | None = None
    rounds: Annotated[Rounds | None, about("How many more. Default: 3.", "N")] = None
    deadline: Annotated[str | float | None, about("From now. Default: as long as before.", "TIME")] = None
    max_cost: Annotated[Dollars | None, about("For the whole run, what it has spent included.", "USD")] = None
    max_tokens: Annotated[Tokens | None, about("Likewise.", "N")] = None
    env: dict[str, str] | None = None


class Diff(Named):
    stat: Annotated[bool, about("Only the files, and how much of each.")] = False
    into: Annotated[str | None, about("What `land --into` that branch would bring.", "BRANCH")] = None
    env: dict[str, str] | None = None


class Land(Named):
    into: Annotated[str | None, about("Default: the branch that it began from.", "BRANCH")] = None
    squash: Annotated[bool, about("As one commit.")] = False
    message: Annotated[str | None, about("For a commit that the landing has to make.", "TEXT")] = None
    check: Annotated[str | None, about("Must pass on the merge. Default: the work's own.", "COMMAND")] = None
    force: Annotated[bool, about("Even a run that is not complete, or an agent that is at work.")] = False
    env: dict[str, str] | None = None


class LatestRuns(Params):
    before: Seq | None = None
    limit: Annotated[int, Meta(ge=1, le=1000)] = 30


class RunListing(Params):
    run_id: str | None = None
    after: Seq = 0
    limit: Limit | None = None
