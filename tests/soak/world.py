"""The daemon, sessions, runs and messages that the faults fall on."""

import itertools
import json
import os
import random
import signal
import sys
import threading
import time
from collections import Counter
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from hydra_daemon.errors import DaemonUnavailable, HydraError
from soak import checker
from soak.evidence import Diary, Evidence, Span, read_lines
from support.hydra import alive

PATIENCE = 180
"""Only a bound on the soak's length: what takes this long is stuck, on any machine."""
TMUX_TIMEOUT = 1.0

TEMPERS = ("prompt", "slow", "prompt", "stubborn")
_MESSAGES_A_SECOND = 1  # to each session
UNENDING = {"restart": "always", "maxRestarts": 1_000_000}
_SETTINGS = {
    "HYDRA_RESTART_DELAY": "20ms",
    "HYDRA_STABLE_AFTER": "1",
    "HYDRA_STOP_GRACE": "1",
    "HYDRA_DISCONNECT_WAIT": "1",
    "HYDRA_HEALTH_INTERVAL": "2",
    "HYDRA_TMUX_TIMEOUT": str(TMUX_TIMEOUT),
}


class Stuck(Exception):
    pass


class World:
    def __init__(self, hydra):
        self.hydra = hydra
        self.diary = Diary()
        self.sessions, self.owners, self.run_ids = [], [], []
        self.programs = {}
        self.live_guests, self.live_workers = set(), set()
        self.daemon = None
        self.calm = threading.Event()
        self._tasks = []
        self._freezes = Counter()
        self._freezing = threading.Lock()
        hydra.env.update(_SETTINGS, PYTHONPATH=os.environ.get("PYTHONPATH", ""))
        for temper in set(TEMPERS):
            self._define(temper, temper, launcher=False)

    def _define(self, name, temper, launcher):
        """Returns its program: a link of its own, which a fault can take away."""
        start = [
            sys.executable,
            "-I",
            "-S",
            str(Path(__file__).with_name("agent.py")),
            temper,
            str(os.getpid()),
            str(self.hydra.work),
        ]
        if launcher:
            start = ["/bin/sh", "-c", '"$@"; exit $?', "launcher", *start]
        (program := self.hydra.root / f"program-{name}").symlink_to(start[0])
        self.hydra.profiles(
            f"[agents.{name}]\nstart = {json.dumps([str(program), *start[1:]])}\nbridge = true"
        )
        return program

    def populate(self, sessions, runs):
        self.start_daemon()
        for number, temper in zip(range(sessions), itertools.cycle(TEMPERS)):
            program = self._define(name := f"a{number}", temper, launcher=number % 3 == 0)
            spawned = self.ask("spawn", name=name, agent=name, cwd=str(self.hydra.work), **UNENDING)
            self.programs[spawned["sessionId"]] = program
            self.sessions.append(spawned["sessionId"])
            self.diary.messages[spawned["sessionId"]] = []
        self.owners = self.sessions[:runs]

    def start_traffic(self):
        for session in self.sessions:
            self.in_background(self._send_messages, session)
        for owner, temper in zip(self.owners, itertools.cycle(TEMPERS)):
            self.in_background(self._hold_runs, owner, temper)

    def in_background(self, work, *arguments):
        def run():
            try:
                task.set_result(work(*arguments))
            except Exception as error:  # noqa: BLE001 - `quieten` raises it
                task.set_exception(error)

        task = Future()
        self._tasks.append(task)
        threading.Thread(target=run, daemon=True).start()

    def quieten(self):
        """Lets every fault and run come to its end."""
        self.calm.set()
        for task in self._tasks:
            try:
                task.result()
            except Stuck as error:
                self.found(checker.STRANDED, str(error))

    def found(self, breach, text):
        self.diary.findings.append((breach, text))

    # The daemon

    def start_daemon(self):
        # Apart from the soak's process group: were that orphaned during a freeze, the kernel would send HUP.
        self.daemon = self.hydra.background("up", "--foreground", start_new_session=True)

    def daemons_own_end(self):
        """How it ended, unless it is alive or a fault killed it."""
        code = self.daemon.poll()
        return (
            None if code in (None, -signal.SIGKILL) else f"the daemon ended by itself, with exit code {code}"
        )

    def require_daemon(self):
        if ending := self.daemons_own_end():
            raise Stuck(ending)

    def ask(self, command, /, **params):
        """Asks again whenever the daemon dies before it has answered."""
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            try:
                with self.hydra.connect() as connection:
                    return connection.request(command, params, timeout=PATIENCE)
            except DaemonUnavailable:
                self.require_daemon()
                time.sleep(0.2)
            except HydraError as error:
                if "did not answer `" not in str(error):
                    raise
        raise Stuck(f"`{command}` {params} was never answered")

    @contextmanager
    def asking_to_end(self, session):
        began = time.time()
        try:
            yield
        finally:
            self.diary.requests.append(Span(session, began, time.time()))

    # The process table

    def agent_of(self, session):
        """The agent that last wrote to the session's log, if it is alive."""
        with suppress(OSError, ValueError, IndexError, psutil.Error):
            with (self.hydra.work / f"{session}.log").open("rb") as log:
                log.seek(max(0, log.seek(0, os.SEEK_END) - 2048))
                process = psutil.Process(json.loads(log.read().split(b"\n")[-2])["pid"])
            if process.environ().get("HYDRA_SESSION_ID") == session:
                return process
        return None

    def tmux_server(self):
        with suppress(OSError, ValueError, psutil.Error):
            known = json.loads((self.hydra.state.root / "tmux.pid").read_text())
            process = psutil.Process(known["process"][0])
            if alive(process.pid) and str(self.hydra.state.tmux_socket) in process.cmdline():
                return process
        return None

    @contextmanager
    def frozen(self, process):
        """Freezes overlap, and the last one to end thaws it."""
        with self._freezing, suppress(psutil.NoSuchProcess):
            self._freezes[process.pid] += 1
            process.suspend()
        try:
            yield
        finally:
            with self._freezing, suppress(psutil.NoSuchProcess):
                self._freezes[process.pid] -= 1
                if not self._freezes[process.pid]:
                    process.resume()

    # Traffic

    def _send_messages(self, session):
        pauses = random.Random(self.sessions.index(session))
        for number in itertools.count():
            if self.calm.wait(pauses.expovariate(_MESSAGES_A_SECOND)):
                return
            text = f"soak {number} for {session}"
            try:
                self.ask("deliver", session=session, message=text, idempotencyKey=text)
            except HydraError as error:
                if "has ended" in str(error) or "undelivered messages" in str(error):
                    continue
                if "already used" not in str(error):
                    raise
            self.diary.messages[session].append(text)

    def _hold_runs(self, owner, temper):
        while not self.calm.is_set():
            run = self._start_run(owner, temper)
            guest = self.ask("status", name=run["participants"]["critic"])["sessionId"]
            self.run_ids.append(run["runId"])
            self.diary.guests[guest] = run["runId"]
            self.live_guests.add(guest)
            turns, moved_at = 0, time.monotonic()
            while not (run := self.ask("runs", runId=run["runId"]))["endedAt"]:
                if len(run["turns"]) > turns or not self.calm.is_set():
                    turns, moved_at = len(run["turns"]), time.monotonic()
                if time.monotonic() > moved_at + PATIENCE:
                    raise Stuck(f"run {run['runId']} stands still after turn {turns}")
                time.sleep(0.5)
            self.live_guests.remove(guest)

    def _start_run(self, owner, temper):
        topic = f"topic {os.urandom(4).hex()}"
        settings = {"protocol": "review", "rounds": 10, "agents": {"critic": temper}, **UNENDING}
        try:
            return self.ask("start-run", topic=topic, owner=owner, **settings)
        except HydraError as error:
            if "already has a run" not in str(error):
                raise
        return next(run for run in self.ask("runs") if run["topic"] == topic)  # only its answer was lost

    # Afterwards

    def log_of(self, session):
        return read_lines(self.hydra.work / f"{session}.log")

    def evidence(self, night):
        sessions = [folder.name for folder in self.hydra.state.sessions.iterdir()]
        with self.hydra.connect() as connection:
            threads = {each: list(connection.pages("thread", {"name": each})) for each in sessions}
        return Evidence(
            self.diary,
            logs={each: self.log_of(each) for each in sessions},
            ledgers={each: read_lines(self.hydra.state.sessions / each / "ledger") for each in sessions},
            exits={each: self.ask("why", name=each) for each in sessions},
            threads=threads,
            runs={
                each: self.ask("runs", runId=each)
                for each in {*self.run_ids, *self.diary.task_sessions.values()}
            },
            night=night,
        )
