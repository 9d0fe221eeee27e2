"""The checks that `hydra doctor` makes. None of them needs a daemon, or starts one.

Each check is a generator of findings. A finding has the check's name, a status, a detail and perhaps a
remedy.
"""

import os
import platform
import re
import shutil
import stat
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Literal

import psutil
import trio

from hydra_daemon import __version__
from hydra_daemon.agents.kinds import KINDS
from hydra_daemon.agents.profiles import BUILT_IN, load_profiles
from hydra_daemon.agents.reports import Finding
from hydra_daemon.api import table
from hydra_daemon.base.config import load_config
from hydra_daemon.base.connection import Connection, UnixTransport
from hydra_daemon.base.paths import StateDir
from hydra_daemon.base.text import one_line
from hydra_daemon.cli.doctor_host import HostFacts, check_host
from hydra_daemon.errors import HydraError
from hydra_daemon.host import apprise_sender, ntfy, ssh_agent
from hydra_daemon.host.commands import bash
from hydra_daemon.host.instance import running_pid
from hydra_daemon.host.service import has_user_manager, lingers, login_scope, service_for
from hydra_daemon.runs.catalogue import list_protocols
from hydra_daemon.store.changes import read_copies
from hydra_daemon.store.store import Store

_TIMEOUT = 10
_LITTLE_SPACE = 100 << 20


def run_checks(state: StateDir, *, notify: bool) -> Iterator[Finding]:
    """Runs every check. An error in one becomes a finding, and the others still run.

    With `notify`, a test notification is sent too.
    """
    yield _check_program("tmux", "tmux", "-V", (3, 2), "problem")
    yield _check_program("bash", bash(), "--version", (3, 2), "problem")
    yield _check_program("git", "git", "--version", (2, 38), "warning")
    checks = {
        "agents": _check_agents(state),
        **{name: kind.doctor_findings() for name, kind in KINDS.items()},
        "settings": _check_settings(state, notify),
        "ntfy": _check_ntfy(state),
        "protocols": _check_protocols(state),
        "state": _check_state_directory(state),
        "daemon": _check_daemon(state),
        "database": _check_database(state),
        "service": _check_service(state),
        "logout": _check_logout(state),
        "ssh agent": _check_ssh_agent(state),
        "host": _check_machine(state),
    }
    for check, findings in checks.items():
        try:
            yield from findings
        except HydraError as error:
            yield Finding(check, "problem", str(error))
        except OSError as error:
            remedy = "Check its owner and permissions."
            yield Finding(check, "problem", f"cannot read {error.filename}: {error.strerror}", remedy)


def _check_program(
    name: str, program: str, flag: str, oldest: tuple[int, int], status: Literal["warning", "problem"]
) -> Finding:
    """Checks that a program runs and is version `oldest` or later. If not, the finding has `status`."""
    commands = f"`sudo apt install {name}` or `brew install {name}`"
    remedy = f"Install {name} {oldest[0]}.{oldest[1]} or later: {commands}."
    if not (path := shutil.which(program)):
        return Finding(name, status, "not on PATH", remedy)
    code, output = _run([path, flag])
    if code != 0:
        return Finding(name, status, f"{path} does not run", remedy)
    if not (version := re.search(r"(\d+)\.(\d+)[.\w]*", output)):
        return Finding(name, "warning", f"{path} has an unknown version: {one_line(output, 60)}", remedy)
    if (int(version[1]), int(version[2])) < oldest:
        return Finding(name, status, f"{version[0]}, at {path}, is too old", remedy)
    return Finding(name, "ok", f"{version[0]}, at {path}")


def _check_agents(state: StateDir) -> Iterator[Finding]:
    for name, profile in load_profiles(state.profiles).items():
        check, program = f"agent {name}", profile.start[0]
        path = shutil.which(program, path=profile.env.get("PATH"))
        if "/" in program and not os.path.isabs(program):
            yield Finding(check, "ok", f"{program}, in each session's directory")
        elif path and profile == BUILT_IN.get(name):
            # Only a built-in profile is run, since a user's program might take the flag for a task.
            code, output = _run([path, "--version"])
            if code == 0:
                yield Finding(check, "ok", f"{one_line(output, 60)}, at {path}")
            else:
                yield Finding(check, "warning", f"`{path} --version` fails", "Install it again.")
        elif path:
            yield Finding(check, "ok", path)
        else:
            remedy = (
                f"To use it, install it. If it is a shell alias, which Hydra cannot see, set `start` under"
                f" [agents.{name}] in {state.profiles}."
            )
            yield Finding(check, "warning", f"{program} was not found", remedy)


