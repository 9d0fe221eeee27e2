"""Cost from the status line's readings, and the limits on it."""

import pytest

from hydra_daemon.agents.claude.costs import Costs
from hydra_daemon.sessions.budgets import budgets


@pytest.mark.parametrize(
    ("readings", "total"),
    [
        (["1 0 new 1 5", "1 0 new 3 9"], 3),
        (["1 0 new 3 5", "1 1 new 3 5", "1 1 new 4 5"], 4),  # restored after a clean exit
        (["1 0 new 3 5", "1 1 new 0 5", "1 1 new 1 5"], 4),  # lost in a kill
        (["1 0 resumed 7 5", "1 0 resumed 8 5"], 1),
        (["1 0 new 3 5", "1 0 new 4 final", "1 1 new 4 5", "1 1 new 5 5"], 5),
        (["1 1 new 3 5", "1 1 new 1 final", "1 1 new 3 6"], 3),  # a status line that outlived the kill
        (["1 0 new 1 -", "1 0 ne", "2 0 new 9 5", "1 0 new - -"], 1),
        ([], None),
    ],
)
def test_only_what_this_session_added_counts(tmp_path, readings, total):
    (path := tmp_path / "costs").write_text("".join(f"\n{line}\n" for line in readings))
    (costs := Costs(path, "new")).read_new_lines()
    assert costs.usd == total


def test_a_final_cost_leaves_the_context_as_it_was(tmp_path):
    (path := tmp_path / "costs").write_text("1 0 new 3 5\n1 0 new 4 final\n")
    (costs := Costs(path, "new")).read_new_lines()
    assert (costs.usd, costs.context_percent) == (4, 5)


@pytest.mark.parametrize(
    ("used", "warned", "spent"), [(7.9, False, False), (8, True, False), (10, True, True)]
)
def test_a_warning_comes_at_four_fifths_and_the_stop_at_the_limit(used, warned, spent):
    [budget] = budgets(used, 10**9, 10, None)
    assert (budget.is_nearly_spent, budget.is_spent) == (warned, spent)
