"""A protocol: the roles of a run, and the phases in which they take turns.

Each phase is one role's turn, and has edges that lead to other phases or to an ending. `catalogue.py` reads
protocols from TOML. Every run stores a copy of its protocol in these structs.
"""

from collections.abc import Iterable, Iterator

import msgspec

ENDINGS = ("complete", "unresolved")

# These four are reported as the phase while it is nobody's turn.
CHECK = "check"
WINDING_UP = "ending"
SETTING_UP = "setting_up"
COMMITTING = "committing"


class Edge(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The way from a phase to the next phase, or to an ending."""

    to: str
    last_round: str | None = None
    """If this is set, the edge begins a new round, and leads here instead when no round is left."""


class Role(msgspec.Struct, frozen=True):
    prompt: str
    grace: float
    """How many seconds the run waits for the role's session to come back after it has ended."""
    read_only: bool


class Phase(msgspec.Struct, frozen=True):
    actor: str
    """The role whose turn the phase is."""
    window: float
    """How many seconds the actor has for the turn."""
    prompt: str
    verdicts: dict[str, Edge]
    next: Edge | None
    """Where a phase without verdicts leads."""
    timeout: Edge | None
    """Where the phase leads when its time is up. Without this edge, a timeout cancels the run."""
    summary: bool
    """Whether the turn's content is the run's summary."""
    findings: str | None
    """The verdict with which the turn's content is a list of open findings."""

    def targets(self) -> Iterator[tuple[str, str]]:
        """Yields each phase or ending that this phase can lead to, after the TOML key that names it."""
        edges = {f"verdicts.{verdict}": edge for verdict, edge in self.verdicts.items()}
        for key, edge in (edges | {"next": self.next, "timeout": self.timeout}).items():
            if edge:
                yield key, edge.to
                if edge.last_round is not None:
                    yield f"{key}.last_round", edge.last_round


class CheckRule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Says between which phases `--check` runs. The check must also always pass before `complete`."""

    on_failure: str
    """The phase to which a failed check leads."""
    after: tuple[str, ...] = ()
    """The phases that change the work, after each of which the check runs."""
    before: tuple[str, ...] = ()
    """The phases that begin only once the check has passed."""


class Protocol(msgspec.Struct, frozen=True):
    name: str
    description: str
    owner: str | None
    """The role that an existing session takes when it is given as the run's owner."""
    start: str
    rounds: int
    roles: dict[str, Role]
    phases: dict[str, Phase]
    check: CheckRule | None

    def is_closing(self, phase: str) -> bool:
        """Returns whether the phase comes after the check, so that a change in it would go unchecked."""
        return self.check is not None and phase in self.check.before and phase not in self.check.after

    def edits(self, phase: str) -> bool:
        """Returns whether the work may be changed in the phase."""
        return not (self.roles[self.phases[phase].actor].read_only or self.is_closing(phase))

    @property
    def working_phase(self) -> str | None:
        """The phase in which the work is taken up again, or None if no phase edits."""
        return self.check.on_failure if self.check else next(filter(self.edits, self.phases), None)

    def reachable(self, origins: Iterable[str]) -> set[str]:
        """Returns the phases and endings that can be reached from `origins`, and the origins themselves."""
        found: set[str] = set()
        waiting = list(origins)
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                if name in self.phases:
                    waiting.extend(target for _, target in self.phases[name].targets())
        return found
