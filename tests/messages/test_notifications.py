import json
import os
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from hydra_daemon.host import apprise_sender
from support.hydra import alive, eventually
from tasks.backlog import Backlog

SECRET = "s3cr3t-t0ken"


class Endpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        content = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        kind = self.path.split("/")[1]
        self.server.posts[kind].append(content)
        if kind == "hangs":
            self.server.over.wait()
            return
        self.send_response(500 if kind == "refuses" else 200)
        self.end_headers()

    def log_message(self, *_):
        pass


class Phone(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Endpoint)
        self.posts = {"works": [], "refuses": [], "hangs": []}
        self.over = threading.Event()

    def url(self, kind="works"):
        return f"json://127.0.0.1:{self.server_port}/{kind}/{SECRET}"

    def lines(self):
        return [line for post in self.posts["works"] for line in post["message"].splitlines()]

    def hears(self, words):
        return eventually(lambda: next((line for line in self.lines() if words in line), None), self.lines)


@pytest.fixture
def phone(hydra):
    with Phone() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        hydra.env |= {"HYDRA_NOTIFY": server.url(), "HYDRA_NOTIFY_WINDOW": "100ms"}
        yield server
        server.over.set()
        server.shutdown()


@pytest.fixture
def claude_like(hydra):
    hydra.define_standin()
    return lambda name, script: hydra.spawn(name, agent="standin", args=[f"start; turn; {script}; sit"])


def fail(hydra, name):
    hydra.bash(name, "echo private words; echo private words >&2; exit 3", restart="never")
    hydra.until(name, state="failed")


def test_a_failure_is_told_without_what_the_agent_printed(hydra, phone):
    fail(hydra, "api")
    phone.hears("api")
    (post,) = phone.posts["works"]
    assert post["title"] == "Hydra: api failed (crashed, exit code 3)"
    assert post["message"] == "api failed (crashed, exit code 3). See: hydra why api"
    assert "private" not in json.dumps(post)


def test_needing_input_and_being_blocked_are_told_without_their_details(phone, claude_like):
    claude_like("asks", """hook PermissionRequest '"tool_name":"private"'; status waiting private""")
    claude_like("stuck", "fail authentication_failed private")
    phone.hears("asks needs input")
    phone.hears("stuck is blocked (auth)")
    assert len(phone.lines()) == 2 and "private" not in json.dumps(phone.posts)


def test_an_agent_that_is_blocked_again_and_again_is_told_once(hydra, phone, claude_like):
    claude_like("stuck", "fail authentication_failed; cue a; turn; cue b; fail authentication_failed")
    phone.hears("stuck is blocked")
    for cue, activity in (("a", "working"), ("b", "blocked")):
        (hydra.work / cue).touch()
        hydra.until("stuck", activity=activity)
    fail(hydra, "last")
    phone.hears("last")
    assert len(phone.lines()) == 2


def test_the_end_of_a_run_is_told_without_its_topic(hydra, phone):
    hydra.define_agent("quiet")
    run = hydra.json("run", "review", "private", "--agent", "quiet", "--detach")["runId"]
    hydra.cli("cancel", run)
    phone.hears("has ended")
    assert phone.lines() == ["The run review has ended: cancelled. Next: hydra continue review"]


@pytest.mark.parametrize("asked", ["0", "1"])
def test_a_finished_turn_is_told_only_if_asked_and_an_ordinary_end_never(hydra, phone, claude_like, asked):
    hydra.env["HYDRA_NOTIFY_TURNS"] = asked
    claude_like("worker", "cue a; finish")
    hydra.until("worker", activity="working")
    (hydra.work / "a").touch()
    hydra.until("worker", activity="idle")
    hydra.bash("recovers", "exit $((HYDRA_LIFE == 0))")
    hydra.until("recovers", state="finished")
    fail(hydra, "last")
    eventually(lambda: phone.hears("last failed") and len(phone.lines()) > int(asked))
    assert [line for line in phone.lines() if not line.startswith("last ")] == [
        "worker finished its turn. See: hydra last worker"
    ] * int(asked)


def test_a_burst_is_one_notification_and_survives_the_daemons_death(hydra, phone):
    hydra.env["HYDRA_NOTIFY_WINDOW"] = "1h"
    for number in range(23):
        fail(hydra, f"job-{number}")
    hydra.cli("respawn", "job-22", "--restart", "always", "--max-restarts", "1000")
    hydra.kill_daemon()
    hydra.cli("up", env={"HYDRA_NOTIFY_WINDOW": "100ms"})
    phone.hears("And 2 more")
    (post,) = phone.posts["works"]
    assert post["title"].endswith(", and 21 more") and len(phone.lines()) == 21


