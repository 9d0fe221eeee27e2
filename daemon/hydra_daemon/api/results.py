"""Results that only one command has. The rest are in `model` and `run_model`."""

from typing import Any, Literal

from hydra_daemon.model import Connectedness, Data, Exit, Message
from hydra_daemon.run_model import Landed
from hydra_daemon.task_model import TaskChanges


class Nothing(Data):
    pass


class Pong(Data):
    pid: int


class Downed(Data):
    stopped: int


class Subscribed(Data):
    seq: int
    """Of the latest event."""


class LoginLink(Data):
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
    """A colour is one of the terminal's sixteen, or #rrggbb."""

    text: str
    colour: int | str | None = None
    background: int | str | None = None
    effects: tuple[str, ...] = ()


class SetUp(Data):
    key: str
    """Once its session has started, `check-key` names that."""
    name: str
    params: dict[str, Any]
    """As they were given, but for `env`."""
    started_at: str
    failure: str | None = None


class Attachment(Data):
    command: list[str]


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
    """What became of a worktree."""

    name: str
    path: str
    branch: str
    kept: str | None
    """Why, if it was."""
    in_use: bool = False
    into: str | None = None
    """The branch that it began from."""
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
    name: str
    path: str
    branch: str
    kept_from: str
    into: str | None


class Removal(Data):
    session_id: str | None
    """None for a run, and where only a worktree was left."""
    name: str
    withdrawn: int
    worktree: ReleasedWorktree | None
    run_id: str | None = None
    sessions: list[str] = []  # noqa: RUF012
    """Those that went with a run."""
    kept_refs: list[str] = []  # noqa: RUF012
    """A run's, which hold work that exists nowhere else."""
    tasks: TaskChanges | None = None
    """For a task."""


class DiffResult(Data):
    name: str
    git_dir: str
    base: str
    commit: str
    """Or a tree, for files that are not committed."""
    stat: str
    patch: str | None
    """None with `stat`."""
    truncated: bool
    into: str | None = None
    """Where `land` would take it by default."""


class LandResult(Data):
    """What a landing did."""

    name: str
    landed: Landed
    moved: bool
    """False if the branch had all of the work already."""
    worktree: ReleasedWorktree | None
    set_aside: str | None
    remarks: list[str] = []  # noqa: RUF012
    """What a person should know of the work, and what became of a plan's branch."""


class Postmortem(Data):
    standing: str
    advice: str
    exit: Exit | None
    """Of the life that was asked for, or else the latest."""
    occupation: str
    excerpts: dict[str, str]
    budget: str | None = None
    screen: str = ""
    """The present one, of an agent that has stopped working."""
    denials: list[str] = []  # noqa: RUF012
    """The latest, each a tool and what it was asked to do."""
    swept: list[str] = []  # noqa: RUF012
    """What that life left running, and Hydra ended."""
    spared: list[str] = []  # noqa: RUF012
    """Shared servers that the session started, and that Hydra does not end."""


class Posted(Message, kw_only=True):
    session_id: str
    session_name: str
    thread_id: str
    bridge: Connectedness
    questions: tuple[str, ...] = ()
    """The session's open ones, which a message does not answer."""


class KeyStatus(Data, omit_defaults=True):
    key: str
    status: Literal["completed", "not_found"]
    session_id: str | None = None
    message_id: str | None = None
    run_id: str | None = None
    task_id: str | None = None


class KeyCleared(Data):
    key: str
    cleared: bool
