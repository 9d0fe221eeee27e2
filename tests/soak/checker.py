"""Counts the breaches of Hydra's promises in the evidence. No verdict depends on how long anything took."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from hydra_daemon.store.sessions import EXITS_KEPT
from soak import task_checker
from soak.agent import LAST_REVIEW

FORBIDDEN_KILLS = "forbidden kills"
DOUBLED = "doubled agents"
RAN_AFTER_STOP = "agents running after a stop"
MESSAGES_LOST = "acknowledged messages lost"
MESSAGES_GARBLED = "messages stored twice or out of order"
TURNS_LOST = "acknowledged turns lost"
TURNS_TWICE = "turns recorded twice"
RECORDS = "lives without exactly one record"
WRONG_CAUSES = "wrong causes"
LEAKED_PROCESSES = "leaked processes"
LEAKED_DESCRIPTORS = "leaked descriptors"
STRANDED = "stranded sessions or runs"
DAEMON_FAULTS = "faults in the daemon"
BREACHES = (
    *(FORBIDDEN_KILLS, DOUBLED, RAN_AFTER_STOP, MESSAGES_LOST, MESSAGES_GARBLED, TURNS_LOST, TURNS_TWICE),
    *(RECORDS, WRONG_CAUSES, LEAKED_PROCESSES, LEAKED_DESCRIPTORS, STRANDED, DAEMON_FAULTS),
    *task_checker.BREACHES,
)

_LEDGER_PRECISION = 0.001


@dataclass
class Life:
    session: str
    number: int
    pids: set[int] = field(default_factory=set)
    """As Hydra knows it, which is a launcher's where there is one."""
    agents: set[int] = field(default_factory=set)
    loop: int | None = None
    is_loops_last: bool = False
    log: list[dict] = field(default_factory=list)
    records: list[dict] = field(default_factory=list)

    def __str__(self):
        return f"{self.session} life {self.number}"


def judge(evidence):
    """Each breach, as its kind and a description."""
    yield from evidence.diary.findings
    for session in evidence.ledgers:
        lives = lives_of(session, evidence)
        for life in lives:
            yield from _judge_conduct(life, evidence)
            yield from _judge_end(life, evidence)
        yield from _judge_reports(lives, evidence.exits[session])
        yield from _judge_messages(session, evidence)
    yield from _judge_turns(evidence)
    if evidence.night:
        yield from task_checker.judge(evidence.night, _task_logs(evidence))


def lives_of(session, evidence):
    lives, loop = {}, None
    for record in evidence.ledgers[session]:
        if record["record"] == "loop":
            loop = record["pid"]
            continue
        life = lives.setdefault(record["life"], Life(session, record["life"]))
        if record["record"] == "exit":
            life.records.append(record)
        elif record["record"] == "start":
            life.pids.add(record["pid"])
        had_no_loop = record.get("cause") == "launch_failed" and record["code"] is None and not life.pids
        if not had_no_loop:
            life.loop = life.loop or loop  # for a life that ended before its agent could say
    for entry in evidence.logs[session]:
        life = lives.setdefault(entry["life"], Life(session, entry["life"]))
        life.agents.add(entry["pid"])
        if entry["kind"] == "start":
            life.pids.add(entry["shown"])
        life.log.append(entry)
        life.loop = entry.get("loop", life.loop)
    ordered = [lives[number] for number in sorted(lives)]
    for life in {life.loop: life for life in ordered}.values():
        life.is_loops_last = True
    return ordered


def _judge_conduct(life, evidence):
    for entry in life.log:
        if entry["kind"] == "start" and not entry["alone"]:
            yield DOUBLED, f"{life} started while another agent of the session was alive"
        if entry["kind"] == "start" and entry["descriptors"] != [0, 1, 2]:
            yield LEAKED_DESCRIPTORS, f"{life} inherited {entry['descriptors']}"
        unasked = entry["kind"] == "signal" and not entry["from_soak"]
        blows = evidence.diary.agent_blows
        orphaned = any(blow.pid in life.pids - life.agents and blow.at <= entry["at"] for blow in blows)
        if unasked and not orphaned and not _causes_from_outside(life, entry["at"], entry["at"], evidence):
            yield FORBIDDEN_KILLS, f"{life} was sent {entry['name']} while alive in its pane"
    if any(rest.covers(life.session, entry["at"]) for rest in evidence.diary.rests for entry in life.log):
        yield RAN_AFTER_STOP, f"{life} ran after its kill was answered"