def test_a_new_daemon_tells_what_it_missed_and_repeats_nothing(hydra, phone):
    pid = hydra.spawn("later", ["sleep", "600"], restart="never")["pid"]
    fail(hydra, "earlier")
    eventually(lambda: hydra.events("notification.sent"))
    hydra.cli("down")
    os.kill(pid, signal.SIGKILL)
    hydra.up()
    assert "signal 9" in phone.hears("later")
    assert len(phone.lines()) == 2


def test_nothing_is_owed_for_the_time_that_notifications_were_off(hydra, phone):
    url = hydra.env.pop("HYDRA_NOTIFY")
    fail(hydra, "earlier")
    hydra.state.env_file.write_text(f"HYDRA_NOTIFY={url}")
    fail(hydra, "later")
    phone.hears("later")
    assert len(phone.lines()) == 1


def test_a_dead_endpoint_delays_neither_the_daemon_nor_other_endpoints(hydra, phone):
    hydra.env["HYDRA_NOTIFY"] = f"{phone.url('hangs')}?rto=600 {phone.url()}"
    for name in ("first", "second"):
        fail(hydra, name)
        phone.hears(name)
    daemon = psutil.Process(hydra.request("ping")["pid"])
    senders = [child.pid for child in daemon.children() if apprise_sender.__name__ in child.cmdline()]
    assert len(senders) == 2  # both still wait
    hydra.cli("down")
    assert not any(map(alive, senders))


def test_a_failed_send_is_journalled_and_the_urls_appear_nowhere(hydra, phone):
    hydra.env["HYDRA_NOTIFY"] = f"{phone.url('refuses')} nonsense://{SECRET} {phone.url()}"
    hydra.cli("exec", "--restart", "never", "--", "bash", "-c", "env >&2; exit 1")
    (event,) = eventually(lambda: hydra.events("notification.failed"))
    assert "URL 1 (JSON) did not take" in event["text"] and "URL 2 is not one" in event["text"]
    assert len(phone.lines()) == 1
    doctor = hydra.cli("doctor", "--notify", code=1)
    assert "URL 1" in doctor.stdout and SECRET not in doctor.stdout + doctor.stderr
    files = [path for path in hydra.state.root.rglob("*") if path.is_file()]
    assert hydra.state.log in files
    assert [path for path in files if SECRET.encode() in path.read_bytes()] == []


def test_doctor_sends_a_test_only_when_asked(hydra, phone):
    assert "try them with --notify" in hydra.cli("doctor").stdout and phone.lines() == []
    hydra.cli("doctor", "--notify")
    assert phone.lines() == ["Notifications work."]


def test_the_daemon_does_not_import_apprise():
    script = "import sys, hydra_daemon.app; sys.exit('apprise' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_missing_apprise_is_named(phone):
    without_packages = [sys.executable, "-I", "-S", apprise_sender.__file__]
    done = subprocess.run(
        without_packages, input=apprise_sender.request(phone.url(), "a"), capture_output=True
    )
    assert b"Apprise is not installed" in done.stdout


def test_notification_is_cut_to_what_its_service_takes(phone):
    request = apprise_sender.request(phone.url(), "title", "word " * 10_000)
    subprocess.run(apprise_sender.COMMAND, input=request, check=True)
    assert [len(post["message"]) <= 32_768 for post in phone.posts["works"]] == [True]


def test_a_stuck_task_and_the_end_of_its_plan_are_told_and_its_runs_are_not(hydra, repo, phone):
    backlog = Backlog(hydra)
    backlog.script(bad="touch private")
    backlog.plan({"good": "", "bad": ""}, check="! ls private")
    backlog.start()
    phone.hears("has ended")
    assert sorted(phone.lines()) == [
        "The task bad is stuck. See: hydra tasks bad",
        "The task night has ended: 1 done, 1 stuck. See: hydra report",
    ]


@pytest.mark.parametrize("asked", ["0", "1"])
def test_a_question_is_told_once_and_with_its_text_only_if_asked(hydra, phone, claude_like, asked):
    hydra.env |= {"HYDRA_NOTIFY_TEXT": asked, "HYDRA_NOTIFY_WINDOW": "1", "API_KEY": "s3cr3t-value"}
    claude_like("api", "ask_to_run 'rm private s3cr3t-value'")
    phone.hears("api has a question. See: hydra questions api")
    assert phone.lines()[1:] == (["> rm private $API_KEY"] if asked == "1" else [])


def test_with_an_outside_address_each_line_has_its_link(hydra, repo, phone):
    hydra.env["HYDRA_WEB_URL"] = "https://box.example.net"
    backlog = Backlog(hydra)
    session = hydra.bash("broken", "exit 1", restart="never")
    task = backlog.add("a", check="false", start=True)
    run = hydra.request("start-run", protocol="solo", topic="t", agent="worker", cwd=str(repo))
    for place in (f"session/{session['sessionId']}", f"board/{task['taskId']}", f"run/{run['runId']}"):
        phone.hears(f"https://box.example.net/#/{place}")
