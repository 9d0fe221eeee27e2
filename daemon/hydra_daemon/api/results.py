"""The results that belong to one command or a few. The rest are in `model`, `run_model` and `task_model`."""

from typing import Any, Literal

from hydra_daemon.model import Connectedness, Data, Exit, Message
from hydra_daemon.run_model import Landed
from hydra_daemon.task_model import TaskChanges


class Nothing(Data):
    pass


class Pong(Data):
    pid: int


class DownResult(Data):
    stopped: int
    """How many sessions `down` stopped."""


class Subscribed(Data):
    seq: int
    """The `seq` of the latest event."""


class LoginLink(Data):
    """A link that logs one browser in to the page."""

    url: str
    port: int
    expires_in: float
    outside_url: str | None = None
    """The same link, by way of HYDRA_WEB_URL."""


class Markup(Data, omit_defaults=True):
    """An element of Markdown."""

    tag: str
    children: "list[Markup | str]"
    href: str | None = None
    start: int | None = None


class StyledText(Data, omit_defaults=True):
    """A piece of terminal output in one style. A colour is one of the terminal's sixteen, or #rrggbb."""

    text: str
    colour: int | str | None = None
    background: int | str | None = None
    effects: tuple[str, ...] = ()


class SetUp(Data):
    """A spawn whose worktree is still being set up, or whose set-up has failed."""

    key: str
    """The idempotency key. Once the session has started, `check-key` finds it by this."""
    name: str
    params: dict[str, Any]
    """The params of the spawn as they were given, except for `env`."""
    started_at: str
    failure: str | None = None


class Attachment(Data):
    command: list[str]
    """The command that attaches a terminal to the session's pane."""


class Screen(Data):
    name: str
    screen: str


class Logs(Data):
    life: int
    stderr: str
    debug: str
    stderr_path: str
    debug_path: str


class ReleasedWorktree(Data):
    """What became of a worktree when its work was landed, or its session or run was removed."""

    name: str
    path: str
    branch: str
    kept: str | None
    """Why the worktree was kept, or None if it was removed."""
    in_use: bool = False
    """Whether it was kept because another session uses it."""
    into: str | None = None
    """The branch that the worktree began from."""
    saved: str | None = None
    """The folder to which the files that no commit has were copied."""


class WorktreePreview(ReleasedWorktree, kw_only=True):
    """What would become of a worktree."""

    ignored: list[str]
    """The files and folders that git ignores there, which go with it."""


class RemovalPreview(Data):
    sessions: list[str]
    worktrees: list[WorktreePreview]


class KeptWorktree(Data):
    """A worktree that has outlasted its session or run."""

    name: str
    path: str
    branch: str
    kept_from: str
    """The name of the session or run that it was made for."""
    into: str | None


class Removal(Data):
    """What `rm` removed, and what it kept."""

    session_id: str | None
    """The removed session's id. It is None for a run, and where only a worktree was left."""
    name: str
    withdrawn: int
    """How many messages had not reached the session."""
    worktree: ReleasedWorktree | None
    run_id: str | None = None
    sessions: list[str] = []  # noqa: RUF012
    """The sessions that were removed with a run."""
    kept_refs: list[str] = []  # noqa: RUF012
    """The run's git refs that were kept, since they hold work that exists nowhere else."""
    tasks: TaskChanges | None = None
    """What changed on the board, if a task was removed."""


class DiffResult(Data):
    name: str
    git_dir: str
    base: str
    commit: str
    """The commit that is compared with `base`, or a tree if the files are not committed."""
    stat: str
    patch: str | None
    """The patch, or None if only `stat` was asked for."""
    truncated: bool
    into: str | None = None
    """The branch on which `land` would put the work by default."""


class LandResult(Data):
    """What a landing did."""

    name: str
    landed: Landed
    moved: bool
    """Whether the branch moved. It did not if it had all of the work already."""
    worktree: ReleasedWorktree | None
    set_aside: str | None
    """The git ref that holds later changes, which have not landed."""
    remarks: list[str] = []  # noqa: RUF012
    """What a person should know of the work, and what became of a plan's branch."""


class Postmortem(Data):
    """The report that `hydra why` and the page show on a session."""

    standing: str
    """A sentence on the session's present state."""
    advice: str
    exit: Exit | None
    """The exit of the life that was asked for, or else the latest exit."""
    occupation: str
    """What the agent was in the middle of when that life ended."""
    excerpts: dict[str, str]
    """Lines from the end of that life, under the keys `screen`, `stderr` and `debug`."""
    budget: str | None = None
    """How many restarts the session has left, in words."""
    screen: str = ""
    """The present screen, if the agent has stopped working."""
    denials: list[str] = []  # noqa: RUF012
    """The latest requests that were denied, each a tool and what it was asked to do."""
    swept: list[str] = []  # noqa: RUF012
    """The processes that the life left running, and that Hydra ended."""
    spared: list[str] = []  # noqa: RUF012
    """Shared servers that the session started, and that Hydra does not end."""


class PostedMessage(Message, kw_only=True):
    """A message that was just stored, with facts about the session that it is for."""

    session_id: str
    session_name: str
    thread_id: str
    bridge: Connectedness
    questions: tuple[str, ...] = ()
    """The ids of the session's open questions, which a message does not answer."""


class KeyStatus(Data, omit_defaults=True):
    """Whether an idempotency key has been used, and what the request with that key made."""

    key: str
    status: Literal["completed", "not_found"]
    session_id: str | None = None
    message_id: str | None = None
    run_id: str | None = None
    task_id: str | None = None


class KeyCleared(Data):
    key: str
    cleared: bool