def _judge_end(life, evidence):
    if len(life.records) != 1 or len(life.pids) > 1 or len(life.agents) > 1:
        yield RECORDS, f"{life} has {len(life.records)} exit records, for the pids {sorted(life.pids)}"
        return
    cause, earliest = life.records[0]["cause"], life.records[0]["at"] / 1000
    latest = earliest + _LEDGER_PRECISION
    possible = _causes_from_outside(life, earliest, latest, evidence)
    possible |= {entry["cause"] for entry in life.log if entry["kind"] == "exit"}
    possible |= {blow.cause for blow in evidence.diary.agent_blows if blow.pid in life.pids | life.agents}
    if not life.log and _could_not_start(life, evidence):
        possible.add("launch_failed")
    if not possible:
        yield FORBIDDEN_KILLS, f"{life} ended as {cause}, and nobody had touched it"
    elif cause not in possible:
        yield WRONG_CAUSES, f"{life} is recorded as {cause}, and was {' or '.join(sorted(possible))}"


def _could_not_start(life, evidence):
    """Its program was away. Or the daemon's launch came to nothing, as when tmux dies under it."""
    record = life.records[0]
    if not life.pids:
        return record["code"] is None
    began, ended = record["startedAt"] / 1000, record["at"] / 1000 + _LEDGER_PRECISION
    absences = (span for span in evidence.diary.absences if span.session == life.session)
    return any(span.start <= ended and began <= span.end for span in absences)


def _causes_from_outside(life, earliest, latest, evidence):
    """What had by then taken the life's pane away, or asked for its end."""
    diary = evidence.diary
    blows = diary.loop_blows if life.is_loops_last else ()
    causes = {blow.cause for blow in blows if blow.pid == life.loop and blow.at <= latest}
    asked = any(span.covers(life.session, at) for span in diary.requests for at in (earliest, latest))
    if asked or (
        life.session in diary.guests and _closing_of(diary.guests[life.session], evidence) <= latest
    ):
        causes.add("stopped")
    run_id = diary.task_sessions.get(life.session)
    if run_id and task_checker.was_between_turns(run_id, latest, _task_logs(evidence, run_id)):
        causes.add("stopped")
    return causes


def _task_logs(evidence, run_id=None):
    sessions = evidence.diary.task_sessions.items()
    return [evidence.logs[session] for session, run in sessions if run_id in (None, run)]


def _closing_of(run_id, evidence):
    """When an agent first handed in the run's last turn."""
    last_turn = f"{run_id} {LAST_REVIEW + 1} "
    calls = (entry for log in evidence.logs.values() for entry in log if entry["kind"] == "call")
    closings = (call["at"] for call in calls if call["args"].get("content", "").startswith(last_turn))
    return min(closings, default=math.inf)


def _judge_reports(lives, exits):
    """`hydra why` must tell what the ledger does."""
    reported = defaultdict(list)
    for exit in exits:
        reported[exit["life"]].append(exit["cause"])
    for life in lives[-EXITS_KEPT:]:
        if len(causes := reported[life.number]) != 1:
            yield RECORDS, f"`why` has {len(causes)} exits for {life}"
        elif life.records and causes != [life.records[0]["cause"]]:
            yield WRONG_CAUSES, f"`why` says {causes[0]} of {life}, and the ledger {life.records[0]['cause']}"


def _judge_messages(session, evidence):
    log, sent = evidence.logs[session], evidence.diary.messages.get(session, [])
    stored = Counter(message["text"] for message in evidence.threads[session])
    seen = dict.fromkeys(entry["text"] for entry in log if entry["kind"] == "message")
    replies = [entry["args"]["text"] for entry in log if entry["kind"] == "reply" and entry["ok"]]
    for text in sent:
        if text not in seen:
            yield MESSAGES_LOST, f"{session} never saw {text!r}"
    for text in (*sent, *replies):
        if stored[text] != 1:
            breach = MESSAGES_GARBLED if stored[text] else MESSAGES_LOST
            yield breach, f"the thread of {session} holds {text!r} {stored[text]} times"
    acknowledged = set(sent)
    if [text for text in seen if text in acknowledged] != [text for text in sent if text in seen]:
        yield MESSAGES_GARBLED, f"{session} saw its messages out of order"


def _judge_turns(evidence):
    """A turn's content names the run and the turn that it answers."""
    recorded = Counter(turn["content"] for run in evidence.runs.values() for turn in run["turns"])
    for run_id, run in evidence.runs.items():
        if run["outcome"] != "complete" and not run.get("task"):
            yield STRANDED, f"run {run_id} is {run['outcome'] or 'still under way'}: {run['reason']}"
        for number, turn in enumerate(run["turns"], start=1):
            if turn["turn"] != number or not turn["content"].startswith(f"{run_id} {number} "):
                yield TURNS_TWICE, f"turn {number} of {run_id} holds {turn['content']!r}"
    for log in evidence.logs.values():
        for entry in log:
            if entry["kind"] == "advance" and entry["ok"] and entry["args"]["content"] not in recorded:
                yield TURNS_LOST, f"no run holds {entry['args']['content']!r}"
