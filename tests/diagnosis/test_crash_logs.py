import json
import os
import re
import signal
from pathlib import Path

from hydra_daemon.base.redaction import redact
from hydra_daemon.diagnosis.crash_logs import prune
from runs.driving import Scripted

LAST_WORDS = 'echo on-screen; echo on-stderr >&2; echo in-debug >>"$HYDRA_DEBUG_LOG"'


def crash_log(hydra, name):
    return Path(hydra.until(name, state="failed")["lastExit"]["crashLog"])


def test_a_crash_log_holds_what_the_life_wrote_and_outlasts_the_session(hydra, standin):
    standin("it", f"start; turn; tool Bash; {LAST_WORDS}; kill -9 $$", restart="never", role="critic")
    folder = crash_log(hydra, "it")

    hydra.request("rm", name="it")

    assert folder.parent == hydra.state.crash_logs
    assert re.fullmatch(r"\d{8}T[\d.]+Z-rc137-it", folder.name)
    kept = {path.name: path.read_text() for path in folder.iterdir()}
    assert len(kept) == 6
    assert "on-screen" in kept["screen.txt"]
    assert "on-stderr" in kept["stderr.log"]
    assert "in-debug" in kept["debug.log"]
    assert '"content":"Go."' in kept["transcript.jsonl"]
    assert json.loads(kept["exit.json"]).items() >= {"v": 1, "exitCode": 137, "inFlight": True}.items()
    assert json.loads(kept["call-site.json"]).items() >= {"v": 1, "role": "critic", "run": None}.items()


def test_a_crash_log_names_the_message_in_hand(hydra):
    session = hydra.agent("it", restart="never")
    message_id = hydra.request("deliver", session="it", message="Count the beans")["messageId"]
    assert hydra.request("message", messageId=message_id, wait=True)["delivery"] == "sent"

    os.kill(session["pid"], signal.SIGKILL)

    site = json.loads((crash_log(hydra, "it") / "call-site.json").read_text())
    assert site["message"]["text"] == "Count the beans"
    assert "the last message it was given: Count the beans" in hydra.cli("why", "it").stdout


def test_a_crash_log_names_the_run_and_its_phase(hydra):
    run = Scripted(hydra).start("review")
    critic, phase = run.ready("critic"), "critic_turn"

    os.kill(critic["pid"], signal.SIGKILL)

    exit = hydra.until(critic["name"], lambda session: session["lastExit"])["lastExit"]
    site = json.loads(Path(exit["crashLog"], "call-site.json").read_text())
    assert (site["run"], site["phase"], site["role"]) == (run.id, phase, "critic")
    assert f"run {run.id}, phase {phase}, as critic" in hydra.cli("why", critic["name"]).stdout


def test_environment_values_stay_out_of_the_crash_log_and_secrets_out_of_the_sentence(hydra, standin):
    values = {"API_KEY": 'sk-"made"-up', "PLACE": "somewhere-private", "PEM": "a" * 20 + "\n" + "b" * 20}
    leak = 'env; env >>"$HYDRA_DEBUG_LOG"; entry "$PLACE"; echo "bad key $API_KEY" >&2; exit 2'
    standin("it", f"start; {leak}", restart="never", env=hydra.env | values | {"USE_AUTH": "false"})

    folder = crash_log(hydra, "it")

    everything = "\n".join(path.read_text() for path in folder.iterdir())
    for name in ("API_KEY", "PLACE", "PEM", "HYDRA_SESSION_TOKEN"):
        assert f"{name}=${name}\n" in everything
    assert not re.search("made|somewhere|aaaaaaaa|bbbbbbbb", everything)
    assert json.loads((folder / "exit.json").read_text())["reason"] == "exited with code 2: bad key $API_KEY"
    assert "made" not in hydra.cli("why", "it").stdout


def test_a_value_is_found_in_json_and_line_by_line():
    environment = {"SECRET": 'é"x\\y', "PEM": "first-line-of-a-key\nsecond-line-of-a-key", "N": "1"}
    text = f"{json.dumps(environment['SECRET'])} 1 second-line-of-a-key"
    assert redact(text, environment) == '"$SECRET" 1 $PEM'


def test_a_capture_that_fails_changes_nothing_else(hydra):
    hydra.up()
    hydra.state.crash_logs.write_text("not a directory")

    hydra.bash("it", "((HYDRA_LIFE)) || exit 3")

    hydra.until("it", state="finished")
    exits = hydra.request("why", name="it")
    assert [(exit["cause"], exit["crashLog"]) for exit in exits] == [("crashed", None), ("finished", None)]


def test_a_crash_loop_pushes_out_only_its_own_crash_logs(hydra):
    hydra.env["HYDRA_RESTART_DELAY"] = "0"
    hydra.bash("once", "exit 1", restart="never")
    first = crash_log(hydra, "once")

    hydra.bash("loops", "exit 2", maxRestarts=24)

    hydra.until("loops", state="failed")
    newest = [Path(exit["crashLog"]) for exit in hydra.request("why", name="loops")[-19:]]
    assert sorted(hydra.state.crash_logs.iterdir()) == [first, *newest]


def test_the_oldest_goes_when_each_session_has_one_and_other_files_stay(tmp_path):
    names = [f"20260101T0000{second:02}.000Z-rc1-s{second}" for second in range(22)]
    for name in (*names, "notes"):
        (tmp_path / name).mkdir()

    prune(tmp_path)

    assert sorted(path.name for path in tmp_path.iterdir()) == [*names[2:], "notes"]
