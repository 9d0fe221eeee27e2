"""A Kind is all that Hydra knows of one vendor's agent. The rest of the daemon sees only what is here.

    Kind        checks and prepares a launch, and advises `doctor`. For each session it gives:
    Observer    what the agent is doing and has taken in, in neutral words
    Inlet       how a message gets into it

Each class as it stands describes a program that tells nothing of itself, so a kind overrides only what its
agent offers. The loop's side of a kind is its script in hydra_shell/agents.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Protocol

from hydra_daemon.agents.asking import Questions
from hydra_daemon.agents.launch import LaunchSettings, Profile
from hydra_daemon.agents.reports import Block, Doing, Finding, Glance, LastMoment, Sighting, Spending
from hydra_daemon.agents.transcript import Transcript
from hydra_daemon.base.wire import Frame
from hydra_daemon.host.processes import Process
from hydra_daemon.host.tmux import Pane, Tmux
from hydra_daemon.model import Figure, PromptOnResume
from hydra_shell.files import SessionFiles
from hydra_shell.records import Ledger
from hydra_shell.script import Value


@dataclass(frozen=True, slots=True)
class Introduction:
    """What the bridge of a hand-started agent says of that agent."""

    kind: str = "plain"
    conversation: str | None = None
    marks: Mapping[str, str] = field(default_factory=dict)
    """The fields by which `Kind.recognise` would know it again, and which its observer needs."""


@dataclass(frozen=True, slots=True)
class PermissionModes:
    """An agent's own names for how much it may do without asking."""

    offered: tuple[str, ...]
    synonyms: tuple[str, ...]
    """These are accepted too, but no form or help lists them."""
    granting: tuple[str, ...]
    """These only add permissions, so it is safe to leave one out for an agent that has no modes."""
    asking: str
    """In this mode it asks a person for everything."""
    editing: str
    """In this mode it edits files without asking."""
    unrestricted: str
    """In this mode it never asks."""


class Subject(Protocol):
    """A session, as far as its kind may look at it."""

    @property
    def files(self) -> SessionFiles: ...
    @property
    def ledger(self) -> Ledger: ...
    @property
    def launch(self) -> LaunchSettings | None: ...
    @property
    def introduction(self) -> Introduction: ...
    @property
    def environment(self) -> Mapping[str, str]: ...
    @property
    def created_at(self) -> str: ...
    @property
    def life(self) -> int: ...
    @property
    def agent(self) -> Process | None: ...
    @property
    def transcript(self) -> Transcript | None: ...


class Observer:
    tells_activity: ClassVar[bool] = False
    activity_file: Path | None = None
    """Written whenever there is news, so that an agent at rest need not be looked at."""
    questions: Questions = Questions()
    counts_tokens: ClassVar[bool] = False
    receipts_fetches: ClassVar[bool] = False
    """A message that the agent fetches for itself gets a receipt too."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject

    def conversation(self) -> str | None:
        """The one that the agent is in now."""
        return self.subject.files.conversation()

    def find_transcript(self, conversation: str) -> Transcript | None:
        """As yet unread."""
        return None

    def gives_receipts(self) -> bool:
        """Whether a message that has arrived will show in the transcript."""
        return False

    def look(self, glance: Glance) -> Sighting:
        return Sighting(Doing())

    def take_stock(self, transcript: Transcript | None) -> Spending:
        """After each look for more of the transcript. It may add to the session's denials."""
        return Spending()

    def settings_as_left(self) -> Mapping[str, str]:
        """Of `model`, `effort` and `permission_mode`, those that the agent has shown."""
        return {}

    def directory(self) -> str | None:
        """Where it works, if it has said."""
        return None

    def is_idle(self) -> bool | None:
        """By the agent's own word at this instant, if it gives one."""
        return None

    def block(self) -> Block | None:
        """The API error at which the agent has stopped, if it has."""
        return None