def _check_settings(state: StateDir, notify: bool) -> Iterator[Finding]:
    urls = load_config(state).notify
    yield Finding("settings", "ok", str(state.env_file) if state.env_file.exists() else "no .env file")
    if not urls and notify:
        yield Finding("notifications", "problem", "HYDRA_NOTIFY is not set", f"Set it in {state.env_file}.")
    elif not urls:
        yield Finding("notifications", "ok", "off")
    else:
        request = apprise_sender.request(urls, "Hydra: a test" if notify else None, "Notifications work.")
        answer = _run(apprise_sender.COMMAND, request, apprise_sender.TIME_TO_SEND)
        if problems := apprise_sender.problems(*answer):
            remedy = "Check HYDRA_NOTIFY. For Apprise, in Hydra's clone: pipx install --force '.[notify]'"
            yield Finding("notifications", "problem", "; ".join(problems), remedy)
        else:
            tried = "each took a test" if notify else "try them with --notify"
            yield Finding("notifications", "ok", f"URLs: {len(urls.split())}; {tried}")


def _check_ntfy(state: StateDir) -> Iterator[Finding]:
    async def is_open_to_all() -> bool:
        async with ntfy.connected(config.ntfy, config.ntfy_token) as server:
            return await server.is_open_to_all()

    try:
        config = load_config(state)
    except HydraError:  # The check of the settings has reported this.
        return
    if not config.ntfy:
        return
    at_stake = "reads your agents' commands, files and plans, and can approve them"
    if trio.run(is_open_to_all):
        remedy = "Use a topic that needs an access token, and set HYDRA_NTFY_TOKEN."
        yield Finding("ntfy", "warning", f"the topic is open: anyone who knows its name {at_stake}", remedy)
    elif config.ntfy.startswith("http:") and not re.match(
        r"http://(localhost|127\.0\.0\.1)[:/]", config.ntfy
    ):
        yield Finding("ntfy", "warning", f"it is not encrypted: anyone on the way {at_stake}", "Use https.")
    else:
        yield Finding("ntfy", "ok", f"the topic needs a login; whoever has one {at_stake}")


def _check_protocols(state: StateDir) -> Iterator[Finding]:
    for protocol in list_protocols(state.protocols):
        if protocol.error:
            yield Finding(f"protocol {protocol.name}", "problem", protocol.error, "Mend or remove the file.")


