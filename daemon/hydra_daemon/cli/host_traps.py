"""What `hydra doctor` says of the ways in which a machine itself stops agents. None gives a clear error."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from hydra_daemon.agents.reports import Finding

_GUARDED_FOLDERS = ("Documents", "Desktop", "Downloads", "Library/Mobile Documents")
_SHARED_DISKS = ("nfs", "cifs", "smb", "afpfs", "webdav", "9p", "drvfs", "fuse.sshfs", "ceph", "lustre")
_ANEW = "`hydra down --all`, then `hydra respawn` each session"


@dataclass(frozen=True, slots=True)
class Host:
    system: str
    """As `uname -s` and `uname -r` print them."""
    release: str
    environment: Mapping[str, str]
    """That of this command."""
    state: Path
    home: Path
    mounts: Mapping[str, str]
    """The type of file system at each mount point."""
    directories: Iterable[str]
    """Where the live sessions work, and this command."""
    has_service: bool
    tmux_began_over_ssh: bool | None
    """None if no server is running."""


def traps(host: Host) -> Iterator[Finding]:
    if host.system == "Darwin":
        yield from _keychain(host)
        yield from _guarded_folders(host)
    if "microsoft" in host.release.lower():
        remedy = "Keep a WSL terminal open through the night, and keep Windows from sleeping."
        yield Finding(
            "WSL", "warning", "WSL can stop, with every agent, when its last terminal closes", remedy
        )
    yield from _shared_disk(host)


def _keychain(host: Host) -> Iterator[Finding]:
    """Every agent has the rights of the tmux server, which has those of whoever started it."""
    token = "Or give the agents a token or an API key in their environment."
    if host.tmux_began_over_ssh:
        detail = "tmux was started over ssh, where the Keychain is locked, so agents may be logged out"
        yield Finding("Keychain", "warning", detail, f"From a terminal on the Mac: {_ANEW}. {token}")
    elif host.tmux_began_over_ssh is None and "SSH_CONNECTION" in host.environment:
        detail = "this is an ssh login, and agents that are first started from one find the Keychain locked"
        yield Finding("Keychain", "warning", detail, f"Start the first from a terminal on the Mac. {token}")
    elif host.has_service:
        remedy = f"If agents are logged out: `hydra uninstall`, {_ANEW}. {token}"
        yield Finding("Keychain", "ok", "under launchd it may be closed to agents", remedy)
    else:
        yield Finding("Keychain", "ok", "agents have the rights of the login that starts them")


def _guarded_folders(host: Host) -> Iterator[Finding]:
    guarded = [host.home / name for name in _GUARDED_FOLDERS]
    used = [
        folder for folder in guarded if any(Path(each).is_relative_to(folder) for each in host.directories)
    ]
    if used and host.has_service:
        detail = f"under launchd, macOS may refuse agents {', '.join(map(str, used))}"
        remedy = (
            "Keep projects elsewhere, or give Hydra's Python and tmux Full Disk Access in System Settings."
        )
        yield Finding("folders", "warning", detail, remedy)


def _shared_disk(host: Host) -> Iterator[Finding]:
    state = Path(os.path.realpath(host.state))
    mount = max((each for each in host.mounts if state.is_relative_to(each)), key=len, default=None)
    if mount and host.mounts[mount].startswith(_SHARED_DISKS):
        detail = (
            f"{host.state} is on a network or shared disk ({host.mounts[mount]}). NFS and its like do not"
            " keep SQLite safe, and a second machine would start the same agents again"
        )
        yield Finding("disk", "warning", detail, "Set HYDRA_STATE_DIR to a directory on a local disk.")