class Inlet:
    """For a supervised agent. By default messages are left to its bridge."""

    least_patience: ClassVar[float] = 0
    """How long the agent may sit idle before it takes up a message that has reached it."""
    nudges: ClassVar[bool] = False

    def __init__(self, subject: Subject) -> None:
        self.subject = subject

    def is_starting(self) -> bool:
        """Whether a message would come too early."""
        return False

    def has_courier(self) -> bool:
        """Whether, beside a bridge that cannot reach the agent's inbox, a helper will register that can."""
        return False

    def queue(self) -> str | None:
        """Names the agent's own queue, if it has one. What `enqueue` puts there outlasts a life."""
        return None

    async def enqueue(self, text: str) -> None:
        """Raises HydraError if the text is not known to be in the queue."""
        raise AssertionError("it has no queue")

    async def nudge(self, tmux: Tmux, pane: Pane, is_idle: Callable[[], bool]) -> bool:
        """The last resort: asks the agent to fetch its messages. False if this is not the moment."""
        return False

    async def close_limit_menu(self, tmux: Tmux, pane: Pane) -> bool:
        """Without choosing from it. False if none is open."""
        return False

    def awaits_tools(self) -> bool:
        """Whether each life holds back its first prompt until the marker `tools` is there."""
        return False


class Kind(ABC):
    name: ClassVar[str]
    """Also that of its built-in profile, and of its script in hydra_shell/agents."""
    profile: ClassVar[Profile | None] = None
    identity_variables: ClassVar[tuple[str, ...]] = ()
    """What the agent sets for its own children, and no other agent must inherit. `*` matches any text."""
    own_files: ClassVar[tuple[str, ...]] = ()
    """What the agent leaves in a project for itself, which is never work. `*` matches any text."""
    exit_marker: ClassVar[str] = ""
    """The agent logs this when it shuts itself down, with exit code 0, although nobody asked it to."""
    has_conversations: ClassVar[bool] = False
    """Hydra resumes them itself, and keeps two sessions from being in the same one."""
    forks: ClassVar[bool] = False
    permission_modes: ClassVar[PermissionModes | None] = None
    """A kind that has these also takes the three lists of tools."""
    takes_answers: ClassVar[bool] = False
    """To its questions, from Hydra."""
    takes_instructions: ClassVar[bool] = False
    """Its `prepare` passes a launch's instructions on."""
    keeps_instructions: ClassVar[bool] = False
    """A launch's instructions are in its system prompt, and need not be said again."""
    efforts: ClassVar[tuple[str, ...]] = ()
    """For a form to offer. Any other is passed on too, although the agent may ignore it."""
    resumes_with: ClassVar[tuple[str, ...]] = ()
    """The settings, by their params, that a conversation brings back unless others are given."""
    reply_caution: ClassVar[str] = ""
    """Follows the advice to answer with `reply`, for an agent that has a likelier tool of its own."""

    def files_named(self, words: Sequence[str]) -> dict[str, str]:
        """Among the agent's arguments, each file of settings and its flag. The launch stores their text."""
        return {}

    @abstractmethod
    def check(self, launch: LaunchSettings) -> None:
        """Raises if the agent could not be started."""

    @abstractmethod
    def prepare(self, launch: LaunchSettings, files: SessionFiles) -> dict[str, Value]:
        """Writes the kind's own files, and returns the variables for its script."""

    def ignores(self, profile: Profile) -> list[str]:
        """The params that `check` lets pass although the agent never hears of them."""
        return []

    def prompt_on_resume(self, profile: Profile) -> PromptOnResume:
        return "if_new"

    def cannot_measure(self, launch: LaunchSettings, figure: Figure) -> str | None:
        """Why not, if so. It may look at the user's files."""
        return "it does not tell Hydra"

    def caution(self, launch: LaunchSettings, repository: str | None) -> str | None:
        """What a person should see to before it works alone, in a worktree of `repository` or in `cwd`."""
        return None

    def advise(self) -> Iterator[Finding]:
        """For `doctor`, on the present directory and environment."""
        return iter(())

    def recognise(self, said: Frame) -> Introduction | None:
        """From a bridge's `register`. Raises msgspec.ValidationError for a bad field of the kind's own."""
        return None

    def observer(self, subject: Subject) -> Observer:
        return Observer(subject)

    def inlet(self, subject: Subject) -> Inlet:
        return Inlet(subject)

    def last_moment(self, files: SessionFiles, life: int) -> LastMoment | None:
        """From the files alone. None if that life left no word of itself."""
        return None
