"""What holds of a run whatever happens to it, in whatever order."""

import pytest
from hypothesis import seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from hydra_daemon.runs import events
from hydra_daemon.runs import step as steps
from hydra_daemon.runs.state import RunState, next_due
from hydra_daemon.store.database import dump, load
from runs.driving import Simulated

PLANS = [
    ("review", None),
    ("review", "c"),
    ("build", None),
    ("build", "c"),
    ("solo", "c"),
    ("spike", None),
    ("critique", None),
]
CHOICE = st.integers(0, 5)


def pick(items, choice):
    return list(items)[choice % len(items)]


@seed(4)
class AnyRun(RuleBasedStateMachine):
    @initialize(
        plan=st.sampled_from(PLANS),
        rounds=st.integers(1, 4),
        deadline=st.sampled_from([None, 5000]),
        commit=st.sampled_from([None, "first"]),
    )
    def begin(self, plan, rounds, deadline, commit):
        self.run = Simulated(plan[0], rounds, commit, check=plan[1], deadline=deadline)
        self.accepted, self.passed, self.judged, self.continued = [], set(), None, 0

    @precondition(lambda self: self.run.state.actor)
    @rule(choice=CHOICE)
    def actor_advances(self, choice):
        self.accepted.append(self.run.state.turn)
        if self.run.state.current.findings:
            self.judged = self.run.state.commit
        self.run.advance(pick([*reversed(self.run.state.current.verdicts)] or [None], choice))

    @precondition(lambda self: self.run.state.turns)
    @rule(choice=CHOICE)
    def earlier_call_is_repeated(self, choice):
        turn = pick(self.run.state.turns, choice)
        with pytest.raises(steps.Refused):
            self.run.tell(events.Advanced(turn.role, turn.content, turn.verdict, turn.turn))

    @precondition(lambda self: self.run.state.actor and len(self.run.state.clock.extensions) < 2)
    @rule(minutes=st.floats(1, 15))
    def actor_extends(self, minutes):
        before = self.run.state.hard_limit
        self.run.extend(minutes)
        assert self.run.state.time_left >= minutes * 60 - 1e-3
        assert self.run.state.hard_limit == pytest.approx(before + minutes * 60)

    @precondition(lambda self: self.run.state.checking)
    @rule(passed=st.booleans())
    def check_ends(self, passed):
        if passed and not self.run.state.rechecking:
            self.passed.add(self.run.state.commit)
        self.run.check(passed)

    @precondition(lambda self: self.run.state.tending)
    @rule(changed=st.booleans(), refusal=st.sampled_from([None, None, None, "a hook refused"]))
    def work_is_tended(self, changed, refusal):
        state = self.run.state
        taken = state.tending == "take" and changed
        drifted = state.tending == "hold" and changed
        self.run.tell(
            events.WorkCommitted(f"of turn {state.turn}" if taken else state.commit, drifted, refusal=refusal)
        )

    @precondition(lambda self: not self.run.state.outcome)
    @rule()
    def topic_is_amended(self):
        self.run.tell(events.Amended("more"))

    @precondition(lambda self: self.run.state.outcome and self.continued < 2)
    @rule(rounds=st.integers(1, 2))
    def it_is_continued(self, rounds):
        self.continued += 1
        self.run.tell(events.Continued(self.run.state.commit, rounds=rounds))
        self.run.tell(events.Observed(0, dict(self.run.seen)))

    @invariant()
    def complete_names_the_commit_that_was_checked_and_approved(self):
        state = self.run.state
        if state.outcome == "complete" and state.tracks_work:
            assert not state.plan.check or state.commit in self.passed
            assert self.judged in (None, state.commit)

    @rule(choice=CHOICE, condition=st.sampled_from(["working", "idle", "present", "away", "held", "ended"]))
    def participant_changes(self, choice, condition):
        before = self.run.place, self.run.state.time_left
        self.run.see(
            pick(self.run.seen, choice), condition, "it crashed" if condition in ("away", "ended") else ""
        )
        assert (self.run.place, self.run.state.time_left) == before

    @rule(seconds=st.one_of(st.floats(0.1, 40), st.floats(40, 2000)))
    def time_passes(self, seconds):
        self.run.wait(seconds)

    @rule()
    def daemon_restarts(self):
        before = self.run.state
        self.run.state = load(dump(before), RunState)
        assert self.run.state == before
        self.run.tell(events.Resumed())
        self.run.tell(events.Observed(0, dict(self.run.seen)))
        assert (self.run.state.turn, self.run.state.time_left) == (before.turn, before.time_left)

    @invariant()
    def each_turn_is_given_and_recorded_once(self):
        assert [turn.turn for turn in self.run.state.turns] == self.accepted == sorted(set(self.accepted))
        assert len(self.run.times_of(events.GiveTurn())) == self.run.state.turn

    @invariant()
    def limits_hold(self):
        state = self.run.state
        assert 1 <= state.round <= state.plan.rounds
        assert state.outcome or state.clock.spent <= state.hard_limit + 1e-3
        assert state.outcome or state.age <= (state.plan.deadline or float("inf"))

    @invariant()
    def only_a_person_or_the_check_is_waited_for_without_limit(self):
        state = self.run.state
        if state.actor and state.seen[state.actor].condition != "held":
            assert 0 < next_due(state) <= state.hard_limit

    @invariant()
    def it_ends_once_and_then_does_nothing(self):
        state, effects = self.run.state, [effect for _, effect in self.run.log]
        assert effects.count(events.End()) == bool(state.outcome) + self.continued
        if state.outcome:
            assert (effects[-1], next_due(state), state.gone_for) == (events.End(), float("inf"), {})
            assert state.reason or state.outcome == "complete"

    @invariant()
    def it_never_completes_on_a_claim_alone(self):
        state = self.run.state
        if state.outcome == "complete" and state.plan.check:
            edits = [turn.turn for turn in state.turns if turn.phase in state.plan.protocol.check.after]
            assert state.checks[-1].passed
            assert state.checks[-1].after_turn >= max(edits, default=0)


AnyRun.TestCase.settings = settings(max_examples=100, stateful_step_count=40, deadline=None, database=None)
TestAnyRun = AnyRun.TestCase
