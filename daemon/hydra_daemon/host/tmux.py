"""Runs Hydra's private tmux server, which has one tmux session and one pane for each of Hydra's sessions.

A command that times out may still run later, and several failures look alike. So every method here either
gives a certain answer or raises `Unanswered`.

Anyone can start a server at a socket's path. So commands are sent together with `_IDENTIFY`, whose output
says which server answered, and that is compared with the process recorded in tmux.pid.
"""

import json
import os
import shutil
import signal
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path

import trio

from hydra_daemon.base.config import LiveConfig
from hydra_daemon.base.paths import StateDir
from hydra_daemon.errors import HydraError
from hydra_daemon.host import commands
from hydra_daemon.host.batches import Batches
from hydra_daemon.host.instance import StateLock
from hydra_daemon.host.processes import Process

CONFIGURATION = Path(__file__).with_name("tmux.conf")

_PANE_FORMAT = "#{@hydra} #{pane_id} #{pane_dead} #{pane_pid}"
_IDENTIFY = ("display", "-p", "#{pid} #{@detach}")  # Only a server that Hydra started has this option.
_NO_SUCH_SESSION = ("can't find session", "no current target", "can't find window", "can't find pane")
_NO_SERVER = ("no server running", "error connecting to", "server exited", "lost server")
_MOST_CREATED_TOGETHER = 25  # tmux takes 16 KB of arguments, and one creation has under 600 bytes.
# If an error had no client to go to, as when a full disk refused a saved screen, tmux shows it over the next
# new pane. That view is closed in every pane but the first, whose errors are those of the user's tmux.conf.
_NOT_THE_FIRST_PANE = "#{!=:#{pane_id},%0}"
_REQUIRED_OPTIONS = "set -s exit-empty off ; set -g remain-on-exit on ; set -g destroy-unattached off"


class Unanswered(HydraError):
    """tmux gave no answer, or an unclear one, so the caller may conclude nothing about a pane."""


class TmuxTimeout(Unanswered):
    """No answer came in time, so the command may yet run."""


class _NoServer(Unanswered):
    """The server's process is confirmed gone."""


@dataclass(frozen=True, slots=True)
class Pane:
    id: str
    dead: bool
    pid: int


def find_tmux() -> str:
    if path := shutil.which("tmux"):
        return os.path.abspath(path)
    raise HydraError("tmux is not on PATH. Install it: `sudo apt install tmux` or `brew install tmux`.")


