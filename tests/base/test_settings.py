import re
from pathlib import Path

import pytest

from hydra_daemon.agents.profiles import load_profile
from hydra_daemon.base.config import SETTINGS, Config, load_config
from hydra_daemon.base.paths import StateDir
from hydra_daemon.errors import HydraError
from support.hydra import eventually

EXAMPLE = (Path(__file__).parents[2] / ".env.example").read_text()


@pytest.fixture
def state(tmp_path):
    return StateDir(tmp_path)


def test_the_example_lists_every_setting_with_its_default(state):
    assert set(re.findall(r"^#(HYDRA_\w+)=", EXAMPLE, re.MULTILINE)) == set(SETTINGS)
    state.env_file.write_text(EXAMPLE.replace("#HYDRA_", "HYDRA_"))
    assert load_config(state, {}) == Config()


@pytest.mark.parametrize("name", [name for name, setting in SETTINGS.items() if setting.type is bool])
def test_every_switch_takes_the_same_words_and_refuses_others(state, name):
    def read(word):
        return getattr(load_config(state, {name: word}), SETTINGS[name].name)

    assert [read(word) for word in ("1", "true", "True", "YES", " on ")] == [True] * 5
    assert [read(word) for word in ("0", "false", "FALSE", "no", "Off")] == [False] * 5
    with pytest.raises(HydraError, match=f"{name} in the environment: 'ture' is not one of 1, true"):
        read("ture")


def test_the_environment_outranks_the_file(state):
    state.env_file.write_text("HYDRA_MAX_RESTARTS=1\nHYDRA_STOP_GRACE=1h30m\n")
    assert load_config(state, {"HYDRA_MAX_RESTARTS": "2"}) == Config(max_restarts=2, stop_grace=5400)


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbfHYDRA_STOP_GRACE=500ms",
        b"# a comment\r\n\r\nHYDRA_STOP_GRACE=500ms\r\n",
        b"export HYDRA_STOP_GRACE='500ms'  # short\n",
        b'  HYDRA_STOP_GRACE = "0.5"\n',
        "HYDRA_STOP_GRACE=500ms\r\n".encode("utf-16"),
    ],
)
def test_an_env_file_reads_the_same_however_it_was_saved(state, saved):
    state.env_file.write_bytes(saved)
    assert load_config(state, {}) == Config(stop_grace=0.5)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (
            "\n\nHYDRA_MAX_RESTART=3",
            "line 3: HYDRA_MAX_RESTART is not a setting. Did you mean HYDRA_MAX_RESTARTS",
        ),
        ("HYDRA_MAX_RESTARTS 3", "line 1: expected NAME=value"),
        ("HYDRA_MAX_RESTARTS=-1", "'-1' is not a whole number"),
        ("HYDRA_HEALTH_INTERVAL=0", "more than zero"),
        ("HYDRA_STOP_GRACE=nan", "not a duration"),
        ("HYDRA_WS_PORT=70000", "from 0 to 65535"),
    ],
)
def test_a_bad_setting_is_named_with_its_file(state, text, complaint):
    state.env_file.write_text(text)
    with pytest.raises(HydraError, match=complaint) as refusal:
        load_config(state, {})
    assert str(state.env_file) in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('[agents.mine]\nstrat = ["x"]', "agents.mine.strat: there is no such key. Did you mean start"),
        ('[agent.mine]\nstart = ["x"]', "Did you mean agents"),
        ('[agents.mine]\nstart = "x"', "agents.mine.start: Expected `array"),
        ("[agents.mine]\nbridge = true", "agents.mine.start: give the command"),
        ('[agents.mine]\nextends = "nobody"', "no profile 'nobody'"),
        ('[agents.mine]\nextends = "other"\n[agents.other]\nextends = "mine"', "in a circle"),
        ("[agents.mine\n", "not valid TOML"),
        ("version = 2", "format version 2"),
    ],
)
def test_a_bad_profile_is_named_with_its_file_and_key(state, text, complaint):
    state.profiles.write_text(text)
    with pytest.raises(HydraError, match=complaint) as refusal:
        load_profile(state.profiles, "mine")
    assert str(state.profiles) in str(refusal.value)


def test_profiles_read_the_same_from_windows_and_expand_the_home_directory(state):
    state.profiles.write_bytes(b'\xef\xbb\xbf[agents.mine]  # mine\r\nstart = ["~/bin/agent"]\r\n')
    assert load_profile(state.profiles, "mine").start == (str(Path.home() / "bin/agent"),)


def test_a_bad_edit_refuses_new_sessions_and_leaves_the_running_ones(hydra):
    hydra.env["HYDRA_HEALTH_INTERVAL"] = "100ms"
    before = hydra.agent("one")
    hydra.state.env_file.write_text("HYDRA_STOP_GRAEC=1\n")
    hydra.state.profiles.write_text("[agents.one\n")
    eventually(lambda: "Keeping the last good settings" in hydra.log())
    assert "HYDRA_STOP_GRAEC" in hydra.cli("exec", "--", "true", code=1).stderr
    hydra.tmux("kill-server")
    assert hydra.until("one", life=1, bridge="connected")["conversationId"] == before["conversationId"]
