"""Warns, for `hydra doctor`, of the ways in which a machine itself stops agents without a clear error.

These are the Keychain and the protected folders of macOS, WSL shutting down, and a state directory on a
network disk. The facts are passed in, so that any system's checks can be tested on any other.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from hydra_daemon.agents.reports import Finding

_PROTECTED_FOLDERS = ("Documents", "Desktop", "Downloads", "Library/Mobile Documents")
_SHARED_DISKS = ("nfs", "cifs", "smb", "afpfs", "webdav", "9p", "drvfs", "fuse.sshfs", "ceph", "lustre")
_RESTART_TMUX = "`hydra down --all`, then `hydra respawn` each session"


@dataclass(frozen=True, slots=True)
class HostFacts:
    """The facts about a machine that these checks need."""

    system: str
    """The system's name, as `uname -s` prints it."""
    release: str
    """The kernel's release, as `uname -r` prints it."""
    environment: Mapping[str, str]
    """The environment of the `doctor` command."""
    state: Path
    home: Path
    mounts: Mapping[str, str]
    """The type of file system at each mount point."""
    directories: Iterable[str]
    """The working directories of the live sessions, and of the `doctor` command."""
    has_service: bool
    tmux_began_over_ssh: bool | None
    """Whether the tmux server was started from an ssh login, or None if no server is running."""


def check_host(host: HostFacts) -> Iterator[Finding]:
    if host.system == "Darwin":
        yield from _check_keychain(host)
        yield from _check_protected_folders(host)
    if "microsoft" in host.release.lower():
        remedy = "Keep a WSL terminal open through the night, and keep Windows from sleeping."
        yield Finding(
            "WSL", "warning", "WSL can stop, with every agent, when its last terminal closes", remedy
        )
    yield from _check_shared_disk(host)


def _check_keychain(host: HostFacts) -> Iterator[Finding]:
    """Checks whether agents can read the Keychain.

    Every agent has the rights of the tmux server, which has those of whoever started it.
    """
    token_advice = "Or give the agents a token or an API key in their environment."
    if host.tmux_began_over_ssh:
        detail = "tmux was started over ssh, where the Keychain is locked, so agents may be logged out"
        yield Finding(
            "Keychain", "warning", detail, f"From a terminal on the Mac: {_RESTART_TMUX}. {token_advice}"
        )
    elif host.tmux_began_over_ssh is None and "SSH_CONNECTION" in host.environment:
        detail = "this is an ssh login, and agents that are first started from one find the Keychain locked"
        yield Finding(
            "Keychain", "warning", detail, f"Start the first from a terminal on the Mac. {token_advice}"
        )
    elif host.has_service:
        remedy = f"If agents are logged out: `hydra uninstall`, {_RESTART_TMUX}. {token_advice}"
        yield Finding("Keychain", "ok", "under launchd it may be closed to agents", remedy)
    else:
        yield Finding("Keychain", "ok", "agents have the rights of the login that starts them")


def _check_protected_folders(host: HostFacts) -> Iterator[Finding]:
    protected = [host.home / name for name in _PROTECTED_FOLDERS]
    used = [
        folder for folder in protected if any(Path(each).is_relative_to(folder) for each in host.directories)
    ]
    if used and host.has_service:
        detail = f"under launchd, macOS may refuse agents {', '.join(map(str, used))}"
        remedy = (
            "Keep projects elsewhere, or give Hydra's Python and tmux Full Disk Access in System Settings."
        )
        yield Finding("folders", "warning", detail, remedy)


def _check_shared_disk(host: HostFacts) -> Iterator[Finding]:
    state = Path(os.path.realpath(host.state))
    mount = max((each for each in host.mounts if state.is_relative_to(each)), key=len, default=None)
    if mount and host.mounts[mount].startswith(_SHARED_DISKS):
        detail = (
            f"{host.state} is on a network or shared disk ({host.mounts[mount]}). NFS and its like do not"
            " keep SQLite safe, and a second machine would start the same agents again"
        )
        yield Finding("disk", "warning", detail, "Set HYDRA_STATE_DIR to a directory on a local disk.")
