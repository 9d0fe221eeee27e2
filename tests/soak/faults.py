"""The faults. Each returns whether it found its target, and leaves what takes time to the background."""

import os
import signal
import subprocess
import threading
import time
from collections import defaultdict
from contextlib import suppress
from functools import partial

import psutil

from hydra_daemon.base.connection import Connection, UnixTransport
from hydra_daemon.errors import HydraError
from hydra_daemon.host.instance import running_pid
from soak import checker
from soak.agent import ORDERS
from soak.evidence import Blow, Span
from soak.world import PATIENCE, TMUX_TIMEOUT
from support.hydra import alive, eventually

LONGEST = 2.5
"""For a freeze or an outage: longer than every wait that the soak's daemon is given."""


class Faults:
    def __init__(self, world):
        self._world, self._diary = world, world.diary
        self._requesting = defaultdict(threading.Lock)
        self.kinds = {
            "agent killed": (6, partial(self._signal_agent, signal.SIGKILL)),
            "agent terminated": (6, partial(self._signal_agent, signal.SIGTERM)),
            "agent stopped": (8, self._freeze_agent),
            "self-exit": (5, partial(self._order, "self_exit")),
            "crash": (4, partial(self._order, "crashed")),
            "clean exit": (3, partial(self._order, "finished")),
            "kill 0": (3, partial(self._order, "kill 0")),
            "launcher killed": (5, self._kill_launcher),
            "program vanished": (3, partial(self._request, self._take_program_away)),
            "bridge dropped": (10, partial(self._order, "drop")),
            "bridge doubled": (6, partial(self._order, "double")),
            "bridge flapping": (6, partial(self._order, "flap")),
            "loop killed": (8, self._kill_loop),
            "kill-session": (8, self._kill_session),
            "tmux killed": (1, self._kill_tmux),
            "tmux stopped": (2, self._freeze_tmux),
            "tmux socket deleted": (2, self._delete_socket),
            "daemon killed": (2, self._kill_daemon),
            "daemon stopped": (2, self._freeze_daemon),
            "hydra respawn": (5, partial(self._request, self._respawn)),
            "hydra kill": (3, partial(self._request, self._rest)),
            "launch overtaken by a kill": (2, partial(self._request, self._overtake_launch)),
        }
        """By name: its share of a hundred, and a function of a session and a duration."""

    def strike(self, kind, session, seconds):
        with suppress(psutil.NoSuchProcess, ProcessLookupError):
            if self.kinds[kind][1](session, seconds):
                self._diary.faults[kind] += 1
                return True
        return False

    # Agents and their bridges

    def _signal_agent(self, number, session, _):
        if agent := self._world.agent_of(session):
            agent.send_signal(number)
            self._diary.agent_blows.append(Blow(agent.pid, "signalled", time.time()))
        return agent

    def _kill_launcher(self, session, _):
        agent = self._world.agent_of(session)
        if not agent or (launcher := os.getpgid(agent.pid)) == agent.pid:
            return False
        now = time.time()
        os.kill(launcher, signal.SIGKILL)
        self._diary.agent_blows.append(Blow(launcher, "signalled", now))
        return True

    def _take_program_away(self, session, seconds):
        """Only from an agent that has run: one that cannot start at all has rightly failed."""
        eventually(lambda: self._world.agent_of(session), patience=PATIENCE)
        program, began = self._world.programs[session], time.time()
        aside = program.rename(program.with_suffix(".aside"))
        with suppress(psutil.NoSuchProcess):
            self._signal_agent(signal.SIGKILL, session, seconds)
        time.sleep(seconds)
        aside.rename(program)
        self._diary.absences.append(Span(session, began, time.time()))

    def _order(self, order, session, _):
        if agent := self._world.agent_of(session):
            agent.send_signal(ORDERS[order])
        return agent

    def _freeze_agent(self, session, seconds):
        return self._freeze(self._world.agent_of(session), seconds)

    def _freeze(self, process, seconds):
        def hold():
            with self._world.frozen(process):
                time.sleep(seconds)

        if process:
            self._world.in_background(hold)
        return process

    # Loops and tmux

    def _kill_loop(self, session, _):
        if agent := self._world.agent_of(session):
            loop, now = psutil.Process(os.getsid(agent.pid)), time.time()
            loop.kill()
            self._diary.loop_blows.append(Blow(loop.pid, "lost", now))
        return agent

    def _kill_session(self, session, _):
        def kill():
            # One command, so the pid is that of the pane which it ends, however late tmux runs it.
            now, target = time.time(), f"={session}:"
            both = ("display", "-p", "-t", target, "#{pane_pid}", ";", "kill-session", "-t", target)
            client = ("tmux", "-N", "-S", self._world.hydra.state.tmux_socket)
            said = subprocess.run([*client, *both], capture_output=True, timeout=PATIENCE, check=False).stdout
            if said.strip():
                self._diary.loop_blows.append(Blow(int(said), "signalled", now))
            elif not alive(server.pid):  # its death may have cut the answer off
                self._diary.loop_blows.append(Blow(loop, "signalled", now))

        agent, server = self._world.agent_of(session), self._world.tmux_server()
        if not (agent and server and self._world.hydra.state.tmux_socket.exists()):
            return False
        loop = os.getsid(agent.pid)
        self._world.in_background(kill)
        return True

    def _kill_tmux(self, *_):
        if server := self._world.tmux_server():
            with self._world.frozen(server):  # so that it starts no pane between the listing and its death
                eventually(lambda: server.status() == psutil.STATUS_STOPPED)
                now = time.time()
                self._diary.loop_blows += [Blow(loop.pid, "signalled", now) for loop in server.children()]
                server.kill()
        return server

    def _freeze_tmux(self, _, seconds):
        return self._freeze(self._world.tmux_server(), seconds)

    def _delete_socket(self, *_):
        with suppress(FileNotFoundError):
            if self._world.tmux_server():
                self._world.hydra.state.tmux_socket.unlink()
                return True
        return False

    # The daemon

    def _started_daemon(self):
        daemon = self._world.daemon
        return daemon if daemon.pid == running_pid(self._world.hydra.state) else None

    def _kill_daemon(self, _, seconds):
        def replace():
            time.sleep(seconds / 2)
            self._world.start_daemon()

        if daemon := self._started_daemon():
            daemon.kill()
            daemon.wait()
            self._world.in_background(replace)
        return daemon

    def _freeze_daemon(self, _, seconds):
        daemon = self._started_daemon()
        return daemon and self._freeze(psutil.Process(daemon.pid), seconds)

    # Requests, which race with all of the above

    def _request(self, work, session, seconds):
        def carry_out():
            work(session, seconds)
            self._requesting[session].release()

        # A run would rightly be cancelled if its owner stayed away, and its guests are its own to stop.
        is_spawned = session in self._diary.guests or session in self._diary.task_sessions
        in_a_run = is_spawned or (session in self._world.owners and work != self._respawn)
        if in_a_run or not self._requesting[session].acquire(blocking=False):
            return False
        self._world.in_background(carry_out)
        return True

    def _respawn(self, session, _=None):
        with self._world.asking_to_end(session):
            self._world.ask("respawn", name=session)

    def _rest(self, session, seconds):
        self._stay_stopped(session, self.kill(session), seconds)

    def _overtake_launch(self, session, _):
        """A stopped tmux runs the launch only after the kill that followed it has been answered."""
        world = self._world
        self.kill(session)
        server = eventually(world.tmux_server, patience=PATIENCE)
        with world.frozen(server), world.asking_to_end(session):
            with suppress(HydraError):
                transport = UnixTransport(str(world.hydra.state.socket))
                with Connection(transport) as connection:  # one connection keeps the two in order
                    transport.send({"type": "cli", "command": "respawn", "params": {"name": session}})
                    time.sleep(TMUX_TIMEOUT / 2)
                    connection.request("kill", {"name": session})
            stopped_at = self.kill(session)
        self._stay_stopped(session, stopped_at, LONGEST)

    def kill(self, session):
        with self._world.asking_to_end(session):
            self._world.ask("kill", name=session)
        stopped_at = time.time()
        if agent := self._world.agent_of(session):
            self._world.found(checker.RAN_AFTER_STOP, f"pid {agent.pid} of {session} outlived its kill")
        return stopped_at

    def _stay_stopped(self, session, since, seconds):
        time.sleep(seconds)
        self._diary.rests.append(Span(session, since, time.time()))
        self._respawn(session)
