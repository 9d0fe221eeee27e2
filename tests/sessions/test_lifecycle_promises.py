"""The lifecycle against a model of the machine, with events in any order that could really happen."""

from dataclasses import replace

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from hydra_daemon.model import ENDED
from hydra_daemon.sessions import lifecycle as lc
from hydra_daemon.sessions.policy import Policy, final_state
from sessions.simulation import exit_record

BUDGET = 2


class Supervision(RuleBasedStateMachine):
    @initialize(restart=st.sampled_from(["on-failure", "always", "never"]), bridge=st.booleans())
    def create(self, restart, bridge):
        self.state = lc.Lifecycle(Policy(restart, BUDGET, 1, 15), expects_bridge=bridge)
        self.pane, self.loop_alive, self.fenced, self.tmux_answers = "gone", False, False, True
        self.recorded, self.spent, self.unasked_lives = lc.RecordedLives(), 0, 0
        self.job = self.seen = self.timer = None
        self.connected = False
        self.tell(lc.Created())

    def tell(self, event):
        """As the supervisor does it: the records first."""
        for each in (lc.Recorded(self.recorded), event):
            self.state, effects = lc.step(self.state, each)
            for effect in effects:
                self.perform(effect)

    def perform(self, effect):
        if isinstance(effect, lc.SetTimer):
            self.timer = effect.then
        if isinstance(effect, lc.SetTimer | lc.RecordSessionEvent):
            return
        assert isinstance(self.job, lc.Probe | lc.BackOff | None), "overtook a job whose result must apply"
        self.job, self.seen, self.timer = effect, None, None
        if isinstance(effect, lc.Clear):
            if self.state.wanted == "run":
                assert not (self.loop_alive and self.pane == "alive"), "signalled a live agent unasked"
            self.fenced = True
        if isinstance(effect, lc.Launch):
            assert not self.loop_alive, "two agents"
            assert self.recorded.exit or not self.recorded.lives, "a life without a record"
            assert self.state.wanted == "run", "a restart overtook a stop"
            if effect.is_respawn:
                self.recorded, self.unasked_lives = lc.RecordedLives(), 0

    def begin_life(self, spent):
        self.recorded, self.spent = lc.RecordedLives(self.recorded.lives + 1), spent
        self.unasked_lives += 1

    def end_life(self, cause, next):
        self.recorded = replace(self.recorded, exit=exit_record(0, cause, spent=self.spent, next=next))

    def end_loop(self):
        if self.loop_alive:
            self.loop_alive, self.pane = False, "dead" if self.pane == "alive" else self.pane

    # The machine

    @precondition(lambda self: self.loop_alive and not self.recorded.exit)
    @rule(cause=st.sampled_from(["crashed", "finished", "quit", "launch_failed"]), stable=st.booleans())
    def agent_exits(self, cause, stable):
        if stable:
            self.spent, self.unasked_lives = 0, 1
        ends = final_state(self.state.policy, exit_record(0, cause, spent=self.spent))
        self.end_life(cause, "leave" if self.fenced else "end" if ends else "restart")
        if self.recorded.exit.next != "restart":
            self.end_loop()
            self.tell(lc.LossSuspected())

    @precondition(lambda self: self.loop_alive and self.recorded.exit and not self.fenced)
    @rule()
    def loop_restarts_agent(self):
        self.begin_life(self.spent + 1)
        self.tell(lc.Recorded(self.recorded))

    @precondition(lambda self: self.loop_alive)
    @rule()
    def loop_is_killed(self):
        self.end_loop()
        self.tell(lc.LossSuspected())

    @precondition(lambda self: self.pane != "gone")
    @rule()
    def session_vanishes_and_the_loop_outlives_it(self):
        self.pane = "gone"
        self.tell(lc.LossSuspected())

    @rule()
    def tmux_hangs_or_recovers(self):
        self.tmux_answers = not self.tmux_answers

    @rule(event=st.sampled_from([lc.BridgeChanged(True), lc.BridgeChanged(False), lc.LossSuspected()]))
    def news_arrives(self, event):
        if isinstance(event, lc.BridgeChanged):
            self.connected = event.connected
        self.tell(event)

    @rule(steps=st.integers(0, 4))
    def bridge_drops_and_comes_back(self, steps):
        self.news_arrives(lc.BridgeChanged(False))
        self.jobs_advance(steps)
        self.news_arrives(lc.BridgeChanged(True))
        if self.timer:
            self.timer_fires()

    @rule(wanted=st.sampled_from(["stop", "respawn"]))
    def someone_asks(self, wanted):
        self.fenced = True
        self.tell(lc.Requested(wanted))

    # The supervisor

    @precondition(lambda self: self.timer)
    @rule()
    def timer_fires(self):
        timer, self.timer = self.timer, None
        self.tell(timer)

    @precondition(lambda self: self.job)
    @rule(steps=st.integers(1, 6))
    def jobs_advance(self, steps):
        for _ in range(steps):
            self.advance()

    def advance(self):
        job, self.job = self.job, None
        match job:
            case lc.Probe() if self.seen is None:  # what it sees is stale by the time it is heard
                pane = self.pane if self.tmux_answers else "unknown"
                agent_alive = self.loop_alive and not self.recorded.exit
                self.job, self.seen = job, lc.Probed(job.generation, pane, self.loop_alive, agent_alive)
            case lc.Probe():
                seen = self.seen
                self.tell(seen)
                if seen.generation != self.state.generation:
                    assert isinstance(self.job, lc.Probe), "acted on what it saw before the bridge changed"
                if seen.pane == "unknown" and isinstance(self.job, lc.Clear):
                    assert self.recorded.exit.next == "end", "took unknown for dead"
            case lc.Clear():
                self.end_loop()
                if self.recorded.lives and not self.recorded.exit:
                    self.end_life("lost" if self.state.wanted == "run" else "stopped", "leave")
                self.tell(lc.Cleared(self.recorded))
            case lc.BackOff():
                self.tell(lc.BackOffEnded())
            case lc.Launch():
                if self.tmux_answers and self.state.wanted == "run":
                    self.pane, self.loop_alive, self.fenced = "alive", True, False
                    self.begin_life(job.spent)
                self.tell(lc.LoopLaunched(self.loop_alive))
            case lc.RemovePane():
                self.pane = "gone"
                self.tell(lc.Removed())

    @invariant()
    def the_budget_holds_for_the_loop_and_the_daemon_together(self):
        assert self.unasked_lives <= (1 if self.state.policy.restart == "never" else BUDGET + 1)

    @invariant()
    def an_ended_session_runs_nothing(self):
        if lc.public_state(self.state) in ENDED:
            assert not (self.loop_alive or self.job)
            assert self.recorded.exit or not self.recorded.lives

    @invariant()
    def a_connected_bridge_is_never_overdue(self):
        if self.connected:
            assert self.state.bridge == "connected", "the wait for an earlier bridge still counted"

    def teardown(self):
        """Left alone, it settles: it runs as was wanted, or it has ended."""
        if not hasattr(self, "state"):
            return
        self.tmux_answers = True
        for _ in range(30):
            if self.job:
                self.advance()
            elif self.loop_alive and self.recorded.exit and not self.fenced:
                self.loop_restarts_agent()  # The wait for a bridge begins again until there is an agent.
            elif self.timer:
                self.timer_fires()
        assert not (self.job or self.timer)
        if lc.public_state(self.state) not in ENDED:
            assert (self.state.wanted, self.pane, self.loop_alive) == ("run", "alive", True)
            assert lc.public_state(self.state) in ("running", "unreachable")


TestSupervision = Supervision.TestCase
TestSupervision.settings = settings(
    max_examples=300, stateful_step_count=40, derandomize=True, deadline=None, database=None
)
