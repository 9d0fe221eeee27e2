"""The reader of the loop's records, given torn and foreign files."""

import json
import tempfile
from pathlib import Path

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from hydra_shell.files import SessionFiles, tail
from hydra_shell.records import Ledger, denials, latest_hook
from sessions.simulation import exit_record

seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)


def line_of(life, /, **changes):
    return json.dumps(msgspec.to_builtins(exit_record(life, "crashed")) | changes).encode()


foreign_lines = st.one_of(
    st.binary(),
    json_values.map(lambda value: json.dumps(value).encode()),
    st.integers(0, len(line_of(99)) - 1).map(lambda cut: line_of(99)[:cut]),
    st.sampled_from([line_of(99, v=2), line_of(-1), line_of(99, cause="new"), line_of(99, record="new")]),
    st.just(b"[" * 100_000),
)


@seeded
@given(st.lists(foreign_lines, min_size=1, max_size=6), st.lists(st.integers(0, 1000), max_size=6))
def test_every_whole_record_is_read_whatever_lies_between_and_however_the_file_grows(rubbish, cuts):
    content = b"".join(junk + b"\n" + line_of(life) + b"\n" for life, junk in enumerate(rubbish))
    with tempfile.TemporaryDirectory() as folder:
        ledger = Ledger(Path(folder, "ledger"))
        for size in (*sorted(cuts), len(content)):
            ledger.path.write_bytes(content[:size])
            ledger.refresh()
    assert ledger.exits == {life: exit_record(life, "crashed") for life in range(len(rubbish))}
    assert ledger.latest_life == len(rubbish) - 1


@seeded
@given(st.sampled_from(sorted(json.loads(line_of(0)))), json_values)
def test_record_with_any_value_in_a_field_does_not_cost_the_next_one(field, value):
    with tempfile.TemporaryDirectory() as folder:
        ledger = Ledger(Path(folder, "ledger"))
        ledger.path.write_bytes(line_of(0, **{field: value}) + b"\n" + line_of(7) + b"\n")
        ledger.refresh()
    assert ledger.exits[7] == exit_record(7, "crashed")


@seeded
@given(foreign_lines)
def test_foreign_hook_files_read_as_nothing(content):
    with tempfile.TemporaryDirectory() as folder:
        files = SessionFiles(Path(folder))
        files.write("0.hook", content)
        files.write("denials", content)
        assert (latest_hook(files, 0), denials(files)) == (None, [])


def test_first_record_of_a_life_counts(tmp_path):
    ledger = Ledger(tmp_path / "ledger")
    ledger.path.write_bytes(line_of(0) + b"\n" + line_of(0, cause="lost") + b"\n")
    ledger.refresh()
    assert ledger.exits == {0: exit_record(0, "crashed")}


def test_record_appended_after_a_torn_one_is_readable(tmp_path):
    (tmp_path / "ledger").write_bytes(line_of(0)[:30])
    Ledger(tmp_path / "ledger").append(exit_record(0, "lost"))
    reader = Ledger(tmp_path / "ledger")
    reader.refresh()
    assert reader.exits == {0: exit_record(0, "lost")}


def test_ledger_that_was_deleted_and_begun_again_is_read_from_its_start(tmp_path):
    ledger = Ledger(tmp_path / "ledger")
    for lives in ([0, 1], [2]):
        ledger.path.write_bytes(b"".join(line_of(life) + b"\n" for life in lives))
        ledger.refresh()
    assert sorted(ledger.exits) == [0, 1, 2]


def test_tail_begins_at_a_whole_line(tmp_path):
    (tmp_path / "log").write_text("first\nsecond\nthird\n")
    assert (tail(tmp_path / "log", 9), tail(tmp_path / "missing", 9)) == ("third\n", "")
