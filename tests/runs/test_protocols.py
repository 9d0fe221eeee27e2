"""Reading protocols, and refusing faulty ones."""

import os

import pytest

from docs.pages import printed
from hydra_daemon.errors import HydraError
from hydra_daemon.runs.catalogue import find_protocol, list_protocols

SOUND = """
version = 1
start = "write"
owner = "author"
[roles.author]
[roles.reader]
grace = "10s"
[phases.write]
actor = "author"
window = "1h"
next = "read"
[phases.read]
actor = "reader"
window = 90
verdicts = { good = "complete", bad = { to = "write", last_round = "unresolved" } }
"""
EXTRA = '[phases.extra]\nactor = "author"\nwindow = "1m"\nnext = "complete"\n[phases.write]'
LOOP = '[phases.loop]\nactor = "author"\nwindow = "1m"\nnext = "loop"\n[phases.write]\ntimeout = "loop"'


def test_users_protocol_is_found_by_name_and_by_path(tmp_path):
    (tmp_path / "mine.toml").write_text(SOUND)
    protocol = find_protocol("mine", tmp_path)
    assert protocol == find_protocol(str(tmp_path / "mine.toml"), tmp_path / "elsewhere")
    assert [phase.window for phase in protocol.phases.values()] == [3600, 90]
    assert [role.grace for role in protocol.roles.values()] == [120, 10]


def test_users_protocol_replaces_the_built_in_one_of_its_name(tmp_path):
    (tmp_path / "review.toml").write_text(SOUND)
    assert find_protocol("review", tmp_path).start == "write"


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("version = 1", "version = 2\nnovelty = 1", "version: this Hydra knows format 1"),
        ('start = "write"', "", "top level: Object missing required field `start`"),
        ('start = "write"', 'start = "wrote"', "start: there is no phase 'wrote'. Did you mean write?"),
        ('owner = "author"', 'owner = "boss"', "owner: there is no role 'boss'"),
        ('owner = "author"', "rounds = 0", "rounds: Expected `int` >= 1"),
        ('actor = "reader"', 'actor = "nobody"', "phases.read.actor: there is no role 'nobody'"),
        ('next = "read"', 'next = "red"', "phases.write.next: there is no phase 'red'"),
        ('next = "read"', "next = 3", "phases.write.next: Expected `object`"),
        ('next = "read"', "", "phases.write: give either `verdicts` or `next`"),
        ('next = "read"', 'next = "read"\ntimeout = "x"', "phases.write.timeout: there is no phase"),
        ('next = "read"', 'next = "read"\nfindings = "x"', "phases.write.findings: there is no verdict"),
        ('good = "complete"', 'good = "done"', "phases.read.verdicts.good: there is no phase 'done'"),
        ('good = "complete"', '"a,b" = "complete"', "phases.read.verdicts.a,b: use up to 32"),
        ('"unresolved"', '"over"', "phases.read.verdicts.bad.last_round: there is no phase 'over'"),
        ("[phases.write]", EXTRA, "phases.extra: nothing leads here"),
        ("[phases.write]", LOOP, "phases.loop: there is no way from here"),
        ("[phases.read]", "[phases.complete]", "phases.complete: Hydra uses this name"),
        ("[roles.author]", "[roles.author]\n[roles.idler]", "roles.idler: it is the actor of no phase"),
        (
            "[roles.author]",
            '[check]\non_failure = "fix"\n[roles.author]',
            "check.on_failure: there is no phase",
        ),
        ('"1h"', '"soon"', "phases.write.window: 'soon' is not a duration"),
        ('"1h"', "0", "phases.write.window: it must be more than zero"),
        ('"10s"', "-1", "roles.reader.grace: -1.0 is not a duration"),
        ("grace =", "grase =", "roles.reader.grase: there is no such key. Did you mean grace?"),
    ],
)
def test_faulty_protocol_is_refused_with_its_file_and_key(tmp_path, old, new, complaint):
    (path := tmp_path / "mine.toml").write_text(SOUND.replace(old, new))
    with pytest.raises(HydraError) as refusal:
        find_protocol("mine", tmp_path)
    assert str(refusal.value).startswith(f"{path}: {complaint}")


def test_pipe_is_refused_without_being_opened(tmp_path):
    os.mkfifo(tmp_path / "pipe.toml")
    with pytest.raises(HydraError, match="not a regular file"):
        find_protocol("pipe", tmp_path)


def test_faulty_protocol_is_listed_with_its_fault_and_hides_no_other(tmp_path):
    (tmp_path / "broken.toml").write_text("start = ")
    errors = {each.name: each.error for each in list_protocols(tmp_path)}
    assert "broken.toml is not valid TOML" in errors.pop("broken")
    assert errors == dict.fromkeys(("build", "critique", "review", "solo", "spike"))


def test_only_critics_are_read_only(tmp_path):
    names = ("build", "critique", "review", "spike")
    roles = [item for name in names for item in find_protocol(name, tmp_path).roles.items()]
    assert len(roles) == 7
    assert [name for name, role in roles if role.read_only] == ["critic"] * 3


def test_example_in_the_manual_is_sound(tmp_path):
    (tmp_path / "edit.toml").write_text(printed("runs.md", "[phases.reading]"))
    assert list(find_protocol("edit", tmp_path).phases) == ["reading", "revising"]
