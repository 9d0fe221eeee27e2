"""Runs Hydra through random, overlapping faults, and counts the promises that it broke."""

import argparse
import pickle
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter, deque

import psutil

from hydra_daemon.errors import DaemonUnavailable
from soak import census, checker
from soak.backlog import Backlog
from soak.evidence import Evidence
from soak.faults import LONGEST, Faults
from soak.world import PATIENCE, Stuck, World
from support.hydra import Hydra
from support.isolation import isolate

_EXAMPLES = 5


def main():
    parser = argparse.ArgumentParser("soak", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--sessions", type=int, default=20)
    parser.add_argument("--runs", type=int, default=4)
    parser.add_argument("--tasks", type=int, default=60)
    parser.add_argument("--rate", type=float, default=3, help="faults a second, on average")
    options = parser.parse_args()
    if not 0 <= options.runs < options.sessions or options.rate <= 0:
        parser.error("give more sessions than runs, and a rate above 0")
    isolate()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    began = time.monotonic()
    with Hydra() as hydra:
        hydra.quiet = True
        hydra.expect_faults = True  # they are counted with the other breaches
        evidence = None
        try:
            evidence = soak(World(hydra), options)
        finally:
            breaches = list(checker.judge(evidence)) if evidence else None
            if breaches != []:
                print(f"The state directory and the agents' logs are in {keep(hydra, evidence)}")
    report(evidence, breaches, options, time.monotonic() - began)
    return 1 if breaches else 0


def soak(world, options):
    try:
        evidence = gather_evidence(world, options)
    except (Stuck, DaemonUnavailable, psutil.NoSuchProcess) as error:
        world.calm.set()
        if ending := world.daemons_own_end():
            world.found(checker.DAEMON_FAULTS, ending)
        elif isinstance(error, Stuck):
            world.found(checker.STRANDED, str(error))
        else:
            raise
        evidence = Evidence(world.diary, {}, {}, {}, {}, {}, cut_short=True)
    for line in world.hydra.log().splitlines():
        if line.split(" ")[2:3] == ["ERROR"]:
            world.found(checker.DAEMON_FAULTS, line)
    return evidence


def gather_evidence(world, options):
    faults = Faults(world)
    backlog = Backlog(world, options.tasks, options.seed, seconds=options.faults / options.rate)
    world.populate(options.sessions, options.runs)
    census.await_agents(world)
    descriptors = census.fewest_descriptors(world)
    world.start_traffic()
    backlog.start()
    inflict(world, faults, options)
    world.quieten()
    census.await_agents(world)
    census.await_messages(world)
    census.check_processes(world)
    census.check_descriptors(world, descriptors)
    for session in world.sessions:
        faults.kill(session)
    evidence = world.evidence(backlog.evidence())
    world.hydra.cli("down", "--all")
    census.check_nothing_is_left(world)
    return evidence


def schedule(kinds, count, chance):
    """Every kind, in its share. The last fifth spares the daemon, since a new one would hide any leak."""
    deck = [kind for kind, (share, _) in kinds.items() for _ in range(share)]
    drawn = [
        *kinds,
        *(kind for _ in range(count // len(deck) + 1) for kind in chance.sample(deck, len(deck))),
    ]
    drawn = drawn[:count]
    chance.shuffle(drawn)
    for place in range(count * 4 // 5, count):
        if drawn[place] == "daemon killed":
            early = chance.choice([each for each in range(count // 2 + 1) if drawn[each] != "daemon killed"])
            drawn[early], drawn[place] = drawn[place], drawn[early]
    return drawn


def inflict(world, faults, options):
    chance = random.Random(options.seed)
    plan = schedule(faults.kinds, options.faults, chance)
    recent = deque([0], maxlen=3)
    for number, kind in enumerate(plan, start=1):
        time.sleep(chance.expovariate(options.rate))
        # Often where one has just fallen, so that faults meet in one session.
        recent.append(place := chance.choice(recent) if chance.random() < 0.3 else chance.randrange(1 << 16))
        seconds, deadline = chance.uniform(0.05, LONGEST), time.monotonic() + PATIENCE
        while True:
            world.require_daemon()
            targets = [*world.sessions, *sorted(world.live_guests), *sorted(world.live_workers)]
            if faults.strike(kind, targets[place % len(targets)], seconds):
                break
            if time.monotonic() > deadline:
                return world.found(checker.STRANDED, f"nothing came back for fault {number}, {kind}")
            place += 1
            time.sleep(0.01)
        if number % 100 == 0:
            print(f"{number} faults", file=sys.stderr)
    return None


def keep(hydra, evidence):
    folder = tempfile.mkdtemp(prefix="hydra-soak-")
    shutil.copytree(hydra.root, folder, ignore=shutil.ignore_patterns("*.sock"), dirs_exist_ok=True)
    with open(f"{folder}/evidence.pickle", "wb") as file:
        pickle.dump(evidence, file)
    return folder


def report(evidence, breaches, options, seconds):
    diary = evidence.diary
    lives = [life for session in evidence.ledgers for life in checker.lives_of(session, evidence)]
    causes = Counter(record["cause"] for life in lives for record in life.records)
    entries = [entry for log in evidence.logs.values() for entry in log]
    arrivals = Counter(entry["id"] for entry in entries if entry["kind"] == "message")
    print(
        f"Seed {options.seed}, {options.sessions} sessions and {options.runs} runs at a time, {seconds:.0f} s"
    )
    print(f"{diary.faults.total()} faults: {_tally(diary.faults)}")
    if evidence.cut_short:
        print(
            "The soak was cut short. No life, message or turn was judged; only what it saw on the way counts."
        )
    print(f"{len(lives)} lives: {_tally(causes)}")
    print(
        f"{sum(map(len, diary.messages.values()))} messages acknowledged,"
        f" {sum(entry['kind'] == 'reply' and entry['ok'] for entry in entries)} replies,"
        f" {sum(count > 1 for count in arrivals.values())} seen more than once;"
        f" {sum(len(run['turns']) for run in evidence.runs.values())} turns in {len(evidence.runs)} runs"
    )
    if night := evidence.night:
        returns = Counter(entry["returned"] for entry in entries if entry.get("returned"))
        print(
            f"{len(night.tasks)} tasks: {_tally(Counter(each.status for each in night.tasks.values()))};"
            f" the branch moved {len(night.tips) - 1} times;"
            f" turns after a refused landing: {_tally(returns) or 0}"
        )
    print()
    for kind in checker.BREACHES:
        found = [text for breach, text in breaches if breach == kind]
        print(f"{len(found):5} {kind}", *(f"        {text}" for text in found[:_EXAMPLES]), sep="\n")


def _tally(counts):
    return ", ".join(f"{name} {count}" for name, count in counts.most_common())


if __name__ == "__main__":
    sys.exit(main())