def _check_state_directory(state: StateDir) -> Iterator[Finding]:
    state.check()
    nearest = next(each for each in (state.root, *state.root.parents) if each.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        remedy = "Set HYDRA_STATE_DIR to one that is."
        yield Finding("state", "problem", f"{nearest} is not a directory that you can write in", remedy)
        return
    free = shutil.disk_usage(nearest).free
    space = f"{state.root}, {free >> 20:,} MiB free"
    if free > _LITTLE_SPACE:
        yield Finding("state", "ok", space)
    else:
        yield Finding("state", "warning", space, "Make room.")
    for path, wanted in ((state.root, 700), (state.socket, 600), (state.token, 600)):
        if path.exists() and (mode := stat.S_IMODE(path.stat().st_mode)) & 0o077:
            yield Finding(
                "permissions", "problem", f"{path} has mode {mode:o}", f"Run: chmod {wanted} {path}"
            )


def _check_daemon(state: StateDir) -> Iterator[Finding]:
    restart = "Run `hydra restart`; agents keep running."
    if (pid := running_pid(state)) is None:
        yield Finding("daemon", "warning", "not running", "Run `hydra up`, or just spawn something.")
        return
    try:
        with Connection(UnixTransport(str(state.socket))) as connection:
            health = connection.request(table.HEALTH.name, timeout=_TIMEOUT * 2)
    except HydraError:
        yield Finding("daemon", "problem", f"pid {pid} does not answer at {state.socket}", restart)
        return
    if health["version"] != __version__:
        yield Finding("daemon", "warning", f"version {health['version']}, and this is {__version__}", restart)
    else:
        yield Finding("daemon", "ok", f"version {__version__}, pid {pid}, at {state.socket}")
    if health["tmux"] == "not answering":
        remedy = "If it is suspended, send it CONT. After an upgrade of tmux, run `hydra down --all`."
        yield Finding("tmux server", "problem", f"does not answer at {state.tmux_socket}", remedy)


def _check_database(state: StateDir) -> Iterator[Finding]:
    """Opens the database, which raises if it cannot be read, and warns of worktrees that have no session."""
    used = set()
    if state.database.exists():
        with closing(Store(state.database, read_only=True)) as store:
            used = {row.worktree for row, _ in store.sessions.all() if not (row.guest and row.ended)}
    for path, stored in read_copies(state.root.resolve() / "worktrees"):
        change, name = stored.get("change", {}), os.path.basename(path)
        if change.get("ready") and path not in used:
            detail = f"{path}, on {change.get('branch')}, has no session"
            remedy = f"`hydra land {name}`, or if it holds no work: hydra rm {name}"
            yield Finding("worktree", "warning", detail, remedy)


def _check_service(state: StateDir) -> Iterator[Finding]:
    service = service_for(state)
    if not service.file.exists():
        remedy = "To have sessions come back after a reboot: hydra install" if service.reachable() else None
        yield Finding("service", "ok", "not installed", remedy)
    elif not service.runs_this_hydra():
        yield Finding(
            "service", "warning", f"{service.file} starts another Hydra", "Run `hydra install` again."
        )
    else:
        yield Finding("service", "ok", str(service.file))


def _check_logout(state: StateDir) -> Iterator[Finding]:
    """Checks, under systemd, whether logging out would end the agents or the daemon."""
    if not has_user_manager():
        return
    if not lingers():
        remedy = "Run `loginctl enable-linger`."
        yield Finding("logout", "warning", "linger is off, so logging out may end the agents", remedy)
    elif scope := _login_scope_of(_tmux_pid(state)):
        remedy = "When the agents can be stopped: `hydra down --all`, then `hydra respawn` each."
        yield Finding("logout", "warning", f"tmux belongs to the login {scope}, and may end with it", remedy)
    elif scope := _login_scope_of(running_pid(state)):
        yield Finding("logout", "warning", f"the daemon belongs to the login {scope}", "Run `hydra restart`.")
    else:
        yield Finding("logout", "ok", "linger is on, and nothing of Hydra belongs to a login")


def _check_ssh_agent(state: StateDir) -> Iterator[Finding]:
    targets = ssh_agent.links(state).values()
    if not all(map(ssh_agent.is_listening, targets)):
        remedy = "Run `hydra list` from a login that has a working SSH_AUTH_SOCK."
        yield Finding("ssh agent", "warning", "one that sessions were started with is gone", remedy)
    elif targets:
        yield Finding("ssh agent", "ok", "sessions can reach it")


def _check_machine(state: StateDir) -> Iterator[Finding]:
    """Gathers facts about the machine, and has doctor_host.py judge them."""
    directories = []
    with suppress(OSError):
        directories.append(os.getcwd())
    with suppress(HydraError), closing(Store(state.database, read_only=True)) as store:
        directories += [row.cwd for row, _ in store.sessions.all() if row.cwd and not row.ended]
    system = platform.uname()
    yield from check_host(
        HostFacts(
            system=system.system,
            release=system.release,
            environment=os.environ,
            state=state.root,
            home=Path.home(),
            mounts={each.mountpoint: each.fstype for each in psutil.disk_partitions(all=True)},
            directories=directories,
            has_service=service_for(state).file.exists(),
            tmux_began_over_ssh=_tmux_display(state, "#{@over-ssh}") == "1" if _tmux_pid(state) else None,
        )
    )


def _tmux_pid(state: StateDir) -> int | None:
    output = _tmux_display(state, "#{pid}")
    return int(output) if output.isdigit() else None


def _tmux_display(state: StateDir, tmux_format: str) -> str:
    """Returns what Hydra's tmux server expands a format to, or "" if no server answers."""
    return _run(["tmux", "-N", "-S", str(state.tmux_socket), "display", "-p", tmux_format])[1].strip()


def _login_scope_of(pid: int | None) -> str | None:
    """Returns the systemd scope of the login that the process belongs to, if it belongs to one."""
    with suppress(OSError):
        return login_scope(Path(f"/proc/{pid}/cgroup").read_text())
    return None


def _run(command: Sequence[str], stdin: bytes = b"", timeout: float = _TIMEOUT) -> tuple[int | None, str]:
    """Runs a command, and returns its exit code and its stdout. The code is None after a timeout."""
    try:
        done = subprocess.run(command, input=stdin, capture_output=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        return None, ""
    except OSError:
        return 127, ""
    return done.returncode, done.stdout.decode(errors="replace")
