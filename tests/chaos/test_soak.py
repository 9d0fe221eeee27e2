"""The soak's own schedule and report."""

import random
from argparse import Namespace

import pytest

from soak import checker
from soak.__main__ import report, schedule, soak
from soak.faults import Faults
from soak.world import World


@pytest.mark.parametrize("count", [25, 120, 1000])
def test_the_last_fifth_spares_the_daemon(hydra, count):
    kinds = Faults(World(hydra)).kinds
    for seed in range(200):
        plan = schedule(kinds, count, random.Random(seed))
        assert (len(plan), set(plan)) == (count, set(kinds))
        assert "daemon killed" not in plan[count * 4 // 5 :]


def test_a_daemon_that_ends_by_itself_is_a_breach_in_the_report(hydra, capsys):
    class Deserted(World):
        def start_traffic(self):
            self.found(checker.DOUBLED, "an earlier finding")
            self.daemon.terminate()
            self.daemon.wait()

    options = Namespace(seed=1, faults=5, sessions=1, runs=0, tasks=0, rate=100)
    evidence = soak(Deserted(hydra), options)
    report(evidence, list(checker.judge(evidence)), options, 0)

    printed = " ".join(capsys.readouterr().out.split())
    assert "The soak was cut short" in printed
    assert f"1 {checker.DAEMON_FAULTS} the daemon ended by itself, with exit code 0" in printed
    assert f"1 {checker.DOUBLED} an earlier finding" in printed
