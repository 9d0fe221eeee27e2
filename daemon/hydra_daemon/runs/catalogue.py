"""Finding protocols, reading their TOML, and refusing the faulty ones."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import msgspec

from hydra_daemon.api.params import Rounds
from hydra_daemon.base.documents import convert_table, read_toml
from hydra_daemon.base.text import did_you_mean, one_line
from hydra_daemon.base.times import positive_duration
from hydra_daemon.errors import HydraError
from hydra_daemon.run_model import ProtocolSummary
from hydra_daemon.runs.protocol import CHECK, ENDINGS, WINDING_UP, CheckRule, Edge, Phase, Protocol, Role

BUILT_IN = Path(__file__).with_name("protocols")

_NAME = re.compile(r"[a-z][a-z0-9_-]{0,31}")
_LONGEST_PROMPT = 20_000
"""A role's prompt is passed as one argument, which this many characters fit even at four bytes each."""


class _ProtocolFile(msgspec.Struct, forbid_unknown_fields=True):
    start: str
    roles: dict[str, Any]
    phases: dict[str, Any]
    version: int = 1
    description: str = ""
    owner: str | None = None
    rounds: Rounds = 3
    check: Any = None


class _RoleTable(msgspec.Struct, forbid_unknown_fields=True):
    prompt: Annotated[str, msgspec.Meta(max_length=_LONGEST_PROMPT)] = ""
    grace: str | float = "2m"
    read_only: bool = False


class _PhaseTable(msgspec.Struct, forbid_unknown_fields=True):
    actor: str
    window: str | float
    prompt: Annotated[str, msgspec.Meta(max_length=_LONGEST_PROMPT)] = ""
    verdicts: dict[str, Any] = {}
    next: Any = None
    timeout: Any = None
    summary: bool = False
    findings: str | None = None


def is_path(name: str) -> bool:
    return "/" in name or name.endswith(".toml")


def find_protocol(name: str, folder: Path) -> Protocol:
    """Reads the protocol at that path or of that name. The user's own, in `folder`, hide built-in ones."""
    if is_path(name):
        if not Path(name).is_absolute() or not name.isprintable():
            raise HydraError(f"The protocol {one_line(name)!r} must be a name or an absolute path.")
        return read_protocol(Path(name))
    files = _files(folder)
    if name not in files:
        hint = did_you_mean(name, files) or " See `hydra protocols`."
        raise HydraError(f"There is no protocol {one_line(name, 80)!r}.{hint}")
    return read_protocol(files[name])


def list_protocols(folder: Path) -> list[ProtocolSummary]:
    summaries = []
    for name, path in _files(folder).items():
        try:
            found = read_protocol(path)
        except HydraError as error:
            summaries.append(ProtocolSummary(name, str(path), error=str(error)))
        else:
            roles, phases = tuple(found.roles), tuple(found.phases)
            summaries.append(ProtocolSummary(name, str(path), found.description, roles, phases, found.owner))
    return summaries


def read_protocol(path: Path) -> Protocol:
    return _Reader(path).read()


def _files(folder: Path) -> dict[str, Path]:
    paths = (path for place in (BUILT_IN, folder) for path in sorted(place.glob("[!.]*.toml")))
    return {path.stem: path for path in paths}


