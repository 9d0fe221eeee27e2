"""Plans, as people write and save them."""

import re

import pytest

from docs.pages import printed
from hydra_daemon.errors import HydraError
from hydra_daemon.tasks.plan_file import read_plan
from tasks.simulation import PERSON, Simulated

PLAN = '''
title = "Café"
check = "make test"
roles.critic.permission_mode = "plan"

[tasks.b]
after = "a"
description = """
One line,
and another.
"""

[tasks.a]
cwd = "sub"
'''


@pytest.fixture
def board():
    return Simulated()


@pytest.fixture
def load(board, tmp_path):
    def apply(text, encoding="utf-8", name="night.toml", cwd="/project"):
        (path := tmp_path / name).write_bytes(text.encode(encoding))
        board.graph = read_plan(path).applied_to(board.graph, PERSON, cwd)

    return apply


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_a_plan_reads_the_same_however_it_was_saved(board, load, tmp_path, encoding, newline):
    load(PLAN.replace("\n", newline), encoding)
    top, b, a = board.graph
    assert (top.name, top.title, top.cwd, a.cwd) == ("night", "Café", "/project", str(tmp_path / "sub"))
    assert (b.parent, b.after, b.description) == (top.id, (a.id,), "One line,\nand another.\n")
    assert board.graph.settings(b) == {"check": "make test", "roles": {"critic": {"permissionMode": "plan"}}}


def test_a_second_import_updates_by_name_and_leaves_what_the_file_never_had(board, load):
    load(PLAN)
    before = board.graph
    load(PLAN)
    assert board.graph.tasks == before.tasks
    board.edit("b", colour="blue")
    load('title = "Tea"\n[tasks.b]\n[tasks.c]')
    assert [each.name for each in board.graph] == ["night", "b", "a", "c"]
    assert (board["night"].title, board["night"].settings, board["night"].id) == (
        "Tea",
        {},
        before.find("night").id,
    )
    assert (board["b"].after, board["b"].description, board["b"].colour) == ((), "", "blue")


def test_a_plan_does_not_take_over_the_task_of_another(load):
    load("[tasks.tests]")
    with pytest.raises(HydraError, match=r"other\.toml: tasks\.tests: night has a task of this name"):
        load("[tasks.tests]", name="other.toml")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("chek = 'x'", "chek: there is no such key. Did you mean check?"),
        ("[tasks.a]\ndepends_on = []", "tasks.a.depends_on: there is no such key. Did you mean after?"),
        ("[task.a]", "task: there is no such key. Did you mean tasks?"),
        ("[tasks.a]\nmax-cost = 3", "tasks.a.max-cost: there is no such key. Did you mean max_cost?"),
        ("[tasks.a]\nmax_cost = '3'", "tasks.a.max_cost: expected a number, got text"),
        ("[tasks.a]\ndeadline = 2027-01-01", "tasks.a.deadline: expected"),
        ("[tasks.a]\nroles.critic.modle = 'x'", "tasks.a.roles.critic.modle: there is no such key"),
        (
            "[tasks.alpha]\n[tasks.b]\nafter = ['alpah']",
            "tasks.b.after: there is no task 'alpah'. Did you mean alpha?",
        ),
        ("[tasks.a]\nparent = 'x'", "tasks.a.parent: there is no task 'x'"),
        ("[tasks.a]\nafter = ['b']\n[tasks.b]\nparent = 'a'", "That would make a cycle: "),
        ("[tasks.'a b']", "tasks.a b.name: 'a b' is not a valid name"),
        ("[tasks.a]\n[tasks.A]", "tasks: names must differ by more than their case"),
        ("[tasks.night]", "tasks.night: the plan itself has that name"),
        ("[[tasks]]\nname = 'a'", "tasks: give each task a table of its own"),
        ("[tasks]\na = 'Do it'", "tasks.a: that must be a table"),
        ("version = 2", "version: this Hydra knows format 1, not 2"),
    ],
)
def test_a_fault_names_the_file_and_the_key(load, tmp_path, text, words):
    with pytest.raises(HydraError, match=re.escape(f"{tmp_path}/night.toml: {words}")):
        load(text)


def test_the_plan_in_the_manual_is_sound(board, load):
    load(printed("tasks.md", "[tasks.rows]"))
    assert board.graph.names(board["csv"].after) == ["rows"]


def test_another_projects_plan_of_the_same_name_is_not_taken_for_this_one(load):
    load("[tasks.a]")
    with pytest.raises(HydraError, match="already a task night, for /project"):
        load("name = 'night'\n[tasks.b]", name="other.toml", cwd="/other")


def test_last_nights_plan_with_new_words_is_refused_since_they_would_not_be_built(board, load):
    load("[tasks.a]")
    board.start().finish("a")
    with pytest.raises(HydraError, match=r"a is done, and would not be run again.*hydra task rm night"):
        load("[tasks.a]\ntitle = 'New work'")
