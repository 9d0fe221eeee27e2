"""Two ways to drive a run: with the step function alone, and with agents in a real daemon."""

import json
import uuid
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from hydra_daemon.demo.daemon import PROFILE, give_cue, scripted_profile
from hydra_daemon.runs import events
from hydra_daemon.runs import step as steps
from hydra_daemon.runs.catalogue import BUILT_IN, read_protocol
from hydra_daemon.runs.state import AVAILABLE, RunSetup, Seen, next_due
from support.hydra import SLEEP, eventually, has_pane
from support.repository import write

MINUTE = 60


class Simulated:
    """A run on a virtual clock. It is woken only when `next_due` says so, as the runner is."""

    def __init__(self, protocol, rounds=3, commit=None, **plan):
        self.state, effects = steps.begin(
            RunSetup(read_protocol(BUILT_IN / f"{protocol}.toml"), "t", rounds, **plan), commit
        )
        self.now = 0
        self.log = [(0, effect) for effect in effects]
        self.seen = {role: Seen("present", "first") for role in self.state.seen}
        self.tell(events.Observed(0, dict(self.seen)))

    def tell(self, event):
        self.state, effects = steps.step(self.state, event)
        self.log += [(self.now, effect) for effect in effects]
        return effects

    def advance(self, verdict=None, content="words"):
        return self.tell(events.Advanced(self.state.actor, content, verdict, self.state.turn))

    def extend(self, minutes):
        return self.tell(events.Extended(self.state.actor, minutes, "more to read"))

    def check(self, passed):
        assert self.state.checking
        return self.tell(events.Checked(passed, f"exited with code {int(not passed)}", "its output"))

    def see(self, role, condition, trouble="", **changes):
        """One that is away or has ended has no connection, and comes back with a new one."""
        connection = self.seen[role].connection or uuid.uuid4().hex
        connected = condition in (*AVAILABLE, "held")
        self.seen[role] = replace(Seen(condition, connection if connected else None, trouble), **changes)
        return self.tell(events.Observed(0, dict(self.seen)))

    def wait(self, seconds):
        end = self.now + seconds
        while self.now < end:
            pause = min(next_due(self.state), end - self.now)
            assert pause > 0, "the runner would spin"
            self.now += pause
            self.tell(events.Observed(pause, dict(self.seen)))

    def time_out(self):
        """How long the present turn takes to end by itself."""
        began, turn = self.now, self.state.turn
        while self.state.turn == turn and self.state.actor:
            assert next_due(self.state) < float("inf"), "no timer is running"
            self.wait(next_due(self.state))
        return self.now - began

    def times_of(self, effect):
        return [at for at, logged in self.log if logged == effect]

    @property
    def place(self):
        state = self.state
        return state.outcome or ("check" if state.checking else (state.phase, state.round))


class Watched:
    """A run in a real daemon."""

    def __init__(self, hydra, run):
        self.hydra, self.id, self.names, self.first = hydra, run["runId"], run["participants"], run

    def now(self):
        return self.hydra.request("runs", runId=self.id)

    def until(self, check=lambda run: True, /, **fields):
        def matching():
            run = self.now()
            return fields.items() <= run.items() and check(run) and run

        return eventually(matching, lambda: f"{fields}: {self.now()}")

    def ended(self):
        return self.until(lambda run: run["outcome"])

    def ready(self, role):
        return self.hydra.until(self.names[role], has_pane, state="running", bridge="connected")

    def messages_to(self, role):
        name = self.names[role]
        return [message for message in self.hydra.request("thread", name=name) if message["to"] == name]

    def events(self, kind):
        return [event for event in self.hydra.events(kind) if event["run"] == self.id]


class Scripted:
    """Runs between the demo's agents, each of which ends a turn once it has its cue."""

    def __init__(self, hydra):
        self.hydra = hydra
        hydra.profiles(scripted_profile(absence=0.1))

    def start(self, protocol="review", **params):
        defaults = {"topic": "the change", "agent": PROFILE, "cwd": str(self.hydra.work)}
        return Watched(self.hydra, self.hydra.request("start-run", protocol=protocol, **defaults | params))

    def cue(self, turn, verdict=None, content=None):
        give_cue(self.hydra.work, turn, content or f"the words of turn {turn}", verdict)

    def cues(self, *verdicts):
        for turn, verdict in enumerate(verdicts, start=1):
            self.cue(turn, verdict)

    def protocol(self, name, like, *replacements):
        text = (BUILT_IN / f"{like}.toml").read_text()
        for old, new in replacements:
            assert old in text
            text = text.replace(old, new)
        self.hydra.state.protocols.mkdir(exist_ok=True)
        (path := self.hydra.state.protocols / f"{name}.toml").write_text(text)
        return path


class Played(Watched):
    """A run whose agents are the test itself, which does in the run's directory what they would."""

    def __init__(self, door, protocol="build", **params):
        hydra = door.hydra
        if "[agents.absent]" not in (
            hydra.state.profiles.read_text() if hydra.state.profiles.exists() else ""
        ):
            add_absent_agent(hydra)
        defaults = {"topic": "Add export", "agent": "absent", "cwd": str(hydra.work), "worktree": True}
        super().__init__(
            hydra, hydra.request("start-run", protocol=protocol, env=hydra.env, **defaults | params)
        )
        self.door, self.name, self.cwd = door, self.first.get("name"), Path(self.first["cwd"])

    def turn(self, role, files=None, verdict=None, content="Done.", **more):
        """A file whose text is None is deleted."""
        self.until(actor=role)
        for name, text in (files or {}).items():
            (self.cwd / name).unlink() if text is None else write(self.cwd, {name: text})
        self.hydra.until(self.names[role], lambda session: session["pid"])
        bridge = self.door.bridge(self.names[role])
        advance = partial(
            bridge.call, "advance", content=content, **more, **({"verdict": verdict} if verdict else {})
        )
        if advance().startswith("Your turn is not over"):
            advance()
        bridge.close()

    def finish(self, files=None):
        """From the builder's turn to the end."""
        self.turn("builder", files)
        if "critic" in self.names:
            self.turn("critic", verdict="approve", content="I could not try Windows.")
            self.turn("builder", content="It exports now.")
        return self.ended()

    def latest_message_to(self, role):
        return self.messages_to(role)[-1]["text"]


def built(door, files, **params):
    """A `solo` run that has completed."""
    run = Played(door, "solo", **params)
    assert run.finish(files)["outcome"] == "complete"
    return run


def add_absent_agent(hydra):
    """A profile that leaves its bridge to the test."""
    hydra.profiles(f"[agents.absent]\nstart = {json.dumps(SLEEP)}\nbridge = true")
