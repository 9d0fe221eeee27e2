"""The built-in profiles, and those that users define in hydra.toml."""

import os
from pathlib import Path
from typing import Any

import msgspec

from hydra_daemon.agents.kinds import KINDS
from hydra_daemon.agents.launch import Profile
from hydra_daemon.base.documents import convert_table, read_toml
from hydra_daemon.base.text import did_you_mean
from hydra_daemon.errors import HydraError


class _Table(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """One [agents.NAME] table as the user wrote it. A key that is left out is None."""

    extends: str | None = None
    start: list[str] | None = None
    resume: list[str] | None = None
    args: list[str] | None = None
    env: dict[str, str] | None = None
    bridge: bool | None = None
    self_exit_marker: str | None = None


class _ProfilesFile(msgspec.Struct, forbid_unknown_fields=True):
    version: int = 1
    agents: dict[str, Any] = {}


BUILT_IN = {name: kind.profile for name, kind in KINDS.items() if kind.profile}


def load_profiles(path: Path) -> dict[str, Profile]:
    file = convert_table(read_toml(path) if path.exists() else {}, _ProfilesFile, path, "")
    if file.version != 1:
        raise HydraError(f"{path} has format version {file.version}, and this Hydra knows 1. Upgrade Hydra.")
    tables = {
        name: convert_table(table, _Table, path, f"agents.{name}") for name, table in file.agents.items()
    }
    return BUILT_IN | {name: _resolve(name, tables, path, ()) for name in tables}


def load_profile(path: Path, name: str) -> Profile:
    profiles = load_profiles(path)
    if name not in profiles:
        hint = did_you_mean(name, profiles) or f" Define [agents.{name}] in {path}."
        raise HydraError(f"There is no agent profile {name!r} (there are: {', '.join(profiles)}).{hint}")
    return profiles[name]


def _resolve(name: str, tables: dict[str, _Table], path: Path, descendants: tuple[str, ...]) -> Profile:
    """Returns the named table laid over the profile that it extends.

    `descendants` names the tables that are being resolved and extend this one, so that a circle is noticed.
    """
    table = tables[name]

    def invalid(key: str, problem: str) -> HydraError:
        return HydraError(f"{path}: agents.{name}.{key}: {problem}")

    # A table with the name of a built-in profile adjusts that one.
    parent = table.extends or (name if name in BUILT_IN else None)
    if parent is None:
        base = Profile(start=())
    elif parent in tables and parent not in (name, *descendants):
        base = _resolve(parent, tables, path, (name, *descendants))
    elif parent in BUILT_IN:
        base = BUILT_IN[parent]
    elif parent in tables:
        raise invalid("extends", "profiles extend each other in a circle.")
    else:
        raise invalid("extends", f"there is no profile {parent!r}.")
    if table.resume is not None and KINDS[base.kind].has_conversations:
        raise invalid("resume", f"Hydra resumes {base.kind} itself; remove this key.")
    if table.self_exit_marker is not None and len(table.self_exit_marker.splitlines()) != 1:
        raise invalid("self_exit_marker", "it must be one line of text.")
    profile = Profile(
        start=base.start if table.start is None else _with_home_expanded(table.start),
        resume=base.resume if table.resume is None else _with_home_expanded(table.resume),
        args=base.args + _with_home_expanded(table.args or []),
        env=base.env | (table.env or {}),
        bridge=base.bridge if table.bridge is None else table.bridge,
        self_exit_marker=table.self_exit_marker or base.self_exit_marker,
        kind=base.kind,
    )
    if not profile.start:
        raise invalid("start", 'give the command, as in start = ["my-agent", "{prompt}"], or set `extends`.')
    return profile


def _with_home_expanded(words: list[str]) -> tuple[str, ...]:
    return tuple(os.path.expanduser(word) if word.startswith("~/") else word for word in words)