class _Reader:
    """Reads one protocol's file. Each error names the file and the key at fault."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self) -> Protocol:
        table = read_toml(self._path)
        # The version is checked first, since a later format may have changed the rest.
        if isinstance(version := table.get("version"), int) and version != 1:
            raise self._error("version", f"this Hydra knows format 1, not {version!r}. Upgrade Hydra.")
        file = convert_table(table, _ProtocolFile, self._path, "")
        protocol = Protocol(
            name=self._path.stem,
            description=file.description,
            owner=file.owner,
            start=file.start,
            rounds=file.rounds,
            roles={name: self._role(name, role) for name, role in file.roles.items()},
            phases={name: self._phase(name, phase) for name, phase in file.phases.items()},
            check=None if file.check is None else convert_table(file.check, CheckRule, self._path, "check"),
        )
        self._check_references(protocol)
        self._check_paths(protocol)
        return protocol

    def _role(self, name: str, table: object) -> Role:
        key = self._named("roles", name)
        role = convert_table(table, _RoleTable, self._path, key)
        if "\0" in role.prompt:
            raise self._error(f"{key}.prompt", "it must not hold a NUL character.")
        return Role(role.prompt.strip(), self._duration(role.grace, f"{key}.grace"), role.read_only)

    def _phase(self, name: str, table: object) -> Phase:
        key = self._named("phases", name)
        if name in (*ENDINGS, "cancelled", CHECK, WINDING_UP):
            raise self._error(key, "Hydra uses this name itself. Choose another.")
        phase = convert_table(table, _PhaseTable, self._path, key)
        if bool(phase.verdicts) == (phase.next is not None):
            raise self._error(key, "give either `verdicts` or `next`, to say where the phase leads.")
        if phase.findings is not None:
            self._require(f"{key}.findings", "verdict", phase.findings, phase.verdicts)
        return Phase(
            actor=phase.actor,
            window=self._duration(phase.window, f"{key}.window"),
            prompt=phase.prompt.strip(),
            verdicts={
                verdict: self._edge(edge, self._named(f"{key}.verdicts", verdict))
                for verdict, edge in phase.verdicts.items()
            },
            next=None if phase.next is None else self._edge(phase.next, f"{key}.next"),
            timeout=None if phase.timeout is None else self._edge(phase.timeout, f"{key}.timeout"),
            summary=phase.summary,
            findings=phase.findings,
        )

    def _edge(self, value: object, key: str) -> Edge:
        return Edge(value) if isinstance(value, str) else convert_table(value, Edge, self._path, key)

    def _duration(self, value: str | float, key: str) -> float:
        try:
            return positive_duration(value)
        except ValueError as error:
            raise self._error(key, f"{error}.") from None

    def _named(self, table: str, name: str) -> str:
        """Checks a name in a table, and returns its dotted key for use in errors."""
        key = f"{table}.{one_line(name, 40)}"
        if not _NAME.fullmatch(name):
            raise self._error(key, "use up to 32 small letters, digits, - and _, beginning with a letter.")
        return key

    def _check_references(self, protocol: Protocol) -> None:
        self._require("start", "phase", protocol.start, protocol.phases)
        if protocol.owner is not None:
            self._require("owner", "role", protocol.owner, protocol.roles)
        for name, phase in protocol.phases.items():
            self._require(f"phases.{name}.actor", "role", phase.actor, protocol.roles)
            for key, target in phase.targets():
                self._require(f"phases.{name}.{key}", "phase", target, (*protocol.phases, *ENDINGS))
        if rule := protocol.check:
            for key, names in (
                ("on_failure", [rule.on_failure]),
                ("after", rule.after),
                ("before", rule.before),
            ):
                for name in names:
                    self._require(f"check.{key}", "phase", name, protocol.phases)

    def _check_paths(self, protocol: Protocol) -> None:
        """Refuses a phase that cannot be reached or cannot end, and a role that has no turn."""
        reachable = protocol.reachable(
            [protocol.start, *([protocol.check.on_failure] if protocol.check else [])]
        )
        for name in protocol.phases:
            if name not in reachable:
                raise self._error(f"phases.{name}", f"nothing leads here from {protocol.start}.")
            if protocol.reachable([name]).isdisjoint(ENDINGS):
                raise self._error(
                    f"phases.{name}", "there is no way from here to `complete` or `unresolved`."
                )
        actors = {phase.actor for phase in protocol.phases.values()}
        for name in protocol.roles:
            if name not in actors:
                raise self._error(f"roles.{name}", "it is the actor of no phase.")

    def _require(self, key: str, what: str, name: str, known: Iterable[str]) -> None:
        if name not in known:
            raise self._error(key, f"there is no {what} {one_line(name, 40)!r}.{did_you_mean(name, known)}")

    def _error(self, key: str, problem: str) -> HydraError:
        return HydraError(f"{self._path}: {key}: {problem}")
