"""The soak's checker finds each breach, and none where faults explain what happened."""

import pytest

from soak import checker
from soak.evidence import Blow, Diary, Evidence, Span
from soak.mutants import MUTANTS, ROOT

LOOP, FIRST, SECOND = 100, 101, 102


def entry(kind, life, at, **fields):
    return {"kind": kind, "life": life, "pid": FIRST + life, "at": at, **fields}


@pytest.fixture
def sound():
    """The soak kills life 0 at second 5, and stops life 1 at second 9."""
    start = {"loop": LOOP, "alone": True, "descriptors": [0, 1, 2]}
    diary = Diary(
        agent_blows=[Blow(FIRST, "signalled", 5)], requests=[Span("s", 9, 10)], messages={"s": ["one", "two"]}
    )
    log = [
        entry("start", 0, 1, shown=FIRST, **start),
        entry("message", 0, 2, text="one"),
        entry("start", 1, 6, shown=SECOND, **start),
        entry("message", 1, 7, text="one"),
        entry("message", 1, 7, text="two"),
        entry("reply", 1, 7, ok=True, args={"text": "re"}),
        entry("advance", 1, 8, ok=True, args={"content": "r 1 x"}),
        entry("signal", 1, 9.1, name="SIGTERM", from_soak=False),
    ]
    ledger = [
        {"record": "loop", "pid": LOOP},
        {"record": "start", "life": 0, "pid": FIRST},
        {"record": "exit", "life": 0, "cause": "signalled", "at": 5100},
        {"record": "start", "life": 1, "pid": SECOND},
        {"record": "exit", "life": 1, "cause": "stopped", "at": 9200},
    ]
    exits = [{"life": 0, "cause": "signalled"}, {"life": 1, "cause": "stopped"}]
    thread = [{"text": text} for text in ("one", "two", "re")]
    run = {"outcome": "complete", "reason": None, "turns": [{"turn": 1, "content": "r 1 x"}]}
    return Evidence(diary, {"s": log}, {"s": ledger}, {"s": exits}, {"s": thread}, {"r": run})


def breaches(evidence):
    return {breach for breach, _ in checker.judge(evidence)}


def record_as(evidence, life, cause):
    evidence.ledgers["s"][2 + 2 * life]["cause"] = evidence.exits["s"][life]["cause"] = cause


def test_sound_evidence_holds_no_breach(sound):
    assert breaches(sound) == set()


@pytest.mark.parametrize(
    ("breach", "spoil"),
    [
        (checker.FORBIDDEN_KILLS, lambda e: e.diary.agent_blows.clear()),
        (checker.FORBIDDEN_KILLS, lambda e: e.logs["s"][-1].update(at=8)),
        (checker.DOUBLED, lambda e: e.logs["s"][2].update(alone=False)),
        (checker.RAN_AFTER_STOP, lambda e: e.diary.rests.append(Span("s", 5.5, 6.5))),
        (checker.MESSAGES_LOST, lambda e: e.logs["s"].pop(4)),
        (checker.MESSAGES_LOST, lambda e: e.threads["s"].pop()),
        (checker.MESSAGES_GARBLED, lambda e: e.threads["s"].append({"text": "re"})),
        (checker.MESSAGES_GARBLED, lambda e: e.diary.messages["s"].reverse()),
        (checker.TURNS_LOST, lambda e: e.runs["r"]["turns"].clear()),
        (checker.TURNS_TWICE, lambda e: e.runs["r"]["turns"].append({"turn": 2, "content": "r 1 x"})),
        (checker.RECORDS, lambda e: e.ledgers["s"].pop()),
        (checker.RECORDS, lambda e: e.ledgers["s"].append(e.ledgers["s"][-1])),
        (checker.RECORDS, lambda e: e.ledgers["s"].append({"record": "start", "life": 1, "pid": 999})),
        (checker.RECORDS, lambda e: e.exits["s"].pop()),
        (checker.WRONG_CAUSES, lambda e: record_as(e, 0, "crashed")),
        (checker.WRONG_CAUSES, lambda e: e.exits["s"][0].update(cause="crashed")),
        (checker.LEAKED_DESCRIPTORS, lambda e: e.logs["s"][0].update(descriptors=[0, 1, 2, 3])),
        (checker.STRANDED, lambda e: e.runs["r"].update(outcome="cancelled")),
    ],
)
def test_breach_is_found(sound, breach, spoil):
    spoil(sound)
    assert breaches(sound) == {breach}


@pytest.mark.parametrize("cause", ["lost", "stopped"])
def test_either_of_two_overlapping_faults_is_a_right_cause(sound, cause):
    sound.diary.loop_blows.append(Blow(LOOP, "lost", 9))
    record_as(sound, 1, cause)
    assert breaches(sound) == set()


def test_launch_that_came_to_nothing_is_no_life_of_the_loop_before(sound):
    sound.diary.requests.clear()
    sound.diary.loop_blows.append(Blow(LOOP, "lost", 9))
    record_as(sound, 1, "lost")
    sound.ledgers["s"].append(
        {"record": "exit", "life": 2, "cause": "launch_failed", "code": None, "at": 9900}
    )
    sound.exits["s"].append({"life": 2, "cause": "launch_failed"})
    assert breaches(sound) == set()


def test_blow_to_a_loop_explains_only_its_last_life(sound):
    sound.diary.agent_blows.clear()
    sound.diary.loop_blows.append(Blow(LOOP, "signalled", 4))
    assert breaches(sound) == {checker.FORBIDDEN_KILLS}


@pytest.mark.parametrize("name", MUTANTS)
def test_mutant_still_fits_the_source(name):
    source = (ROOT / MUTANTS[name].path).read_text()
    assert MUTANTS[name].apply(source) != source
