"""Bad input is refused with its cause before anything starts, and leaves nothing behind."""

import pytest

from hydra_daemon.errors import HydraError
from support.hydra import SLEEP


def assert_nothing_was_made(hydra):
    assert hydra.request("list", ended=True) == []
    assert not list(hydra.state.sessions.glob("*"))
    assert not hydra.state.tmux_socket.exists()


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (("exec", "--cwd", "/no/such/place", "--", *SLEEP), 1, "/no/such/place does not exist"),
        (("exec", "--", "no-such-program"), 1, "'no-such-program' is not on PATH"),
        (("exec", "--", "/etc/passwd"), 1, "is not executable"),
        (("exec", "--name", "a.b", "--", *SLEEP), 1, "not a valid name"),
        (("exec", "--name", "", "--", *SLEEP), 1, "not a valid name"),
        (("exec", "--name", "x" * 65, "--", *SLEEP), 1, "not a valid name"),
        (("exec", "--role", "a b", "--", *SLEEP), 1, "not a valid role"),
        (("exec", "--restart", "often", "--", *SLEEP), 2, "'often' is not one of"),
        (("exec", "--max-restarts", "-1", "--", *SLEEP), 2, "--max-restarts"),
        (("exec",), 2, "Missing argument"),
        (("spawn", "--agent", "claud", "hello"), 1, "Did you mean claude?"),
        (("spawn", "--fork", "nobody"), 1, "no session 'nobody'"),
        (("respawn",), 2, "Name one session"),
        (("wait", "x", "--timeout", "soon"), 2, "not a duration"),
        (("lsit",), 2, "Did you mean list?"),
    ],
)
def test_bad_command_line(hydra, arguments, code, cause):
    hydra.up()
    done = hydra.cli(*arguments, code=code)
    assert cause in done.stderr
    assert len(done.stderr.splitlines()) <= 2
    assert done.stdout == ""
    assert_nothing_was_made(hydra)


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"command": []}, "must not be empty"),
        ({"command": "sleep 1"}, "Expected `array"),
        ({"command": ["echo", "a\0b"]}, "NUL"),
        ({"command": ["echo", "x" * 128 * 1024]}, "128 KiB"),
        ({"command": ["true"], "cwd": "relative"}, "absolute"),
        ({"command": ["true"], "env": {"A=B": "1"}}, "environment variable"),
        ({"command": ["true"], "disallowedTool": "Bash"}, "disallowedTool"),
        ({"command": ["true"], "disallowedTools": "Bash"}, "cannot set the permissions"),
        ({"prompt": "x" * (2**20 + 1)}, "1 MiB"),
    ],
)
def test_bad_request(hydra, params, cause):
    with pytest.raises(HydraError, match=cause):
        hydra.request("spawn", **params)
    assert_nothing_was_made(hydra)


def test_missing_claude_names_its_install_command(hydra):
    with pytest.raises(HydraError, match="npm install -g @anthropic-ai/claude-code"):
        hydra.request("spawn", prompt="hello", env={"PATH": str(hydra.work)})
    assert_nothing_was_made(hydra)


def test_missing_tmux_names_its_install_command(hydra):
    done = hydra.cli("exec", "--", "/bin/true", env={"PATH": str(hydra.work)}, code=1)
    assert "apt install tmux" in done.stderr
    assert not hydra.state.root.exists()


def test_a_bad_setting_starts_no_daemon(hydra):
    done = hydra.cli("exec", "--", *SLEEP, env={"HYDRA_MAX_RESTARTS": "many"}, code=1)
    assert "HYDRA_MAX_RESTARTS in the environment: 'many'" in done.stderr
    assert not hydra.state.root.exists()


def test_a_taken_name_is_refused_until_its_holder_ends(hydra):
    first = hydra.json("exec", "--name", "one", "--", *SLEEP)
    assert "is taken" in hydra.cli("exec", "--name", "one", "--", *SLEEP, code=1).stderr
    hydra.cli("kill", "one")
    second = hydra.json("exec", "--name", "one", "--", *SLEEP)
    assert hydra.json("status", "one")["sessionId"] == second["sessionId"] != first["sessionId"]
    assert "is taken" in hydra.cli("respawn", first["sessionId"], code=1).stderr
    hydra.cli("restart")
    assert hydra.json("status", "one")["sessionId"] == second["sessionId"]


def test_a_repeated_idempotency_key_starts_nothing(hydra):
    first = hydra.json("exec", "--idempotency-key", "k", "--", *SLEEP)
    hydra.kill_daemon()
    assert first["sessionId"] in hydra.cli("exec", "--idempotency-key", "k", "--", *SLEEP, code=2).stderr
    assert len(hydra.request("list")) == 1


def test_a_bad_respawn_leaves_the_agent_as_it_was(hydra):
    before = hydra.json("exec", "--name", "one", "--", *SLEEP)
    hydra.cli("respawn", "one", "--cwd", "/no/such/place", code=1)
    assert (
        hydra.session("one").items()
        >= {"pid": before["pid"], "cwd": before["cwd"], "state": "running"}.items()
    )