class Tmux:
    """A client of the server, which it starts when the first pane is needed.

    A pane is found by its `@hydra` option, which holds the session's id. So it is still found after a person
    has moved it, or has renamed its tmux session.
    """

    def __init__(self, state: StateDir, config: LiveConfig, state_lock: StateLock) -> None:
        self.path = find_tmux()
        self._state_lock = state_lock
        self._state = state
        self._config = config
        self._pid_file = state.root / "tmux.pid"
        self._server = self._recorded_server()
        self._known_inode: int | None = -1  # The socket's inode when last checked; -1 forces a check.
        self._client_limit = trio.CapacityLimiter(8)
        self._lookups = Batches(self._look_up)
        self._creations = Batches(self._create_all, most=_MOST_CREATED_TOGETHER)
        # Every pane starts from the server's environment, so it must hold no secret or session's mark.
        self._env = {name: os.environ[name] for name in ("HOME", "PATH", "LANG") if name in os.environ}

    def client(self) -> list[str]:
        """Returns the start of a command line that talks to the server.

        `-N` keeps the client from starting a second server when the socket file is missing.
        """
        return [self.path, "-u", "-N", "-S", str(self._state.tmux_socket)]

    async def pane_of(self, session_id: str) -> Pane | None:
        pane = (await self._lookups.join(session_id)).get(session_id)
        if pane and not pane.dead and self._server and not Process.find(pane.pid):
            # tmux 3.3 misses about one exit in twenty, and this makes it look again.
            self._server.signal(signal.SIGCHLD)
        return pane

    async def panes(self) -> dict[str, Pane]:
        """Returns every pane of Hydra's, by its session's id."""
        with suppress(_NoServer):
            return _parse_panes(await self._ask("list-panes", "-a", "-F", _PANE_FORMAT))
        return {}

    async def create(self, session_id: str, name: str, command: list[str]) -> Pane:
        """Runs the command in a new pane.

        Panes that are asked for at the same moment share a tmux command.
        """
        target = f"={session_id}:"
        labelled = [
            *("-P", "-F", _PANE_FORMAT.replace("#{@hydra}", session_id), *command),
            *(";", "set", "-p", "-t", target, "@hydra", session_id),
            *(";", "set", "-t", target, "@name", name),
            *(";", "if-shell", "-F", "-t", target, _NOT_THE_FIRST_PANE, f"copy-mode -q -t {target}"),
        ]
        new_session = ["new-session", "-d", "-s", session_id, *labelled]
        if pane := (await self._creations.join(new_session)).get(session_id):
            return pane
        # tmux stops at the first error in a batch. That may have been another session's, so try again alone.
        try:
            listed = await self._ask(*new_session)
        except Unanswered as error:
            if "duplicate session" not in str(error) or await self.pane_of(session_id):
                raise
            # The agent's pane was killed, and a window that a person opened keeps the session alive.
            listed = await self._ask("new-window", "-t", target, *labelled)
        return _require_pane(listed, session_id)

    async def respawn(self, session_id: str, pane: Pane, command: list[str]) -> Pane:
        """Runs the command in a dead pane.

        It never passes `-k`, which would start the new process without waiting for the old one to end.
        """
        describe = ("display", "-p", "-t", pane.id, _PANE_FORMAT)
        listed = await self._ask("respawn-pane", "-t", pane.id, *command, ";", *describe)
        return _require_pane(listed, session_id)

    async def remove(self, session_id: str) -> None:
        """Removes the session's pane, but only if its process has ended.

        The session may have been respawned since the removal was decided.
        """
        pane = await self.pane_of(session_id)
        if pane and (pane.dead or not Process.find(pane.pid)):
            # A command that times out can run later still, so tmux checks that it is the same process.
            unchanged = f"#{{==:#{{pane_pid}},{pane.pid}}}"
            await self._ask("if-shell", "-F", "-t", pane.id, unchanged, f"kill-pane -t {pane.id}")

    async def capture(self, pane: Pane, history: int = 0, *, colours: bool = False) -> str:
        flags = "-pJe" if colours else "-pJ"
        return await self._ask("capture-pane", flags, "-S", str(-history), "-t", pane.id) or ""

    async def cursor_line(self, pane: Pane) -> str | None:
        """Returns the line that the cursor is on, or None while a person is scrolling."""
        where = ("display", "-p", "-t", pane.id, "#{pane_in_mode} #{cursor_y}")
        listed = await self._ask(*where, ";", "capture-pane", "-p", "-t", pane.id)
        if not listed:
            return None
        position, *screen = listed.split("\n")
        in_mode, row = map(int, position.split())
        return None if in_mode else screen[row]

    async def submit_line(self, pane: Pane, line: str) -> None:
        """Pastes the line into the pane and presses Enter. Use it only for Hydra's own fixed text.

        tmux is told to skip a dead pane, since a paste into one crashes version 3.3.
        """
        buffer = f"hydra{pane.id[1:]}"
        paste = f"paste-buffer -d -p -b {buffer} -t {pane.id} ; send-keys -t {pane.id} Enter"
        await self._ask(
            "set-buffer", "-b", buffer, line, ";", "if-shell", "-F", "-t", pane.id, "#{pane_dead}", "", paste
        )

    async def press_escape(self, pane: Pane) -> None:
        await self._ask("copy-mode", "-q", "-t", pane.id, ";", "send-keys", "-t", pane.id, "Escape")

    async def title(self, pane: Pane) -> str:
        return await self._ask("display", "-p", "-t", pane.id, "#{pane_title}") or ""

    async def status(self) -> str:
        try:
            await self._ask("list-sessions", "-F", "")
        except _NoServer:
            return "not running"
        except Unanswered:
            return "not answering"
        return "running"

    async def stop_server(self) -> None:
        if self._server:
            self._server.terminate()
            with trio.move_on_after(self._config.current.stop_grace):
                await self._server.death()
            self._server.signal(signal.SIGKILL)

    async def _look_up(self, session_ids: list[str]) -> dict[str, Pane]:
        """Returns panes by session id: those of `session_ids`, and perhaps others.

        For a single id, its tmux session is tried first. `has-session` alone says yes for a dead pane, so the
        session's panes are listed with it.
        """
        if len(session_ids) == 1:
            target = f"={session_ids[0]}:"
            listing = ("list-panes", "-s", "-t", target, "-F", _PANE_FORMAT)
            with suppress(_NoServer):
                panes = _parse_panes(await self._ask("has-session", "-t", target, ";", *listing))
                if session_ids[0] in panes:
                    return panes
        return await self.panes()

    async def _create_all(self, creations: list[list[str]]) -> dict[str, Pane]:
        await self._ensure_server()
        words = [word for creation in creations for word in (";", *creation)]
        identity, _, listed = (await self._run([*self.client(), *_IDENTIFY, *words])).out.partition("\n")
        return _parse_panes(listed) if self._is_ours(identity) else {}

    async def _ask(self, *arguments: str) -> str | None:
        """Runs a tmux command.

        Returns its output, or None if the server says that there is no such target.
        """
        await self._check_socket()
        return await self._exchange(*arguments)

    async def _check_socket(self) -> None:
        """Tries a new socket with a harmless command, so that a foreign server is never told to act."""
        if self._socket_inode() != self._known_inode:
            await self._exchange("show", "-s", "exit-empty")
            self._known_inode = self._socket_inode()

    def _socket_inode(self) -> int | None:
        with suppress(OSError):
            return self._state.tmux_socket.stat().st_ino
        return None

    async def _exchange(self, *arguments: str) -> str | None:
        """Runs a command for `_ask`. If the socket is lost or foreign, it restores it and tries again."""
        for _ in range(3):
            output = await self._run([*self.client(), *_IDENTIFY, ";", *arguments])
            identity, _, answer = output.out.partition("\n")
            is_foreign = bool(identity) and not self._is_ours(identity)
            if not (is_foreign or output.error.startswith(_NO_SERVER)):
                if identity and output.code == 0:
                    return answer
                if identity and output.error.startswith(_NO_SUCH_SESSION):
                    return None
                break
            if is_foreign:
                self._state.tmux_socket.unlink(missing_ok=True)
            if not (self._server and self._server.alive()):
                raise _NoServer("The tmux server is not running.")
            # This makes the server create its socket again, even in place of one that a foreign server left.
            self._server.signal(signal.SIGUSR1)
            await trio.sleep(0.05)
        raise Unanswered(f"tmux failed: {output.error.strip() or f'exit code {output.code}'}.")

    def _is_ours(self, identity: str) -> bool:
        """Returns whether the server that answered `_IDENTIFY` with `identity` is Hydra's."""
        pid, _, option = identity.partition(" ")
        if self._server and (pid == str(self._server.pid) or self._server.alive()):
            return pid == str(self._server.pid)
        if option and pid.isdecimal():  # The server is Hydra's, and its pid file was lost or never written.
            self._record_server(int(pid))
        return bool(option)

    async def _run(self, command: list[str]) -> commands.CommandResult:
        timeout = self._config.current.tmux_timeout
        # The wait for the limiter is timed too, or a hung server would hold the last caller for minutes.
        with trio.move_on_after(timeout * 2):
            async with self._client_limit:
                self._state_lock.confirm()
                if output := await commands.run(command, within=timeout, env=self._env):
                    return output
        raise TmuxTimeout(f"tmux did not answer within {timeout:g}s.")

    async def _ensure_server(self) -> None:
        if not (self._server and self._server.alive()):
            self._known_inode = -1
        with suppress(_NoServer):
            await self._check_socket()
            return
        user_configuration = self._state.root / "tmux.conf"
        key = self._config.current.detach_key
        # `hydra doctor` reads the option @over-ssh.
        output = await self._run(
            [
                *(self.path, "-u", "-S", str(self._state.tmux_socket), "-f", str(CONFIGURATION)),
                *(("-f", str(user_configuration)) if user_configuration.exists() else ()),
                *("start-server", ";", *_REQUIRED_OPTIONS.split(), ";"),
                *("bind", "-n", key, "detach-client", ";"),
                *("set", "-g", "@detach", key.replace("C-", "Ctrl-").replace("M-", "Alt-"), ";"),
                *("set", "-g", "@over-ssh", str(int("SSH_CONNECTION" in os.environ)), ";"),
                *("display", "-p", "#{pid}"),
            ]
        )
        pid = output.out.strip().rpartition("\n")[2]
        if not pid.isdigit():
            raise Unanswered(f"tmux did not start: {output.error.strip()}. Hydra needs tmux 3.2 or later.")
        self._record_server(int(pid))
        self._known_inode = self._socket_inode()

    def _record_server(self, pid: int) -> None:
        self._server = Process.find(pid)
        if self._server:
            with suppress(OSError):  # Without the file, the next daemon knows the server by its answer.
                self._pid_file.write_text(json.dumps({"v": 1, "process": astuple(self._server)}))

    def _recorded_server(self) -> Process | None:
        with suppress(OSError, ValueError, KeyError, TypeError):
            return Process(*json.loads(self._pid_file.read_text())["process"])
        return None


def _parse_panes(listed: str | None) -> dict[str, Pane]:
    rows = (line.split() for line in (listed or "").splitlines())
    return {row[0]: Pane(row[1], row[2] == "1", int(row[3])) for row in rows if len(row) == 4}


def _require_pane(listed: str | None, session_id: str) -> Pane:
    if pane := _parse_panes(listed).get(session_id):
        return pane
    raise Unanswered("tmux no longer has the pane.")
